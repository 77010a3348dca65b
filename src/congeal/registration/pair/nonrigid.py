"""Non-rigid registration of a pair: start from the search's matrices, deform, and verify on held-out cells."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from congeal.blas import one_blas_thread
from congeal.geometry.arrays import Mask, Size
from congeal.geometry.families import Family
from congeal.geometry.mapping import Mapping
from congeal.geometry.transform import Transform, global_part, largest_move
from congeal.geometry.warp import resize
from congeal.hints import NO_HINTS, Hints
from congeal.image.pyramid import Pyramid
from congeal.registration.error.estimate import with_error
from congeal.registration.error.spline import spline_estimate
from congeal.registration.overlap import overlap_of
from congeal.registration.pair.attempts import WHOLE, Attempt, attempt_from, best_of, rest_deforms
from congeal.registration.pair.matrix import register_pair
from congeal.registration.pair.retries import TOO_LITTLE, register_matrix
from congeal.registration.pair.search import PairSearch
from congeal.registration.problem import SAME, Pair
from congeal.registration.propose import sources as proposals
from congeal.registration.propose.sources import Proposal, Source
from congeal.registration.refine.bspline import BSplineFit
from congeal.registration.refine.grid import ControlGrid, Field
from congeal.registration.refine.matrix import Fit
from congeal.registration.refine.shifts import resampled
from congeal.registration.verify.gate import Claim, fault_of, judge
from congeal.registration.verify.marks import ALIKE, local_correlation
from congeal.registration.verify.reasons import rejection
from congeal.verdict import Verdict

# The codes of the matrix fit after which a deformation is worth trying.
_MAY_DEFORM = (None, "no_match", "partial_match", "imprecise", "ambiguous", "camera_marks")
_SOURCES: tuple[tuple[Family, Source], ...] = (
    ("similarity", proposals.by_keypoints),
    ("affine", proposals.by_inverted_keypoints),
    ("similarity", proposals.by_correlation),
    ("homography", proposals.by_keypoints),
    ("affine", proposals.unmoved),
    ("similarity", proposals.by_inverted_keypoints),
    ("affine", proposals.by_finer_keypoints),
    ("affine", proposals.by_orientations),
)
_QUICK_SOURCES = 2  # After these, the search stops as soon as a deformation explains enough.
_STARTS = 2  # From each source of proposals.
_ENOUGH = 0.5  # If a deformation explains this share of the smaller image, no other can be better.
_MOST_PIXELS = 2048  # Along a level on which repeats are compared.
_REMEDIES = {
    "no_match": "check that both show the same place; if they do, --mask what differs",
    "partial_match": "--mask what differs, or try another --stiffness",
}


@one_blas_thread()
def register_nonrigid(reference: Pyramid, moving: Pyramid, stiffness: float | None, hints: Hints) -> Verdict:
    """The deformation from the moving image's pixels to the reference's, or why there is none."""
    pair = Pair(reference, moving, "affine", hints)
    matrix = register_pair(pair, proposals.PLAIN)
    if matrix.code not in _MAY_DEFORM or (matrix.code == "camera_marks" and not rest_deforms(pair, stiffness)):
        return matrix
    starts = _starts(pair, matrix.transform or matrix.best_guess, () if hints.already_aligned else _SOURCES)
    if (verdict := _best_from(starts, pair, matrix.transform, stiffness)).ok:
        if not matrix.has_note("other_motion") or (foreground := _foreground(pair, matrix, verdict)) is None:
            return verdict
        return deformed_from(matrix, replace(pair, reference=reference.without(foreground)), stiffness)
    if not matrix.ok and verdict.code in TOO_LITTLE:
        matrix = register_matrix(replace(pair, family="homography"))
    return deformed_from(matrix, pair, stiffness) if matrix.ok else verdict


def register_nonrigid_near(pair: Pair, guess: Mapping | None, stiffness: float | None) -> Verdict:
    """The deformation of a frame of a sequence, which cannot afford the slow sources of proposals."""
    pair = replace(pair, family="affine")
    return _best_from(_starts(pair, guess or Transform.identity(), _SOURCES[:1]), pair, None, stiffness)


@one_blas_thread()
def deformed_from(matrix: Verdict, pair: Pair, stiffness: float | None) -> Verdict:
    """Add a deformation to an ok matrix, or a zero one if none can be verified. The result is never rejected."""
    assert matrix.transform is not None
    attempt = attempt_from(pair, global_part(matrix.transform).inverse(), stiffness, restarts=0)
    if attempt is not None and (verdict := _verdict(attempt, matrix.transform, pair.hints)).ok:
        return replace(verdict, notes=matrix.notes or verdict.notes)
    return without_deformation(with_error(matrix, pair.reference, pair.moving, "affine"), pair.reference.size)


def without_deformation(matrix: Verdict, size: Size) -> Verdict:
    """An ok matrix as a deformation that adds nothing to it, on a reference of `size`."""
    assert matrix.transform is not None
    flat = Field.flat(matrix.transform.inverse().matrix, ControlGrid(size, max(size)))
    return replace(matrix, transform=flat.deformation()).noting("matrix_only")


def _foreground(pair: Pair, background: Verdict, deformed: Verdict) -> Mask | None:
    """The mask of what a deformation matches in the reference, if it leaves most of the background unmatched.

    A smooth deformation cannot follow both sides of an object's edge, so it follows the larger side.
    """
    assert background.transform is not None and deformed.transform is not None
    behind, followed = (
        local_correlation(pair.reference, pair.moving, each) > ALIKE
        for each in (background.transform, deformed.transform)
    )
    if 2 * (behind & followed).sum() > behind.sum():
        return None
    return resize((followed & ~behind).astype(np.float32), pair.reference.size) > 0


def _best_from(
    starts: Iterable[list[Transform]], pair: Pair, matrix: Mapping | None, stiffness: float | None
) -> Verdict:
    """The verdict on the best deformation from `starts`. `matrix` is the one that the search verified, if any."""
    attempts: list[Attempt] = []
    for number, batch in enumerate(starts):
        attempts += filter(None, (attempt_from(pair, start, stiffness) for start in batch))
        enough = [each for each in attempts if each.explained > _ENOUGH]
        if any(each.evidence.share > WHOLE or number >= _QUICK_SOURCES for each in enough):
            break
    return _verdict(best_of(attempts), matrix, pair.hints) if attempts else rejection("no_match")


def _starts(pair: Pair, first: Mapping | None, sources: Iterable[tuple[Family, Source]]) -> Iterator[list[Transform]]:
    """Backward matrices: the first, then those of each source, which is only asked when they are needed."""
    tried: list[Fit] = []

    def is_new(backward: Transform) -> bool:
        if (overlap := overlap_of(pair.reference.size, pair.moving.size, backward.matrix)) is None:
            return False
        fit = Fit(backward.matrix, overlap, 0)
        if any(pair.same(each, fit) for each in tried) or not pair.allows(fit, SAME * max(pair.moving.size)):
            return False
        tried.append(fit)
        return True

    yield list(filter(is_new, [] if first is None else [global_part(first).inverse()]))
    for family, source in sources:
        (search := PairSearch(replace(pair, family=family))).run([source])
        ranked = sorted(search.candidates, key=lambda each: -each.evidence.significance)[:_STARTS]
        yield list(filter(is_new, (Transform(each.fit.backward) for each in ranked)))


def _verdict(attempt: Attempt, matrix: Mapping | None, hints: Hints) -> Verdict:
    fit, evidence = attempt.fit, attempt.evidence
    start = Transform(fit.field.backward).inverse()
    claim = Claim(start, fit.moving.size, evidence.score, evidence.support, overlap=attempt.overlap.share)
    if fault_of(claim, NO_HINTS) is None:  # Only then is the rest of the fit worth its time.
        confirmed = matrix is not None and np.allclose(matrix.matrix, start.matrix)
        fit = (fit if confirmed or hints.already_aligned else fit.recentred()).finished()
        field = fit.field if fit.deformed or not confirmed else fit.field.matrix_only()
        if field is fit.field:
            errors = spline_estimate(field, fit.measured, fit.stiffnesses[0], attempt.overlap).bounds()
            claim = replace(claim, errors=errors)
        claim = replace(claim, mapping=field.deformation(), rival=not confirmed and _has_rival(fit, hints))
    if not (verdict := judge(claim, hints)).ok:
        return replace(verdict, remedy=_REMEDIES.get(str(verdict.code), verdict.remedy))
    verdict = verdict.noting("camera_marks") if attempt.without_marks else verdict
    return with_error(verdict, fit.reference, fit.moving, "affine")


def _has_rival(fit: BSplineFit, hints: Hints) -> bool:
    """Whether a repeat of the pattern fits as well. The matrix search could not test that on deformed images."""
    reference = fit.reference
    aligned = resampled(reference, fit.moving, fit.field, reference.index_within(_MOST_PIXELS))
    here = Proposal(np.eye(3), reference.levels[fit.index].step)
    verdict = PairSearch(Pair(reference, aligned, "affine", hints)).run((), [here])
    moved = verdict.transform is not None and largest_move(verdict.transform, aligned.size) > SAME * max(aligned.size)
    return moved or verdict.code == "ambiguous"
