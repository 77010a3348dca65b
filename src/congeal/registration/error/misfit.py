"""The motion that a map does not follow.

Noise gives each cell a shift of its own, and motion gives neighbouring cells the same one. So the mean product of
neighbours' shifts estimates the motion's variance, whatever the noise. That variance is then the prior for the shift
in each window.
"""

import math
from typing import NamedTuple

import numpy as np

from congeal.geometry.arrays import Matrix
from congeal.registration.error.readings import Readings
from congeal.registration.error.windows import Windows

_SIGNIFICANT = 3.0  # Standard errors of the mean product.


class LocalShifts(NamedTuple):
    """A posterior distribution at each place of a grid."""

    mean: Matrix  # (rows, columns, 2)
    variance: Matrix  # Of both axes together.


def misfit_variance(readings: Readings, windows: Windows) -> float:
    """The variance, along one axis, of the shifts that neighbouring cells share. It is 0 unless that is significant."""
    strength = readings.strength
    typical = np.vdot(np.sqrt(strength), np.sqrt(strength)) / max(np.sqrt(strength).sum(), 1e-30)
    even = readings.weighted(1 / (strength + typical**2 / 4 + 1e-30))  # So that the sharpest cells do not decide alone.
    (x, y), (xx, xy, _, yy) = even.rhs.T, even.information.reshape(-1, 4).T
    squares, narrow = x * x + y * y, windows.squared()
    sums = np.square(windows.sums(np.array([x, y, xx, math.sqrt(2) * xy, yy])))
    own, own_weight = narrow.sums(np.array([squares, xx * xx + 2 * xy * xy + yy * yy]))
    product, weight = sums[:2].sum() - own.sum(), sums[2:].sum() - own_weight.sum()
    # The variance of that sum if each cell's shift had a random sign. A pair of cells lies in several windows.
    pairs = np.square(own).sum() - narrow.squared().sums(np.square(squares)[None]).sum()
    noise = math.sqrt(max(2 * math.pi * (windows.sigma / windows.grid.spacing) ** 2 * pairs, 0))
    return float(product / weight) if product > _SIGNIFICANT * noise and weight > 0 else 0.0


def local_shifts(readings: Readings, windows: Windows, prior: float) -> LocalShifts:
    """The shift in each window, given its `prior` variance along one axis."""
    xx, xy, yy, x, y = windows.sums(np.vstack([readings.information.reshape(-1, 4).T[[0, 1, 3]], readings.rhs.T]))
    damping = 1 / prior + 1e-3 * (xx + yy)
    xx, yy = xx + damping, yy + damping
    determinant = xx * yy - xy * xy
    return LocalShifts(np.dstack([yy * x - xy * y, xx * y - xy * x]) / determinant[..., None], (xx + yy) / determinant)
