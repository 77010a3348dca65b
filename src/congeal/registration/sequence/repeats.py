"""Following a repeating pattern, such as an atomic lattice. The frame before tells which repeat is which."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from congeal.geometry.mapping import Mapping
from congeal.geometry.transform import Transform
from congeal.hints import NO_HINTS, TOLERANCE
from congeal.image.pyramid import Pyramid
from congeal.parallel import in_parallel, workers_for
from congeal.registration.error.estimate import with_error
from congeal.registration.overlap import overlap_of
from congeal.registration.pair.search import PairSearch
from congeal.registration.problem import Pair
from congeal.registration.propose.sources import Proposal
from congeal.registration.refine.matrix import Fit
from congeal.registration.sequence.frames import Frames
from congeal.registration.sequence.steady import STEP
from congeal.registration.sequence.steps import step_between
from congeal.registration.sequence.tracking import NEIGHBOURS, Outcome, tracked
from congeal.registration.verify.evidence import levels_to_verify
from congeal.registration.verify.reasons import rejection
from congeal.registration.verify.rivals import repeats

_SMALL = 0.25  # Of the period. If frames lay at random, about one step in five would be smaller.
_FEWEST_STEPS = 5  # So many small steps in a row happen by chance less than once in a thousand times.
_PROBES = 3


def through_repeats(
    frames: Frames, reference: Pyramid, anchor: int | None, first: list[Outcome]
) -> list[Outcome] | None:
    """Put each frame on the repeat that is nearest to the frame before. `first` are the outcomes of each by itself.

    None if the pattern does not repeat, or if the steps are not clearly smaller than its period.
    """
    if not _is_ambiguous(frames, reference, first) or (period := _period(reference)) is None:
        return None
    start = anchor if anchor is not None else next((i for i, each in enumerate(first) if each.verdict.ok), None)
    limit = _SMALL * period if (given := frames.hints.max_step) is None else given + TOLERANCE
    if start is None:  # No frame fixes the repeat. Cross-correlation would only add a guess.
        return first if any(each.verdict.code == "ambiguous" for each in first) else None
    if 2 * limit >= period:
        return None
    origin, followed = first[start].verdict.transform or Transform.identity(), dict[int, Outcome]()
    for order in range(start, frames.count), range(start, -1, -1):
        followed |= _followed(frames, reference, order, origin, limit)
    placed = sum(each.verdict.ok for each in followed.values())
    missed = sum(each.verdict.code == "ambiguous" for each in followed.values())
    if given is None and placed <= _FEWEST_STEPS * (1 + missed):
        return None
    return [followed.get(index) or each for index, each in enumerate(first)]


def _is_ambiguous(frames: Frames, reference: Pyramid, outcomes: list[Outcome]) -> bool:
    """Whether some frames may be, or would be without the user's limits. A search may also fail on a pattern."""
    if any(each.verdict.code in ("ambiguous", "no_match") for each in outcomes):
        return True
    if frames.hints.max_shift is None or frames.hints.already_aligned:
        return False
    probes = filter(None, map(frames.usable, frames.spread(_PROBES)))
    return any(tracked(Pair(reference, each, frames.family), None).verdict.code == "ambiguous" for each in probes)


def _period(reference: Pyramid) -> float | None:
    """The shortest shift at which an image matches itself again."""
    overlap = overlap_of(reference.size, reference.size, np.eye(3))
    assert overlap is not None
    for index in levels_to_verify(reference, overlap):
        if found := repeats(reference, reference, Fit(np.eye(3), overlap, index), "translation", index):
            return min(float(np.hypot(*each[:2, 2])) for each in found)
    return None


def _followed(
    frames: Frames, reference: Pyramid, order: range, before: Mapping, limit: float
) -> Iterator[tuple[int, Outcome]]:
    """It ends where more frames in a row are lost than a step can bridge. The user's other limits are applied later."""
    last = order[0]
    for index, frame in zip(order, in_parallel(frames.usable, order, workers_for(reference.size)), strict=True):
        if abs(index - last) > NEIGHBOURS:
            return
        if frame is None:
            continue
        guess = Proposal(before.inverse().matrix, max(limit / 2, STEP), unique=True)
        verdict = PairSearch(Pair(reference, frame, frames.family, NO_HINTS)).run((), [guess])
        if verdict.transform is not None and step_between(before, verdict.transform, frame.size) > limit:
            verdict = rejection("ambiguous", verdict.score, verdict.transform)
        if verdict.transform is not None:
            last, before = index, verdict.transform
            verdict = with_error(verdict, reference, frame, frames.family)
            verdict = verdict.noting("nearest_repeat") if frames.hints.max_step is None else verdict
        yield index, Outcome(verdict, frame.size)
