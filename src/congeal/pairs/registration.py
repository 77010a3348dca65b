"""Propose, refine, verify: the verdict on one pair."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from congeal.alignment import BLANK, Verdict
from congeal.errors import InputError
from congeal.geometry.families import Family, project
from congeal.geometry.transform import Transform
from congeal.pairs import proposals
from congeal.pairs.ambiguity import is_ambiguous
from congeal.pairs.cells import shared_points
from congeal.pairs.proposals import Proposal, Source
from congeal.pairs.pyramid import SMALLEST_SIDE, Pyramid, is_featureless
from congeal.pairs.refine import Fit, is_sound, refine, refine_further
from congeal.pairs.verify import LEAST_EVIDENCE, NONE, Evidence, examine, levels_to_verify

_LEAST_OVERLAP = 0.15  # Of the smaller image. With less, the rest of it would be placed by extrapolation.
_MOST_UNCERTAINTY = 0.005  # Of the reference's longer side.
_RIVAL = 0.8  # A different transform that explains this much of the best one's area makes it ambiguous.
_SAME = 0.02  # Of the reference's longer side: transforms closer than this are one answer.

_REASONS = {
    "too_small": f"the image is under {SMALLEST_SIDE} pixels a side, too small for a match to be verified",
    "no_match": "no transform lays it on the reference",
    "partial_match": "only part of it can be laid on the reference; mask what differs, or try a freer --transform",
    "small_overlap": "it barely overlaps the reference",
    "ambiguous": "several different transforms fit equally well, as with a repeating or symmetric pattern",
    "imprecise": "what matches is too little or too faint to fix the transform; try a simpler --transform",
}


@dataclass(frozen=True)
class _Candidate:
    fit: Fit
    evidence: Evidence
    fault: str | None


def check_reference(reference: Pyramid, name: object = "the reference") -> None:
    """Refuse a reference on which nothing could be laid."""
    if min(reference.size) < SMALLEST_SIDE:
        raise InputError(f"{name} is under {SMALLEST_SIDE} pixels a side, too small for a match to be verified")
    if reference.uniform:
        raise InputError(f"{name} is blank; choose another")


def register_pair(
    reference: Pyramid,
    moving: Pyramid,
    family: Family,
    sources: Sequence[Source] = proposals.ALL,
    guesses: Iterable[Proposal] = (),
) -> Verdict:
    """The transform from the moving image's pixels to the reference's, or why there is none."""
    if min(*reference.size, *moving.size) < SMALLEST_SIDE:
        return _rejected("too_small")
    if reference.uniform or moving.uniform:
        return BLANK if moving.uniform else Verdict.rejected("blank", "the reference is blank")
    search = _Search(reference, moving, family)
    search.consider(guesses)
    for source in sources:
        if search.is_settled():
            break
        # Bare noise can be a texture, which the first sources would have found. It is not worth the rest.
        if source not in proposals.FOR_NOISE and not search.found() and moving.described(is_featureless):
            return Verdict.rejected("blank", "the image shows nothing but noise")
        search.consider(source(reference, moving, family))
    return search.verdict()


class _Search:
    """The candidates for one pair."""

    def __init__(self, reference: Pyramid, moving: Pyramid, family: Family) -> None:
        self.reference, self.moving, self.family = reference, moving, family
        self.candidates: list[_Candidate] = []
        self.confirmed = False

    def consider(self, proposed: Iterable[Proposal]) -> None:
        for backward, within in proposed:
            if not is_sound(self.reference, self.moving, backward):
                continue
            rough = levels_to_verify(self.reference, self.moving, backward)[0]
            fit = refine(self.reference, self.moving, backward, self.family, within=within, finest=rough)
            if fit is None:
                continue
            candidate = self._judge(fit)
            # Two proposals that end in one verified place leave little for further ones to find.
            self.confirmed |= any(self._same(candidate, other) for other in self.found()) and not candidate.fault
            self.candidates.append(candidate)
            if candidate.evidence.clear:
                return

    def found(self) -> list[_Candidate]:
        return [candidate for candidate in self.candidates if candidate.evidence.verified]

    def is_settled(self) -> bool:
        return self.confirmed or any(candidate.evidence.clear for candidate in self.candidates)

    def verdict(self) -> Verdict:
        if not (found := self.found()):
            best_evidence = max((each.evidence for each in self.candidates), key=lambda e: e.surprise, default=NONE)
            return _rejected(
                "partial_match" if best_evidence.surprise > 2 * LEAST_EVIDENCE else "no_match", best_evidence
            )
        best = max(found, key=lambda candidate: candidate.evidence.area * candidate.evidence.score)
        worth = _RIVAL * best.evidence.area * best.evidence.score
        rivalled = any(
            not self._same(best, each) and each.evidence.area * each.evidence.score > worth for each in found
        )
        if best.fault or rivalled:
            return _rejected(best.fault or "ambiguous", best.evidence)
        return Verdict(best.evidence.score, Transform(best.fit.backward).inverse())

    def _judge(self, fit: Fit) -> _Candidate:
        """Go down the levels until one verifies the fit and can tell it from every other; then finish it."""
        pair, best, ambiguous = (self.reference, self.moving), NONE, False
        for index in levels_to_verify(*pair, fit.backward):
            if index < fit.index:
                fit = refine_further(*pair, fit, self.family, index)
            evidence = examine(*pair, fit.backward, index)
            if evidence.verified and (ambiguous := is_ambiguous(*pair, fit.backward, self.family, index)):
                best = evidence
            elif evidence.verified:
                return self._finish(fit, evidence)
            elif not ambiguous:
                best = max(best, evidence, key=lambda each: each.surprise)
        return _Candidate(fit, best, "ambiguous" if best.verified else "no_match")

    def _finish(self, fit: Fit, evidence: Evidence) -> _Candidate:
        pair = self.reference, self.moving
        fit = refine_further(*pair, fit, self.family)
        fault = None
        if self._overlap(fit) < _LEAST_OVERLAP:
            fault = "small_overlap"
        elif fit.uncertainty > _MOST_UNCERTAINTY * max(self.reference.size):
            fault = "imprecise"
        return _Candidate(fit, evidence, fault)

    def _overlap(self, fit: Fit) -> float:
        def share(matrix: np.ndarray, source: Pyramid, target: Pyramid) -> float:
            landed = project(matrix, np.indices((24, 24)).reshape(2, -1).T / 23 * np.subtract(source.size, 1))
            return float(((landed >= 0) & (landed <= np.subtract(target.size, 1))).all(axis=1).mean())

        pair = self.reference, self.moving
        return max(share(fit.backward, *pair), share(np.linalg.inv(fit.backward), *pair[::-1]))

    def _same(self, first: _Candidate, second: _Candidate) -> bool:
        points = shared_points(self.reference, self.moving, first.fit.backward)
        back = project(np.linalg.inv(second.fit.backward) @ first.fit.backward, points)
        return bool(np.linalg.norm(back - points, axis=1).mean() < _SAME * max(self.reference.size))


def _rejected(code: str, evidence: Evidence = NONE) -> Verdict:
    return Verdict.rejected(code, _REASONS[code], evidence.score)
