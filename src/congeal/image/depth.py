"""Reading a Z stack between its planes."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from congeal.geometry.counts import as_counts, is_sparse
from congeal.geometry.interpolation import cubic_weights
from congeal.geometry.warp import Fill, Interpolation, cast, without_overshoot
from congeal.image.picture import Picture


def is_inside(z: float, depth: int) -> bool:
    """Whether `z` lies in a stack, which extends half a step past its first and last planes."""
    return -0.5 <= z < depth - 0.5


def plane_at(
    plane: Callable[[int], Picture], depth: int, z: float, interpolation: Interpolation, fill: Fill
) -> Picture:
    """A stack's picture at a fractional plane. Next to a hole in the data, the nearest plane is taken as it is."""
    if not (is_inside(z, depth) or isinstance(fill, str)):
        return plane(0).blank(fill)
    below, weights = math.floor(z), {math.floor(z + 0.5): 1.0}
    if z != below and interpolation == "linear":
        weights = {below: below + 1 - z, below + 1: z - below}
    elif z != below and interpolation != "nearest":
        weights = dict(enumerate(cubic_weights(z - below).tolist(), below - 1))
    numbers = (min(each % (2 * depth), (-1 - each) % (2 * depth)) if fill == "mirror" else each for each in weights)
    pictures = [plane(min(max(number, 0), depth - 1)) for number in numbers]
    nearest = pictures[list(weights).index(math.floor(z + 0.5))]
    if len(pictures) == 1:
        return nearest
    stack = np.array([each.pixels for each in pictures])
    blended = np.einsum("z,zyxc->yxc", np.array(list(weights.values()), np.result_type(stack, np.float32)), stack)
    if is_sparse(nearest.pixels):
        blended = as_counts(blended, stack)
    without_overshoot(blended := cast(blended, stack.dtype), stack)
    nearest.nodata.avoid(blended, np.array(True))
    for holes in (nearest.nodata.holes(each, alpha=nearest.alpha) for each in stack):
        if holes is not None:
            np.copyto(blended, nearest.pixels, where=holes)
    return replace(nearest, pixels=blended)
