"""Arguments that several of the Python calls take."""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np

from congeal.errors import ImageError, InputError
from congeal.geometry.arrays import Mask, snapshot
from congeal.hints import checked_axes
from congeal.image.description import ChannelChoice
from congeal.image.lazy import Image
from congeal.image.picture import Picture
from congeal.image.views import loaded
from congeal.image.volume import with_steps
from congeal.io.arrays import Given, as_mask, as_picture, naming, warn_of_unused
from congeal.io.formats.table import Reading
from congeal.io.listing import list_images
from congeal.io.reading import open_frame, open_images


def indexable(images: str | os.PathLike[str] | Iterable[Any]) -> Any:
    """A folder's paths, or the images themselves, as something with a length and an index.

    An iterator's images are copied as they come, since a camera's driver may fill one buffer again and again.
    """
    if isinstance(images, str | os.PathLike):
        return [source.path.absolute() for source in list_images(Path(images))]
    return images if _has_index(images) else list(map(_copied, images))


def picture_of(item: Any) -> Picture:
    """The picture of a Dataset's item, which may be an image with its label."""
    if isinstance(item, Mapping):
        item = item.get("image", item)
    return as_picture(item[0] if isinstance(item, tuple | list) else item)


Opener = Callable[[], Given]
"""A function that opens an image, as often as needed. It can be pickled."""


def held(image: Any, axes: str | None = None, how: Reading | None = None, series: int | None = None) -> Given:
    """A copy of an image, for a result to resample later. A file is read now, since it may be replaced.

    `axes` are those of an array. With `how`, a file may be of any format, and `series` chooses its stage position.
    """
    if not is_path(image):
        return Given.of(_loaded(image), axes)
    opened = Given.of(image).image if how is None else position_in(Path(image), how, series)
    with naming(image):
        return Given.of_file(loaded(opened))


def with_voxel_size(given: Given, size: Any) -> Given:
    """An image whose voxels are of that size (x, y, z) in micrometres, whatever its file says. None changes nothing."""
    if size is None:
        return given
    if np.shape(size) != (3,) or not all(isinstance(each, Real) and 0 < float(each) < math.inf for each in size):
        raise InputError(f"the voxel size must be three numbers over 0, along x, y and z, not {size!r}")
    image = copy(given.image)
    header = with_steps(image.header, *map(float, size))
    image.header, image.reopen = replace(header, metadata=replace(header.metadata, placement=None)), None
    return replace(given, image=image)


def position_in(path: Path, how: Reading, series: int | None) -> Image:
    """The stage position of a file that the caller chose, or else the first. A file with only one needs no choice."""
    with naming(path):
        if len(images := open_images(path, how)) == 1 or series is None:
            warn_of_unused(str(path), len(images))
            return images[0]
        if not isinstance(series, Integral) or not 0 <= series < len(images):
            raise ImageError(f"it has {len(images)} stage positions, so series must be from 0 to {len(images) - 1}")
    return images[series]


def deferred(image: Any) -> Opener:
    """An opener for one of many images. A file stays on the disk, so that they need not all fit in memory."""
    return partial(Given.of, Path(image).absolute() if is_path(image) else _loaded(image))


def frame_openers(frames: Iterable[Any], axes: str | None, how: Reading) -> list[Opener]:
    """An opener for each frame of a sequence. Files, memory maps, Datasets and chunked arrays stay where they are."""
    indexed: Any = frames
    if is_chunked(frames) or (_has_index(frames) and not isinstance(frames, list | tuple)):
        copied = frames if isinstance(frames, np.memmap) else snapshot(frames)
        count = indexed.shape[0] if is_chunked(frames) else len(indexed)
        items = [_LazyFrame(indexed, index) for index in range(count)] if copied is frames else list(copied)
    else:
        items = [
            Path(each).absolute() if is_path(each) else each if isinstance(each, np.memmap) else _loaded(each)
            for each in frames
        ]
    return [partial(_open_frame, item, axes, how) for item in items]


def _open_frame(item: Any, axes: str | None, how: Reading) -> Given:
    item = item.read() if isinstance(item, _LazyFrame) else item
    if not is_path(item):
        return Given.of(item, axes)
    image = open_frame(Path(item), how)
    warn_of_unused(os.fspath(item), image.header.metadata.images)
    return Given.of_file(image)


def array_axes(axes: str | None, *, after: str = "") -> str | None:
    """The axes of one array. Those of a sequence must begin with `after`."""
    if (letters := checked_axes(axes)) is None:
        return None
    if not letters.startswith(after) or set(own := letters.removeprefix(after)) & set("TP"):
        wanted = "begin with T, as in TZYX, and have no P" if after else "have no T and no P, as in ZCYX"
        raise InputError(f"the axes must {wanted}; they are {letters}")
    return own


def two_channels(channel: Any) -> tuple[ChannelChoice, ChannelChoice]:
    """The reference's channel and that of what moves, from one choice or a pair of them."""
    if isinstance(channel, list | tuple) and len(channel) != 2:
        raise InputError(f"give one channel, or one for the reference and one for what moves, not {len(channel)}")
    return tuple(channel) if isinstance(channel, list | tuple) else (channel, channel)


def mask_of(image: Any) -> Mask | None:
    return None if image is None else as_mask(image)


def is_path(image: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(image, str | os.PathLike)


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
    """A copy of an item, which may be an image with its label."""
    if isinstance(item, Mapping):
        return {key: snapshot(value) for key, value in item.items()}
    return tuple(map(snapshot, item)) if isinstance(item, tuple | list) else snapshot(item)
