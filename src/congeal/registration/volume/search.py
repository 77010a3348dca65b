"""Starting points for two volumes in any orientation: a grid of rotations, each with its best shift by FFT.

A rotation is a tilt of one volume and a spin of the other about Z. Each spin and each tilt is sampled and transformed
once, so a combination costs one product and one inverse FFT.
"""

from __future__ import annotations

import math
from functools import partial

import cv2
import numpy as np

from congeal.geometry.arrays import Matrix, Pixels
from congeal.geometry.volume_transform import affine, rotation
from congeal.geometry.voxels import Sampler, blurred, grid_through
from congeal.image.volume import around_holes
from congeal.parallel import in_parallel
from congeal.registration.volume.levels import Level

VOXELS = 18**3  # Of the smaller volume, at the scale of the search.
THINNEST = 4  # Voxels at that scale. A flatter volume is searched by its projection.
POLES = np.array([np.diag(each) for each in ((1, 1, 1), (1, -1, -1), (-1, 1, 1), (1, 1, -1))], np.float64)
"""Upright and upside down, and the mirror image of each."""

_ARC = 2.2  # Voxels that a typical point moves from one rotation to the next.
_PADDING = 0.4  # Of the smaller volume. A larger shift wraps around, which adds noise to its peak.


class RotationSearch:
    def __init__(self, fixed: Level, other: Level, size: float) -> None:
        """`size` is that of the search's voxels. The levels should be finer."""
        self._size, self._middles = size, (fixed.middle, other.middle)
        self._features = [_edges(each, size) for each in (fixed, other)]
        self._extents = [np.abs(each.to_real[:3, :3]) @ each.shape / size for each in (fixed, other)]
        smaller = np.minimum(*self._extents)
        self.step = _ARC / (np.linalg.norm(smaller) / math.sqrt(12))
        lengths = np.maximum(*self._extents) + _PADDING * smaller
        lengths[:2] = lengths[:2].max()
        self._shape = [cv2.getOptimalDFTSize(math.ceil(each / 2)) * 2 for each in lengths]
        angles = np.linspace(0, 2 * np.pi, 4 * math.ceil(np.pi / 2 / self.step), endpoint=False)
        self._spins = np.array([rotation((0, 0, each)) for each in angles])
        self._spectra = np.array([self._spectrum(0, each).conj() for each in self._spins])

    def tilts(self, least: float, most: float) -> Matrix:
        """Rotations (N, 3, 3) that take Z to evenly spread directions between two angles from it, in degrees."""
        count = math.ceil(4 * np.pi / self.step**2)
        angles, around = np.arccos(1 - (2 * np.arange(count) + 1) / count), np.arange(count) * np.pi * (3 - 5**0.5)
        vectors = angles[:, None] * np.c_[np.cos(around), np.sin(around), np.zeros(count)]
        chosen = vectors[(angles >= math.radians(least)) & (angles < math.radians(most))]
        return np.array([rotation(each) for each in chosen]).reshape(-1, 3, 3)

    def best(self, linears: Matrix, count: int, *, spin: bool = True) -> list[Matrix]:
        """The likeliest backward matrices that are one of `linears` (N, 3, 3) after any spin, and are not alike."""
        if not len(linears):
            return []
        heights, places = (np.concatenate(each) for each in zip(*in_parallel(self._peaks, linears), strict=True))
        whole = (linears[:, None] @ self._spins.mT).reshape(-1, 3, 3)
        shifts = np.transpose(np.unravel_index(places, self._shape[::-1])[::-1])
        shifts = ((shifts + (half := np.array(self._shape) // 2)) % self._shape - half) * self._size
        starts: list[Matrix] = []
        heights[np.arange(len(heights)) % len(self._spins) > 0] *= spin
        while len(starts) < count and heights[top := int(heights.argmax())] > 0:
            target = self._middles[1] + linears[top // len(self._spins)] @ shifts[top]
            starts.append(affine(whole[top], self._middles[0], target))
            heights[np.linalg.norm(whole - whole[top], axis=(1, 2)) < 1.3 * math.sqrt(2) * self.step] = 0
        return starts

    def _peaks(self, linear: Matrix) -> tuple[Matrix, Matrix]:
        """The highest correlation at each spin, and its index among the shifts."""
        surfaces = np.fft.irfftn(self._spectra * self._spectrum(1, linear), self._shape[::-1], (1, 2, 3))
        places = (surfaces := surfaces.reshape(len(surfaces), -1)).argmax(1)
        return surfaces[np.arange(len(places)), places], places

    def _spectrum(self, which: int, linear: Matrix) -> Pixels:
        sampler, from_real = self._features[which]
        to_real = affine(linear * self._size, np.divide(self._shape, 2), self._middles[which])
        values = sampler.at(grid_through(from_real @ to_real, self._shape)).reshape(self._shape[::-1])
        return np.fft.rfftn(values / (np.linalg.norm(values) + np.float32(1e-12)))


def _edges(level: Level, size: float) -> tuple[Sampler, Matrix]:
    """The strength of the edges, band-passed and with its contrast evened out. Stains and scanners share that."""
    slopes = np.gradient(level.voxels, *level.spacing[::-1].tolist())
    strength = np.linalg.norm(slopes, axis=0)
    # The logarithm keeps a strong outline from hiding the faint structure within it.
    floor = 0.5 * np.median(np.r_[strength[strength > 1e-4], 1e-4]).item()
    small = Level(np.log(strength + floor), level.to_real).reduced(size / 1.3)

    def smooth(values: Pixels, sigma: float) -> Pixels:
        return around_holes(partial(blurred, sigmas=sigma * size / small.spacing), values)

    detail = smooth(small.voxels, 0.5) - smooth(small.voxels, 2)
    power = np.nan_to_num(smooth(np.square(detail), 2))
    even = np.pad(np.nan_to_num(detail) / np.sqrt(power + 0.2 * power.mean() + np.float32(1e-12)), 1)
    return Sampler(even), affine(np.eye(3), target=(1, 1, 1)) @ small.from_real
