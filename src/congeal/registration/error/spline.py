"""The error of a smoothing spline, which is the mean of a Gaussian posterior (Wahba, 1983).

The posterior is wide where there was little to measure. Its scale comes from the data: from the residuals, or from the
roughness of the spline itself if that gives more.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np

from congeal.geometry.arrays import Matrix
from congeal.registration.error.bounds import Estimate
from congeal.registration.error.windows import PlaceGrid
from congeal.registration.overlap import Overlap
from congeal.registration.refine.grid import Field
from congeal.registration.refine.shifts import Shifts, weighted_shifts
from congeal.registration.refine.spline import Equations, Stiffness, without_outliers

_SAMPLES = 32  # Of the posterior. A standard error is then known to a tenth.
# The posterior overstates the error where the texture is dense, and understates it in gaps, where it guesses the
# smoothness. It is scaled by a factor between these two, which is halfway at _GAP times the usual variance.
_DENSE, _IN_GAPS, _GAP = 0.5, 2.5, 10
_POOLED = 4  # Blocks along the squares whose residuals are taken to be independent.


def spline_estimate(
    field: Field, measured: Sequence[Shifts], stiffness: Stiffness, overlap: Overlap, pooled: int = _POOLED
) -> Estimate:
    """The error of a field that was fitted to the `measured` levels, of which the finest is the last."""
    control, robust = field.grid, [without_outliers(each, field) for each in measured]
    noise = _noise(field.controls.size)
    samples = Equations.of(control, list(map(_without_noise, robust))).deviations(control, stiffness, noise)
    # The effective number of parameters: the part of the samples' energy that the data determine (MacKay, 1992).
    freedoms = max((np.vdot(noise, noise) - stiffness.penalty(control, samples)) / _SAMPLES, 2.0)
    scale = max(
        _residual_scale(field, robust[-1], freedoms, pooled), stiffness.penalty(control, field.controls) / freedoms
    )
    grid = PlaceGrid.over(overlap)
    moves = control.basis(1, grid.rows) @ samples @ control.basis(0, grid.columns).T
    down, across = np.gradient(moves, grid.rows[1], grid.columns[1], axis=(2, 3))
    variance, slope = (scale * np.square(each).sum((0, 1)) / _SAMPLES for each in (moves, np.hypot(down, across) / 2))
    factors = _DENSE + (_IN_GAPS - _DENSE) * variance / (variance + _GAP * np.quantile(variance, 0.25) + 1e-300)
    return Estimate.expected(grid, factors * variance, slope)


def _without_noise(shifts: Shifts) -> Shifts:
    """The reference's noise has gradients too, which seem to place a block along a plain edge. This discounts them."""
    xx, xy, yy = shifts.information
    false = shifts.by_noise + 1e-30
    mean, half = (xx + yy) / 2, np.hypot((xx - yy) / 2, xy) + 1e-30
    strong, weak = (np.square(each) / (np.abs(each) + false) for each in (mean + half, mean - half))
    share = (strong - weak) / (2 * half)
    information = np.array([xx - mean, xy, yy - mean]) * share + np.multiply.outer([1, 0, 1], (strong + weak) / 2)
    return replace(shifts, information=information)


def _residual_scale(field: Field, shifts: Shifts, freedoms: float, pooled: int) -> float:
    """The factor by which the residuals of whole squares exceed what their information promises."""
    left = shifts.rhs - weighted_shifts(shifts.information, field.at(shifts.columns, shifts.rows))
    size = max(shifts.columns[2] // pooled, 1), max(shifts.rows[2] // pooled, 1)
    x, y, strength = (cv2.resize(each, size, interpolation=cv2.INTER_AREA) for each in (*left, shifts.strength))
    weights = strength / (strength + strength.mean() / 4 + 1e-30)
    squares = (x * x + y * y) / (strength + 1e-30) * (shifts.strength.size / strength.size)
    return float(np.vdot(weights, squares) / max(weights.sum() - freedoms / 2, weights.sum() / 4, 1e-30))


@lru_cache(4)
def _noise(unknowns: int) -> Matrix:
    return np.random.default_rng(0).standard_normal((unknowns, _SAMPLES))
