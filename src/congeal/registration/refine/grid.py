"""A B-spline's control points on the reference, and the displacement that they describe."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from congeal.geometry import splines
from congeal.geometry.arrays import Mask, Matrix, Size
from congeal.geometry.deformation import Deformation
from congeal.geometry.families import nearest_member
from congeal.geometry.spline_map import SplineMap
from congeal.geometry.transform import Transform

Lattice = tuple[float, float, int]
"""Evenly spaced positions along one axis: the first, the step and their number."""


def positions(lattice: Lattice) -> Matrix:
    first, step, count = lattice
    return first + step * np.arange(count)


def chequerboard(columns: Lattice, rows: Lattice, side: float) -> Mask:
    """Which places of a lattice lie on every other square of `side` pixels."""
    return (positions(columns) // side % 2 == 1) ^ (positions(rows)[:, None] // side % 2 == 1)


@dataclass(frozen=True)
class ControlGrid:
    """Control points `spacing` pixels apart, centred on an image of `size`."""

    size: Size
    spacing: float

    @classmethod
    def of(cls, size: Size, spacing: float, most_spans: int) -> ControlGrid:
        """A grid at least `spacing` apart, with no more control points than a square of `most_spans` a side."""
        return cls(size, max(spacing, math.sqrt(size[0] * size[1]) / most_spans))

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns."""
        columns, rows = (math.ceil(side / self.spacing - 1e-9) + 3 for side in self.size)
        return rows, columns

    @property
    def lattices(self) -> tuple[Lattice, Lattice]:
        """The control points' own columns and rows, in pixels."""
        across, down = (
            ((side - 1 - (count - 1) * self.spacing) / 2, self.spacing, count)
            for side, count in zip(self.size, self.shape[::-1], strict=True)
        )
        return across, down

    def basis(self, axis: int, lattice: Lattice) -> Matrix:
        """The weights (positions, control points) along x (axis 0) or y."""
        return _basis(self.lattices[axis], lattice)


@dataclass(frozen=True)
class Field:
    """A backward map: a point p of the reference lies at `backward` (p + displacement) in the moving image."""

    backward: Matrix
    grid: ControlGrid
    controls: Matrix  # (2, rows, columns), in pixels.

    @classmethod
    def flat(cls, backward: Matrix, grid: ControlGrid) -> Field:
        return cls(backward, grid, np.zeros((2, *grid.shape)))

    @classmethod
    def through(cls, grid: ControlGrid, columns: Lattice, rows: Lattice, points: Matrix) -> Field:
        """The field that takes a lattice nearest to `points` (H, W, 2). Its matrix is their rigid motion."""
        lattice = np.stack(np.meshgrid(positions(columns), positions(rows)), axis=2)
        here, there = lattice.reshape(-1, 2), points.reshape(-1, 2)
        affine = np.vstack([np.linalg.lstsq(np.c_[here, np.ones(len(here))], there)[0].T, [0, 0, 1]])
        backward = nearest_member(affine, "rigid", here)
        moves = np.moveaxis(Transform(backward).inverse().apply(points) - lattice, 2, 0)
        across, down = _fitting(grid.lattices[0], columns), _fitting(grid.lattices[1], rows)
        return cls.flat(backward, grid).with_controls(down @ moves @ across.T)

    def at(self, columns: Lattice, rows: Lattice, dtype: type = np.float64) -> Matrix:
        """The displacement (2, H, W) on a lattice."""
        across, down = self.grid.basis(0, columns), self.grid.basis(1, rows)
        return down.astype(dtype, copy=False) @ (self.controls @ across.T).astype(dtype, copy=False)

    def matrix_only(self) -> Field:
        """The matrix alone."""
        return Field.flat(self.backward, self.grid)

    def with_controls(self, controls: Matrix) -> Field:
        """On the same grid, smoothed wherever the new control points could fold the map."""
        spacing = self.grid.spacing
        safe = splines.unfolded(np.moveaxis(controls, 0, 2) / spacing)
        return Field(self.backward, self.grid, np.moveaxis(safe, 2, 0) * spacing)

    def after(self, backward: Matrix) -> Field:
        """Approximate this map with another matrix and new control points."""
        points = np.array(np.meshgrid(*map(positions, self.grid.lattices)))
        moved = Transform(np.linalg.inv(backward) @ self.backward).apply((points + self.controls).T).T
        return Field.flat(backward, self.grid).with_controls(moved - points)

    def shifted_to_mean(self, columns: Lattice, rows: Lattice, weights: Matrix) -> Field:
        """An equal map, with the weighted mean of the displacement on a lattice moved into the matrix."""
        mean = (self.at(columns, rows) * weights).sum((1, 2)) / (weights.sum() + 1e-300)
        return Field(
            self.backward @ Transform.translation(*mean).matrix, self.grid, self.controls - mean[:, None, None]
        )

    def deformation(self) -> Deformation:
        """The map from the moving image to the reference."""
        (left, spacing, _), (top, _, _) = self.grid.lattices
        to_grid = Transform([[1 / spacing, 0, -left / spacing - 1], [0, 1 / spacing, -top / spacing - 1]])
        controls = (np.moveaxis(self.controls, 0, 2) / spacing).astype(np.float32)
        return Deformation(Transform(self.backward).inverse(), [SplineMap(controls, to_grid, inverted=True)])


@lru_cache(64)
def _basis(controls: Lattice, lattice: Lattice) -> Matrix:
    first, spacing, count = controls
    return splines.basis((positions(lattice) - first) / spacing - 1, count)


@lru_cache(16)
def _fitting(controls: Lattice, lattice: Lattice) -> Matrix:
    """From values on a lattice to control points, by least squares. A faint penalty settles those beyond its ends."""
    basis, curvature = _basis(controls, lattice), np.diff(np.eye(controls[2]), 2, axis=0)
    return np.asarray(np.linalg.solve(basis.T @ basis + 1e-4 * curvature.T @ curvature, basis.T), np.float64)
