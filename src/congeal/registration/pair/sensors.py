"""Candidates for images from different sensors, which share some edges and no intensities."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from congeal.geometry.arrays import Matrix
from congeal.geometry.error_map import ErrorMap
from congeal.geometry.families import FAMILIES, Family
from congeal.notes import Note
from congeal.registration.error.bounds import BOUND
from congeal.registration.pair.candidates import Candidate
from congeal.registration.problem import Pair
from congeal.registration.refine.matrix import Fit, gap, start
from congeal.registration.refine.surfaces import NARROW, WIDE, Surfaces
from congeal.registration.verify.edges import after_search, edge_evidence, local_misfit
from congeal.registration.verify.evidence import LEAST_EVIDENCE, Evidence
from congeal.registration.verify.rivals import repeats

_COARSEST, _FINEST = 64, 800  # The side of the overlap on the first level, and the longer side of the last level.
_ROUNDS = 3  # On one level.
_SETTLED = 0.5  # Pixels of a level.
_PROMISING = LEAST_EVIDENCE / 3  # After two levels.
_RIVAL = 0.5  # Of the best significance.
_BETTER = 1.2  # In significance. A fit gains less than this on the cells that it was fitted to.
_REPEATS = 3


class _Reading(NamedTuple):
    fit: Fit
    surfaces: Surfaces
    evidence: Evidence


def by_edges(pair: Pair, proposals: Iterable[Matrix]) -> Candidate | None:
    """The best of some rough backward matrices, refined and verified by the directions of edges."""
    family = min(pair.family, "affine", key=FAMILIES.index)
    starts = list(filter(None, (start(pair.reference, pair.moving, each, family, 1) for each in proposals)))
    tried = [_readings(pair, fit, family, _levels(pair, fit)[:2], WIDE) for fit in starts]
    if starts and not any(readings[-1].evidence.significant for readings in tried if readings):
        # The coarsest level may show only what differs, and then move a good proposal to a wrong place.
        tried.append(_readings(pair, starts[0], family, _levels(pair, starts[0])[1:2], WIDE))
    rough = [readings for readings in tried if readings and pair.allows(readings[-1].fit, 2 ** readings[-1].fit.index)]
    rough.sort(key=lambda readings: -_strength(readings[-1]))
    if not rough or _strength(first := rough[0][-1]) < _PROMISING:
        return None
    finer = [index for index in _levels(pair, first.fit) if index < first.fit.index]
    readings = rough[0] + _readings(pair, first.fit, family, finer, NARROW)
    best, evidence = max(readings, key=_strength), after_search([each.evidence for each in readings])
    if not evidence.significant:
        return Candidate.of(pair, best.fit, evidence)
    family = best.surfaces.simplest_family(pair.family)
    best = next(iter(_readings(pair, best.fit, family, [best.fit.index], NARROW)), best)
    error = math.sqrt(BOUND) * math.hypot(best.fit.uncertainty, local_misfit(best.surfaces, best.fit))
    candidate = Candidate.of(
        pair,
        best.fit,
        evidence,
        rival=_has_rival(pair, first, [readings[-1] for readings in rough[1:]]),
        overlap=best.fit.overlap.share,
        uncertainty=best.fit.uncertainty / max(pair.reference.size),
        errors=ErrorMap.uniform(error),
    )
    return replace(candidate, notes=(Note("sensors", {"family": family}),))


def fits_edges_better(pair: Pair, edges: Fit, other: Fit) -> bool:
    """Whether the edges clearly prefer their own fit to another."""
    ours, theirs = (Surfaces.around(pair.reference, pair.moving, each, edges.index) for each in (edges, other))
    if ours is None or theirs is None:
        return False
    return edge_evidence(ours).significance > _BETTER * edge_evidence(theirs).significance


def _strength(reading: _Reading) -> float:
    return reading.evidence.significance


def _levels(pair: Pair, fit: Fit) -> range:
    reference = pair.reference
    finest = max(reference.index_within(_FINEST), reference.index_for(1 / fit.overlap.zoom))
    coarsest = min(int(math.log(max(fit.overlap.area / _COARSEST**2, 1), 4)), len(reference.levels) - 1)
    return range(max(coarsest, finest), finest - 1, -1)


def _readings(pair: Pair, fit: Fit, family: Family, levels: Iterable[int], sigmas: tuple[float, ...]) -> list[_Reading]:
    """A fit and its evidence on each level. `sigmas` are for the first step."""
    found = []
    for index in levels:
        surfaces = Surfaces.around(pair.reference, pair.moving, fit, index)
        for _ in range(_ROUNDS):
            if surfaces is None or (moved := surfaces.fitted(family, sigmas)) is None:
                break
            before, fit, sigmas = fit, moved, NARROW
            surfaces = Surfaces.around(pair.reference, pair.moving, fit, index)
            if gap(before, fit) < _SETTLED * 2**index:
                break
        if surfaces is not None and fit.index == index:
            found.append(_Reading(fit, surfaces, edge_evidence(surfaces)))
    return found


def _has_rival(pair: Pair, best: _Reading, others: list[_Reading]) -> bool:
    """Whether another proposal, or a repeat of the pattern, fits nearly as well."""
    index = best.fit.index
    for backward in islice(repeats(pair.reference, pair.moving, best.fit, pair.family, index), _REPEATS):
        if (fit := start(pair.reference, pair.moving, backward, pair.family, 1)) is not None:
            others = others + _readings(pair, fit, pair.family, [index], NARROW)
    return any(
        _strength(each) > _RIVAL * _strength(best) and not pair.same(best.fit, each.fit) and pair.allows(each.fit)
        for each in others
    )
