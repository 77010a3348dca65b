"""The smoothing spline through estimated shifts."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from congeal.geometry.arrays import Matrix
from congeal.registration.refine.banded import coloured, solve_banded
from congeal.registration.refine.grid import ControlGrid, Field, Lattice
from congeal.registration.refine.shifts import Shifts

_REACH = 3  # Control points further apart than this share no pixel.
_OUTLIER = 6.0  # An estimate with this many times the usual misfit counts half.
_ANCHOR = 1e-9  # Of the mean diagonal. Where nothing is known, it keeps the displacement at 0.
_SMOOTH = 0.1  # Of the image's side. On shorter scales, a plate resists a change of curvature most.


@dataclass(frozen=True)
class Stiffness:
    """The penalty on a displacement.

    A membrane penalises the slope. It suits stretched tissue, and does not overshoot where data are few.
    A thin plate penalises the curvature, and follows a smooth deformation far more exactly.
    """

    weight: float
    plate: bool = False

    @classmethod
    def passing(cls, length: float, grid: ControlGrid, measured: Sequence[Shifts], *, plate: bool) -> Stiffness:
        """The stiffness that halves a wave of `length` pixels, where the texture is typical."""
        density = sum(float(shifts.strength.sum()) for shifts in measured) / (2 * grid.size[0] * grid.size[1])
        energy = sum(weight * (2 * math.pi / length) ** (2 * order) for order, weight in _orders(grid, plate))
        return cls((density + 1e-12) / energy, plate)

    def penalty(self, grid: ControlGrid, controls: Matrix) -> float:
        """Of control points (..., rows, columns), summed over the first axes."""
        return self.weight * sum(
            weight * float(np.square(np.diff(np.diff(controls, down, axis=-2), across)).sum())
            for down, across, weight in _terms(grid, self.plate)
        )


@dataclass(frozen=True)
class Equations:
    """The normal equations for a grid's control points. `bands` holds each one's coupling to those after it."""

    bands: Matrix  # (3, 4 * rows, 7 * columns): by xx, xy or yy, by steps down and row, by steps across and column.
    rhs: Matrix  # (2, rows, columns)

    @classmethod
    def of(cls, grid: ControlGrid, measured: Sequence[Shifts]) -> Equations:
        rows, columns = grid.shape
        bands, rhs = np.zeros((3, 4 * rows, 7 * columns)), np.zeros((2, rows, columns))
        for shifts in measured:
            bands += _products(grid, 1, shifts.rows).T @ shifts.information @ _products(grid, 0, shifts.columns)
            rhs += grid.basis(1, shifts.rows).T @ shifts.rhs @ grid.basis(0, shifts.columns)
        return cls(bands, rhs)

    def solved(self, grid: ControlGrid, stiffness: Stiffness) -> Matrix:
        """The control points (2, rows, columns) that minimise the misfit plus the penalty."""
        lower, numbers = self._system(grid, stiffness)
        rhs = np.empty(numbers.size)
        rhs[numbers] = self.rhs
        return solve_banded(lower, rhs)[numbers]

    def deviations(self, grid: ControlGrid, stiffness: Stiffness, noise: Matrix) -> Matrix:
        """Samples (N, 2, rows, columns) of the posterior about its mean, from white noise (unknowns, N)."""
        lower, numbers = self._system(grid, stiffness)
        return np.moveaxis(coloured(lower, noise)[numbers], 3, 0)

    def _system(self, grid: ControlGrid, stiffness: Stiffness) -> tuple[Matrix, NDArray[np.intp]]:
        """The matrix in band storage, and the number of each control point's unknowns."""
        bands = self.bands.copy()
        bands[::2] += stiffness.weight * _energy(grid, stiffness.plate)
        sources, places, numbers, shape = _layout(grid.shape)
        lower = np.zeros(shape)
        lower.ravel()[places] = bands.take(sources)
        lower[:, 0] += _ANCHOR * lower[:, 0].mean() + 1e-12
        return lower, numbers


def fitted(field: Field, measured: Sequence[Shifts], stiffness: Stiffness) -> Field:
    """The smoothing spline on the field's grid."""
    return field.with_controls(Equations.of(field.grid, measured).solved(field.grid, stiffness))


def without_outliers(shifts: Shifts, field: Field) -> Shifts:
    """The estimates with Cauchy weights, by their misfit from a field."""
    misfits = shifts.misfits(field)
    return shifts.weighted(1 / (1 + misfits / outlier_scale(shifts, misfits)))


def outlier_scale(shifts: Shifts, misfits: Matrix) -> float:
    """The misfit at which an estimate counts half, from the blocks that carry most of the information."""
    strength = shifts.strength
    strong = strength > 0.2 * strength.mean()
    return _OUTLIER * float(np.median(misfits[strong])) + 1e-9 if strong.any() else 1.0


def _orders(grid: ControlGrid, plate: bool) -> list[tuple[int, float]]:
    """The derivatives that are penalised, and their weights."""
    return [(2, 1), (3, _SMOOTH**2 * grid.size[0] * grid.size[1])] if plate else [(1, 1)]


def _terms(grid: ControlGrid, plate: bool) -> Iterator[tuple[int, int, float]]:
    """The penalty's terms: the orders of the differences down and across, and their weight."""
    for order, weight in _orders(grid, plate):
        for down in range(order + 1):
            yield down, order - down, weight * grid.spacing ** (2 - 2 * order) * math.comb(order, down)


def _shifted_products(weights: Matrix, axis: int) -> Matrix:
    """Each column times those near it, side by side: on both sides along x (axis 0), and after it along y."""
    padded, count = np.pad(weights, ((0, 0), (_REACH, _REACH))), weights.shape[1]
    return np.hstack([weights * padded[:, start : start + count] for start in range(_REACH * axis, 2 * _REACH + 1)])


@lru_cache(32)
def _products(grid: ControlGrid, axis: int, lattice: Lattice) -> Matrix:
    return _shifted_products(grid.basis(axis, lattice), axis)


@lru_cache(16)
def _energy(grid: ControlGrid, plate: bool) -> Matrix:
    """The bands of the penalty, from differences of the control points (a P-spline: Eilers and Marx, 1996)."""

    def differences(axis: int, order: int) -> Matrix:
        return _shifted_products(np.diff(np.eye(grid.shape[1 - axis]), order, axis=0), axis).sum(0)

    bands = np.zeros((4 * grid.shape[0], 7 * grid.shape[1]))
    for down, across, weight in _terms(grid, plate):
        bands += weight * np.outer(differences(1, down), differences(0, across))
    return bands


@lru_cache(16)
def _layout(shape: tuple[int, int]) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.intp], tuple[int, int]]:
    """Which entries of the bands go where in LAPACK's band storage, each unknown's number, and that storage's shape."""
    rows, columns = shape
    points = np.arange(rows * columns).reshape(shape, order="C" if columns <= rows else "F")  # For a narrow band.
    down, row, across, column = np.indices((4, rows, 7, columns)).reshape(4, -1)
    other_row, other_column = row + down, column + across - _REACH
    kept = np.flatnonzero((other_row < rows) & (other_column >= 0) & (other_column < columns))
    first, second = 2 * points[row[kept], column[kept]], 2 * points[other_row[kept], other_column[kept]]
    ours, theirs = np.array([[0, 0, 1, 1], [0, 1, 0, 1]])[..., None]
    low, gap = np.minimum(first + ours, second + theirs), np.abs(first + ours - second - theirs)
    width = int(gap.max()) + 1
    sources = (ours + theirs) * len(down) + kept
    return (
        sources.ravel(),
        (low * width + gap).ravel(),
        np.array([2 * points, 2 * points + 1]),
        (2 * points.size, width),
    )
