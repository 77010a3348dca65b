"""The verdict on one pair: find the camera's marks, then propose, refine and verify without them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from congeal.errors import BlankReferenceError, InputError
from congeal.geometry.arrays import Size
from congeal.geometry.families import Family
from congeal.geometry.mapping import Mapping
from congeal.geometry.transform import Transform, corners, global_part
from congeal.hints import NO_HINTS, Hints
from congeal.image.pyramid import SMALLEST_SIDE, Pyramid
from congeal.registration.overlap import overlap_of
from congeal.registration.pair.candidates import Pair
from congeal.registration.pair.search import Search, other_motion
from congeal.registration.propose import sources as proposals
from congeal.registration.propose.sources import Proposal, Source
from congeal.registration.refine.matrix import Fit
from congeal.registration.verify.evidence import examine, levels_to_verify
from congeal.registration.verify.marks import Marks, find_marks
from congeal.registration.verify.reasons import rejection
from congeal.verdict import BLANK, Verdict

MARKS_NOTE = "part of the picture stands still while the rest moves, and was left out as the camera's own"

_RELATED = 0.2  # A mean correlation that unrelated structure does not reach, even beside the marks.
_BETTER = 0.1
_WORTH_A_NOTE = 0.1  # Still structure, as a share of the rest. Less may be chance.
APART = 2  # Pixels of the marks' level. A smaller motion is not told from none.


def check_reference(reference: Pyramid, name: object = "the reference") -> None:
    """Refuse a reference on which nothing could be laid."""
    if min(reference.size) < SMALLEST_SIDE:
        raise InputError(f"{name} is under {SMALLEST_SIDE} pixels a side, too small for a match to be verified")
    if reference.uniform:
        raise BlankReferenceError(f"{name} is blank; choose another")


def register_pair(
    reference: Pyramid,
    moving: Pyramid,
    family: Family,
    sources: Sequence[Source] = proposals.ALL,
    guesses: Sequence[Proposal] = (),
    hints: Hints = NO_HINTS,
) -> Verdict:
    """The transform from the moving image's pixels to the reference's, or why there is none."""
    if min(*reference.size, *moving.size) < SMALLEST_SIDE:
        return rejection("too_small")
    if reference.uniform or moving.uniform:
        return BLANK if moving.uniform else replace(BLANK, reason="the reference is blank")
    pair = Pair(reference, moving, family, hints)
    if hints.already_aligned:
        verdict = unmoved(pair)
    elif reference.size == moving.size and (marks := find_marks(reference, moving)) is not None:
        verdict = _with_marks(pair, marks, sources, guesses)
    else:
        verdict = Search(pair).run(sources, guesses)
    return hints.scored(verdict)


def unmoved(pair: Pair) -> Verdict:
    """The identity, because the user said that the pair is aligned. Its score is measured."""
    overlap = overlap_of(pair.reference.size, pair.moving.size, np.eye(3))
    assert overlap is not None
    index = levels_to_verify(pair.reference, overlap)[0]
    evidence = examine(pair.reference, pair.moving, Fit(np.eye(3), overlap, index), index)
    return Verdict(evidence.score, Transform.identity())


def _with_marks(pair: Pair, marks: Marks, sources: Sequence[Source], guesses: Sequence[Proposal]) -> Verdict:
    """Follow what is not still if that agrees on a motion, unless what is still is a background."""
    size, doubted = pair.moving.size, marks.outweighed and not marks.solid
    hidden = marks.at_full_size(size)
    without = pair.without(hidden)
    rest = BLANK
    if not (without.reference.uniform or without.moving.uniform):
        rest = Search(without).run(
            sources if doubted and not marks.in_place else [s for s in sources if s in proposals.PLAIN], guesses
        )
    if rest.transform is None:
        return _as_a_whole(pair, marks, rest, sources, guesses) if doubted else Search(pair).run(sources, guesses)
    motion = global_part(rest.transform)
    if not marks.contradict(pair.reference, pair.moving, motion):
        return Search(pair).run(sources, [Proposal(motion.inverse().matrix, marks.step)])
    if largest_move(motion, size) <= APART * marks.step:
        return rest
    if not marks.solid:
        return replace(
            rest, note=rest.note or (MARKS_NOTE if marks.still.sum() > _WORTH_A_NOTE * marks.rest.sum() else None)
        )
    background = pair.without(~hidden)
    still = Search(background).run((), [Proposal(np.eye(3), marks.step, unique=True)])
    if not still.ok:
        return replace(rest, note=MARKS_NOTE)
    return replace(still, note=other_motion(motion, size))


def _as_a_whole(
    pair: Pair, marks: Marks, rest: Verdict, sources: Sequence[Source], guesses: Sequence[Proposal]
) -> Verdict:
    """When the rest is too little to be verified by itself, it must at least agree with the answer for the whole.

    It does where a camera stood still over a scene with small local motion, or if the specimen outweighs the marks.
    """
    whole = Search(pair).run([source for source in sources if source in proposals.PLAIN], guesses)
    answers = whole.transform or whole.best_guess, rest.best_guess
    ours, rival = (
        0.0 if each is None else marks.rest_matches(pair.reference, pair.moving, global_part(each)) for each in answers
    )
    if ours > max(_RELATED, rival - _BETTER):
        return whole
    if rest.code in ("no_match", "blank"):
        return rejection("camera_marks", rest.score, rest.best_guess if rival > _RELATED else Transform.identity())
    return rest


def largest_move(transform: Mapping, size: Size) -> float:
    """How far the corner that moves most is moved."""
    return float(np.linalg.norm(transform.apply(corners(size)) - corners(size), axis=1).max())
