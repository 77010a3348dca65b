"""The matrix between two images: find the camera's marks, then propose, refine and verify without them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from congeal.errors import BlankReferenceError, InputError
from congeal.geometry.error_map import ErrorMap
from congeal.geometry.transform import Transform, global_part, largest_move
from congeal.geometry.warp import warp
from congeal.image.pyramid import SMALLEST_SIDE, Pyramid
from congeal.registration.overlap import overlap_of
from congeal.registration.pair.search import PairSearch, with_other_motion
from congeal.registration.pair.sensors import by_edges
from congeal.registration.problem import SAME, Pair
from congeal.registration.propose import sources as proposals
from congeal.registration.propose.sources import Proposal, Source
from congeal.registration.refine.grid import ControlGrid, Field
from congeal.registration.refine.matrix import Fit
from congeal.registration.refine.shifts import resampled
from congeal.registration.verify.evidence import examine, levels_to_verify
from congeal.registration.verify.gate import Claim, judge
from congeal.registration.verify.marks import APART, SIDE, Marks, find_marks, may_have_border
from congeal.registration.verify.reasons import rejection
from congeal.verdict import BLANK, Verdict

_BETTER = 0.1  # In mean correlation.
_BY_CHANCE = 0.3  # A score that unrelated images may reach.
CHANGED = 0.5  # Pixels of the marks' level by which ignoring them must change an answer to be worth a note.


def check_reference(reference: Pyramid, name: object = "the reference") -> None:
    """Refuse a reference to which nothing could be registered."""
    if min(reference.size) < SMALLEST_SIDE:
        raise InputError(f"{name} is under {SMALLEST_SIDE} pixels a side, too small for a match to be verified")
    if reference.uniform:
        raise BlankReferenceError(f"{name} is blank; choose another")


def register_pair(pair: Pair, sources: Sequence[Source] = proposals.ALL, guesses: Sequence[Proposal] = ()) -> Verdict:
    """The transform from the moving image's pixels to the reference's, or why there is none."""
    reference, moving = pair.reference, pair.moving
    if min(*reference.size, *moving.size) < SMALLEST_SIDE:
        return rejection("too_small")
    if reference.uniform or moving.uniform:
        return BLANK if moving.uniform else replace(BLANK, reason="the reference is blank")
    if pair.hints.already_aligned:
        return _unmoved(pair)
    if reference.size == moving.size and (marks := find_marks(reference, moving)) is not None:
        return _inside_border(register_with_marks(pair, marks, sources, guesses), pair)
    return _inside_border(PairSearch(pair).run(sources, guesses), pair)


def register_with_marks(pair: Pair, marks: Marks, sources: Sequence[Source], guesses: Sequence[Proposal]) -> Verdict:
    """Follow the non-static structure if it agrees on one motion, unless the static structure is a background."""
    size, plain = pair.moving.size, [source for source in sources if source in proposals.PLAIN]
    hidden = marks.at_full_size(size)
    without, rest = pair.without(hidden), BLANK
    if not (without.reference.uniform or without.moving.uniform):
        rest = PairSearch(without).run(sources if marks.doubted and not marks.in_place else plain, guesses)
    if rest.transform is None:
        # What looks still may be the centre of a zoom, without which the rest has too little evidence.
        if rest.code not in ("no_match", "blank") and proposals.by_orientations in sources:
            plain.append(proposals.by_orientations)
        whole = PairSearch(pair).run(plain if marks.doubted else sources, guesses)
        return _unless_on_marks(whole, pair, marks, rest) if marks.doubted else whole
    motion = global_part(rest.transform)
    if not marks.contradict(pair.reference, pair.moving, motion):
        return PairSearch(pair).run(sources, [Proposal(motion.inverse().matrix, marks.step)])
    if largest_move(motion, size) <= APART * marks.step:
        return rest
    if marks.solid:
        still = PairSearch(pair.without(~hidden)).run((), [Proposal(np.eye(3), marks.step, unique=True)])
        if still.ok:
            return with_other_motion(still, motion, size)
    if (unaware := (whole := PairSearch(pair).run(plain, guesses)).transform) is None:
        return rest.noting("camera_marks")
    if marks.apart(unaware, motion, marks.rest) <= CHANGED:
        return rest
    # What looked still may have moved along its own edges, and hiding it may have left only a smaller part.
    ours, theirs = (marks.rest_matches(pair.reference, pair.moving, each) for each in (motion, unaware))
    follows_marks = marks.apart(unaware, Transform.identity(), marks.still) <= APART
    overlooked = theirs > ours + _BETTER and not (follows_marks or rest.has_note("other_motion"))
    return whole if overlooked else rest.noting("camera_marks")


def _inside_border(verdict: Verdict, pair: Pair) -> Verdict:
    """The motion of the picture, if a verdict has followed only a border around it, such as the edge of a glass plate.

    Once the images are aligned by that border, it is a mark like any other.
    """
    followed = verdict.transform or (verdict.best_guess if verdict.code in ("partial_match", "ambiguous") else None)
    if followed is None or verdict.has_note("camera_marks") or not pair.reference.cached(may_have_border):
        return verdict
    reference, backward = pair.reference, global_part(followed).inverse()
    flat = Field.flat(backward.matrix, ControlGrid(reference.size, max(reference.size)))
    marks = find_marks(reference, resampled(reference, pair.moving, flat, reference.index_within(SIDE)))
    if marks is None or not (marks.border and marks.doubted) or marks.rest_agrees(reference, pair.moving, followed):
        return verdict
    hidden = marks.at_full_size(reference.size)
    theirs = warp(hidden.view(np.uint8)[..., None], backward, pair.moving.size, "nearest", "edge")[0][..., 0] > 0
    inside = replace(pair, reference=reference.without(hidden), moving=pair.moving.without(theirs))
    rest = BLANK if inside.reference.uniform or inside.moving.uniform else PairSearch(inside).run(proposals.PLAIN)
    if rest.ok:
        return rest.noting("border")
    return judge(Claim(followed, pair.moving.size, rest.score, on_marks=True), pair.hints) if verdict.ok else verdict


def _unmoved(pair: Pair) -> Verdict:
    """The identity, because the user said that the pair is aligned. Its score is measured.

    If the images hardly correlate, nothing shows that they are aligned, and the error may be half of their size.
    """
    overlap = overlap_of(pair.reference.size, pair.moving.size, np.eye(3))
    assert overlap is not None
    index = levels_to_verify(pair.reference, overlap)[0]
    evidence = examine(pair.reference, pair.moving, Fit(np.eye(3), overlap, index), index)
    unknown = ErrorMap.uniform(max(pair.moving.size) / 2) if evidence.score < _BY_CHANCE else None
    return judge(Claim(Transform.identity(), pair.moving.size, evidence.score, errors=unknown), pair.hints)


def _unless_on_marks(whole: Verdict, pair: Pair, marks: Marks, rest: Verdict) -> Verdict:
    """Accept the verdict on the whole images only if the non-static structure, too sparse to verify, agrees with it.

    It agrees if a fixed camera saw small local motion, or if the specimen outweighs the marks.
    """
    images = pair.reference, pair.moving
    ours, rival = (each and global_part(each) for each in (whole.transform or whole.best_guess, rest.best_guess))
    rival = rival if rival and marks.rest_agrees(*images, rival) else None
    beaten = ours and rival and marks.rest_matches(*images, rival) > marks.rest_matches(*images, ours) + _BETTER
    if ours and marks.rest_agrees(*images, ours) and not beaten:
        return whole
    if whole.ok and ours and _edges_agree(pair.without(marks.at_full_size(pair.moving.size)), global_part(ours)):
        return whole
    if rest.code not in ("no_match", "blank"):
        return rest
    claim = Claim(Transform.identity(), pair.moving.size, rest.score, on_marks=True)
    return replace(judge(claim, pair.hints), best_guess=rival or claim.mapping)


def _edges_agree(pair: Pair, motion: Transform) -> bool:
    """Whether the edges verify a motion. Between two sensors, the intensities of the rest need not correlate."""
    edges = by_edges(pair, [motion.inverse().matrix])
    if edges is None or edges.fault:
        return False
    return largest_move(edges.transform.inverse() @ motion, pair.moving.size) < SAME * max(pair.moving.size)
