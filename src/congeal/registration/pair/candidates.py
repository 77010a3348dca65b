"""From one proposal to a candidate: refined, verified, and compared with the repeats of its own pattern."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from congeal.geometry.transform import Transform, global_part
from congeal.image.pyramid import structure_energies
from congeal.notes import ACROSS_SENSORS, Note
from congeal.registration.problem import Pair
from congeal.registration.refine.matrix import Fit, gap, refine, start
from congeal.registration.refine.simplest import simplified
from congeal.registration.verify.evidence import LEAST_EVIDENCE, NONE, Evidence, examine, levels_to_verify
from congeal.registration.verify.gate import Claim, fault_of
from congeal.registration.verify.rivals import preference, repeats

_SAME_ON_LEVEL = 2.5  # Transforms closer than this many of a level's pixels are one answer on that level.
_RIVALS = 4
_FAR_STRONGER = 10  # In energy. The levels of a natural scene differ by less.
_MOST_SWITCHES = 3  # Moves to a better repeat of a pattern. Each takes the best found, so one is usually enough.
WEAK_EVIDENCE = LEAST_EVIDENCE / 10  # With less on two levels in a row, finer ones are not tried.


@dataclass(frozen=True)
class Candidate:
    """A fit, its evidence, and the code with which the gate rejects it, if any."""

    fit: Fit
    evidence: Evidence
    claim: Claim
    fault: str | None
    notes: tuple[Note, ...] = ()

    @classmethod
    def of(cls, pair: Pair, fit: Fit, evidence: Evidence, **against: Any) -> Candidate:
        """`against` are further fields of the claim."""
        claim = Claim(Transform(fit.backward).inverse(), pair.moving.size, evidence.score, evidence.support, **against)
        return cls(fit, evidence, claim, fault_of(claim, pair.hints))

    @property
    def transform(self) -> Transform:
        return global_part(self.claim.mapping)

    @property
    def by_edges(self) -> bool:
        return any(note.code in ACROSS_SENSORS for note in self.notes)

    @property
    def explained(self) -> float:
        """The share of the smaller image that agrees."""
        return self.evidence.share * self.fit.overlap.share

    @property
    def merit(self) -> float:
        return self.evidence.area * self.evidence.correlation


def evaluate(pair: Pair, fit: Fit, *, unique: bool, switches: int = _MOST_SWITCHES) -> Candidate:
    """Refine from coarse to fine until a level verifies the fit and prefers it to every repeat. Then finish it."""
    images, best, before = (pair.reference, pair.moving), Candidate.of(pair, fit, NONE), np.inf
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
            best = Candidate.of(pair, fit, evidence, rival=bool(rivals))
        if evidence is not NONE and max(before, evidence.significance) < WEAK_EVIDENCE:
            break
        before = np.inf if evidence is NONE else evidence.significance
    return best


def finished(pair: Pair, fit: Fit, evidence: Evidence) -> Candidate:
    """The candidate, refined to full resolution and checked for camera marks, overlap and precision."""
    fit = refine(pair.reference, pair.moving, fit, pair.family)
    fit, family = simplified(pair.reference, pair.moving, fit, pair.family) if pair.simplest else (fit, pair.family)
    on_marks, uncertainty = _follows_faint_marks(pair, fit, evidence), fit.uncertainty / max(pair.reference.size)
    found = Candidate.of(pair, fit, evidence, on_marks=on_marks, overlap=fit.overlap.share, uncertainty=uncertainty)
    return found if family == pair.family else replace(found, notes=(Note("simplest", {"family": family}),))


def _follows_faint_marks(pair: Pair, fit: Fit, evidence: Evidence) -> bool:
    """Whether only faint, broad structure agrees, at zero motion, under far stronger structure that does not.

    Out-of-focus dust causes this. It covers the whole specimen, so no mask can exclude it.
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
        # On stripes or a ring, refinement can move a rival onto the fit. Then keep its start, which is as good.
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
