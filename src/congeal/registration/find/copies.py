"""Refine and verify the peaks of a search as copies of a part. Each edge in the scene belongs to one copy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from congeal.geometry.arrays import Mask, Matrix
from congeal.geometry.units import Array, angle_of, similarity, zoom_of
from congeal.registration.find.fitting import PartFamily, agreement, fitted, pose_errors, shares
from congeal.registration.find.scales import Scales, level_for
from congeal.registration.find.shape import Shape, distinct
from congeal.registration.find.verify import LEAST_SCORE, verified

ZOOMS = 2 ** (np.arange(-6, 7) / 6)

_LEAST_PEAK = 0.45
_LEAST_ROUGH_SHARE = 0.45  # The share of the edges that must match for a rough pose to be kept.
_PEAKS_PER_AREA = 6  # Peaks kept for each area of the scene that is as large as the part.
_MOST_REFINED = 4
_TIED = 0.03
_ROTATION_PENALTY = 0.01  # The score penalty for a rotation of 180 degrees. A symmetric part gets the smallest.
_ANGLE_TOLERANCE = math.radians(1)
_DIRECTIONS = 8


class Copy(NamedTuple):
    """One copy in a scene: the index of its shape, and the matrix from that shape's picture to the scene."""

    shape: int
    scene_from_part: Matrix
    score: float
    symmetry: float | None
    error: float  # In the pixels of the shape's picture.


@dataclass(frozen=True)
class _Finder:
    shape: Shape
    scene: Scales
    family: PartFamily
    max_angle: float

    def candidates(self) -> Matrix:
        """Poses at which enough of the middle level's edges match."""
        shape, zooms = self.shape, ZOOMS if self.family == "similarity" else [1.0]
        found = [self._highest_peaks(float(zoom)) for zoom in zooms if zoom * shape.search.step >= 0.7]
        poses = np.concatenate(found)
        for edges, reaches in (shape.coarse, (2, 1)), (shape.middle, (2, 2, 1)):
            poses = fitted(edges, self.scene, poses, self.family, reaches)
            matched = shares(edges, self.scene, poses)
            good = (matched >= _LEAST_ROUGH_SHARE) & self._allowed(poses)
            poses = poses[good][distinct(poses[good], matched[good], shape.radius, edges.step)]
        return poses

    def refined(self, poses: Matrix) -> tuple[Matrix, Array, list[float | None]]:
        """Each copy's exact pose, score and symmetry. The pose is the best of those in which the part looks alike."""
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
        symmetries = []
        for row, column in enumerate(best):
            rotations = angle_of(np.linalg.inv(chosen[row, column]) @ chosen[row])
            tied = (scores[row] >= scores[row, column] - _TIED) & (
                np.abs(rotations) * shape.radius > 2 * shape.middle.step
            )
            alike = angle_of(shape.alternatives[rough[row] >= rough[row, order[row, column]] - 2 * _TIED])
            symmetries.append(
                self._symmetry(alike - angle_of(shape.alternatives[order[row, column]])) if tied.any() else None
            )
        return chosen[rows, best], scores[rows, best], symmetries

    def _highest_peaks(self, zoom: float) -> Matrix:
        poses, heights = self.shape.search.peaks(self.scene, zoom, _LEAST_PEAK)
        area = self.shape.coarse.length * (4 * zoom * self.shape.coarse.step**2)
        most = 32 + round(_PEAKS_PER_AREA * self.scene.size[0] * self.scene.size[1] / area)
        return poses[np.argsort(-heights, stable=True)[:most]]

    def _exact(self, poses: Matrix) -> tuple[Matrix, Array]:
        """Refined poses and their scores: the share of edges that match, averaged over the middle and fine levels."""
        middle, fine = self.shape.middle, self.shape.fine
        poses = fitted(middle, self.scene, poses, self.family, (1,))
        first = min(max(math.ceil(middle.step / fine.step / 3), 1), 8)
        exact = fitted(fine, self.scene, poses, self.family, (first, 1, 1))
        return exact, (shares(middle, self.scene, poses) + shares(fine, self.scene, exact)) / 2

    def _symmetry(self, rotations: Array) -> float | None:
        """The smallest angle, in degrees, whose multiples are all among the `rotations` (in radians)."""
        if self.shape.round:
            return 0.0
        tolerance = self.shape.middle.step / self.shape.radius
        for order in range(int(math.pi / tolerance / 2), 1, -1):
            gaps = np.arange(order)[:, None] * (2 * math.pi / order) - rotations
            if (np.cos(gaps).max(1) > math.cos(tolerance)).all():
                return 360 / order
        return None

    def _allowed(self, poses: Matrix) -> Mask:
        zooms = zoom_of(poses)
        in_range = (zooms > 0.9 * ZOOMS[0]) & (zooms < 1.1 * ZOOMS[-1])
        return in_range & (np.abs(angle_of(poses)) <= self.max_angle + _ANGLE_TOLERANCE)


def find_copies(shapes: Sequence[Shape], scene: Scales, family: PartFamily, max_angle: float) -> list[Copy]:
    """The copies of any of the shapes, best first. `max_angle` is in radians."""
    finders = [_Finder(shape, scene, family, max_angle) for shape in shapes]
    candidates = []
    for number, finder in enumerate(finders):
        matched = agreement(finder.shape.middle, scene, poses := finder.candidates())
        good = verified(finder.shape, scene, poses, matched, family) if len(poses) else np.zeros(0, bool)
        candidates += [(number, *each) for each in zip(poses[good], matched[good], strict=True)]
    candidates.sort(key=lambda each: -(each[2] @ shapes[each[0]].middle.weights))
    owners = _EdgeOwners(scene, max(shape.middle.step for shape in shapes))
    candidates = [each for each in candidates if owners.take(shapes[each[0]], *each[1:])]
    copies = []
    for number, finder in enumerate(finders):
        if own := [pose for shape, pose, _ in candidates if shape == number]:
            poses, scores, symmetries = finder.refined(np.array(own))
            from_picture = poses @ similarity(0.0, 1.0, -finder.shape.centre)
            kept = distinct(poses, scores, finder.shape.radius, finder.shape.middle.step)  # Two may be the same copy.
            errors = pose_errors(finder.shape.fine, scene, poses[kept], family).tolist()
            copies += [
                Copy(number, from_picture[each], float(scores[each]), symmetries[each], error)
                for each, error in zip(kept, errors, strict=True)
            ]
    return sorted((copy for copy in copies if copy.score > LEAST_SCORE), key=lambda copy: -copy.score)


class _EdgeOwners:
    """Records which of a scene's edges, by position and direction, already belong to a copy."""

    def __init__(self, scene: Scales, step: float) -> None:
        plane, self._from_full = scene.at(level_for(step))
        self._taken = np.zeros((plane.shape[0] + 4, plane.shape[1] + 4), np.uint8)  # A bit for each direction.

    def take(self, shape: Shape, pose: Matrix, matched: Array) -> bool:
        """Assign a pose's edges to it. Returns False if better copies already have too many of them."""
        edges, matrix = shape.middle, self._from_full @ pose
        places = np.round(edges.points @ matrix[:2, :2].T + matrix[:2, 2]).astype(int) + 2
        x, y = places.clip(1, np.array(self._taken.shape[::-1]) - 2).T
        directions = (np.arctan2(*edges.normals.T[::-1]) + angle_of(pose)) * (_DIRECTIONS / (2 * math.pi))
        below, nearest = (1 << (each.astype(int) % _DIRECTIONS) for each in (np.floor(directions), directions.round()))
        if (matched * (self._taken[y, x] & nearest == 0)) @ edges.weights < _LEAST_ROUGH_SHARE:
            return False
        own, bits = matched > 0, ((below | below << 1 | below >> _DIRECTIONS - 1) & 255).astype(np.uint8)
        down, right = np.indices((3, 3)).reshape(2, -1, 1) - 1
        np.bitwise_or.at(self._taken, (y[own] + down, x[own] + right), bits[own])
        return True
