"""The shift along Z between two stacks that are already aligned in X and Y.

Interpolation along Z is linear, so the correlation at any fractional shift follows from the dot products of all pairs
of planes. Those are computed once. Each stack is resampled with a Gaussian by half of the shift: the noise is then the
same at every fraction, and does not pull the answer towards whole or half planes.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from congeal.geometry.arrays import Matrix, Pixels

_GROUPS, _BAND = 8, 4  # The rows are split into 8 groups, in alternating bands of 4. Each group gives an estimate.
_SIGMA = 0.8  # Planes. A narrower Gaussian's noise would depend on the fraction.
_MARGIN = 1.5  # Planes at each end of the overlap, within which the Gaussian would lack samples.
_LEAST_OVERLAP = 1 / 3  # Of the thinner stack.
_SIGNIFICANT = 6.0  # Standard errors by which the groups' correlation must be above 0.
_PRECISE = 0.25  # Planes, as a standard error.


class DepthShift(NamedTuple):
    """The planes to add to a moving stack's z, and the weights of each stack's planes in the slab that both show."""

    planes: float
    error: float
    reference_slab: Matrix
    moving_slab: Matrix


def depth_shift(reference: Pixels, moving: Pixels, spacing: float = 1.0) -> DepthShift | None:
    """The shift between two band-passed stacks (Z, H, W), which are 0 where either has no data. None if unclear.

    `spacing` is the reference's step between planes, in the moving stack's planes, in which the answer is too.
    """
    products = _Products.of(reference, moving, spacing)
    low, high = products.limits
    coarse = np.arange(math.ceil(2 * low), math.floor(2 * high) + 1) / 2
    if len(coarse) < 3:
        return None
    curves = np.array([products.at(shift, shift) for shift in coarse])
    if (best := int(_correlation(curves.sum(2)).argmax())) in (0, len(coarse) - 1):
        return None
    correlations = _correlation(curves)
    if not correlations[best].mean() > _SIGNIFICANT * correlations[best].std(ddof=1) / math.sqrt(_GROUPS):
        return None
    shift = float(coarse[best])
    for width in 0.5, 0.15:
        near = np.array([products.at(shift + step, shift) for step in (-width, 0, width)])
        around, shift = shift, shift + width * float(_vertex(_correlation(near.sum(2))))
    # The jackknife: how much the answer depends on any one group.
    without = around + width * _vertex(_correlation(near.sum(2, keepdims=True) - near))
    error = float(without.std() * math.sqrt(_GROUPS - 1))
    agreeing = np.abs(coarse[correlations.argmax(0)] - shift) <= max(1, 3 * error * math.sqrt(_GROUPS))
    if error > _PRECISE or 2 * agreeing.sum() <= _GROUPS:
        return None
    return DepthShift(shift, error, *(each.mean(0) for each in products.weights(shift, shift)))


@dataclass(frozen=True)
class _Products:
    """For each group, the dot products of planes: reference with moving, and each stack with itself."""

    both: Matrix
    ours: Matrix
    theirs: Matrix
    spacing: float

    @classmethod
    def of(cls, reference: Pixels, moving: Pixels, spacing: float) -> _Products:
        first, second = _grouped(reference), _grouped(moving)
        pairs = (first, second), (first, first), (second, second)
        both, ours, theirs = ((one @ other.swapaxes(1, 2)).astype(np.float64) for one, other in pairs)
        return cls(both, ours, theirs, spacing)

    @property
    def _ends(self) -> tuple[float, float]:
        """Where the last plane of each stack lies."""
        return (self.both.shape[1] - 1) * self.spacing, self.both.shape[2] - 1

    @property
    def limits(self) -> tuple[float, float]:
        ours, theirs = self._ends
        least = max(_LEAST_OVERLAP * min(ours, theirs), 1)
        return least - theirs, ours - least

    def weights(self, shift: float, around: float) -> tuple[Matrix, Matrix]:
        """For each stack, (samples, planes). The samples cover the overlap at the shift `around`."""
        ours, theirs = self._ends
        low, high = max(around, 0), min(ours, theirs + around)
        margin = min(_MARGIN, (high - low) / 4)
        z = np.linspace(low + margin, high - margin, max(math.ceil(high - low - 2 * margin), 2) + 1)
        half, sigma = (shift - around) / 2, _SIGMA * max(self.spacing, 1)
        first = _gaussian((z + half) / self.spacing, self.both.shape[1], sigma / self.spacing)
        return first, _gaussian(z - around - half, self.both.shape[2], sigma)

    def at(self, shift: float, around: float) -> Matrix:
        """(3, groups): the covariance, and the two variances. What is the same in every plane does not count."""
        first, second = (each - each.mean(0) for each in self.weights(shift, around))
        terms = (first, self.both, second), (first, self.ours, first), (second, self.theirs, second)
        return np.array([products.reshape(_GROUPS, -1) @ (one.T @ other).ravel() for one, products, other in terms])


def _grouped(planes: Pixels) -> Pixels:
    """(groups, Z, pixels)"""
    depth, height, width = planes.shape
    band = min(_BAND, height // _GROUPS)
    bands = np.pad(planes, [(0, 0), (0, -height % (_GROUPS * band)), (0, 0)]).reshape(depth, -1, _GROUPS, band * width)
    return np.moveaxis(bands, 2, 0).reshape(_GROUPS, depth, -1)


def _gaussian(places: Matrix, count: int, sigma: float) -> Matrix:
    """Gaussian interpolation weights. At a stack's ends, a parabola restores their mean and their variance."""
    powers = ((np.arange(count) - places[:, None]) / sigma)[:, None] ** np.arange(3)[:, None]
    weighted = powers * np.exp(-0.5 * powers[:, 2:])
    factors = np.linalg.pinv(weighted @ powers.swapaxes(1, 2)) @ [1, 0, 1]
    return np.einsum("sp,spz->sz", factors, weighted)


def _correlation(terms: Matrix) -> Matrix:
    """The correlations, from covariances and variances (shifts, 3, ...)."""
    return terms[:, 0] / np.sqrt(np.abs(terms[:, 1] * terms[:, 2]) + 1e-300)


def _vertex(values: Matrix) -> Matrix:
    """The vertex of the parabola through three values, in steps from the middle one."""
    before, here, after = values
    return np.clip((after - before) / (2 * np.maximum(2 * here - before - after, 1e-300)), -2, 2)
