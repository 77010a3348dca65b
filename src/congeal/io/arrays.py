"""Converting a Python caller's path, array, PIL image or tensor to an `Image`, and back."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image

from congeal.errors import ImageError, InputError
from congeal.geometry.arrays import Mask, Pixels, unwrap
from congeal.geometry.warp import check_size
from congeal.image.lazy import Image
from congeal.image.metadata import Metadata
from congeal.image.picture import Picture
from congeal.image.views import InMemory
from congeal.io.reading import open_image
from congeal.progress import log


@dataclass(frozen=True)
class Given:
    """An image, and the kind of array in which the caller expects to get it back."""

    image: Image
    axes: str  # Of that array.
    rewrap: Callable[[Pixels], Any] = np.asarray

    @classmethod
    def of(cls, image: Any, axes: str | None = None) -> Given:
        """Wrap a caller's image. `axes` name those of an array; a file has its own. Raises ImageError."""
        if isinstance(image, str | os.PathLike):
            with naming(image):
                header = (opened := open_image(Path(image))).header
                check_size(header.size)
            warn_of_unused(os.fspath(image), header.metadata.images * header.counts.time)
            return cls.of_file(opened)
        if axes is None:
            held, icc = unwrap(image), image.info.get("icc_profile") if isinstance(image, PIL.Image.Image) else None
            picture = Picture(held.pixels, held.colour, held.alpha, Metadata("TIFF", icc=icc))
            return cls(InMemory.of(picture), "YXS", held.rewrap)
        array, outer = np.asarray(image), axes.partition("Y")[0]
        if array.ndim != len(axes):
            raise InputError(f"an image has the shape {array.shape}, which does not fit the axes {axes}")
        first = unwrap(array[(0,) * len(outer)] if array.size else array)
        sample = Picture(first.pixels, first.colour, first.alpha, Metadata("TIFF"))
        return cls(InMemory.of_planes(array.astype(first.pixels.dtype, copy=False), outer, sample), axes)

    @classmethod
    def of_file(cls, image: Image) -> Given:
        """Wrap a file's image. A flat one is returned as (H, W) or (H, W, C), and any other with the file's axes."""
        header = image.header
        outer = "".join(letter for letter in header.order if header.counts["TCZ".index(letter)] > 1)
        samples = "S" * (header.samples > 1)
        return cls(image, "YXC" if outer == "C" and not samples else f"{outer}YX{samples}")

    def restored(self, array: Pixels) -> Any:
        """An array (T, C, Z, H, W, samples) as the caller's kind of image."""
        kept = [*map("TCZYXS".index, self.axes)]
        others = [axis for axis in range(6) if axis not in kept]
        return self.rewrap(np.ascontiguousarray(array.transpose(*others, *kept)[(0,) * len(others)]))

    def picture(self) -> Picture:
        """The image as one picture, for the calls that take no more."""
        return self.image.flattened()


@contextmanager
def naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Within the block, an ImageError begins with the name of the file."""
    try:
        yield
    except ImageError as error:
        raise type(error)(f"{os.fspath(path)}: {error}", error.code) from error


def as_picture(image: Any) -> Picture:
    """A path, array, PIL image or tensor as one picture. A notice says if a file holds more."""
    return Given.of(image).picture()


@lru_cache(maxsize=4096)  # Once for a file, however often it is read.
def warn_of_unused(path: str, images: int) -> None:
    if images > 1:
        log.warning("Only the first of the %d images of %s is used.", images, path)


def as_mask(image: Any) -> Mask:
    """True where a mask image marks pixels to ignore."""
    if (ignored := _marked(image)).all():
        raise InputError("the mask hides everything; it should be white only where pixels are to be ignored")
    return ignored


def as_region(image: Any) -> Mask:
    """True where a mask image marks pixels to use."""
    if not (region := _marked(image)).any():
        raise InputError("the datum is empty; it should be white where the pose is to be measured")
    return region


def _marked(image: Any) -> Mask:
    """A mask image's bright part, or what is painted on a transparent layer."""
    if (painted := (picture := as_picture(image)).visible()) is not None:
        return painted
    grey = picture.grey()
    return grey > grey.max() / 2
