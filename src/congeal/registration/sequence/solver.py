"""Stabilising a sequence, streamed: no more than a few frames are ever in memory."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from congeal.errors import InputError
from congeal.geometry.transform import Transform, global_part
from congeal.image.pyramid import Pyramid
from congeal.parallel import ParallelMap, workers_for
from congeal.progress import Progress
from congeal.registration.pair.matrix import MARKS_NOTE, check_reference, register_pair
from congeal.registration.propose import sources as proposals
from congeal.registration.sequence import graph
from congeal.registration.sequence.camera import without_camera
from congeal.registration.sequence.frames import Frames
from congeal.registration.sequence.links import REFERENCE, Link, Motion, corroborated, without_cuts, without_stale
from congeal.registration.sequence.reference import choose_anchor, steady_reference
from congeal.registration.sequence.tracking import NEIGHBOURS, Outcome, among_neighbours, on_reference
from congeal.registration.verify.reasons import rejection
from congeal.verdict import Verdict

_RUN = 24  # Frames that one worker takes in a row. Fixed, so that the cores do not change the result.
_SEARCHES = 3  # Full searches that may fail in a row before only quick ones are tried.
_SEARCH_ERROR = 0.5  # Pixels. It only weighs a link that no other competes with.
CHAINED = "the frame no longer matches the reference and was placed through its neighbours, so small errors may add up"


@dataclass(frozen=True)
class Prepared:
    """A sequence's frames without the camera's marks, and what they are laid on."""

    frames: Frames
    first: Pyramid  # A given image, or else the anchor.
    anchor: int | None  # The frame that the others are laid on, if it is one of them.
    pinned: bool  # Whether the user chose the reference.

    @cached_property
    def reference(self) -> Pyramid:
        """An anchor is averaged with the frames near it."""
        return self.first if self.anchor is None else steady_reference(self.frames, self.first, self.anchor)


def prepare(frames: Frames, anchor: int | None, given: Pyramid | None, progress: Progress) -> Prepared:
    """The reference is a `given` one, or else the frame `anchor`, or else the first good one."""
    if given is not None and anchor is not None:
        raise InputError("a sequence is laid on a reference image or on a reference frame; give only one")
    if frames.count < 2 and given is None:
        raise InputError("a sequence needs at least 2 frames; to lay one image on another, give both")
    if anchor is not None and not 0 <= anchor < frames.count:
        raise InputError(f"the reference frame must be from 0 to {frames.count - 1}, not {anchor}")
    progress.begin("Finding the motion", frames.count)
    pinned = given is not None or anchor is not None
    frames = frames if frames.hints.already_aligned else without_camera(frames)
    if given is None:
        anchor = choose_anchor(frames) if anchor is None else anchor
        check_reference(first := frames(anchor), f"the reference frame ({anchor})")
    else:
        check_reference(given)
        first = frames.without_marks(given)
    return Prepared(frames, first, anchor, pinned)


def register_sequence(sequence: Prepared, progress: Progress, parallel_map: ParallelMap) -> list[Outcome]:
    """Each frame's matrix."""
    solver = _Solver(sequence.frames, sequence.reference, sequence.anchor, progress, parallel_map)
    outcomes = solver.first_pass()
    if any(outcome.needs_links for outcome in outcomes):
        outcomes = solver.through_neighbours(outcomes)
    return _finished(outcomes, sequence.frames, sequence.anchor)


@dataclass(frozen=True)
class _Solver:
    frames: Frames
    reference: Pyramid
    anchor: int | None
    progress: Progress
    parallel_map: ParallelMap

    def first_pass(self) -> list[Outcome]:
        outcomes: list[Outcome] = []
        for done in self.parallel_map(
            partial(on_reference, self.frames, self.reference), runs_of(self.frames.count), self._workers
        ):
            outcomes += done
            self.progress.advance(len(done))
        return outcomes

    def through_neighbours(self, outcomes: list[Outcome]) -> list[Outcome]:
        """Jointly place the frames that did not match the reference."""
        loose = {index for index, outcome in enumerate(outcomes) if outcome.needs_links}
        fixed = {REFERENCE: Transform.identity()}
        fixed |= {
            i: global_part(each.verdict.transform)
            for i, each in enumerate(outcomes)
            if each.verdict.transform and i not in loose
        }
        links = without_stale(corroborated(without_cuts(self._links(loose)), fixed, len(outcomes)))
        direct = {link.source for link in links if link.target == REFERENCE}
        links += [Link(REFERENCE, i, motion) for i in loose if (motion := outcomes[i].unsure) and i not in direct]
        if self.anchor in loose and any(
            self.anchor in (link.source, link.target) for link in links if link.target >= 0
        ):
            links.append(Link(REFERENCE, self.anchor, Motion(Transform.identity(), _SEARCH_ERROR, 1.0)))
        links, outcomes = self._bridged(links, fixed, outcomes)
        solution = graph.solve(fixed, links, self.frames.family, self.reference.size)
        kept: dict[int, list[Link]] = defaultdict(list)
        for link in solution.kept:
            kept[link.source].append(link)
            kept[link.target].append(link)
        dropped = Counter(end for link in solution.dropped for end in (link.source, link.target))
        for index in loose:
            verdict, placement = outcomes[index].verdict, solution.placements.get(index)
            if dropped[index] and (placement is None or dropped[index] > len(kept[index])):
                verdict = rejection("inconsistent", verdict.score, placement or verdict.best_guess)
            elif placement is not None:
                chained = all(link.target != REFERENCE for link in kept[index])
                score = float(np.median([link.motion.score for link in kept[index]]))
                verdict = Verdict(score, placement, note=CHAINED if chained else None)
            outcomes[index] = replace(outcomes[index], verdict=verdict)
        return outcomes

    def _links(self, loose: set[int]) -> list[Link]:
        near = (
            (run, frozenset(loose.intersection(range(run[0] - 2 * NEIGHBOURS, run.stop + NEIGHBOURS))))
            for run in runs_of(self.frames.count)
        )
        runs, links = [(run, own) for run, own in near if own], []
        self.progress.begin("Matching neighbouring frames", len(runs))
        for found in self.parallel_map(partial(among_neighbours, self.frames, self.reference), runs, self._workers):
            links += found
            self.progress.advance()
        return links

    def _bridged(
        self, links: list[Link], fixed: dict[int, Transform], outcomes: list[Outcome]
    ) -> tuple[list[Link], list[Outcome]]:
        """Search harder for the stretches that no link ties to the reference, outward from the anchor."""
        neighbours = defaultdict(list)
        for link in links:
            neighbours[link.source].append(link.target)
            neighbours[link.target].append(link.source)
        reached, given_up = _reachable(set(fixed), neighbours), set()
        start, failures = self.anchor or 0, 0
        for order in range(start, len(outcomes)), range(start, -1, -1):
            last = None
            for index in order:
                if index not in reached and index not in given_up and outcomes[index].needs_links:
                    found = self._searched(index, last, thorough=failures < _SEARCHES)
                    stretch = _reachable({index}, neighbours)
                    if isinstance(found, Link):
                        links, failures = [*links, found], 0
                        reached |= stretch
                    else:
                        failures += 1
                        given_up |= {each for each in stretch if abs(each - index) % _RUN > 1}
                        outcomes[index] = replace(outcomes[index], verdict=found)
                last = index if index in reached else last
        return links, outcomes

    def _searched(self, index: int, last: int | None, *, thorough: bool) -> Link | Verdict:
        """A link to the reference, or to the `last` frame that is placed; or else why there is none."""
        frames, frame = self.frames, self.frames(index)
        sources = proposals.ALL if thorough else proposals.PLAIN
        if last is not None and abs(index - last) > NEIGHBOURS:
            # Across a gap, cross-correlation has no neighbours to be checked against.
            across = register_pair(frames(last), frame, frames.family, proposals.PLAIN)
            if across.transform is not None:
                return Link(last, index, Motion(global_part(across.transform), _SEARCH_ERROR, across.score))
        verdict = register_pair(
            self.reference, frame, frames.family, sources, hints=replace(frames.hints, min_score=None)
        )
        if verdict.transform is None:
            return verdict
        return Link(REFERENCE, index, Motion(global_part(verdict.transform), _SEARCH_ERROR, verdict.score))

    @property
    def _workers(self) -> int:
        return workers_for(self.reference.size)


def runs_of(count: int) -> list[range]:
    """The stretches of frames that workers take."""
    return [range(count)[start : start + _RUN] for start in range(0, count, _RUN)]


def _reachable(start: set[int], neighbours: dict[int, list[int]]) -> set[int]:
    reached, waiting = set(start), list(start)
    while waiting:
        new = set(neighbours.get(waiting.pop(), ())) - reached
        reached |= new
        waiting += new
    return reached


def _finished(outcomes: list[Outcome], frames: Frames, anchor: int | None) -> list[Outcome]:
    """The anchor itself does not move at all, and the user's limits hold."""
    own = None if anchor is None else outcomes[anchor].verdict.transform
    undo = (own or Transform.identity()).inverse()
    for index, outcome in enumerate(outcomes):
        verdict = (
            outcome.verdict if outcome.verdict.transform is outcome.verdict.best_guess else outcome.verdict.then(undo)
        )
        if verdict.ok and index == anchor:
            verdict = replace(verdict, transform=Transform.identity())
        outcomes[index] = concluded(replace(outcome, verdict=verdict), frames, is_anchor=index == anchor)
    return outcomes


def concluded(outcome: Outcome, frames: Frames, *, is_anchor: bool) -> Outcome:
    """With a note of the camera's marks, and within the user's limits."""
    verdict = outcome.verdict
    if verdict.ok and frames.marks is not None and not is_anchor:
        verdict = replace(verdict, note=verdict.note or MARKS_NOTE)
    if verdict.transform is not None and not frames.hints.allow(verdict.transform, outcome.size):
        verdict = rejection("out_of_range", verdict.score, verdict.transform)
    return replace(outcome, verdict=frames.hints.scored(verdict))
