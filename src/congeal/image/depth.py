"""Reading a Z stack between its planes."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from congeal.geometry.interpolation import cubic_weights
from congeal.geometry.warp import Fill, Interpolation, cast, without_overshoot
from congeal.image.picture import Picture


def is_inside(z: float, depth: int) -> bool:
    """Whether `z` lies in a stack, which extends half a step past its first and last planes."""
    return -0.5 <= z < depth - 0.5


def plane_at(
    plane: Callable[[int], Picture], depth: int, z: float, interpolation: Interpolation, fill: Fill
) -> Picture:
    """A stack's picture at a fractional plane."""
    if not (is_inside(z, depth) or isinstance(fill, str)):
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
