"""Pose graph optimisation: the frames' placements that agree best with all links at once."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from congeal.geometry.arrays import Matrix, Size
from congeal.geometry.families import Family, nearest_member
from congeal.geometry.transform import Transform, corners
from congeal.registration.sequence.links import Link

_ROUNDS = 6
_OUTLIER = 5.0  # A link that misses by this many times the usual miss for its error is wrong,
_LEAST_MISS = 0.015  # unless that is under this share of the frame's side.


class Solution(NamedTuple):
    placements: dict[int, Transform]  # Of the frames that are not fixed, and that links connect to fixed ones.
    kept: list[Link]
    dropped: list[Link]


def solve(fixed: Mapping[int, Transform], links: Sequence[Link], family: Family, size: Size) -> Solution:
    """Robust least squares, then again without the links that contradict the others."""
    placed, misses = _least_squares(fixed, links, family, size)
    if not misses:
        return Solution({}, [], [])
    usual = float(np.median([miss / link.motion.error for link, miss in misses]))
    limit = _LEAST_MISS * max(size)
    wrong = [miss > max(_OUTLIER * usual * link.motion.error, limit) for link, miss in misses]
    kept, dropped = (
        [link for (link, _), each in zip(misses, wrong, strict=True) if each == side] for side in (False, True)
    )
    if dropped:
        placed, _ = _least_squares(fixed, kept, family, size)
    return Solution({index: Transform(matrix) for index, matrix in placed.items() if index not in fixed}, kept, dropped)


def _least_squares(
    fixed: Mapping[int, Transform], links: Sequence[Link], family: Family, size: Size
) -> tuple[dict[int, Matrix], list[tuple[Link, float]]]:
    """Iteratively reweighted, under a Cauchy loss. Gives the placements, and by how many pixels each link misses."""
    placed, points = _spanning_tree(fixed, links), corners(size)
    links = [link for link in links if link.source in placed and not (link.source in fixed and link.target in fixed)]
    if not links:
        return placed, []
    errors = np.array([link.motion.error for link in links])

    def measured() -> tuple[Matrix, Matrix]:
        """For each link, the small move of its source that would satisfy it, and that move's size."""
        wanted = np.array([placed[link.target] @ link.motion.transform.matrix for link in links])
        actual = np.array([placed[link.source] for link in links])
        landed = [np.c_[points, np.ones(4)] @ each.mT for each in (wanted, actual)]
        gaps = landed[0][..., :2] / landed[0][..., 2:] - landed[1][..., :2] / landed[1][..., 2:]
        moves = wanted @ np.linalg.inv(actual)
        moves /= np.cbrt(np.linalg.det(moves))[:, None, None]
        return moves - np.eye(3), np.linalg.norm(gaps, axis=2).mean(axis=1)

    for round_ in range(_ROUNDS):
        moves, misses = measured()
        # The spanning tree's links have zero residuals, so the first round cannot estimate the scale.
        scale = 2 * np.median(misses / errors) * errors + 1e-3 if round_ else np.inf
        weights = 1 / (errors**2 * (1 + (misses / scale) ** 2))
        for index, move in _corrections(links, weights, moves, fixed).items():
            placed[index] = nearest_member((np.eye(3) + move) @ placed[index], family, points)
    return placed, list(zip(links, measured()[1].tolist(), strict=True))


def _spanning_tree(fixed: Mapping[int, Transform], links: Sequence[Link]) -> dict[int, Matrix]:
    """A first placement of every frame that can be reached, through the surest links (Prim's algorithm)."""
    touching = defaultdict(list)
    for number, link in enumerate(links):
        for end in link.source, link.target:
            touching[end].append((link.motion.error, number))
    placed = {index: fixed[index].matrix for index in touching if index in fixed}
    heapq.heapify(waiting := [each for index in placed for each in touching[index]])
    while waiting:
        link = links[heapq.heappop(waiting)[1]]
        motion = link.motion.transform
        for known, new, step in (link.target, link.source, motion), (link.source, link.target, motion.inverse()):
            if known in placed and new not in placed:
                placed[new] = placed[known] @ step.matrix
                for each in touching[new]:
                    heapq.heappush(waiting, each)
    return placed


def _corrections(
    links: Sequence[Link], weights: Matrix, moves: Matrix, fixed: Mapping[int, Transform]
) -> dict[int, Matrix]:
    """Each free frame's update, by weighted least squares: source's update - target's update = the link's move."""
    from scipy import sparse  # Importing it takes longer than a short sequence that needs no graph.
    from scipy.sparse.linalg import splu

    ends = np.array([(link.source, link.target) for link in links])
    frames, columns = np.unique(ends, return_inverse=True)
    rows, signs = np.arange(len(links)).repeat(2), np.tile([1.0, -1.0], len(links))
    free = np.flatnonzero([index not in fixed for index in frames.tolist()])
    incidence = sparse.csc_array((signs, (rows, columns.ravel())))[:, free]
    weighted = incidence.T @ sparse.diags_array(weights)
    solved = splu((weighted @ incidence).tocsc()).solve(weighted @ moves.reshape(-1, 9))
    return dict(zip(frames[free].tolist(), solved.reshape(-1, 3, 3), strict=True))
