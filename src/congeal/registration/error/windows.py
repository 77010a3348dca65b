"""A coarse grid over the overlap, and sums of scattered cells in a Gaussian window around each of its places."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from congeal.geometry.arrays import Mask, Matrix, Size
from congeal.geometry.transform import Transform
from congeal.registration.overlap import Overlap
from congeal.registration.refine.grid import Lattice, positions

_MOST_PLACES = 32**2
_LEAST_SPACING = 8  # Pixels.
_MOST_ALONG = 256  # Places along a strip.


@dataclass(frozen=True)
class PlaceGrid:
    columns: Lattice
    rows: Lattice
    inside: Mask  # The places that lie in the overlap.

    @classmethod
    def over(cls, overlap: Overlap) -> PlaceGrid:
        """Its outermost places lie on the edges of the overlap's bounding box."""
        low, extent = overlap.points.min(0), overlap.extent
        counts = _counts(extent)
        steps = extent / (counts - 1)
        outline = (overlap.points[: len(overlap.points) // 2] - low) / steps
        inside = cv2.fillConvexPoly(np.zeros(counts[::-1], np.uint8), outline.round().astype(np.int32), (1,))
        columns, rows = zip(low.tolist(), steps.tolist(), counts.tolist(), strict=True)
        return cls(columns, rows, inside > 0)

    @classmethod
    def covering(cls, size: Size, spacing: float | None = None) -> PlaceGrid:
        """Over a whole image."""
        extent = np.subtract(size, 1)
        counts = _counts(extent, spacing)
        columns, rows = zip((0, 0), (extent / (counts - 1)).tolist(), counts.tolist(), strict=True)
        return cls(columns, rows, np.ones(counts[::-1], bool))

    @property
    def spacing(self) -> float:
        return math.sqrt(self.columns[1] * self.rows[1])

    @cached_property
    def points(self) -> Matrix:
        """(rows, columns, 2)"""
        return np.stack(np.meshgrid(positions(self.columns), positions(self.rows)), axis=2)

    @cached_property
    def to_grid(self) -> Transform:
        (left, across, _), (top, down, _) = self.columns, self.rows
        return Transform([[1 / across, 0, -left / across], [0, 1 / down, -top / down]])

    def sampled(self, values: NDArray[Any], points: Matrix) -> Matrix:
        """Values (rows, columns, ...) of the grid, interpolated at points (N, 2)."""
        on_grid = self.to_grid.apply(points).astype(np.float32)[None]
        return cv2.remap(values.astype(np.float32), on_grid, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)[0]


@dataclass(frozen=True)
class Windows:
    """The weight of each cell at each place, as the product of one for its column and one for its row."""

    grid: PlaceGrid
    sigma: float
    across: Matrix  # (N, columns)
    down: Matrix  # (rows, N)

    @classmethod
    def of(cls, grid: PlaceGrid, centres: Matrix, sigma: float) -> Windows:
        across, down = (
            np.exp(-np.minimum(np.square((positions(lattice) - at[:, None]) / sigma, dtype=np.float32) / 2, 10))
            for lattice, at in zip((grid.columns, grid.rows), centres.T, strict=True)
        )
        return cls(grid, sigma, across, np.ascontiguousarray(down.T))

    def sums(self, values: Matrix) -> Matrix:
        """Of values (K, N), as (K, rows, columns)."""
        products = self.down * values[:, None].astype(np.float32)
        return (
            (products.reshape(-1, len(self.across)) @ self.across)
            .reshape(len(values), len(self.down), -1)
            .astype(float)
        )

    def squared(self) -> Windows:
        return Windows(self.grid, self.sigma / math.sqrt(2), np.square(self.across), np.square(self.down))


def _counts(extent: Matrix, spacing: float | None = None) -> NDArray[np.intp]:
    """The columns and the rows of a grid."""
    spacing = spacing or max(math.sqrt(extent.prod() / _MOST_PLACES), extent.max() / _MOST_ALONG, _LEAST_SPACING)
    return np.maximum(np.round(extent / spacing), 1).astype(np.intp) + 1
