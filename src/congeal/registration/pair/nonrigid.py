"""The verdict on a pair that may be bent: start from the search's matrices, bend, and verify on held-out cells."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from congeal.blas import one_blas_thread
from congeal.geometry.families import Family
from congeal.geometry.mapping import Mapping
from congeal.geometry.transform import Transform, global_part
from congeal.hints import NO_HINTS, Hints
from congeal.image.pyramid import Pyramid
from congeal.registration.overlap import overlap_of
from congeal.registration.pair.attempts import WHOLE, Attempt, attempt_from, best_of, rest_agrees
from congeal.registration.pair.candidates import LEAST_OVERLAP, Pair
from congeal.registration.pair.matrix import largest_move, register_pair
from congeal.registration.pair.search import Search
from congeal.registration.propose import sources as proposals
from congeal.registration.propose.sources import Proposal, Source
from congeal.registration.refine.bspline import BSplineFit
from congeal.registration.refine.matrix import Fit
from congeal.registration.verify.held_out import resampled
from congeal.registration.verify.reasons import NOT_BENT, rejection
from congeal.verdict import Verdict

# The matrix's codes that a bend can cure.
_MAY_BE_BENT = (None, "no_match", "partial_match", "imprecise", "ambiguous", "camera_marks")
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
_QUICK_SOURCES = 2  # The others are not asked for a rival to a bend that explains enough.
_STARTS = 2  # From each source of proposals.
_ENOUGH = 0.5  # A bend that explains this share of the smaller image leaves no room for a better one.
_MOST_PIXELS = 2048  # Along a level on which repeats are compared.
_PARTLY = "part of the overlap does not match, and the bend there is continued from around it"
_REMEDIES = {
    "no_match": "check that both show the same place; if they do, --mask what differs",
    "partial_match": "--mask what differs, or try another --stiffness",
}


@one_blas_thread()
def register_nonrigid(
    reference: Pyramid, moving: Pyramid, stiffness: float | None = None, hints: Hints = NO_HINTS
) -> Verdict:
    """The deformation from the moving image's pixels to the reference's, or why there is none."""
    pair = Pair(reference, moving, "affine", replace(hints, min_score=None))
    straight = register_pair(reference, moving, pair.family, proposals.PLAIN, hints=pair.hints)
    if straight.code not in _MAY_BE_BENT:
        return straight
    starts = _starts(pair, straight.transform or straight.best_guess, () if hints.already_aligned else _SOURCES)
    if straight.code == "camera_marks" and not rest_agrees(pair, stiffness):
        return straight
    return hints.scored(_best_from(starts, pair, straight.transform, stiffness))


def register_nonrigid_near(
    reference: Pyramid, frame: Pyramid, guess: Mapping | None, stiffness: float | None, hints: Hints
) -> Verdict:
    """The same for a frame of a sequence, which cannot afford the slow sources."""
    pair = Pair(reference, frame, "affine", replace(hints, min_score=None))
    starts = _starts(pair, guess or Transform.identity(), _SOURCES[:1])
    return hints.scored(_best_from(starts, pair, None, stiffness))


def _best_from(
    starts: Iterable[list[Transform]], pair: Pair, straight: Mapping | None, stiffness: float | None
) -> Verdict:
    """`straight` is the matrix that the search verified, if it did."""
    attempts: list[Attempt] = []
    for number, batch in enumerate(starts):
        attempts += filter(None, (attempt_from(pair, start, stiffness) for start in batch))
        enough = [each for each in attempts if each.explained > _ENOUGH]
        if any(each.evidence.share > WHOLE or number >= _QUICK_SOURCES for each in enough):
            break
    return _verdict(best_of(attempts), straight, pair.hints) if attempts else rejection("no_match")


def _starts(pair: Pair, first: Mapping | None, sources: Iterable[tuple[Family, Source]]) -> Iterator[list[Transform]]:
    """Backward matrices: the first, then those of each source, which is only asked when they are needed."""
    tried: list[Fit] = []

    def is_new(backward: Transform) -> bool:
        if (overlap := overlap_of(pair.reference.size, pair.moving.size, backward.matrix)) is None:
            return False
        fit = Fit(backward.matrix, overlap, 0)
        if any(pair.same(each, fit) for each in tried) or not pair.allows(fit, 0.02 * max(pair.moving.size)):
            return False
        tried.append(fit)
        return True

    yield list(filter(is_new, [] if first is None else [global_part(first).inverse()]))
    for family, source in sources:
        (search := Search(replace(pair, family=family))).run([source])
        ranked = sorted(search.candidates, key=lambda each: -each.evidence.significance)[:_STARTS]
        yield list(filter(is_new, (Transform(each.fit.backward) for each in ranked)))


def _verdict(attempt: Attempt, straight: Mapping | None, hints: Hints) -> Verdict:
    fit, evidence = attempt.fit, attempt.evidence
    start = Transform(fit.field.backward).inverse()
    confirmed = straight is not None and np.allclose(straight.matrix, start.matrix)
    if not evidence.verified and hints.already_aligned:
        return Verdict(evidence.score, fit.field.matrix_only().deformation(), note=NOT_BENT)
    if not evidence.verified:
        code = "partial_match" if evidence.significant else "no_match"
        return replace(rejection(code, evidence.score, start), remedy=_REMEDIES[code])
    if attempt.overlap.share < LEAST_OVERLAP:
        return rejection("small_overlap", evidence.score, start)
    fit = (fit if confirmed else fit.recentred()).finished()
    if not confirmed and _has_rival(fit, hints):
        return rejection("ambiguous", evidence.score, start)
    field = fit.field if fit.deformed or not confirmed else fit.field.matrix_only()
    deformation = field.deformation()
    if not hints.allow(deformation, fit.moving.size):
        return rejection("out_of_range", evidence.score, global_part(deformation))
    verdict = Verdict(evidence.score, deformation, note=attempt.note)
    return verdict if evidence.share > WHOLE else verdict.noting(_PARTLY)


def _has_rival(fit: BSplineFit, hints: Hints) -> bool:
    """Whether a repeat of the pattern fits as well. The search could not tell, since the bend hid both."""
    reference = fit.reference
    laid = resampled(reference, fit.moving, fit.field, reference.index_within(_MOST_PIXELS))
    here = Proposal(np.eye(3), reference.levels[fit.index].step)
    verdict = Search(Pair(reference, laid, "affine", hints)).run((), [here])
    moved = verdict.transform is not None and largest_move(verdict.transform, laid.size) > 0.02 * max(laid.size)
    return moved or verdict.code == "ambiguous"
