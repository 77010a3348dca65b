"""The shift along Z between two stacks that are already aligned in X and Y.

Interpolation along Z is linear, so the correlation at any fractional shift follows from the dot products of all pairs
of planes. Those are computed once. Each stack is resampled with a Gaussian by half of the shift: the noise is then the
same at every fraction, and does not pull the answer towards whole or half planes.

The number of pairs grows with the square of the depth. A thick stack is therefore first matched to the nearest plane
by FFT, and then cut into thin pieces, which are measured together.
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
_THIN = 48  # Planes.
_COLUMNS = 2048  # Of pixels along Z, which are transformed at once.


class DepthShift(NamedTuple):
    """The planes to add to a moving stack's z, and the weights of each stack's planes in the slab that both show."""

    planes: float
    error: float
    reference_slab: Matrix
    moving_slab: Matrix
    misfit: float = 0.0  # What the shift leaves, as a root mean square in voxels.


def depth_shift(reference: Pixels, moving: Pixels, spacing: float = 1.0) -> DepthShift | None:
    """The shift between two band-passed stacks (Z, H, W), which are 0 where either has no data. None if unclear.

    `spacing` is the reference's step between planes, in the moving stack's planes, in which the answer is too.
    """
    unit = max(spacing, 1)  # All lengths below are in steps of the coarser stack.
    steps = spacing / unit, 1 / unit
    if min((len(each) - 1) * step for each, step in zip((reference, moving), steps, strict=True)) < 1:
        return None
    shift = (_thin_shift if max(len(reference), len(moving)) <= _THIN else _thick_shift)(reference, moving, *steps)
    return shift and shift._replace(planes=shift.planes * unit, error=shift.error * unit)


def _thick_shift(reference: Pixels, moving: Pixels, our_step: float, their_step: float) -> DepthShift | None:
    ours, theirs = _at_unit_steps(reference, our_step), _at_unit_steps(moving, their_step)
    if (offset := _whole_shift(ours, theirs)) is None:
        return None
    low, high = max(offset, 0), min(len(ours), len(theirs) + offset)
    pieces = math.ceil((high - low) / _THIN)
    depth, width = (high - low) // pieces, ours.shape[2]

    def folded(planes: Pixels) -> Pixels:
        """The pieces side by side, so that each row of the image stays in its group."""
        return (
            planes[: pieces * depth]
            .reshape(pieces, depth, -1, width)
            .transpose(1, 2, 0, 3)
            .reshape(depth, -1, pieces * width)
        )

    if (rest := _thin_shift(folded(ours[low:]), folded(theirs[low - offset :]), 1, 1)) is None or abs(rest.planes) > 1:
        return None
    shift = offset + rest.planes
    low_end, high_end = max(shift, 0), min((len(reference) - 1) * our_step, (len(moving) - 1) * their_step + shift)
    places = np.arange(len(reference)) * our_step, np.arange(len(moving)) * their_step + shift
    slabs = (np.minimum(each - low_end, high_end - each).clip(0, _MARGIN) for each in places)
    return DepthShift(shift, rest.error, *(each / each.sum() for each in slabs))


def _at_unit_steps(planes: Pixels, step: float) -> Pixels:
    """A stack whose planes are `step` apart, resampled so that they are 1 apart."""
    if step == 1:
        return planes
    reach, resampled = math.ceil(2 / step), []
    for place in np.arange(math.floor((len(planes) - 1) * step + 1e-6) + 1) / step:
        near = np.arange(max(round(place) - reach, 0), min(round(place) + reach + 1, len(planes)))
        weights = gaussian_weights(np.array([place - near[0]]), len(near), max(0.4 / step, _SIGMA))[0]
        resampled.append(np.tensordot(weights.astype(planes.dtype), planes[near[0] : near[-1] + 1], 1))
    return np.array(resampled)


def _whole_shift(ours: Pixels, theirs: Pixels) -> int | None:
    """The whole number of planes at which two stacks correlate best. None if that is at the end of the range."""
    first, second = ((each - each.mean(0)).reshape(len(each), -1) for each in (ours, theirs))
    length, spectrum = 2 ** math.ceil(math.log2(len(first) + len(second))), 0
    for start in range(0, first.shape[1], _COLUMNS):
        one, other = (np.fft.rfft(each[:, start : start + _COLUMNS], length, axis=0) for each in (first, second))
        spectrum += np.einsum("fp,fp->f", one, other.conj())
    least = max(math.ceil(_LEAST_OVERLAP * min(len(first), len(second))), 2)
    shifts = np.arange(least - len(second), len(first) - least + 1)
    low, high = np.maximum(shifts, 0), np.minimum(len(first), len(second) + shifts)
    own, other = (np.r_[0, np.einsum("zp,zp->z", each, each).cumsum(dtype=np.float64)] for each in (first, second))
    terms = np.c_[
        np.fft.irfft(spectrum, length)[shifts], own[high] - own[low], other[high - shifts] - other[low - shifts]
    ]
    return int(shifts[best]) if 0 < (best := int(_correlation(terms).argmax())) < len(shifts) - 1 else None


def _thin_shift(reference: Pixels, moving: Pixels, our_step: float, their_step: float) -> DepthShift | None:
    products = _Products.of(reference, moving, (our_step, their_step))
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
    steps: tuple[float, float]  # Between the planes of each stack.

    @classmethod
    def of(cls, reference: Pixels, moving: Pixels, steps: tuple[float, float]) -> _Products:
        first, second = _grouped(reference), _grouped(moving)
        pairs = (first, second), (first, first), (second, second)
        both, ours, theirs = ((one @ other.swapaxes(1, 2)).astype(np.float64) for one, other in pairs)
        return cls(both, ours, theirs, steps)

    @property
    def _ends(self) -> tuple[float, float]:
        """Where the last plane of each stack lies."""
        return (self.both.shape[1] - 1) * self.steps[0], (self.both.shape[2] - 1) * self.steps[1]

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
        half, (our_step, their_step) = (shift - around) / 2, self.steps
        first = gaussian_weights((z + half) / our_step, self.both.shape[1], _SIGMA / our_step)
        return first, gaussian_weights((z - around - half) / their_step, self.both.shape[2], _SIGMA / their_step)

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


def gaussian_weights(places: Matrix, count: int, sigma: float) -> Matrix:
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
