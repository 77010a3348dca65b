"""One smooth, invertible displacement of a plane: a B-spline, or its inverse."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from congeal.geometry import splines
from congeal.geometry.arrays import Matrix
from congeal.geometry.transform import Transform


@dataclass(frozen=True, eq=False)
class SplineMap:
    """Moves a point of the plane by the spline's displacement there or, if `inverted`, undoes that."""

    controls: NDArray[Any]  # (rows, columns, 2), in grid units.
    to_grid: Transform  # From the plane's pixels.
    inverted: bool = False

    @property
    def is_separable(self) -> bool:
        """Whether `on_lattice` can be used: the spline is not inverted, and its grid is parallel to the pixels."""
        return not self.inverted and not self.to_grid.matrix[[0, 1, 2, 2], [1, 0, 0, 1]].any()

    def apply(self, points: Matrix) -> Matrix:
        """Move points (N, 2)."""
        on_grid = self.to_grid.apply(points)
        if self.inverted:
            return self.to_grid.inverse().apply(splines.origins(self.controls, on_grid))
        return self.to_grid.inverse().apply(on_grid + splines.displacements(self.controls, on_grid))

    def on_lattice(self, columns: Matrix, rows: Matrix) -> Matrix:
        """The displacement (2, H, W), as float32 pixels, at every crossing of some columns and rows."""
        (scale_x, _, left), (_, scale_y, top) = self.to_grid.matrix[:2].tolist()
        across = _basis((scale_x * columns + left).tobytes(), self.controls.shape[1])
        down = _basis((scale_y * rows + top).tobytes(), len(self.controls))
        return down @ (np.moveaxis(self.controls / (scale_x, scale_y), 2, 0).astype(np.float32) @ across.T)

    def inverse(self) -> SplineMap:
        return replace(self, inverted=not self.inverted)

    def carried(self, motion: Transform) -> SplineMap:
        """This spline, expressed in the coordinates that `motion` maps to."""
        return replace(self, to_grid=self.to_grid @ motion.inverse())


@lru_cache(16)
def _basis(positions: bytes, count: int) -> NDArray[np.float32]:
    """The weights at some float64 positions. A sequence's frames, and an image's strips, ask for the same ones."""
    return splines.basis(np.frombuffer(positions), count).astype(np.float32)
