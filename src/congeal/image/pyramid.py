"""An image prepared for registration: a cleaned Gaussian pyramid, whose features are computed on demand."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeVar

import cv2
import numpy as np

from congeal.geometry.arrays import Mask, Matrix, Size
from congeal.image.filters import Plane, blur, filled, without_shading
from congeal.image.masks import usable
from congeal.image.picture import Picture

Cached = TypeVar("Cached")

SMALLEST_SIDE = 40
_SMALLEST_TO_HALVE = 64
_SMOOTHING = 0.8  # Enough that bilinear sampling and central differences are nearly exact.
_DETAIL = 3.0
_NOISE_FADES = 0.56  # White noise keeps half its spread from one level to the next; scenes keep most.
_RING = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], np.uint8)
_SPECK = 2.5  # A pixel this many typical local ranges beyond all its neighbours is the sensor's, not the scene's.
_MOST_SPECKS = 0.008  # Of all pixels. More are the image itself: single photons.


@dataclass(frozen=True)
class Level:
    """One scale. Its pixel (x, y) is the full image's (x, y) * `step`. `valid` is None when all of it is."""

    plane: Plane
    valid: Plane | None
    step: int

    @property
    def size(self) -> Size:
        return self.plane.shape[1], self.plane.shape[0]

    @property
    def to_full(self) -> Matrix:
        return np.diag([self.step, self.step, 1.0])

    @property
    def from_full(self) -> Matrix:
        return np.diag([1 / self.step, 1 / self.step, 1.0])


class Pyramid:
    """An image's levels, finest first. Threads may share one, and each cached feature is computed once."""

    def __init__(self, levels: list[Level]) -> None:
        self.levels = levels
        self.size = levels[0].size
        self.uniform = not levels[0].plane.any()
        self._descriptions: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.RLock] = {}

    @classmethod
    def of(cls, picture: Picture, ignored: Mask | None = None) -> Pyramid:
        return cls.of_plane(picture.grey(), usable(picture, ignored))

    @classmethod
    def of_plane(cls, grey: Plane, valid: Mask | None = None) -> Pyramid:
        weight: Plane | None = None if valid is None else valid.astype(np.float32)
        plane = _standardised(despeckled(grey if weight is None else filled(grey, weight)))
        return cls([Level(blur(plane, _SMOOTHING), weight, 1), *_coarser_levels(plane, weight)])

    def without(self, hidden: Mask) -> Pyramid:
        """A copy in which the `hidden` pixels are masked and filled in on every level, and the shading is removed."""
        finest = self.levels[0]
        weight = (~hidden).astype(np.float32) if finest.valid is None else finest.valid * ~hidden
        plane = _standardised(filled(without_shading(finest.plane, weight), weight))
        return Pyramid([Level(plane, weight, 1), *_coarser_levels(plane, weight)])

    def only(self, region: Mask) -> Pyramid:
        """A copy that is valid only in `region`. Unlike `without`, this leaves the pixels as they are."""
        weight: Plane = region.astype(np.float32)
        levels = []
        for level in self.levels:
            levels.append(Level(level.plane, weight if level.valid is None else weight * level.valid, level.step))
            weight = cv2.pyrDown(weight)
        return Pyramid(levels)

    def __reduce__(self) -> tuple[Any, ...]:
        return Pyramid, (self.levels,)  # Cached features are quicker to compute again than to send.

    def cached(self, describe: Callable[..., Cached], *arguments: Hashable) -> Cached:
        """The result of `describe(self, *arguments)`, which is computed only once."""
        key = describe, arguments
        with self._locks.setdefault(key, threading.RLock()):
            if key not in self._descriptions:
                self._descriptions[key] = describe(self, *arguments)
            return self._descriptions[key]

    def index_within(self, side: int) -> int:
        """The finest level whose longer side is at most `side`, or else the coarsest."""
        return next((i for i, level in enumerate(self.levels) if max(level.size) <= side), len(self.levels) - 1)

    def index_for(self, step: float) -> int:
        """The level whose pixels are nearest to `step` full pixels wide."""
        return min(max(round(np.log2(max(step, 1e-9)) - 0.1), 0), len(self.levels) - 1)


def detail(pyramid: Pyramid, index: int) -> Plane:
    """A level without its broad shading; 0 where it is not valid."""
    level = pyramid.levels[index]
    fine = level.plane - blur(level.plane, _DETAIL)
    return fine if level.valid is None else fine * level.valid


def structure_energies(pyramid: Pyramid) -> list[float]:
    """The energy of each level's detail, less what it would have if all of the finest detail were white noise."""
    first = pyramid.index_within(2048)
    energies = [float(pyramid.cached(detail, index).var()) for index in range(first, len(pyramid.levels))]
    return [0.0] * first + [max(energy - energies[0] / 4**level, 0) for level, energy in enumerate(energies)]


def is_featureless(pyramid: Pyramid) -> bool:
    """Whether the detail fades from level to level as fast as that of white noise does."""
    indices = [i for i in range(pyramid.index_within(1024), len(pyramid.levels)) if min(pyramid.levels[i].size) >= 48]
    spreads = [float(pyramid.cached(detail, index)[6:-6, 6:-6].std()) for index in indices]
    return len(spreads) > 1 and all(coarse < _NOISE_FADES * fine for fine, coarse in pairwise(spreads))


def _coarser_levels(plane: Plane, weight: Plane | None) -> Iterator[Level]:
    step = 1
    while min(plane.shape) >= _SMALLEST_TO_HALVE:
        plane, weight, step = cv2.pyrDown(plane), None if weight is None else cv2.pyrDown(weight), 2 * step
        yield Level(blur(plane, _SMOOTHING), weight, step)


def despeckled(grey: Plane) -> Plane:
    """Remove hot and dead pixels. They do not move with the scene, and would bias a fit towards the identity."""
    if min(grey.shape) < 3:
        return grey
    high, low = cv2.dilate(grey, _RING), cv2.erode(grey, _RING)
    stride = max(1, min(grey.shape) // 32)
    limit = _SPECK * float(np.median(high[::stride, ::stride] - low[::stride, ::stride]))
    beyond = cv2.max(cv2.subtract(grey, high), cv2.subtract(low, grey)).ravel()
    places = np.flatnonzero(beyond > limit)
    places = places[beyond[places] > high.flat[places] - low.flat[places]]
    if 0 < len(places) < _MOST_SPECKS * grey.size:
        grey = grey.copy()
        grey.flat[places] = (high.flat[places] + low.flat[places]) / 2
    return grey


def _standardised(grey: Plane) -> Plane:
    """Mean 0 and spread 1, so that no later step depends on the bit depth. All 0 if nothing varies."""
    mean, spread = (float(value.item()) for value in cv2.meanStdDev(grey))
    if spread <= 1e-6 * abs(mean):
        return np.zeros_like(grey)
    standard = grey - np.float32(mean)
    standard *= np.float32(1 / spread)
    return standard
