"""Finding the seams. Cheap sources of pairs come first, and each layout predicts more."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

import numpy as np

from congeal.geometry.arrays import Matrix
from congeal.geometry.families import Family
from congeal.geometry.transform import Transform
from congeal.parallel import ParallelMap, workers_for
from congeal.progress import Progress
from congeal.registration.mosaic.layout import Layout, Pair, overlapping, sweep
from congeal.registration.mosaic.neighbours import BLOB_SIDE, Candidate, candidates_among
from congeal.registration.mosaic.seams import LEAST_OVERLAP, Seam, seam_of
from congeal.registration.mosaic.stage import Stage, fitted_stage
from congeal.registration.mosaic.survey import Survey

_SEEDS = 6  # Tiles that are near each other on the stage. Their seams show the stage's axes and unit.
_RADIUS = 0.04  # Of a tile's side: how far from its predicted place a neighbour is looked for.
_LAST_PAIRS, _LAST_PAIRS_A_TILE = 200, 2  # The budget for comparing loose tiles with all that lack a neighbour.
_SIDES = 4
_FURTHEST = 3  # Sides. An unmatched tile that is further from all others has a wrong position.


@dataclass
class Matching:
    survey: Survey
    positions: Matrix  # (N, 2), or NaN.
    family: Family
    progress: Progress
    parallel_map: ParallelMap
    layout: Layout = field(default_factory=lambda: Layout([], {}, [], []))
    stage: Stage | None = None
    ambiguous: set[int] = field(default_factory=set)  # Tiles that fit a neighbour at several shifts.
    _seams: dict[Pair, Seam] = field(default_factory=dict)
    _failed: dict[Pair, Candidate] = field(default_factory=dict)

    def run(self) -> None:
        if seeds := self._seeds():
            self._grow(self._search(seeds))
        if not self._is_complete():
            self._grow(self._search(self._unsurrounded()))
        if len(self.layout.groups) != 1 and self.family == "translation" and max(self.survey.size) > BLOB_SIDE:
            self._grow(self._search(self._unsurrounded(), fine=True))
        if not self._is_complete():
            self._grow(self._last_pairs())

    def places(self, placements: dict[int, Matrix]) -> dict[int, Matrix]:
        """The largest group's placements, and those of other groups and single tiles if the stage tells them."""
        main, *others = self.layout.groups
        places = {index: placements[index] for index in main}
        if self.stage is None:
            return places
        for group in *others, *([index] for index in self.survey.sizes if index not in placements):
            own = np.array([placements.get(index, np.eye(3)) for index in group])
            offsets = self.stage.shifts[group] - own[:, :2, 2]
            if len(offsets := offsets[np.isfinite(offsets).all(1)]):
                shift = np.median(offsets, axis=0)
                if np.abs(offsets - shift).max() < max(self.stage.error, _RADIUS * max(self.survey.size)):
                    places |= dict(zip(group, Transform.translation(*shift).matrix @ own, strict=True))
        corners = np.array([each[:2, 2] for each in places.values()])

        def is_near_another(matrix: Matrix) -> bool:
            return bool((np.abs(corners - matrix[:2, 2]).max(1) < _FURTHEST * max(self.survey.size)).sum() > 1)

        return {index: each for index, each in places.items() if index in placements or is_near_another(each)}

    def fit_stage(self, placements: dict[int, Matrix]) -> None:
        """A stage only shifts the tiles."""
        if self.family == "translation":
            shifts = {index: placements[index][:2, 2] for index in self.layout.groups[0]}
            self.stage = fitted_stage(self.positions, self.survey.tiles.names, shifts, max(self.survey.size))

    def _seeds(self) -> list[int]:
        known = np.array([index for index in self.survey.sizes if np.isfinite(self.positions[index]).all()], int)
        if len(known) <= _SEEDS or self.family != "translation":
            return []
        offsets = self.positions[known] - np.median(self.positions[known], axis=0)
        offsets -= offsets[np.linalg.norm(offsets, axis=1).argmin()]
        return sorted(known[np.argsort(np.linalg.norm(offsets, axis=1), stable=True)[:_SEEDS]].tolist())

    def _is_complete(self) -> bool:
        return bool(self.layout.groups) and len(self.layout.groups[0]) == len(self.survey.sizes)

    def _unsurrounded(self) -> list[int]:
        """The tiles that may have a neighbour yet to be found."""
        sides = defaultdict(set)
        for seam in self.layout.seams:
            x, y = np.round(np.divide(seam.link.motion.transform.shift, self.survey.size)).tolist()
            if abs(x) + abs(y) == 1:
                sides[seam.link.target].add((x, y))
                sides[seam.link.source].add((-x, -y))
        main = set(self.layout.groups[0]) if self.layout.groups else set()
        return [index for index in self.survey.sizes if len(sides[index]) < _SIDES or index not in main]

    def _search(self, members: Sequence[int], *, fine: bool = False) -> list[Candidate]:
        return candidates_among(self.survey, members, self.family, self.progress, self.parallel_map, fine=fine)

    def _last_pairs(self) -> list[Candidate]:
        """Tiles with no place, or only that of a stage that has been wrong, with those that lack a neighbour."""
        placed = self.places(self.layout.placements) if self.layout.groups else {}
        if self.stage is not None and self.stage.is_contradicted:
            placed = {index: placed[index] for index in self.layout.groups[0]}
        loose, others = [index for index in self.survey.sizes if index not in placed], set(self._unsurrounded())
        groups = {index: group[0] for group in self.layout.groups for index in group}
        pairs = (
            (min(index, other), max(index, other))
            for apart in range(1, len(self.positions))
            for index in loose
            for other in (index - apart, index + apart)
            if other in others and groups.get(index, index) != groups.get(other, other)
        )
        budget = max(_LAST_PAIRS, _LAST_PAIRS_A_TILE * len(self.positions))
        return [Candidate(*pair) for pair in dict.fromkeys(islice(pairs, budget))]

    def _grow(self, candidates: Iterable[Candidate]) -> None:
        """Match the candidates, and then whatever pairs the layout predicts, until no seam is added."""
        while self._match([each for each in candidates if self._is_new(each)]):
            self.layout = Layout.of(list(self._seams.values()), self.family, self.survey.size)
            if not self.layout.groups:
                return
            self.fit_stage(self.layout.placements)
            candidates = self._predicted()

    def _is_new(self, candidate: Candidate) -> bool:
        if (earlier := self._failed.get(candidate[:2])) is None:
            return candidate[:2] not in self._seams
        if earlier.backward is None or candidate.backward is None:
            return earlier.backward is not candidate.backward
        moved = np.abs(earlier.backward - candidate.backward)[:2, 2].max() > earlier.radius
        return bool(moved or candidate.trusted > earlier.trusted)

    def _predicted(self) -> list[Candidate]:
        placements, least = self.layout.placements, _RADIUS * max(self.survey.size)
        places, main = self.places(placements), set(self.layout.groups[0])
        apart = [
            {index: placements[index] for index in group} for group in self.layout.groups if group[0] not in places
        ]
        by_stage = max(least, self.stage.error if self.stage else 0)
        return [
            Candidate(*pair, backward, least if main.issuperset(pair) else by_stage, trusted=True)
            for group in (places, *apart)
            for pair, backward, overlap in overlapping(group, self.survey.sizes)
            if overlap.share >= LEAST_OVERLAP
        ]

    def _match(self, candidates: list[Candidate]) -> bool:
        """Whether any of them gave a seam."""
        ranks, before = sweep(each[:2] for each in candidates), len(self._seams)
        candidates.sort(key=lambda each: max(ranks[each.first], ranks[each.second]))
        self.progress.begin("Matching the tiles", len(candidates))
        work, workers = partial(seam_of, self.survey, self.family), workers_for(self.survey.size)
        for candidate, found in zip(candidates, self.parallel_map(work, candidates, workers), strict=True):
            if isinstance(found, Seam):
                self._seams[candidate[:2]] = found
                self._failed.pop(candidate[:2], None)
            else:
                self._failed[candidate[:2]] = candidate
                self.ambiguous.update(candidate[:2] if found == "ambiguous" else ())
            self.progress.advance()
        return len(self._seams) > before
