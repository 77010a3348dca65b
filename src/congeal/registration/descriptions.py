"""The descriptions of an image that do not depend on its sensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from congeal.image.filters import Plane
from congeal.image.learned import learned
from congeal.image.orientation import orientations
from congeal.image.pyramid import Pyramid


class Description(NamedTuple):
    """`of` turns a level's plane and its valid pixels into planes of the size of the level `halvings` coarser."""

    of: Callable[[Plane, Plane | None], Plane]
    halvings: int
    least_drop: float  # Two pages that share only their layout lose less of the correlation along their rows.
    dependence: float = 1.0  # Smooth planes make neighbouring cells agree, which multiplies a chance significance.


ORIENTATIONS = Description(orientations, 0, 0.25)
LEARNED = Description(learned, 1, 0.35, 3.0)


def described(pyramid: Pyramid, index: int, description: Description) -> Plane:
    """The planes that have the size of a level."""
    level = pyramid.levels[index - description.halvings]
    return description.of(level.plane, level.valid)
