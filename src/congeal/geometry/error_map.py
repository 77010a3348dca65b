"""How far a map may be from the true one: over its overlap, and at each place of its output."""

from __future__ import annotations

import math
import zlib
from base64 import b64decode, b64encode
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from congeal.geometry.arrays import Mask, Matrix, Size
from congeal.geometry.mapping import Mapping
from congeal.geometry.transform import Transform, corners, global_part

# The bits of a place's state.
MEASURED = 1  # Both images show structure there, and it agrees.
ONLY_IN_INPUT, ONLY_IN_REFERENCE = 2, 4  # That image shows structure which the other does not.
UNMATCHED = ONLY_IN_INPUT | ONLY_IN_REFERENCE
HOLDS = 8  # The map is the camera's or the stage's motion, so it holds whatever the specimen does there.

_STEPS, _ONE = 8, 128  # A bound is stored in a byte, as 2 ** ((byte - _ONE) / _STEPS), rounded up. 0 is 0.
_BOUNDS = np.r_[0, 2 ** ((np.arange(1, 256) - _ONE) / _STEPS)]
_MOST_PLACES = 2**20


class Places(NamedTuple):
    """What is known at some places. Each bound holds 95 times in 100."""

    error: Matrix  # Of the position, in the output's pixels.
    slope: Matrix  # Of each derivative of the map, and so of each component of its strain.
    state: NDArray[np.uint8]

    @property
    def unmatched(self) -> Mask:
        return self.state & UNMATCHED > 0

    @property
    def unplaced(self) -> Mask:
        """Where what the input shows is known to belong elsewhere, or nowhere."""
        return self.state & (ONLY_IN_INPUT | HOLDS) == ONLY_IN_INPUT


@dataclass(frozen=True)
class ErrorMap:
    """`Places` on a coarse grid over the output. They are compressed, since a sequence has them for each frame."""

    rms: float  # The bound on the root mean square error over the overlap.
    to_grid: Transform  # From the output's pixels to (column, row).
    shape: tuple[int, int]
    packed: bytes

    @classmethod
    def of(cls, rms: float, to_grid: Transform, places: Places) -> ErrorMap:
        logs = np.log2(np.nan_to_num([places.error, places.slope], nan=np.inf) + 1e-30)
        planes = np.array([*np.ceil(_STEPS * logs + _ONE - 1e-6).clip(0, 255), places.state], np.uint8)
        return cls(rms, to_grid, (planes.shape[1], planes.shape[2]), zlib.compress(planes.tobytes()))

    @classmethod
    def uniform(cls, error: float, slope: float = 0.0) -> ErrorMap:
        """The same bounds everywhere, with no place known to be measured."""
        places = Places(np.full((1, 1), error), np.full((1, 1), slope), np.zeros((1, 1), np.uint8))
        return cls.of(error, Transform.identity(), places)

    @classmethod
    def from_json(cls, rms: float, data: dict[str, Any]) -> ErrorMap:
        """Raises ValueError if the data is damaged."""
        rows, columns = data["shape"]
        errors = cls(rms, Transform(data["to_grid"]), (rows, columns), b64decode(data["planes"]))
        try:
            errors.places()
        except zlib.error as error:
            raise ValueError(f"an error map is damaged: {error}") from error
        return errors

    def to_json(self) -> dict[str, Any]:
        to_grid = [[float(f"{each:.9g}") for each in row] for row in self.to_grid.matrix.tolist()]
        return {"to_grid": to_grid, "shape": self.shape, "planes": b64encode(self.packed).decode()}

    def places(self) -> Places:
        """Those of the grid, as read-only arrays (rows, columns)."""
        return _unpacked(self.packed, self.shape)

    def points(self) -> Matrix:
        """Where the grid's places lie in the output; (rows, columns, 2)."""
        return self.to_grid.inverse().apply(np.indices(self.shape)[::-1].transpose(1, 2, 0))

    def at(self, points: Matrix) -> Places:
        """At points (..., 2) of the output. The bounds are interpolated."""
        own, last = self.places(), np.array(self.shape[::-1]) - 1
        on_grid = np.nan_to_num(self.to_grid.apply(points))
        growth, on_grid = self._growth(on_grid[..., 0], on_grid[..., 1]), on_grid.clip(0, last)
        low, nearest = on_grid.astype(np.intp), on_grid.round().astype(np.intp)
        (left, top), (right, bottom) = (np.moveaxis(each, -1, 0) for each in (low, np.minimum(low + 1, last)))
        (x, y), bounds = np.moveaxis(on_grid - low, -1, 0), np.array([own.error, own.slope])
        upper, lower = (bounds[:, row, left] * (1 - x) + bounds[:, row, right] * x for row in (top, bottom))
        error, slope = (upper * (1 - y) + lower * y) * growth
        return Places(error, slope, own.state[nearest[..., 1], nearest[..., 0]])

    def dense(self, size: Size) -> Places:
        """At every pixel of an output of `size`."""
        own, matrix = self.places(), self.to_grid.matrix

        def enlarged(plane: NDArray[Any], filter: int) -> NDArray[Any]:
            return cv2.warpPerspective(plane, matrix, size, None, filter | cv2.WARP_INVERSE_MAP, cv2.BORDER_REPLICATE)

        error, slope = (enlarged(each.astype(np.float32), cv2.INTER_LINEAR) for each in (own.error, own.slope))
        if (self._growth(*self.to_grid.apply(corners(size)).T) > 1.1).any():
            rows, columns = np.indices(size[::-1], np.float32, sparse=True)
            x, y, depth = (a * columns + (b * rows + c) for a, b, c in matrix.tolist())
            error *= self._growth(x / depth, y / depth)
        return Places(error, slope, enlarged(own.state, cv2.INTER_NEAREST))

    def reversed(self, mapping: Mapping) -> ErrorMap:
        """The error of the inverse of the `mapping` whose error this is."""
        to_grid = self.to_grid @ global_part(mapping)
        points = replace(self, to_grid=to_grid).points()
        moved, right, down = (mapping.apply(points + step) for step in ((0, 0), (1, 0), (0, 1)))
        steps = np.nan_to_num(np.stack([right - moved, down - moved], axis=3))
        factors = 1 / np.maximum(np.linalg.svd(steps, compute_uv=False)[..., 1], 1e-9)
        error, slope, state = self.at(moved)
        state = np.where(np.isin(state & UNMATCHED, (0, UNMATCHED)), state, state ^ UNMATCHED)
        return ErrorMap.of(self.rms * float(np.median(factors)), to_grid, Places(error * factors, slope, state))

    def carried(self, motion: Mapping) -> ErrorMap:
        """This map, for an output that is moved on by a motion without error."""
        matrix = global_part(motion)
        (a, b), (c, d) = matrix.matrix[:2, :2].tolist()
        factor = (math.hypot(a + d, b - c) + math.hypot(a - d, b + c)) / 2  # The most that it stretches any length.
        to_grid = self.to_grid @ matrix.inverse()
        if abs(factor - 1) < 1e-3:
            return replace(self, to_grid=to_grid)
        return replace(self.scaled(factor), to_grid=to_grid)

    def scaled(self, factor: float) -> ErrorMap:
        """With the errors of position multiplied."""
        own = self.places()
        return ErrorMap.of(self.rms * factor, self.to_grid, own._replace(error=own.error * factor))

    def plus(self, other: ErrorMap | None) -> ErrorMap:
        """With an independent error of the same output added. The grid and the states stay this map's."""
        if other is None or not other.rms:
            return self
        own, theirs = self.places(), other.at(self.points())
        places = Places(np.hypot(own.error, theirs.error), np.hypot(own.slope, theirs.slope), own.state)
        return ErrorMap.of(math.hypot(self.rms, other.rms), self.to_grid, places)

    def with_states(self, state: NDArray[np.uint8]) -> ErrorMap:
        return ErrorMap.of(self.rms, self.to_grid, self.places()._replace(state=state))

    def holding(self) -> ErrorMap:
        """For a map that holds in unmatched regions too."""
        own = self.places()
        return self.with_states(own.state | own.unmatched * np.uint8(HOLDS)) if own.unmatched.any() else self

    def without_unmatched(self) -> ErrorMap:
        """For images that are expected to differ in places, such as a part and its faulty copy."""
        return self.with_states(self.places().state & np.uint8(MEASURED))

    def _growth(self, columns: Matrix, rows: Matrix) -> Matrix:
        """Outside the grid, the map is extrapolated. Its error then grows with the square of the distance."""
        if min(self.shape) < 2:
            return np.ones_like(columns)
        x, y = np.abs(2 * columns / (self.shape[1] - 1) - 1), np.abs(2 * rows / (self.shape[0] - 1) - 1)
        return np.square(np.maximum(x, y).clip(1, 1e6))


@lru_cache(8)
def _unpacked(packed: bytes, shape: tuple[int, int]) -> Places:
    planes = np.frombuffer(zlib.decompressobj().decompress(packed, 3 * _MOST_PLACES), np.uint8).reshape(3, *shape)
    (bounds := _BOUNDS[planes[:2]]).flags.writeable = False
    return Places(bounds[0], bounds[1], planes[2])


EXACT = ErrorMap.uniform(0.0)
OF_REFERENCE = EXACT.with_states(np.full((1, 1), MEASURED, np.uint8))
"""A reference defines the true position, so its error and its strain are known to be 0 everywhere."""
