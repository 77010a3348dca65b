"""From the peaks of a search to exact poses. A copy may be slightly larger, smaller or longer than the part."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from congeal.geometry.arrays import Mask, Matrix
from congeal.geometry.units import Array, angle_of, similarity, zoom_of
from congeal.registration.find.edges import Edges
from congeal.registration.find.fitting import PartFamily, fitted, shares
from congeal.registration.find.scales import Scales
from congeal.registration.find.shape import Shape, distinct

ZOOMS = 2 ** (np.arange(-6, 7) / 6)
LEAST_ROUGH_SHARE = 0.45  # The share of the edges that must match for a rough pose to be kept.

_LEAST_PEAK = 0.35  # Where copies touch, a neighbour's edge faces the other way and lowers the peak.
_HIGH_PEAK, _FAINT = 0.6, 0.2  # A lower peak needs this share of the contrast of the part, or of the best peak.
_LEAST_COARSE = 0.3  # The coarse level blurs the thin gaps between copies.
_WORTH_STRETCHING = 0.25  # A disc of another size matches along one side only.
_PEAKS_PER_AREA = 6  # Peaks kept for each area of the scene that is as large as the part.
_MOST_REFINED = 4
_TIED = 0.03
_ROTATION_PENALTY = 0.01  # The score penalty for a rotation of 180 degrees. A symmetric part gets the smallest.
_ANGLE_TOLERANCE = math.radians(1)
# Of a copy's size, and of its length along any axis. Standard sizes of screws and coins differ by more.
_MOST_ZOOM, _MOST_STRETCH = 1.11, 1.18
_GAIN, _STRETCHED_SHARE = 0.1, 0.6  # A stretch must match this many more of the edges, and this many in all.


@dataclass(frozen=True)
class PoseFinder:
    """Finds one shape in one scene. Its poses may be stretched: `unstretched` gives those of the family."""

    shape: Shape
    scene: Scales
    family: PartFamily
    max_angle: float

    def candidates(self) -> Matrix:
        """Poses at which enough of the middle level's edges match."""
        shape, zooms = self.shape, ZOOMS if self.family == "similarity" else [1.0]
        found = [self._highest_peaks(float(zoom)) for zoom in zooms if zoom * shape.search.step >= 0.7]
        poses = np.concatenate(found)
        for edges, reaches, least in (
            (shape.coarse, (2, 1), _LEAST_COARSE),
            (shape.middle, (2, 2, 1), LEAST_ROUGH_SHARE),
        ):
            poses, matched = self._fitted(edges, poses, reaches)
            good = (matched >= least) & self._allowed(poses)
            poses = poses[good][distinct(poses[good], matched[good], shape.radius, edges.step)]
        return poses

    def refined(self, poses: Matrix) -> tuple[Matrix, Array, Mask]:
        """Each copy's exact pose, its score, and whether another angle fits as well.

        The pose is the best of those in which the part resembles itself.
        """
        shape, count = self.shape, len(poses)
        alternatives = (poses[:, None] @ shape.alternatives).reshape(-1, 3, 3)
        rough = (shares(shape.middle, self.scene, alternatives) * self._allowed(alternatives)).reshape(count, -1)
        rough -= _ROTATION_PENALTY * np.abs(angle_of(alternatives)).reshape(count, -1) / math.pi
        order = np.argsort(-rough, axis=1, stable=True)[:, :_MOST_REFINED]
        if shape.round:  # Its best alternatives are adjacent angles, which cannot show that any angle fits.
            opposite = np.cos(angle_of(shape.alternatives) - angle_of(shape.alternatives[order[:, :1]])) < 0
            order[:, -1] = np.where(opposite, rough, -1).argmax(1)
        close = np.take_along_axis(rough, order, 1) >= rough.max(1, keepdims=True) - 5 * _TIED
        chosen = np.take_along_axis(alternatives.reshape(count, -1, 3, 3), order[..., None, None], 1)
        scores = np.full(order.shape, -1.0)
        chosen[close], scores[close] = self._exact(chosen[close])
        best, rows = (scores - _ROTATION_PENALTY * np.abs(angle_of(chosen)) / math.pi).argmax(1), np.arange(count)
        apart = np.abs(angle_of(np.linalg.inv(chosen[rows, best])[:, None] @ chosen)) * shape.radius
        tied = (scores >= scores[rows, best, None] - _TIED) & (apart > 2 * shape.middle.step)
        return chosen[rows, best], scores[rows, best], tied.any(1)

    def unstretched(self, poses: Matrix) -> Matrix:
        """The nearest poses of the family, with the part's centre in the same place."""
        return similarity(angle_of(poses), zoom_of(poses) if self.family == "similarity" else 1.0, poses[:, :2, 2])

    def stretches(self, poses: Matrix) -> Array:
        """The factors (C, 2) by which each pose scales the part's lengths, beyond what the family allows."""
        return np.linalg.svd(poses[:, :2, :2], compute_uv=False) / zoom_of(self.unstretched(poses))[:, None]

    def _highest_peaks(self, zoom: float) -> Matrix:
        poses, heights = self.shape.search.peaks(self.scene, zoom, _LEAST_PEAK)
        area = self.shape.coarse.length * (4 * zoom * self.shape.coarse.step**2)
        most = 32 + round(_PEAKS_PER_AREA * self.scene.size[0] * self.scene.size[1] / area)
        if self.shape.round:  # It has a peak at every angle, and its angle is chosen later.
            heights = heights - _ROTATION_PENALTY * np.abs(angle_of(poses)) / math.pi
            kept = distinct(poses, heights, 0, 2 * zoom * self.shape.search.step)
            poses, heights = poses[kept], heights[kept]
        order, edges = np.argsort(-heights, stable=True)[:most], self.shape.coarse
        poses, heights = poses[order], heights[order]
        # Most low peaks lie on the background's faint texture, and fitting those would take most of the time.
        gains = edges.slopes_around(self.scene, poses)[1] @ edges.weights / (edges.weights @ edges.slopes)
        return poses[(heights >= _HIGH_PEAK) | (gains >= _FAINT * gains[:1].min(initial=1))]

    def _fitted(self, edges: Edges, starts: Matrix, reaches: tuple[int, ...]) -> tuple[Matrix, Array]:
        """Refined poses, and the share of the edges that each matches. A pose is stretched if that clearly helps."""
        poses = fitted(edges, self.scene, self.unstretched(starts), self.family, reaches)
        matched = shares(edges, self.scene, poses)
        stretched = np.ptp(np.c_[self.stretches(starts), np.ones(len(starts))], axis=1) > 1e-6
        rows = np.flatnonzero((matched < 1 - _GAIN) & (stretched | (matched > _WORTH_STRETCHING)))
        loose = fitted(edges, self.scene, starts[rows], "affine", reaches)
        more, logs = shares(edges, self.scene, loose), np.log(self.stretches(loose) + 1e-9)
        better = more > np.maximum(matched[rows] + _GAIN, _STRETCHED_SHARE)
        better &= (np.abs(logs.mean(1)) < math.log(_MOST_ZOOM)) & (np.abs(logs).max(1) < math.log(_MOST_STRETCH))
        poses[rows[better]], matched[rows[better]] = loose[better], more[better]
        return poses, matched

    def _exact(self, poses: Matrix) -> tuple[Matrix, Array]:
        """Refined poses and their scores: the share of edges that match, averaged over the middle and fine levels."""
        middle, fine = self.shape.middle, self.shape.fine
        poses, rough = self._fitted(middle, poses, (1,))
        first = min(max(math.ceil(middle.step / fine.step / 3), 1), 8)
        poses, exact = self._fitted(fine, poses, (first, 1, 1))
        return poses, (rough + exact) / 2

    def _allowed(self, poses: Matrix) -> Mask:
        zooms = zoom_of(poses)
        in_range = (zooms > 0.9 * ZOOMS[0]) & (zooms < 1.1 * ZOOMS[-1])
        return in_range & (np.abs(angle_of(poses)) <= self.max_angle + _ANGLE_TOLERANCE)
