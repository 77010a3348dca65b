"""The tiles' rough places: groups that seams join, with their loops closed, and what those places predict."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from congeal.geometry.arrays import Matrix, Size
from congeal.geometry.families import Family, project
from congeal.geometry.transform import Transform, centre, corners
from congeal.registration.mosaic.seams import Seam
from congeal.registration.overlap import Overlap, overlap_of
from congeal.registration.sequence.graph import solve

Pair = tuple[int, int]


@dataclass(frozen=True)
class Layout:
    groups: list[list[int]]  # Largest first. Each begins with its middle tile, in whose pixels it is placed.
    placements: dict[int, Matrix]
    seams: list[Seam]
    dropped: list[Seam]  # Those that the loops contradict.

    @classmethod
    def of(cls, seams: Sequence[Seam], family: Family, size: Size) -> Layout:
        kept, dropped = list(seams), list[Seam]()
        while True:
            groups = connected(seam.ends for seam in kept)
            fixed = {group[0]: Transform.identity() for group in groups}
            solution = solve(fixed, [seam.link for seam in kept], family, size)
            wrong = set(map(id, solution.dropped))
            dropped += [seam for seam in kept if id(seam.link) in wrong]
            kept = [seam for seam in kept if id(seam.link) not in wrong]
            if not wrong:
                placements = {index: each.matrix for index, each in (fixed | solution.placements).items()}
                return cls(groups, placements, kept, dropped)


def connected(pairs: Iterable[Pair]) -> list[list[int]]:
    """The groups that pairs join, largest first, each in the order of a breadth-first search from its middle."""
    neighbours, groups, seen = _neighbours(pairs), [], set[int]()
    for index in sorted(neighbours):
        if index not in seen:
            far = _distances(neighbours, list(_distances(neighbours, index))[-1])
            other = _distances(neighbours, list(far)[-1])
            between = [each for each in far if abs(far[each] - other[each]) <= 1]
            side = _distances(neighbours, list(_distances(neighbours, between[0]))[-1])
            ends = far, other, side, _distances(neighbours, list(side)[-1])  # From the corners, if it is a grid.
            middle = min(far, key=lambda each: sum(end[each] ** 2 for end in ends))
            groups.append(list(_distances(neighbours, middle)))
            seen.update(far)
    return sorted(groups, key=len, reverse=True)


def sweep(pairs: Iterable[Pair]) -> dict[int, int]:
    """A rank for each tile, such that neighbours are near each other in rank. Few tiles then stay in memory."""
    neighbours, ranks = _neighbours(pairs), dict[int, int]()
    for index in sorted(neighbours):
        if index not in ranks:
            for each in _distances(neighbours, index):
                ranks[each] = len(ranks)
    return ranks


def overlapping(placements: Mapping[int, Matrix], sizes: Mapping[int, Size]) -> Iterator[tuple[Pair, Matrix, Overlap]]:
    """The pairs that overlap, lower index first, with the matrix from the first to the second."""
    outlines = {index: project(matrix, corners(sizes[index])) for index, matrix in placements.items()}
    width = max((float(np.ptp(each, axis=0).max()) for each in outlines.values()), default=1.0)
    cells: dict[Pair, list[int]] = defaultdict(list)
    for second in sorted(placements):
        x, y = (project(placements[second], centre(sizes[second])[None])[0] // width).astype(int).tolist()
        inverse = np.linalg.inv(placements[second])
        for first in (each for cell in product((x - 1, x, x + 1), (y - 1, y, y + 1)) for each in cells.get(cell, ())):
            if overlap := overlap_of(sizes[first], sizes[second], backward := inverse @ placements[first]):
                yield (first, second), backward, overlap
        cells[x, y].append(second)


def _neighbours(pairs: Iterable[Pair]) -> dict[int, list[int]]:
    neighbours = defaultdict(list)
    for first, second in pairs:
        neighbours[first].append(second)
        neighbours[second].append(first)
    return neighbours


def _distances(neighbours: Mapping[int, list[int]], start: int) -> dict[int, int]:
    """The steps to each tile that can be reached, nearest first."""
    distances, waiting = {start: 0}, [start]
    for index in waiting:
        for other in neighbours[index]:
            if other not in distances:
                distances[other] = distances[index] + 1
                waiting.append(other)
    return distances
