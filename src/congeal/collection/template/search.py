"""Exhaustive search: correlate images with a template at every angle, zoom and shift on a grid."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from congeal.collection.features.base import Features
from congeal.collection.features.limits import PoseLimits
from congeal.collection.features.thumbnails import Thumbnails
from congeal.collection.template.spectra import Spectra
from congeal.geometry.arrays import Matrix
from congeal.geometry.units import Array, angle_of, disc, invert, similarity
from congeal.progress import SILENT, Progress

ANGLES = 32
ZOOMS = tuple(2 ** (step / 3) for step in range(-3, 4))
PEAKS = 4

_FURTHEST = 0.75  # The largest distance of a subject's centre from its image's centre, in units.
_ZOOM_PRIOR = 0.08  # The share of its score that a match loses at a zoom of 2 or a half.
_PEAK_WIDTH = 2  # Steps of angle on either side that belong to the same peak.
_AT_ONCE = 28  # Images times zooms. Few, so that their spectra stay in the processor's cache.


@dataclass(frozen=True)
class RotatedMaps:
    """Coarse maps (N, rotations, D + 1, h, w) of rotated copies of images, computed once and searched often."""

    features: Features
    maps: Array
    limits: PoseLimits = field(default_factory=PoseLimits)

    @classmethod
    def of(cls, thumbnails: Thumbnails, features: Features, progress: Progress = SILENT) -> RotatedMaps:
        return cls(features, features.rotated_copies(thumbnails, progress), thumbnails.limits)

    def __len__(self) -> int:
        return len(self.maps)

    def __getitem__(self, which: Array | slice) -> RotatedMaps:
        return RotatedMaps(self.features, self.maps[which], self.limits[which])

    def at(self, poses: Matrix) -> Array:
        """Each image's maps, warped by its pose from the copy with the nearest rotation."""
        count = self.features.rotations
        nearest = np.round(angle_of(poses) * count / (2 * math.pi)).astype(int) % count
        through = invert(self.features.rotation_matrices)[nearest] @ poses
        return self.features.moved(self.maps[np.arange(len(self)), nearest], through)


@dataclass(frozen=True)
class TemplateSearch:
    """Exhaustive search for a template. It holds its spectra at every zoom, and every angle between two copies."""

    spectra: Spectra
    angles: Array
    zooms: Matrix
    patterns: Array
    windows: Array

    @classmethod
    def of(cls, template: Array, features: Features, zooms: tuple[float, ...] = ZOOMS) -> TemplateSearch:
        """Prepare the search for a template (1, D + 1, h, w)."""
        side, steps = template.shape[-1], ANGLES // features.rotations
        reach = math.ceil(_FURTHEST * side / 2)
        canvas = 2 * math.ceil(0.5 * side + 0.75 * reach)  # Wide enough that little wraps around.
        angles = (np.arange(steps) - (steps - 1) // 2) * (2 * math.pi / ANGLES)
        weighted = template * disc(side)
        weighted[:, -1] = disc(side)
        shapes = similarity(angles[:, None], np.array(zooms)).reshape(-1, 3, 3)
        warped = features.moved(weighted, invert(shapes) * [canvas / side, canvas / side, 1], canvas)
        norms = np.sqrt((np.square(warped[:, :-1]).sum(1) / warped[:, -1].clip(min=0.05)).sum((1, 2))).clip(min=1e-6)
        spectra = Spectra(canvas, reach)
        patterns = spectra.of_patterns(warped[:, :-1] / norms[:, None, None, None])
        return cls(spectra, angles, np.array(zooms), patterns, spectra.of_patterns(warped[: len(zooms), -1:]))

    def peaks(self, rotated: RotatedMaps) -> tuple[Matrix, Array]:
        """The best poses (N, PEAKS, 3, 3) at clearly different angles, best first, and their scores."""
        count = max(_AT_ONCE // len(self.zooms), 1)
        found = [self._peaks(rotated[start : start + count]) for start in range(0, len(rotated), count)]
        angle, zoom, place, heights = map(np.concatenate, zip(*found, strict=True))
        rotation, step = np.divmod(angle, len(self.angles))
        shift = np.stack(np.divmod(place, 2 * self.spectra.reach + 1), axis=-1) - self.spectra.reach
        poses = similarity(self.angles[step], self.zooms[zoom], shift * (2 / rotated.maps.shape[-1]))
        return rotated.features.rotation_matrices[rotation] @ poses, heights

    def _peaks(self, rotated: RotatedMaps) -> tuple[Array, Array, Array, Array]:
        """The indices of angle, zoom and shift, and the heights; each (N, PEAKS)."""
        count, rotations = rotated.maps.shape[:2]
        maps = rotated.maps.reshape(count * rotations, *rotated.maps.shape[2:])[:, :-1]
        # Correlation of windowed maps, normalised by the energy under the window at each shift.
        energy = self.spectra.correlations(np.square(maps).sum(1, keepdims=True), self.windows)
        energy = energy.reshape(-1, *energy.shape[2:]).clip(min=0)
        energy += 0.05 * energy.max(0).max(0) + 1e-9  # The floor keeps a nearly empty window from matching by chance.
        scores = self.spectra.correlations(maps, self.patterns).reshape(len(energy), len(self.angles), -1)
        scores *= 1 / np.sqrt(energy).reshape(len(energy), 1, -1)
        scores = scores.reshape(len(energy), len(self.angles), len(self.zooms), count, rotations)
        best = scores.max(0).transpose(2, 3, 0, 1).reshape(count, ANGLES, -1) * self._prior(rotated.limits)
        by_angle = best.max(2)
        if (allowed := rotated.limits.angles) is not None:
            searched = (angle_of(rotated.features.rotation_matrices)[:, None] + self.angles).ravel()
            by_angle[:, ~allowed.allow(searched, math.pi / ANGLES)] = -1
        (angle, heights), rows = _circular_peaks(by_angle), np.arange(count)[:, None]
        (rotation, step), zoom = np.divmod(angle, len(self.angles)), best[rows, angle].argmax(2)
        return angle, zoom, scores[:, step, zoom, rows, rotation].argmax(0), heights

    def _prior(self, limits: PoseLimits) -> Matrix:
        if limits.zooms is None:
            return 1 - _ZOOM_PRIOR * np.log2(self.zooms) ** 2
        octaves = np.abs(np.log2(self.zooms / limits.zooms[:, None, None]))
        return octaves == octaves.min(2, keepdims=True)


def search(rotated: RotatedMaps, template: Array) -> tuple[Matrix, Array]:
    """Find each image's best poses and their scores, for a template that is searched for only once."""
    return TemplateSearch.of(template, rotated.features, zooms_for(rotated.limits.zooms)).peaks(rotated)


def zooms_for(needed: Matrix | None) -> tuple[float, ...]:
    """The part of the grid that is nearest to the `needed` zooms, or all of it."""
    if needed is None:
        return ZOOMS
    nearest = np.abs(np.log(np.divide.outer(needed, ZOOMS))).argmin(1)
    return ZOOMS[nearest.min() : nearest.max() + 1]


def _circular_peaks(by_angle: Array) -> tuple[Array, Array]:
    """Indices and heights (N, PEAKS) of the highest peaks over the angles, which wrap around."""
    rows, indices, heights = np.arange(len(by_angle))[:, None], [], []
    for _ in range(PEAKS):
        indices.append(by_angle.argmax(1)[:, None])
        heights.append(by_angle[rows, indices[-1]])
        by_angle[rows, (indices[-1] + np.arange(-_PEAK_WIDTH, _PEAK_WIDTH + 1)) % ANGLES] = -1
    return np.hstack(indices), np.hstack(heights)
