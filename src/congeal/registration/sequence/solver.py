"""Stabilising a sequence, streamed: no more than a few frames are ever in memory."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial

import numpy as np

from congeal.errors import InputError
from congeal.geometry.error_map import OF_REFERENCE
from congeal.geometry.families import FAMILIES, Family, nearest_member
from congeal.geometry.transform import Transform, corners, global_part, largest_move
from congeal.image.pyramid import Pyramid
from congeal.parallel import ParallelMap, workers_for
from congeal.progress import Progress
from congeal.registration.pair.matrix import check_reference, register_pair
from congeal.registration.pair.retries import TOO_LITTLE
from congeal.registration.problem import SAME, Pair
from congeal.registration.propose import sources as proposals
from congeal.registration.sequence import graph
from congeal.registration.sequence.chained import chained_errors
from congeal.registration.sequence.frames import Frames
from congeal.registration.sequence.links import REFERENCE, Link, Motion, corroborated, without_cuts, without_stale
from congeal.registration.sequence.reference import choose_anchor, steady_reference
from congeal.registration.sequence.repeats import through_repeats
from congeal.registration.sequence.tracking import NEIGHBOURS, Outcome, among_neighbours, on_reference
from congeal.registration.verify.gate import Claim, judge
from congeal.registration.verify.reasons import rejection
from congeal.verdict import Verdict

_RUN = 24  # The most frames that one worker takes in a row. Fixed, so that the cores do not change the result.
_SEARCHES = 3  # Full searches that may fail in a row before only quick ones are tried.
_SEARCH_ERROR = 0.5  # Pixels. It only weighs a link that no other competes with.
_CURABLE = (*TOO_LITTLE, "blank")  # A frame that seems to be noise may still correlate.
_AGREE = 1.0  # Pixels within which a simpler transform describes a freer one.


@dataclass(frozen=True)
class Prepared:
    """A sequence's frames without the camera's marks, and the reference that they are registered to."""

    frames: Frames
    first: Pyramid  # A given image, or else the anchor.
    anchor: int | None  # The index of the frame that is the reference, if one is.
    pinned: bool  # Whether the user chose the reference.

    @cached_property
    def reference(self) -> Pyramid:
        """The given image, or else the mean of the anchor and the frames near it."""
        return self.first if self.anchor is None else steady_reference(self.frames, self.first, self.anchor)

    def with_family(self, family: Family) -> Prepared:
        return self if family == self.frames.family else replace(self, frames=replace(self.frames, family=family))


def prepare(frames: Frames, anchor: int | None, given: Pyramid | None, progress: Progress) -> Prepared:
    """The reference is a `given` one, or else the frame `anchor`, or else the first good one."""
    if given is not None and anchor is not None:
        raise InputError("a sequence is registered to a reference image or to a reference frame; give only one")
    if anchor is not None and not 0 <= anchor < frames.count:
        raise InputError(f"the reference frame must be from 0 to {frames.count - 1}, not {anchor}")
    progress.begin("Finding the motion", frames.count)
    pinned = given is not None or anchor is not None
    if given is None:
        anchor = choose_anchor(frames) if anchor is None else anchor
        check_reference(first := frames(anchor), f"the reference frame ({anchor})")
    else:
        check_reference(given)
        first = frames.without_marks(given)
    return Prepared(frames, first, anchor, pinned)


def register_sequence(sequence: Prepared, progress: Progress, parallel_map: ParallelMap) -> list[Outcome]:
    """Each frame's matrix. A simpler transform places the frames that the chosen one cannot, if it suits the others."""
    outcomes = _solved(sequence, progress, parallel_map)
    for family in reversed(FAMILIES[: FAMILIES.index(sequence.frames.family)]):
        lost = {index for index, each in enumerate(outcomes) if each.needs_links and each.verdict.code in _CURABLE}
        if not lost or not all(_is_nearly(each, family) for each in outcomes):
            break
        progress.begin(f"Trying a {family} transform", len(outcomes))
        for index, outcome in enumerate(_solved(sequence.with_family(family), progress, parallel_map)):
            if index in lost and outcome.verdict.ok:
                outcomes[index] = replace(outcome, verdict=outcome.verdict.noting("simpler", family=family))
    return outcomes


def _solved(sequence: Prepared, progress: Progress, parallel_map: ParallelMap) -> list[Outcome]:
    solver = _Solver(sequence.frames, sequence.reference, sequence.anchor, progress, parallel_map)
    outcomes = solver.first_pass()
    if (followed := through_repeats(sequence.frames, sequence.reference, sequence.anchor, outcomes)) is not None:
        outcomes = followed
    elif any(outcome.needs_links for outcome in outcomes):
        outcomes = solver.through_neighbours(outcomes)
    return _from_anchor(outcomes, sequence.anchor)


def _is_nearly(outcome: Outcome, family: Family) -> bool:
    """Whether a frame's transform, if it has one, is nearly of a family."""
    if (transform := outcome.verdict.transform) is None:
        return True
    nearest = Transform(nearest_member(transform.matrix, family, corners(outcome.size)))
    return largest_move(nearest.inverse() @ transform, outcome.size) < _AGREE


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
        misled = {i for i, placement in solution.placements.items() if _matches_elsewhere(outcomes[i], placement)}
        known = {i: errors for i in fixed if i != REFERENCE and (errors := outcomes[i].verdict.errors)}
        errors_of = dict(
            chained_errors(
                self.frames, self.reference, fixed | solution.placements, known, solution.kept, self.parallel_map
            )
        )
        for index in loose:
            verdict, placement = outcomes[index].verdict, solution.placements.get(index)
            if placement is not None:
                score = float(np.median([link.motion.score for link in kept[index]]))
                ends = {end for link in kept[index] for end in (link.source, link.target)}
                chained = REFERENCE not in ends
                contradicted = dropped[index] > len(kept[index]) or bool(misled & (ends if chained else {index}))
                claim = Claim(
                    placement, outcomes[index].size, score, contradicted=contradicted, errors=errors_of[index]
                )
                verdict = judge(claim, self.frames.hints)
                verdict = verdict.noting("chained") if chained and verdict.ok else verdict
            elif dropped[index]:
                verdict = rejection("inconsistent", verdict.score, verdict.best_guess)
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
        """Run a full search for the runs of frames that no link connects to the reference, outward from the anchor."""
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
            across = register_pair(Pair(frames(last), frame, frames.family), proposals.PLAIN)
            if across.transform is not None:
                return Link(last, index, Motion(global_part(across.transform), _SEARCH_ERROR, across.score))
        verdict = register_pair(Pair(self.reference, frame, frames.family, frames.hints), sources)
        if verdict.transform is None:
            return verdict
        return Link(REFERENCE, index, Motion(global_part(verdict.transform), _SEARCH_ERROR, verdict.score))

    @property
    def _workers(self) -> int:
        return workers_for(self.reference.size)


def _matches_elsewhere(outcome: Outcome, placement: Transform) -> bool:
    """Whether part of a frame matches the reference at another place. Its neighbours then followed something else."""
    guess = outcome.verdict.best_guess if outcome.verdict.code == "partial_match" else None
    return guess is not None and largest_move(guess.inverse() @ placement, outcome.size) > SAME * max(outcome.size)


def runs_of(count: int) -> list[range]:
    """The stretches of frames that workers take. Several are of one length and even in number, so no core waits."""
    runs = 1 if 2 * count <= _RUN else 2 * math.ceil(count / (2 * _RUN))
    return [range(count * each // runs, count * (each + 1) // runs) for each in range(runs if count else 0)]


def _reachable(start: set[int], neighbours: dict[int, list[int]]) -> set[int]:
    reached, waiting = set(start), list(start)
    while waiting:
        new = set(neighbours.get(waiting.pop(), ())) - reached
        reached |= new
        waiting += new
    return reached


def _from_anchor(outcomes: list[Outcome], anchor: int | None) -> list[Outcome]:
    """Make the transforms relative to the anchor frame, and not to the mean that served as the reference."""
    if anchor is None or (own := outcomes[anchor].verdict.transform) is None:
        return outcomes
    undo, unsure = own.inverse(), outcomes[anchor].verdict.errors

    with_anchors = lru_cache(1)(lambda errors: errors.plus(unsure))  # Neighbouring frames often share theirs.

    def relative(index: int, verdict: Verdict) -> Verdict:
        if index == anchor:
            return replace(verdict, transform=Transform.identity(), errors=OF_REFERENCE).without_note("deformed")
        return replace(verdict, errors=verdict.errors and with_anchors(verdict.errors)).then(undo)

    return [replace(each, verdict=relative(index, each.verdict)) for index, each in enumerate(outcomes)]
