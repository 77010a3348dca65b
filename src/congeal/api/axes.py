"""Arrays whose axes the caller names, such as Z stacks with several channels."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from congeal.errors import InputError
from congeal.geometry.arrays import Pixels, unwrap
from congeal.hints import checked_axes
from congeal.image.metadata import Metadata, TiffLayout
from congeal.image.picture import Picture


def image_axes(axes: str | None, *, after: str = "") -> str | None:
    """The axes of one image. Those of a sequence must begin with `after`."""
    if (letters := checked_axes(axes)) is None:
        return None
    if not letters.startswith(after) or set(own := letters.removeprefix(after)) & set("TP"):
        wanted = "begin with T, as in TZYX, and have no P" if after else "have no T and no P, as in ZCYX"
        raise InputError(f"the axes must {wanted}; they are {letters}")
    return own


def with_axes(image: Any, axes: str) -> tuple[Picture, Callable[[Pixels], Any]]:
    """An array as a picture whose planes are its channels, and the way back to the array's axes."""
    array, outer = np.asarray(image), axes.index("Y")
    if array.ndim != len(axes):
        raise InputError(f"an image has the shape {array.shape}, which does not fit the axes {axes}")
    inner = (outer, outer + 1)
    planes = unwrap(np.moveaxis(array, inner, (0, 1)).reshape(*array.shape[outer : outer + 2], -1))
    picture = Picture(planes.pixels, planes.colour, planes.alpha)
    if outer:
        layout = TiffLayout(axes[:outer], array.shape[:outer])
        picture = replace(picture, colour="channels", alpha=False, metadata=Metadata(tiff=layout))
    others = tuple(-1 if axis == "Z" else n for axis, n in zip(axes, array.shape, strict=True) if axis not in "YX")
    return picture, partial(_unfolded, others, inner)


def _unfolded(others: tuple[int, ...], inner: tuple[int, int], pixels: Pixels) -> Pixels:
    return np.ascontiguousarray(np.moveaxis(pixels.reshape(*pixels.shape[:2], *others), (0, 1), inner))
