"""Propose, refine, verify: the verdict on one pair."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations, starmap

import numpy as np

from congeal.alignment import BLANK, Verdict
from congeal.errors import InputError
from congeal.geometry.families import Family, project
from congeal.geometry.transform import Transform
from congeal.pairs import proposals
from congeal.pairs.ambiguity import is_ambiguous
from congeal.pairs.proposals import Proposal, Source
from congeal.pairs.pyramid import SMALLEST_SIDE, Pyramid, is_featureless
from congeal.pairs.refine import Fit, refine, start
from congeal.pairs.verify import LEAST_EVIDENCE, NONE, Evidence, examine, levels_to_verify

_LEAST_OVERLAP = 0.15  # Of the smaller image. With less, the rest of it would be placed by extrapolation.
_MOST_UNCERTAINTY = 0.005  # Of the reference's longer side.
_DECISIVE = 0.55  # A transform that explains this share of the smaller image leaves no room for a better one.
_LARGE = 0.4  # One that explains this much is enough if it is clear, or if two proposals end in it.
_RIVAL = 0.8  # A different transform with this much of the best one's merit makes it ambiguous.
_FLAWLESS = 0.95  # No wrong repeat of a real pattern scores this.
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

    @property
    def explained(self) -> float:
        """The share of the smaller image that agrees."""
        return self.evidence.share * self.fit.overlap.share

    @property
    def merit(self) -> float:
        return self.evidence.area * self.evidence.correlation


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
        # Among bricks or tiles, a turn that correlation cannot see leads it to a neighbour that fits fairly well.
        if search.is_settled() and not (source is proposals.by_keypoints and search.wants_second_opinion()):
            break
        # Bare noise is a texture only if the reference is the same, and then the plain sources find it.
        worthwhile = proposals.PLAIN if reference.described(is_featureless) else proposals.QUICK
        if source not in worthwhile and not search.found() and moving.described(is_featureless):
            return Verdict.rejected("blank", "the image shows nothing but noise")
        search.consider(source(reference, moving, family))
    return search.verdict()


class _Search:
    """The candidates for one pair."""

    def __init__(self, reference: Pyramid, moving: Pyramid, family: Family) -> None:
        self.reference, self.moving, self.family = reference, moving, family
        self.candidates: list[_Candidate] = []
        self._guided = False

    def consider(self, proposed: Iterable[Proposal]) -> None:
        for proposal in proposed:
            fit = start(self.reference, self.moving, proposal.backward, self.family, proposal.within)
            if fit is None:
                continue
            known = (each for each in self.candidates if each.evidence.clear and not each.fault)
            candidate = next((each for each in known if self._same(each.fit, fit)), None)
            candidate = candidate or self._judge(fit, unique=proposal.unique)
            self._guided |= proposal.unique and candidate.evidence.verified
            self.candidates.append(candidate)
            if candidate.evidence.clear and candidate.explained > _DECISIVE:
                return

    def found(self) -> list[_Candidate]:
        return [candidate for candidate in self.candidates if candidate.evidence.verified]

    def is_settled(self) -> bool:
        """A small match may be of something that moved, so it has to wait for every source."""
        large = [candidate for candidate in self.found() if candidate.explained > _LARGE]
        fits = [candidate.fit for candidate in large]
        return any(each.evidence.clear for each in large) or any(starmap(self._same, combinations(fits, 2)))

    def wants_second_opinion(self) -> bool:
        sure = self.family == "translation" or self._guided
        return not sure and all(candidate.evidence.score < _FLAWLESS for candidate in self.found())

    def verdict(self) -> Verdict:
        if not (found := self.found()):
            best_evidence = max((each.evidence for each in self.candidates), key=lambda e: e.surprise, default=NONE)
            return _rejected(
                "partial_match" if best_evidence.surprise > 2 * LEAST_EVIDENCE else "no_match", best_evidence
            )
        best = max(found, key=lambda candidate: candidate.merit)
        rivalled = any(each.merit > _RIVAL * best.merit and not self._same(best.fit, each.fit) for each in found)
        if best.fault or rivalled:
            return _rejected(best.fault or "ambiguous", best.evidence)
        return Verdict(best.evidence.score, Transform(best.fit.backward).inverse())

    def _judge(self, fit: Fit, *, unique: bool) -> _Candidate:
        """Go down the levels until one verifies the fit and can tell it from every other; then finish it."""
        pair, best = (self.reference, self.moving), NONE
        for index in levels_to_verify(self.reference, fit.overlap):
            fit = refine(*pair, fit, self.family, index)
            evidence = examine(*pair, fit, index)
            if evidence.verified and (unique or not is_ambiguous(*pair, fit, self.family, index)):
                return self._finish(refine(*pair, fit, self.family), evidence)
            best = max(best, evidence, key=lambda each: (each.verified, each.surprise))
        return _Candidate(fit, best, "ambiguous" if best.verified else "no_match")

    def _finish(self, fit: Fit, evidence: Evidence) -> _Candidate:
        if fit.overlap.share < _LEAST_OVERLAP:
            return _Candidate(fit, evidence, "small_overlap")
        imprecise = fit.uncertainty > _MOST_UNCERTAINTY * max(self.reference.size)
        return _Candidate(fit, evidence, "imprecise" if imprecise else None)

    def _same(self, first: Fit, second: Fit) -> bool:
        points = first.overlap.points
        back = project(np.linalg.inv(second.backward) @ first.backward, points)
        return bool(np.linalg.norm(back - points, axis=1).mean() < _SAME * max(self.reference.size))


def _rejected(code: str, evidence: Evidence = NONE) -> Verdict:
    return Verdict.rejected(code, _REASONS[code], evidence.score)
