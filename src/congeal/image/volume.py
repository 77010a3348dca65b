"""Z stacks: their planes, and reading between them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from congeal.geometry.arrays import Pixels
from congeal.geometry.interpolation import cubic_weights
from congeal.geometry.warp import Fill, Interpolation, cast, without_overshoot
from congeal.image.picture import Picture


@dataclass(frozen=True)
class Volume:
    """Planes to estimate motion on, each read when it is asked for."""

    depth: int
    plane: Callable[[int], Picture]
    spacing: float | None = None  # Micrometres from plane to plane.


def mean_picture(pictures: Iterable[Picture]) -> Picture:
    """The mean brightness, which is NaN where any picture has no data. A single picture stays as it is."""
    first = next(others := iter(pictures))
    total, count = None, 1
    for picture in others:
        total = _brightness(first).copy() if total is None else total
        total += _brightness(picture)
        count += 1
    return first if total is None else Picture(total[..., None] / np.float32(count))


def _brightness(picture: Picture) -> Pixels:
    return picture.grey() if (seen := picture.visible()) is None else np.where(seen, picture.grey(), np.nan)


def plane_at(
    plane: Callable[[int], Picture], depth: int, z: float, interpolation: Interpolation, fill: Fill
) -> Picture:
    """A stack's picture at a fractional plane. As within a plane, the stack ends half a step past its last sample."""
    inside = -0.5 <= z < depth - 0.5
    if not (inside or isinstance(fill, str)):
        return plane(0).blank(fill)
    below, weights = math.floor(z), {math.floor(z + 0.5): 1.0}
    if z != below and interpolation == "linear":
        weights = {below: below + 1 - z, below + 1: z - below}
    elif z != below and interpolation != "nearest":
        weights = dict(enumerate(cubic_weights(z - below).tolist(), below - 1))
    numbers = (min(each % (2 * depth), (-1 - each) % (2 * depth)) if fill == "mirror" else each for each in weights)
    pictures = [plane(min(max(number, 0), depth - 1)) for number in numbers]
    if len(pictures) == 1:
        return pictures[0]
    stack = np.array([each.pixels for each in pictures])
    kind = np.result_type(stack, np.float32)
    blended = cast(np.einsum("z,zyxc->yxc", np.array(list(weights.values()), kind), stack), stack.dtype)
    without_overshoot(blended, stack)
    if (nodata := pictures[0].metadata.nodata) is not None:
        blended[(stack == nodata).all(axis=3).any(axis=0)] = cast(np.array([nodata]), stack.dtype)[0]
    return replace(pictures[0], pixels=blended)


def plane_numbers(picture: Picture) -> NDArray[np.intp]:
    """Where in a picture's last axis each of its (channels, Z planes, samples) lies."""
    numbers, layout = np.arange(picture.pixels.shape[2]), picture.metadata.tiff
    if layout is None or picture.metadata.pages > 1 or math.prod(layout.shape) == 1:
        return numbers.reshape((-1, 1, 1) if picture.colour == "channels" else (1, 1, -1))
    pages = numbers.reshape(*layout.shape, 1, -1)
    z = 0 if layout.axes in ("I", "Q") else layout.axes.find("Z")  # A file that names no axis holds a Z stack.
    pages = np.moveaxis(pages, len(layout.axes) if z < 0 else z, -2)
    return pages.reshape(-1, *pages.shape[-2:])


def shifted_along_z(picture: Picture, shift: float, depth: int, interpolation: Interpolation, fill: Fill) -> Picture:
    """A picture's planes, moved by `shift` into a stack of `depth` planes. That may differ only if Z is named."""
    numbers, layout = plane_numbers(picture), picture.metadata.tiff
    channels, count, samples = numbers.shape
    if layout is None or count == 1 or (shift == 0 and depth == count):
        return picture
    shape = tuple(depth if axis == "Z" else length for axis, length in zip(layout.axes, layout.shape, strict=True))
    pixels = np.empty((*picture.pixels.shape[:2], channels * depth * samples), picture.pixels.dtype)
    moved = replace(picture, pixels=pixels, metadata=replace(picture.metadata, tiff=replace(layout, shape=shape)))
    for own, targets in zip(numbers, plane_numbers(moved), strict=True):
        planes = [replace(picture, pixels=picture.pixels[..., each[0] : each[-1] + 1]) for each in own]
        for z, target in enumerate(targets):
            pixels[..., target] = plane_at(planes.__getitem__, count, z - shift, interpolation, fill).pixels
    return moved
