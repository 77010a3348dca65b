"""The verdict on a pair that may be bent: start from the search's matrices, bend, and verify on held-out cells."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from congeal.geometry.families import Family
from congeal.geometry.mapping import Mapping
from congeal.geometry.transform import Transform, global_part
from congeal.hints import NO_HINTS, Hints
from congeal.imaging.pyramid import Pyramid
from congeal.progress import log
from congeal.registration.bending.descent import Descent
from congeal.registration.bending.grid import Field
from congeal.registration.bending.verify import examine_held_out, unbent
from congeal.registration.candidates import LEAST_OVERLAP, WEAK_EVIDENCE, Pair
from congeal.registration.marks import find_marks
from congeal.registration.overlap import Overlap, overlap_of
from congeal.registration.pair import APART, MARKS_NOTE, largest_move, register_pair
from congeal.registration.proposals import sources as proposals
from congeal.registration.proposals.sources import Proposal, Source
from congeal.registration.reasons import rejection
from congeal.registration.refine import Fit
from congeal.registration.search import Search
from congeal.registration.verify import NONE, Evidence, levels_to_verify
from congeal.verdict import Verdict

_MAY_BE_BENT = (None, "no_match", "partial_match", "imprecise", "ambiguous")  # The matrix's codes that a bend can cure.
_SOURCES: tuple[tuple[Family, Source], ...] = (
    ("similarity", proposals.by_keypoints),
    ("affine", proposals.by_inverted_keypoints),
    ("similarity", proposals.by_correlation),
    ("homography", proposals.by_keypoints),
    ("affine", proposals.unmoved),
    ("similarity", proposals.by_inverted_keypoints),
    ("affine", proposals.by_finer_keypoints),
    ("affine", proposals.by_network),
)
_STARTS = 2  # From each source of proposals.
_ENOUGH = 0.5  # A bend that explains this share of the smaller image leaves no room for a better one.
_MOST_PIXELS = 2048  # Along a level on which repeats are compared.
_PARTLY = "part of the overlap does not match, and the bend there is continued from around it"


@dataclass(frozen=True)
class _Attempt:
    """A bend from one start, fitted until a level verified it or none could."""

    descent: Descent
    overlap: Overlap
    evidence: Evidence

    @property
    def explained(self) -> float:
        return self.evidence.share * self.overlap.share * self.evidence.verified


def register_bent(
    reference: Pyramid, moving: Pyramid, stiffness: float | None = None, hints: Hints = NO_HINTS
) -> Verdict:
    """The deformation from the moving image's pixels to the reference's, or why there is none."""
    pair = Pair(reference, moving, "affine", replace(hints, min_score=None))
    straight = register_pair(reference, moving, pair.family, proposals.PLAIN, hints=pair.hints)
    if straight.code not in _MAY_BE_BENT:
        return straight
    starts = _starts(pair, straight.transform or straight.best_guess, () if hints.already_aligned else _SOURCES)
    return hints.scored(_best_from(starts, pair, straight.transform, stiffness))


def register_bent_near(
    reference: Pyramid, frame: Pyramid, guess: Mapping | None, stiffness: float | None, hints: Hints
) -> Verdict:
    """The same for a frame of a sequence, which cannot afford the slow sources."""
    pair = Pair(reference, frame, "affine", replace(hints, min_score=None))
    starts = _starts(pair, guess or Transform.identity(), _SOURCES[:1])
    return hints.scored(_best_from(starts, pair, None, stiffness))


def _best_from(starts: Iterable[Transform], pair: Pair, straight: Mapping | None, stiffness: float | None) -> Verdict:
    """`straight` is the matrix that the search verified, if it did."""
    best, note = None, None
    for number, start in enumerate(starts):
        without = _without_marks(pair, start)
        attempt = _attempt(without, start, stiffness)
        if attempt is not None and (best is None or _rank(attempt) > _rank(best)):
            best, note = attempt, None if without is pair else MARKS_NOTE
        if best is not None and best.explained > _ENOUGH and (best.evidence.clear or number):
            break
    if best is None:
        return rejection("no_match")
    return _verdict(best, straight, pair.hints, note)


def _rank(attempt: _Attempt) -> tuple[float, float]:
    return attempt.explained, attempt.evidence.significance


def _starts(pair: Pair, first: Mapping | None, sources: Iterable[tuple[Family, Source]]) -> Iterator[Transform]:
    """Backward matrices, the likeliest first. A source is only asked once those before it have been tried."""
    tried: list[Fit] = []

    def is_new(backward: Transform) -> bool:
        if (overlap := overlap_of(pair.reference.size, pair.moving.size, backward.matrix)) is None:
            return False
        fit = Fit(backward.matrix, overlap, 0)
        if any(pair.same(each, fit) for each in tried) or not pair.allows(fit, 0.02 * max(pair.moving.size)):
            return False
        tried.append(fit)
        return True

    if first is not None and is_new(back := global_part(first).inverse()):
        yield back
    for family, source in sources:
        (search := Search(replace(pair, family=family))).run([source])
        ranked = sorted(search.candidates, key=lambda each: -each.evidence.significance)[:_STARTS]
        yield from filter(is_new, (Transform(each.fit.backward) for each in ranked))


def _without_marks(pair: Pair, backward: Transform) -> Pair:
    """What stands still is the camera's only if the rest moves as a whole. Otherwise it is a part that is not bent."""
    reference, moving, motion = pair.reference, pair.moving, backward.inverse()
    if reference.size != moving.size or (marks := find_marks(reference, moving)) is None:
        return pair
    if largest_move(motion, moving.size) <= APART * marks.step or not marks.contradict(reference, moving, motion):
        return pair
    hidden = marks.at_full_size(moving.size)
    return replace(pair, reference=reference.without(hidden), moving=moving.without(hidden))


def _attempt(pair: Pair, backward: Transform, stiffness: float | None) -> _Attempt | None:
    overlap = overlap_of(pair.reference.size, pair.moving.size, backward.matrix)
    if overlap is None or pair.reference.uniform or pair.moving.uniform:
        return None
    descent, levels = (
        Descent.start(pair.reference, pair.moving, backward.matrix, stiffness),
        levels_to_verify(pair.reference, overlap),
    )
    best, before = _Attempt(descent, overlap, NONE), np.inf
    while not descent.done and descent.index > levels[-1]:
        if (descent := descent.finer()).index > levels[0]:
            continue
        evidence = examine_held_out(descent, overlap)
        log.debug("bend: %s", evidence)
        # The finer the level, the more of a held-out square's fit leaks in from the levels before.
        if evidence.strength > best.evidence.strength and (descent.index in levels[:2] or evidence.clear):
            best = _Attempt(descent, overlap, evidence)
        if evidence.clear or max(before, evidence.significance) < WEAK_EVIDENCE:
            break
        before = np.inf if evidence is NONE else evidence.significance
    return best


def _verdict(attempt: _Attempt, straight: Mapping | None, hints: Hints, note: str | None) -> Verdict:
    descent, evidence = attempt.descent, attempt.evidence
    start = Transform(descent.field.backward).inverse()
    confirmed = straight is not None and np.allclose(straight.matrix, start.matrix)
    if not evidence.verified and not hints.already_aligned:
        code = "partial_match" if evidence.significant else "no_match"
        return replace(rejection(code, evidence.score, start), remedy=_REMEDIES[code])
    if attempt.overlap.share < LEAST_OVERLAP:
        return rejection("small_overlap", evidence.score, start)
    descent = (descent if confirmed else descent.recentred()).finished()
    if not confirmed and _has_rival(descent, hints):
        return rejection("ambiguous", evidence.score, start)
    field = descent.field if descent.bent or not confirmed else Field.flat(descent.field.backward, descent.field.grid)
    deformation = field.deformation()
    if not hints.allow(deformation, descent.moving.size):
        return rejection("out_of_range", evidence.score, global_part(deformation))
    verdict = Verdict(evidence.score, deformation, note=note)
    return verdict if evidence.clear else verdict.noting(_PARTLY)


def _has_rival(descent: Descent, hints: Hints) -> bool:
    """Whether a repeat of the pattern fits as well. The search could not tell, since the bend hid both."""
    reference = descent.reference
    laid = unbent(reference, descent.moving, descent.field, reference.index_within(_MOST_PIXELS))
    here = Proposal(np.eye(3), reference.levels[descent.index].step)
    verdict = Search(Pair(reference, laid, "affine", hints)).run((), [here])
    moved = verdict.transform is not None and largest_move(verdict.transform, laid.size) > 0.02 * max(laid.size)
    return moved or verdict.code == "ambiguous"


_REMEDIES = {
    "no_match": "check that both show the same place; if they do, --mask what differs",
    "partial_match": "--mask what differs, or try another --stiffness",
}
