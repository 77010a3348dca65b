"""The shift between two frames by generalised cross-correlation (Knapp and Carter, 1976).

Each band of spatial frequencies is weighted by its coherence. So noise, shading and detail that has
changed drop out, and frames match at whatever scale they still share. The whole overlap is pooled, which finds shifts
where no single cell has enough photons. It proves less than the verifier does, so it serves only within a sequence.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from congeal.geometry.arrays import Matrix
from congeal.image.filters import Plane, blur, local_mean, without_shading
from congeal.image.pyramid import Pyramid
from congeal.registration.verify.evidence import FALSE_MATCHES

_SIDE = 400  # Of the level that is used.
_PADDING = 0.4  # Of the smaller frame: the largest shift that is seen.
_SHADING = 1 / 12  # Of the shorter side. Broader structure is treated as illumination.
_EDGE = 4  # Pixels over which a frame fades out, so that its edge is no feature.
_HIGHEST, _BANDS = 0.36, 11  # Cycles a pixel, and half-octaves below that.
_MOST_COHERENCE = 0.9
_CROSS = np.array([[0, 0], [0, -1], [0, 1], [-1, 0], [1, 0]])  # A pixel and its neighbours, as (row, column).
# In sparse images any spot matches any other, far beyond noise. So a peak must also be twice as high as those far off.
_FAR, _FAR_RIVAL = 0.1, 0.5
_RIVAL = 0.6  # Peaks over this share of the highest are other possible shifts. They add to the error,
_WIDEST = 0.03  # and make the shift ambiguous if they spread over this share of the frame's side.


class Shift(NamedTuple):
    """The shift (x, y) that aligns the second frame with the first, in full pixels."""

    pixels: Matrix
    error: float  # Its standard error, in full pixels.
    correlation: float  # The bands' mean coherence, by their weights.
    coherence: float  # Their mean coherence by fixed weights, for comparing one pair with another.


@dataclass(frozen=True)
class Grid:
    """The level and the padded shape on which frames are transformed."""

    index: int
    step: int
    shape: tuple[int, int]

    @classmethod
    def of(cls, first: Pyramid, second: Pyramid) -> Grid:
        index = min(first.index_within(_SIDE), second.index_within(_SIDE))
        shapes = [each.levels[index].plane.shape for each in (first, second)]
        rows, columns = (np.maximum(*shapes) + _PADDING * np.minimum(*shapes)).astype(int).tolist()
        return cls(index, first.levels[index].step, (cv2.getOptimalDFTSize(rows), cv2.getOptimalDFTSize(columns)))

    def phases(self, pixels: Matrix) -> NDArray[np.complex64]:
        """The factors that move a spectrum's image by (x, y) full pixels."""
        down, across = np.fft.fftfreq(self.shape[0]), np.fft.rfftfreq(self.shape[1])
        x, y = -2j * np.pi * pixels / self.step
        return np.exp(y * down).astype(np.complex64)[:, None] * np.exp(x * across).astype(np.complex64)


class Spectrum(NamedTuple):
    values: NDArray[np.complex64]
    size: tuple[int, int]  # The level's.
    filled: float  # The share of the padded area that the frame's structure effectively fills.


def spectrum(frame: Pyramid, grid: Grid) -> Spectrum:
    level = frame.levels[grid.index]
    plane = without_shading(level.plane, level.valid)
    plane -= local_mean(plane, level.valid, max(3, _SHADING * min(level.size) / 2))
    down, across = (np.minimum(np.minimum(np.arange(n), np.arange(n)[::-1]) / _EDGE, 1) for n in plane.shape)
    plane *= (down[:, None] * across).astype(np.float32)
    if level.valid is not None:
        plane *= (2 * blur(level.valid, _EDGE / 2) - 1).clip(0, 1)
    energy = cv2.blur(np.square(plane), (16, 16))[::4, ::4].astype(np.float64)
    filled = 16 * energy.sum() ** 2 / (np.square(energy).sum() + 1e-30) / np.prod(grid.shape)
    # Without a norm, NumPy transforms in double precision, which takes three times as long.
    values = np.fft.rfft2(plane, grid.shape, norm="ortho").astype(np.complex64, copy=False)
    return Spectrum(values, level.size, max(float(filled), 1e-3))


def shift_between(first: Pyramid, second: Pyramid, max_shift: float | None) -> Shift | None:
    """The shift between two frames. None if no peak stands out from the noise and from the other peaks."""
    grid = Grid.of(first, second)
    return correlated(first.cached(spectrum, grid), second.cached(spectrum, grid), grid, max_shift)


def correlated(first: Spectrum, second: Spectrum, grid: Grid, max_shift: float | None) -> Shift | None:
    bands, counts, frequencies = _bands(grid.shape)

    def by_band(values: Plane) -> Matrix:
        return np.bincount(bands.ravel(), values.ravel(), _BANDS + 1) / counts

    def surface(weights: Matrix) -> Plane:
        weights = np.append(weights[:_BANDS] / powers[:_BANDS], 0)
        return np.fft.irfft2(cross * (weights / weights.max()).astype(np.float32)[bands], grid.shape, norm="ortho")

    cross = first.values * second.values.conj()
    powers = np.sqrt(by_band(np.square(np.abs(first.values))) * by_band(np.square(np.abs(second.values)))) + 1e-20
    samples = counts * min(first.filled, second.filled)  # Independent ones, in each band.
    shifts = _shifts(grid.shape, first.size, second.size)
    allowed = shifts.overlap > 0.3
    if max_shift is not None:
        allowed = allowed & (np.hypot(shifts.across, shifts.down[:, None]) <= max_shift / grid.step + 1)

    # First with equal evidence from every band, then with the coherence that each shows at that peak.
    rough = _peaks(surface(1 / np.sqrt(counts + 50)), allowed, shifts)
    if rough is None:
        return None
    coherence = (by_band((cross * grid.phases(-rough.places[0] * grid.step)).real) / powers)[:_BANDS]
    shrunk = np.clip(coherence - 1 / np.sqrt(2 * counts[:_BANDS]), 0, _MOST_COHERENCE)
    weights = shrunk / (1 - shrunk**2)
    peaks = _peaks(surface(weights), allowed, shifts) if shrunk.any() else None
    # The highest of that many Gaussian samples exceeds this less often than the accepted rate of false matches.
    by_chance = np.sqrt(2 * np.log(allowed.sum() / FALSE_MATCHES))
    if peaks is None or peaks.significance < by_chance or peaks.far > _FAR_RIVAL:
        return None
    # The mean of the peaks, unlike the highest, does not jump when two of them change places.
    place = np.average(peaks.places, axis=0, weights=peaks.weights)
    spread = np.average(np.square(peaks.places - place).sum(axis=1), weights=peaks.weights)
    if max(np.sqrt(spread), peaks.length / 4) > _WIDEST * max(second.size):
        return None
    information = (samples[:_BANDS] * (2 * np.pi * frequencies) ** 2) @ (weights * shrunk)
    return Shift(
        place * grid.step,
        grid.step * float(np.sqrt(1 / information + spread)),
        float(np.average(shrunk, weights=weights * counts[:_BANDS])),
        float(np.average(coherence, weights=np.sqrt(counts[:_BANDS]))),
    )


class _Shifts(NamedTuple):
    """What each column and each row of a correlation stands for."""

    across: Matrix
    down: Matrix
    overlap: Plane  # The share of the smaller frame.


class _Peaks(NamedTuple):
    places: Matrix  # Shifts (N, 2), the highest first.
    weights: Matrix
    significance: float  # Of the highest, in standard deviations of the shifts around it.
    far: float  # The share of its height that is reached again far from it.
    length: float  # How far the top of the highest reaches. Stripes give a ridge.


def _peaks(heights: Plane, allowed: Plane, shifts: _Shifts) -> _Peaks | None:
    """The local maxima that are nearly as high as the highest, for the area that they overlap."""
    shape = np.array(heights.shape)
    top = np.array(np.unravel_index(np.where(allowed, heights, -np.inf).argmax(), heights.shape))
    height, overlap = heights[*top], shifts.overlap[*top]
    if height <= 0:
        return None
    relative = heights / np.maximum(shifts.overlap, 0.7 * overlap) * (overlap / height)
    high = np.argwhere(allowed & (relative > _RIVAL))
    around = relative[*((high[:, None] + _CROSS) % shape).transpose(2, 0, 1)].astype(np.float64)
    is_top = (high == top).all(axis=1)
    order = np.flatnonzero(is_top | (around[:, 0] >= around.max(axis=1)))
    order = order[np.argsort(~is_top[order], kind="stable")]
    middle, before, after = around[order, :1], around[order, 1::2], around[order, 2::2]
    offsets = ((after - before) / np.maximum(2 * (2 * middle - before - after), 1e-30)).clip(-1, 1)  # A parabola's top.
    places = np.c_[shifts.across[high[:, 1]], shifts.down[high[:, 0]]]

    nearby = ((at + np.arange(-n // 5, n // 5, 2)) % n for at, n in zip(top, shape, strict=True))
    noise = 1.48 * np.median(np.abs(heights[np.ix_(*nearby)])) + 1e-30
    length = np.linalg.norm(places[around[:, 0] > 0.95] - places[is_top], axis=1).max()
    beside = (
        np.abs((np.arange(n) - at + n // 2) % n - n // 2) < _FAR * shape.max() for at, n in zip(top, shape, strict=True)
    )
    relative[np.ix_(*beside)] = 0
    far = relative.max(where=allowed, initial=0)
    weights = (middle[:, 0] - _RIVAL) ** 3
    return _Peaks(places[order] + offsets, weights, float(height / noise), float(far), float(length))


@lru_cache(maxsize=8)
def _bands(shape: tuple[int, int]) -> tuple[NDArray[np.intp], Matrix, Matrix]:
    """Each frequency's band, of which the last is not used; the bands' sizes; and their frequencies."""
    radii = np.hypot(np.fft.fftfreq(shape[0])[:, None], np.fft.rfftfreq(shape[1]))
    steps = np.floor(2 * np.log2(_HIGHEST / np.maximum(radii, 1e-9)))
    bands = np.where((steps >= 0) & (steps < _BANDS), steps, _BANDS).astype(np.intp)
    counts = np.maximum(np.bincount(bands.ravel(), minlength=_BANDS + 1), 1).astype(np.float64)
    return bands, counts, _HIGHEST * 2 ** (-(np.arange(_BANDS) + 0.5) / 2)


@lru_cache(maxsize=8)
def _shifts(shape: tuple[int, int], first: tuple[int, int], second: tuple[int, int]) -> _Shifts:
    shifts, shares = [], []
    for length, ours, theirs in zip(shape[::-1], first, second, strict=True):
        places = np.arange(length, dtype=np.float64)
        shifts.append(shift := np.where(places < (length + ours - theirs) / 2, places, places - length))
        shares.append((np.minimum(ours, shift + theirs) - np.maximum(shift, 0)).clip(0) / min(ours, theirs))
    return _Shifts(shifts[0], shifts[1], (shares[1][:, None] * shares[0]).astype(np.float32))
