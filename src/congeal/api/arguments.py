"""Arguments that several of the Python calls take."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import numpy as np

from congeal.api.axes import with_axes
from congeal.errors import require_choice
from congeal.geometry.arrays import Pixels, snapshot
from congeal.geometry.families import TransformChoice
from congeal.geometry.warp import Fill, Interpolation, check_resampling
from congeal.hints import check_stiffness
from congeal.image.picture import Picture
from congeal.io.formats.pillow import as_picture
from congeal.io.listing import list_images
from congeal.registration.framing import Canvas


def indexable(images: str | os.PathLike[str] | Iterable[Any]) -> Any:
    """A folder's paths, or the images themselves, as something with a length and an index.

    An iterator's images are copied as they come, since a camera's driver may fill one buffer again and again.
    """
    if isinstance(images, str | os.PathLike):
        return [source.path.absolute() for source in list_images(Path(images))]
    return images if _has_index(images) else list(map(_copied, images))


def picture_of(item: Any) -> Picture:
    """A Dataset's item may be an image and its label."""
    if isinstance(item, Mapping):
        item = item.get("image", item)
    return as_picture(item[0] if isinstance(item, tuple | list) else item)[0]


def held(image: Any) -> Any:
    """The image as it is now, for a result to resample later. A file is read, since it may be replaced."""
    return as_picture(image)[0] if isinstance(image, str | os.PathLike) else _loaded(image)


def held_or_path(image: Any) -> Any:
    """The same for one of many images. A file stays on the disk, so that they need not all fit in memory."""
    return Path(image).absolute() if isinstance(image, str | os.PathLike) else _loaded(image)


def held_frames(frames: str | os.PathLike[str] | Iterable[Any]) -> list[Any]:
    """The same for each frame of a sequence. Memory maps, Datasets and chunked arrays also stay where they are."""
    if isinstance(frames, str | os.PathLike):
        return indexable(frames)
    if isinstance(frames, list | tuple):
        return [each if isinstance(each, np.memmap) else held_or_path(each) for each in frames]
    indexed: Any = frames
    if is_chunked(frames):
        return [_LazyFrame(indexed, index) for index in range(indexed.shape[0])]
    if not _has_index(frames):
        return list(map(held_or_path, frames))
    if isinstance(frames, np.memmap) or (copy := snapshot(frames)) is frames:
        return [_LazyFrame(indexed, index) for index in range(len(indexed))]
    return list(copy)


def open_held(image: Any, axes: str | None = None) -> tuple[Picture, Callable[[Pixels], Any]]:
    """`as_picture` for an image, or for whatever those three functions give. A file has its own axes."""
    if isinstance(image, _LazyFrame):
        image = image.read()
    elif is_chunked(image):
        image = np.asarray(image)
    if axes is None or isinstance(image, Picture | str | os.PathLike):
        return as_picture(image)
    return with_axes(image, axes)


def is_chunked(array: object) -> bool:
    """Whether it is a Dask, Zarr or HDF5 array, which may be larger than memory."""
    return hasattr(array, "chunks") and hasattr(array, "shape")


@dataclass(frozen=True)
class _LazyFrame:
    """One frame of something that reads it on demand, such as a memory map or a Dataset."""

    frames: Any
    index: int

    def read(self) -> Any:
        return _loaded(self.frames[self.index])

    def __reduce__(self) -> tuple[Any, ...]:
        return snapshot, (self.read(),)  # Only this frame is pickled.


def _loaded(image: Any) -> Any:
    return np.array(image) if is_chunked(image) else snapshot(image)


def _has_index(images: object) -> bool:
    return hasattr(images, "__getitem__") and hasattr(images, "__len__")


def _copied(item: Any) -> Any:
    """An item may be an image with its label."""
    if isinstance(item, Mapping):
        return {key: snapshot(value) for key, value in item.items()}
    return tuple(map(snapshot, item)) if isinstance(item, tuple | list) else snapshot(item)


def check_choices(
    transform: TransformChoice, stiffness: float | None, canvas: Canvas, interpolation: Interpolation, fill: Fill
) -> None:
    """Refuse an argument that is not one of its choices."""
    require_choice("transform", transform, get_args(TransformChoice))
    check_stiffness(transform, stiffness)
    require_choice("canvas", canvas, get_args(Canvas))
    check_resampling(interpolation, fill)
