"""The copies of a part in a scene, and the near misses: what resembles the part, and failed verification."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from congeal.geometry.arrays import Mask, Matrix
from congeal.geometry.families import project
from congeal.geometry.units import Array, similarity
from congeal.registration.find.fitting import agreement, pose_errors
from congeal.registration.find.owners import EdgeOwners
from congeal.registration.find.poses import PoseFinder
from congeal.registration.find.shape import distinct
from congeal.registration.find.verify import CLEAR_SHARE, LEAST_SCORE, MOST_BURIED, Flaw, buried, flaws, is_pinned

_MOST_MISSES = 50
_MOST_SHARED = 0.45  # Of the area of a hull.


class Match(NamedTuple):
    """A copy, or a near miss if it has a flaw."""

    finder: int
    scene_from_part: Matrix  # From the pixels of that finder's picture.
    score: float
    flaw: Flaw | None = None
    error: float = 0.0  # In the pixels of the picture.
    stretch: float = 0.0  # The largest share by which a length differs from the part's.
    tied: bool = False  # Whether another angle fits as well.


class _Candidate(NamedTuple):
    finder: int
    pose: Matrix
    matched: Array  # For each edge of the middle level.
    share: float
    flaw: Flaw | None


def find_matches(finders: Sequence[PoseFinder]) -> list[Match]:
    """The copies of any of the finders' shapes in their one scene, best first, and then the near misses."""
    candidates = [each for number, finder in enumerate(finders) for each in _candidates(number, finder)]
    candidates.sort(key=lambda each: (each.flaw is not None, -each.share))
    owners = EdgeOwners(finders[0].scene, max(finder.shape.middle.step for finder in finders))
    candidates = [each for each in candidates if owners.take(finders[each.finder].shape, each.pose, each.matched)]
    passed = [each for each in candidates if each.flaw is None]
    matches = [
        Match(each.finder, _from_picture(finders[each.finder], each.pose), each.share, each.flaw)
        for each in candidates[len(passed) :][:_MOST_MISSES]
    ]
    hulls = [project(each.pose, finders[each.finder].shape.hull).astype(np.float32) for each in passed]
    for number, finder in enumerate(finders):
        if own := [index for index, each in enumerate(passed) if each.finder == number]:
            poses = np.array([passed[index].pose for index in own])
            matches += _refined(number, finder, poses, _merged(finder, poses, own, hulls))
    matches.sort(key=lambda each: (each.flaw is not None, -each.score))
    return _apart(matches, finders)


def _candidates(number: int, finder: PoseFinder) -> list[_Candidate]:
    if not len(poses := finder.candidates()):
        return []
    matched = agreement(finder.shape.middle, finder.scene, poses)
    found = flaws(finder.shape, finder.scene, poses, matched, finder.family)
    shares = (matched @ finder.shape.middle.weights).tolist()
    return [
        _Candidate(number, *each) for each in zip(poses, matched, shares, found, strict=True) if each[3] != "chance"
    ]


def _merged(finder: PoseFinder, poses: Matrix, own: Sequence[int], hulls: Sequence[Array]) -> Mask:
    """Which poses lie on something larger than the part. Another copy that touches one does not count against it."""
    shape = finder.shape
    hidden = buried(shape.coarse, shape.inward, finder.scene, poses)
    weights = shape.coarse.weights * (shape.inward != 0)
    beyond = shape.coarse.points - shape.coarse.step * shape.inward[:, None] * shape.coarse.normals
    for row in np.flatnonzero(hidden @ weights > MOST_BURIED * weights.sum()).tolist():
        near = np.linalg.norm([each.mean(0) - poses[row, :2, 2] for each in hulls], axis=1) < 4 * shape.radius
        others = [hulls[index] for index in np.flatnonzero(near).tolist() if index != own[row]]
        points = project(poses[row], beyond).tolist()
        hidden[row] *= [all(cv2.pointPolygonTest(hull, point, False) < 0 for hull in others) for point in points]
    return hidden @ weights > MOST_BURIED * weights.sum()


def _refined(number: int, finder: PoseFinder, rough: Matrix, merged: Mask) -> list[Match]:
    shape, (poses, scores, tied) = finder.shape, finder.refined(rough)
    pinned, stretches = is_pinned(shape, finder.scene, poses), np.abs(finder.stretches(poses) - 1).max(1)
    # The family's pose misses a stretched copy's edges by the stretch.
    gaps = (np.linalg.inv(finder.unstretched(poses)) @ poses - np.eye(3))[:, :2, :2] @ shape.fine.points.T
    errors = np.hypot(
        pose_errors(shape.fine, finder.scene, poses, finder.family), np.sqrt(np.square(gaps).sum(1).mean(1))
    )

    def match(row: int) -> Match:
        flaw: Flaw | None = "merged" if merged[row] or not pinned[row] else None
        flaw = "few_edges" if scores[row] <= LEAST_SCORE else flaw
        placed, score = _from_picture(finder, poses[row]), float(scores[row] * (1 - stretches[row]))
        return Match(number, placed, score, flaw, float(errors[row]), float(stretches[row]), bool(tied[row]))

    return list(map(match, distinct(poses, scores, shape.radius, shape.middle.step)))  # Two may be the same copy.


def _from_picture(finder: PoseFinder, pose: Matrix) -> Matrix:
    return finder.unstretched(pose[None])[0] @ similarity(0.0, 1.0, -finder.shape.centre)


def _apart(matches: Sequence[Match], finders: Sequence[PoseFinder]) -> list[Match]:
    """Leave out a match that lies mostly on a better one."""
    hulls = [project(each.scene_from_part, finders[each.finder].shape.outline).astype(np.float32) for each in matches]
    centres, kept = np.array([hull.mean(0) for hull in hulls]), list[int]()
    for index, (match, hull) in enumerate(zip(matches, hulls, strict=True)):
        near = np.compress(np.hypot(*(centres[kept] - centres[index]).T) < finders[match.finder].shape.radius, kept)
        # A clear copy has edges of its own, and a part that is not convex may lie within another's hull.
        doubtful = match.flaw or (match.score < CLEAR_SHARE and finders[match.finder].shape.is_convex)
        rivals = [hulls[other] for other in near if doubtful or matches[other].finder != match.finder]
        areas = [(cv2.intersectConvexConvex(hull, rival)[0], cv2.contourArea(rival)) for rival in rivals]
        if all(shared < _MOST_SHARED * min(area, cv2.contourArea(hull)) for shared, area in areas):
            kept.append(index)
    return [matches[index] for index in kept]
