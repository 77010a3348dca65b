"""Fitting a deformation from one starting matrix, and collecting its evidence."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from congeal.geometry.transform import Transform
from congeal.progress import log
from congeal.registration.overlap import Overlap, overlap_of
from congeal.registration.pair.candidates import WEAK_EVIDENCE
from congeal.registration.problem import Pair
from congeal.registration.refine.bspline import BSplineFit
from congeal.registration.refine.matrix import Fit, gap
from congeal.registration.verify.evidence import LEAST_EVIDENCE, NONE, Evidence, levels_to_verify
from congeal.registration.verify.held_out import examine_held_out
from congeal.registration.verify.marks import APART, Marks, find_marks

WHOLE = 0.93  # If this share of the texture agrees, the deformation is taken to be right everywhere.

_RESTARTS = 3
_PROMISING = LEAST_EVIDENCE / 2
_NEAR = 0.05  # Of the longer side.


@dataclass(frozen=True)
class Attempt:
    """A deformation from one start, refined until a level verified it or no level was left."""

    fit: BSplineFit
    overlap: Overlap
    evidence: Evidence
    without_marks: bool = False  # The camera's marks were ignored.

    @property
    def explained(self) -> float:
        return self.evidence.share * self.overlap.share * self.evidence.verified

    @property
    def start(self) -> Fit:
        return Fit(self.fit.field.backward, self.overlap, self.fit.index)

    @property
    def rank(self) -> tuple[float, float]:
        """A key to sort by."""
        return self.explained, self.evidence.significance


def attempt_from(pair: Pair, backward: Transform, stiffness: float | None, restarts: int = _RESTARTS) -> Attempt | None:
    """Fit a deformation, and restart from its global matrix if only a part matched. None for a degenerate start."""
    if (attempt := _attempt_without_marks(pair, backward, stiffness)) is not None:
        return attempt
    attempt = _attempt(pair, backward, stiffness)
    for _ in range(0 if pair.hints.already_aligned else restarts):
        if attempt is None or attempt.evidence.share > WHOLE or attempt.evidence.significance < _PROMISING:
            break
        again = _attempt(pair, Transform(attempt.fit.recentred().field.backward), stiffness)
        if again is None or again.rank <= attempt.rank:
            break
        attempt = again
    return attempt


def best_of(attempts: Sequence[Attempt]) -> Attempt:
    """The best attempt. Those with nearby starts count as one: if it is verified, the widest match is used."""
    best = max(attempts, key=lambda each: each.rank)
    near = [each for each in attempts if gap(best.start, each.start) < _NEAR * max(best.fit.reference.size)]
    widest = max(near, key=lambda each: (each.evidence.significance >= LEAST_EVIDENCE, each.evidence.area))
    return replace(widest, evidence=best.evidence) if best.evidence.verified else best


def _attempt_without_marks(pair: Pair, backward: Transform, stiffness: float | None) -> Attempt | None:
    """Fit without the static structure. None unless the fit shows that this structure belongs to the camera."""
    reference, moving = pair.reference, pair.moving
    if reference.size != moving.size or (marks := find_marks(reference, moving)) is None or not marks.still.any():
        return None
    if not marks.contradict(reference, moving, backward.inverse()):
        return None
    if (attempt := _attempt(_without(pair, marks), backward, stiffness)) is None or not attempt.evidence.verified:
        return None
    moved = marks.apart(attempt.fit.field.deformation().inverse(), Transform.identity(), marks.still) > APART
    return replace(attempt, without_marks=True) if moved else None


def rest_deforms(pair: Pair, stiffness: float | None) -> bool:
    """Whether the non-static structure matches under a deformation, as when only part of a subject has moved."""
    marks = find_marks(pair.reference, pair.moving)
    attempt = None if marks is None else _attempt(_without(pair, marks), Transform.identity(), stiffness)
    return attempt is not None and attempt.evidence.verified


def _without(pair: Pair, marks: Marks) -> Pair:
    return pair.without(marks.at_full_size(pair.moving.size))


def _attempt(pair: Pair, backward: Transform, stiffness: float | None) -> Attempt | None:
    overlap = overlap_of(pair.reference.size, pair.moving.size, backward.matrix)
    if overlap is None or pair.reference.uniform or pair.moving.uniform:
        return None
    fit = BSplineFit.start(pair.reference, pair.moving, backward.matrix, stiffness)
    levels = levels_to_verify(pair.reference, overlap)
    best, before = Attempt(fit, overlap, NONE), np.inf
    while not fit.done and fit.index > levels[-1]:
        if (fit := fit.finer()).index > levels[0]:
            continue
        evidence = examine_held_out(fit, overlap)
        log.debug("deformation: %s", evidence)
        # On finer levels, more information about a held-out square leaks in from the coarser ones.
        if evidence.strength > best.evidence.strength and (fit.index in levels[:2] or evidence.clear):
            best = Attempt(fit, overlap, evidence)
        if evidence.clear or max(before, evidence.significance) < WEAK_EVIDENCE:
            break
        before = np.inf if evidence is NONE else evidence.significance
    return best
