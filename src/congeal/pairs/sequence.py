"""Stabilising a sequence: every frame is laid on one steady reference, so that errors do not add up."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import cv2
import numpy as np

from congeal.alignment import Verdict
from congeal.errors import ImageError, InputError
from congeal.geometry.families import Family
from congeal.geometry.transform import Transform
from congeal.geometry.warp import Size
from congeal.pairs import proposals
from congeal.pairs.contrast import Plane
from congeal.pairs.proposals import Proposal
from congeal.pairs.pyramid import Level, Pyramid, is_featureless
from congeal.pairs.registration import check_reference, register_pair
from congeal.parallel import in_parallel, worker_count, workers_for
from congeal.progress import Progress

_WITNESSES = 3  # Frames that are asked whether a candidate for the reference is a good one.
_AVERAGED = 16  # The reference is the mean of this many frames, which takes out most of its noise,
_AVERAGED_PIXELS = 40_000_000  # or of fewer when they are large.
_RUN = 24  # Frames that one worker takes in a row, each starting from the one before.
_WAVE = 768  # Frames between chances to renew the reference. Fixed, so that the cores do not change the result.
_STEP = 3  # Pixels that a frame is expected to have moved since the one before.


@dataclass(frozen=True)
class Outcome:
    """One frame's verdict and size, or the error that reading it gave."""

    verdict: Verdict
    size: Size = (0, 0)
    error: ImageError | None = None


@dataclass(frozen=True)
class _Key:
    """An image that frames are registered to, and where it lies in the reference frame."""

    pyramid: Pyramid
    placed: Transform


def stabilise(
    count: int,
    load: Callable[[int], Pyramid],
    family: Family,
    reference: int | None,
    progress: Progress,
    pool: Executor | None = None,
) -> tuple[list[Outcome], int]:
    """Each frame's outcome, and the frame that the others were laid on.

    `load` may raise ImageError. Threads call it, or the processes of `pool`, for which it must pickle.
    """
    if count < 2:
        raise InputError("a sequence needs at least 2 frames; to lay one image on another, give both")
    if reference is not None and not 0 <= reference < count:
        raise InputError(f"the reference frame must be from 0 to {count - 1}, not {reference}")
    progress.begin("Finding the motion", count)
    anchor = _choose_anchor(count, load, family) if reference is None else reference
    check_reference(first := load(anchor), f"the reference frame ({anchor})")
    frames = _Frames(load, family, workers_for(first.size))
    pool = pool if frames.workers == worker_count() else None  # Large frames leave threads little to wait for.
    key = _Key(frames.steadied(first, anchor, count), Transform.identity())
    later = frames.follow(key, range(anchor, count), progress, pool)
    outcomes = frames.follow(key, range(anchor - 1, -1, -1), progress, pool)[::-1] + later
    return _pinned(outcomes, anchor), anchor


def _choose_anchor(count: int, load: Callable[[int], Pyramid], family: Family) -> int:
    """An early frame that the next ones agree with. Later and later ones are tried, past a bad start."""

    def readable(index: int) -> Pyramid | None:
        try:
            return load(index)
        except ImageError:
            return None

    merits: dict[int, tuple[bool, int]] = {}
    for index in sorted({0, *(2**power for power in range(count.bit_length()))} - {count}):
        if (candidate := readable(index)) is None or candidate.uniform:
            continue
        witnesses = filter(None, map(readable, _nearest(index, count, _WITNESSES)))
        votes = [register_pair(candidate, each, family, proposals.PLAIN).transform is not None for each in witnesses]
        merits[index] = not candidate.described(is_featureless), sum(votes)
        if merits[index][0] and 2 * sum(votes) >= len(votes):
            return index
    if not merits:
        raise InputError("no frame that was tried can serve as the reference: they are blank or unreadable")
    return max(merits, key=lambda index: merits[index])


def _nearest(index: int, count: int, most: int) -> list[int]:
    """The frames after `index`, and if they are too few, those before it."""
    return [*range(index + 1, count)[:most], *range(index - 1, -1, -1)[:most]][:most]


@dataclass(frozen=True)
class _Frames:
    load: Callable[[int], Pyramid]
    family: Family
    workers: int

    def steadied(self, anchor: Pyramid, index: int, count: int) -> Pyramid:
        """The mean of the anchor and those frames near it that verifiably lie on it, level by level."""

        still = Proposal(np.eye(3), _STEP, unique=True)  # A wrong repeat of a pattern does the mean no harm.

        def laid(other: int) -> list[tuple[Plane, Plane]]:
            try:
                frame = self.load(other)
            except ImageError:
                return []
            found = register_pair(anchor, frame, self.family, proposals.QUICK, [still]).transform
            if found is None or frame.size != anchor.size:
                return []
            return [_laid_level(level, found) for level in frame.levels]

        sums = [(level.plane.copy(), np.ones_like(level.plane)) for level in anchor.levels]
        others = _nearest(index, count, min(_AVERAGED - 1, _AVERAGED_PIXELS // anchor.levels[0].plane.size))
        for levels in in_parallel(laid, others, self.workers):
            for (total, weights), (plane, weight) in zip(sums, levels, strict=False):
                total += plane
                weights += weight
        return Pyramid([replace(level, plane=t / w) for level, (t, w) in zip(anchor.levels, sums, strict=True)])

    def follow(self, key: _Key, indices: range, progress: Progress, pool: Executor | None) -> list[Outcome]:
        """Register frames in the order given: quickly and in parallel, then the failures with every means."""
        outcomes: list[Outcome] = []
        last: tuple[int, Transform] | None = None
        for start in range(0, len(indices), _WAVE):
            wave = indices[start : start + _WAVE]
            work, runs = partial(self._run, key), [wave[i : i + _RUN] for i in range(0, len(wave), _RUN)]
            quick = in_parallel(work, runs, self.workers) if pool is None else pool.map(work, runs)
            for index, outcome in zip(wave, chain.from_iterable(quick), strict=True):
                if outcome.verdict.transform is None and outcome.error is None:
                    verdict, key = self._rescue(key, self.load(index), last)
                    outcome = replace(outcome, verdict=verdict)
                if outcome.verdict.transform is not None:
                    last = index, outcome.verdict.transform
                outcomes.append(outcome)
                progress.advance()
        return outcomes

    def _run(self, key: _Key, indices: Sequence[int]) -> list[Outcome]:
        outcomes, previous = [], None
        for index in indices:
            try:
                frame = self.load(index)
            except ImageError as error:
                outcomes.append(Outcome(Verdict.rejected(error.code, str(error)), error=error))
                continue
            verdict = self._register(key, frame, previous, proposals.QUICK)
            previous = verdict.transform or previous
            outcomes.append(Outcome(verdict, frame.size))
        return outcomes

    def _rescue(self, key: _Key, frame: Pyramid, last: tuple[int, Transform] | None) -> tuple[Verdict, _Key]:
        """When the scene has changed or drifted off the key, the last good frame becomes the next one."""
        previous = None if last is None else last[1]
        verdict = self._register(key, frame, previous, proposals.PLAIN)
        if verdict.transform is None and last is not None:
            renewed = _Key(self.load(last[0]), last[1])
            if (chained := self._register(renewed, frame, previous, proposals.PLAIN)).transform is not None:
                return chained, renewed
        return self._register(key, frame, previous, proposals.ALL) if verdict.transform is None else verdict, key

    def _register(
        self, key: _Key, frame: Pyramid, previous: Transform | None, sources: Sequence[proposals.Source]
    ) -> Verdict:
        guesses = [] if previous is None else [Proposal((previous.inverse() @ key.placed).matrix, _STEP, unique=True)]
        verdict = register_pair(key.pyramid, frame, self.family, sources, guesses)
        return verdict if verdict.transform is None else replace(verdict, transform=key.placed @ verdict.transform)


def _laid_level(level: Level, transform: Transform) -> tuple[Plane, Plane]:
    matrix = level.from_full @ transform.matrix @ level.to_full
    valid = np.ones_like(level.plane) if level.valid is None else level.valid
    plane, weight = (cv2.warpPerspective(each, matrix, level.size) for each in (level.plane * valid, valid))
    return plane, weight


def _pinned(outcomes: list[Outcome], anchor: int) -> list[Outcome]:
    """The reference frame itself does not move at all."""
    undo = (outcomes[anchor].verdict.transform or Transform.identity()).inverse()
    for index, outcome in enumerate(outcomes):
        if (found := outcome.verdict.transform) is not None:
            exact = Transform.identity() if index == anchor else undo @ found
            outcomes[index] = replace(outcome, verdict=replace(outcome.verdict, transform=exact))
    return outcomes
