"""From one proposal to a candidate: refined, verified, and compared with the repeats of its own pattern."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from congeal.geometry.arrays import Mask
from congeal.geometry.families import Family, project
from congeal.geometry.transform import Transform
from congeal.hints import NO_HINTS, Hints
from congeal.image.pyramid import Pyramid, structure_energies
from congeal.registration.refine.matrix import Fit, refine, start
from congeal.registration.verify.evidence import LEAST_EVIDENCE, NONE, Evidence, examine, levels_to_verify
from congeal.registration.verify.rivals import preference, repeats

LEAST_OVERLAP = 0.15  # Of the smaller image. With less, the rest of it would be placed by extrapolation.
_MOST_UNCERTAINTY = 0.005  # Of the reference's longer side.
_SAME = 0.02  # Of the reference's longer side: transforms closer than this are one answer,
_SAME_ON_LEVEL = 2.5  # and on a level, those closer than this many of its pixels.
_RIVALS = 4
_FAR_STRONGER = 10  # In energy. The levels of a natural scene differ by less.
_MOST_SWITCHES = 3  # To a better repeat. Each goes to the best one in sight, so one is usually enough.
WEAK_EVIDENCE = LEAST_EVIDENCE / 10  # With less on two levels in a row, finer ones are not tried.


@dataclass(frozen=True)
class Pair:
    """Two images, and what is known of the motion between them."""

    reference: Pyramid
    moving: Pyramid
    family: Family
    hints: Hints = NO_HINTS

    def allows(self, fit: Fit, tolerance: float = 0.5) -> bool:
        return self.hints.allow(Transform(fit.backward).inverse(), self.moving.size, tolerance)

    def without(self, hidden: Mask) -> Pair:
        """With the same pixels hidden in both images."""
        return replace(self, reference=self.reference.without(hidden), moving=self.moving.without(hidden))

    def same(self, first: Fit, second: Fit) -> bool:
        return gap(first, second) < _SAME * max(self.reference.size)


@dataclass(frozen=True)
class Candidate:
    """A fit, its evidence, and the code that it would be rejected with."""

    fit: Fit
    evidence: Evidence
    fault: str | None

    @property
    def transform(self) -> Transform:
        return Transform(self.fit.backward).inverse()

    @property
    def explained(self) -> float:
        """The share of the smaller image that agrees."""
        return self.evidence.share * self.fit.overlap.share

    @property
    def merit(self) -> float:
        return self.evidence.area * self.evidence.correlation


def gap(first: Fit, second: Fit) -> float:
    """The mean distance, in the reference's pixels, between where two fits put the first one's overlap."""
    points = first.overlap.points
    back = project(np.linalg.inv(second.backward) @ first.backward, points)
    return float(np.linalg.norm(back - points, axis=1).mean())


def evaluate(pair: Pair, fit: Fit, *, unique: bool, switches: int = _MOST_SWITCHES) -> Candidate:
    """Go down the levels until one verifies the fit and prefers it to every repeat; then finish it."""
    images, best, before = (pair.reference, pair.moving), Candidate(fit, NONE, "no_match"), np.inf
    rivals: list[Fit] | None = [] if unique else None
    proposed = fit
    for index in levels_to_verify(pair.reference, fit.overlap):
        # Coarse levels may show only what differs, and then move a good proposal to a wrong place.
        astray = fit.index >= proposed.index and not best.evidence.significant
        fit = refine(*images, proposed if astray else fit, pair.family, index)
        evidence = examine(*images, fit, index)
        if evidence.significant:
            if rivals is None:
                rivals = list(islice(_repeats(pair, fit, index), _RIVALS))
            rivals, better = _contested(pair, fit, rivals, index)
            if better is not None and switches:
                return evaluate(pair, better, unique=False, switches=switches - 1)
            if evidence.verified and not rivals:
                return finished(pair, fit, evidence)
        if evidence.strength > best.evidence.strength:
            best = Candidate(fit, evidence, _fault(evidence, rivals))
        if evidence is not NONE and max(before, evidence.significance) < WEAK_EVIDENCE:
            break
        before = np.inf if evidence is NONE else evidence.significance
    return best


def finished(pair: Pair, fit: Fit, evidence: Evidence) -> Candidate:
    """Refined to full resolution, and checked for what the cells cannot see."""
    fit, fault = refine(pair.reference, pair.moving, fit, pair.family), None
    if not pair.allows(fit):
        fault = "out_of_range"
    elif _follows_faint_marks(pair, fit, evidence):
        fault = "camera_marks"
    elif fit.overlap.share < LEAST_OVERLAP:
        fault = "small_overlap"
    elif fit.uncertainty > _MOST_UNCERTAINTY * max(pair.reference.size):
        fault = "imprecise"
    return Candidate(fit, evidence, fault)


def _follows_faint_marks(pair: Pair, fit: Fit, evidence: Evidence) -> bool:
    """Whether only faint, broad structure agrees, at zero motion, under far stronger structure that does not.

    Dust out of focus does that. It lies under the specimen everywhere, so no mask can leave it out.
    """
    reference, step = pair.reference, pair.reference.levels[evidence.index].step
    if reference.size != pair.moving.size:
        return False
    if gap(fit, replace(fit, backward=np.eye(3))) > _SAME_ON_LEVEL * step:
        return False
    energies = reference.cached(structure_energies)
    strongest = int(np.argmax(energies))
    if strongest >= evidence.index or energies[strongest] < _FAR_STRONGER * energies[evidence.index]:
        return False
    finer = (examine(reference, pair.moving, fit, index) for index in range(strongest, evidence.index))
    return not any(each.verified for each in finer)


def _fault(evidence: Evidence, rivals: list[Fit] | None) -> str:
    if evidence.verified or (evidence.significant and rivals):
        return "ambiguous"
    return "partial_match" if evidence.significant else "no_match"


def _repeats(pair: Pair, fit: Fit, index: int) -> Iterator[Fit]:
    step = pair.reference.levels[index].step
    for backward in repeats(pair.reference, pair.moving, fit, pair.family, index):
        rival = start(pair.reference, pair.moving, backward, pair.family, 1.5 * step)
        if rival is not None and pair.allows(rival, step):
            yield rival


def _contested(pair: Pair, fit: Fit, rivals: list[Fit], index: int) -> tuple[list[Fit], Fit | None]:
    """The rivals that this level does not rule out, and the best of those that it prefers to the fit."""
    images, step = (pair.reference, pair.moving), pair.reference.levels[index].step
    left, better, worst_lead = [], None, 0.0
    for rival in rivals:
        refined = refine(*images, rival, pair.family, index)
        # On stripes or a ring, refining can slide a rival back onto the fit. It was as good where it started.
        rival = refined if gap(fit, refined) > _SAME_ON_LEVEL * step else rival
        if not pair.allows(rival, step / 2):
            continue
        if not pair.allows(fit, step / 2):
            return [rival], rival
        outcome = preference(*images, fit, rival, index)
        if outcome.winner != 0 and not outcome.separate:
            left.append(rival)
            if outcome.winner == 1 and outcome.lead < worst_lead:
                better, worst_lead = rival, outcome.lead
    return left, better
