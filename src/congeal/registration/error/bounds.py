"""From what is measured and expected of an error to its 95% bounds."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from congeal.geometry.arrays import Mask, Matrix
from congeal.geometry.error_map import UNMATCHED, ErrorMap, Places
from congeal.geometry.mapping import Mapping
from congeal.registration.error.windows import PlaceGrid

# From a mean squared error to the square of its 95% bound. For a Gaussian shift in two dimensions, it is 3. The rest
# allows for a bias that the cells share, and was set by the coverage in experiments/errors.py, as were the next two.
BOUND = 4.0
_PEAKS = 2.2  # The same for a shift that was measured. A window's mean hides the peaks within it,
_ELSEWHERE = 0.8  # and this share of the mean over the overlap may be at any place.


@dataclass(frozen=True)
class Estimate:
    """An error at each place of a grid, as a part that was measured and a part that is only expected."""

    grid: PlaceGrid
    state: NDArray[np.uint8]
    shifts: Matrix  # (rows, columns, 2)
    variance: Matrix  # Of both axes together.
    slope: Matrix  # The variance of each derivative.
    misfit: float = 0.0  # The root mean square of the shifts that no matrix of the map's family could remove.

    @classmethod
    def expected(cls, grid: PlaceGrid, variance: Matrix | float, slope: Matrix | float = 0.0) -> Estimate:
        zeros = np.zeros(grid.inside.shape)
        return cls(grid, zeros.astype(np.uint8), np.zeros(grid.points.shape), zeros + variance, zeros + slope)

    @property
    def counted(self) -> Mask:
        """The places of the overlap that are not known to be unmatched."""
        counted = self.grid.inside & (self.state & UNMATCHED == 0)
        return counted if counted.any() else self.grid.inside

    @property
    def is_noise(self) -> bool:
        """Whether the map was found to miss no motion, and all of the overlap matches."""
        return not self.misfit and not (self.state & UNMATCHED).any()

    def bounds(self) -> ErrorMap:
        seen, counted, grid = np.square(self.shifts).sum(2), self.counted, self.grid
        squares = BOUND * self.variance + _PEAKS * seen + _ELSEWHERE * seen[counted].mean()
        slopes = np.square(np.gradient(self.shifts, grid.rows[1], grid.columns[1], axis=(0, 1))).sum((0, 3))
        slopes = BOUND * self.slope + slopes + _ELSEWHERE * slopes[counted].mean()
        places = Places(np.sqrt(squares), np.sqrt(slopes), self.state)
        return ErrorMap.of(math.sqrt(squares[counted].mean()), grid.to_grid, places)

    def on(self, grid: PlaceGrid, mapping: Mapping) -> Estimate:
        """This estimate on another grid, to whose pixels a mapping leads from those of its own."""
        linear, points = mapping.matrix[:2, :2], mapping.inverse().apply(grid.points.reshape(-1, 2))
        values = np.dstack([self.shifts @ linear.T, self.variance * abs(np.linalg.det(linear)), self.slope])
        values = self.grid.sampled(values, points).reshape(*grid.inside.shape, 4)
        x, y = self.grid.to_grid.apply(points).round().clip(-1, self.state.shape[::-1]).astype(int).T
        state = np.pad(self.state, 1)[y + 1, x + 1].reshape(grid.inside.shape)
        return Estimate(grid, state, values[..., :2], values[..., 2], values[..., 3])

    def after(self, earlier: Estimate) -> Estimate:
        """The next link of a chain, on the same grid. Shifts add as vectors, so a steady bias grows fastest."""
        return replace(
            self,
            shifts=self.shifts + earlier.shifts,
            variance=self.variance + earlier.variance,
            slope=self.slope + earlier.slope,
        )
