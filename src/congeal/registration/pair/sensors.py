"""Candidates for images from different sensors, which share some edges and no intensities."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from congeal.geometry.arrays import Matrix
from congeal.geometry.error_map import ErrorMap
from congeal.geometry.families import FAMILIES, Family
from congeal.notes import Note
from congeal.registration.descriptions import ORIENTATIONS, Description
from congeal.registration.error.bounds import BOUND
from congeal.registration.pair.candidates import Candidate
from congeal.registration.problem import Pair
from congeal.registration.refine.matrix import Fit, gap, start
from congeal.registration.refine.simplest import simplest_family
from congeal.registration.refine.surfaces import NARROW, WIDE, Surfaces
from congeal.registration.verify.edges import after_search, beyond_search, edge_evidence, local_misfit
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


def by_edges(pair: Pair, proposals: Iterable[Matrix], description: Description = ORIENTATIONS) -> Candidate | None:
    """The best of some rough backward matrices, refined and verified by a description of their edges."""
    family = min(pair.family, "affine", key=FAMILIES.index)
    starts = list(filter(None, (start(pair.reference, pair.moving, each, family, 1) for each in proposals)))
    rough_levels = 2 - description.halvings
    levels = [levels_for(pair, description, fit)[:rough_levels] for fit in starts]
    tried = [_readings(pair, description, fit, family, own, WIDE) for fit, own in zip(starts, levels, strict=True)]
    if starts and not any(readings[-1].evidence.significant for readings in tried if readings):
        # The coarsest level may show only what differs, and then move a good proposal to a wrong place.
        tried.append(_readings(pair, description, starts[0], family, levels[0][1:], WIDE))
    rough = [readings for readings in tried if readings and pair.allows(readings[-1].fit, 2 ** readings[-1].fit.index)]
    rough.sort(key=lambda readings: -_strength(readings[-1]))
    if not rough or _strength(first := rough[0][-1]) < _PROMISING:
        return None
    finer = [index for index in levels_for(pair, description, first.fit) if index < first.fit.index]
    readings = rough[0] + _readings(pair, description, first.fit, family, finer, NARROW)
    best, evidence = max(readings, key=_strength), after_search([each.evidence for each in readings], description)
    if not evidence.significant:
        return replace(Candidate.of(pair, best.fit, evidence), notes=(Note("sensors", {"family": family}),))
    rival = _has_rival(pair, readings[len(rough[0]) - 1 :], [each[-1] for each in rough[1:]], family)
    family = simplest_family(pair.family, best.surfaces.centres, best.surfaces.held_out, description.dependence)
    best = next(iter(_readings(pair, description, best.fit, family, [best.fit.index], NARROW)), best)
    return across_sensors(pair, best.surfaces, evidence, family, "sensors", rival=rival)


def across_sensors(
    pair: Pair, surfaces: Surfaces, evidence: Evidence, family: Family, code: str, *, rival: bool
) -> Candidate:
    """The fit of some surfaces as a candidate, with its error, and a note of that `code`."""
    fit = surfaces.fit
    error = math.sqrt(BOUND) * math.hypot(fit.uncertainty, local_misfit(surfaces, fit))
    uncertainty, errors = fit.uncertainty / max(pair.reference.size), ErrorMap.uniform(error)
    candidate = Candidate.of(
        pair, fit, evidence, rival=rival, overlap=fit.overlap.share, uncertainty=uncertainty, errors=errors
    )
    return replace(candidate, notes=(Note(code, {"family": family}),))


def fits_edges_better(pair: Pair, edges: Fit, other: Fit) -> bool:
    """Whether the edges clearly prefer their own fit to another."""
    ours, theirs = (
        Surfaces.around(pair.reference, pair.moving, ORIENTATIONS, each, edges.index) for each in (edges, other)
    )
    if ours is None or theirs is None:
        return False
    return edge_evidence(ours).significance > _BETTER * edge_evidence(theirs).significance


def _strength(reading: _Reading) -> float:
    return reading.evidence.significance


def levels_for(pair: Pair, description: Description, fit: Fit) -> range:
    """The levels on which a description is compared, coarsest first."""
    reference = pair.reference
    finest = max(reference.index_within(_FINEST), reference.index_for(1 / fit.overlap.zoom)) + description.halvings
    coarsest = int(math.log(max(fit.overlap.area / _COARSEST**2 / 2**description.halvings, 1), 4))
    return range(min(max(coarsest, finest), len(reference.levels) - 1), finest - 1, -1)


def _readings(
    pair: Pair, description: Description, fit: Fit, family: Family, levels: Iterable[int], sigmas: tuple[float, ...]
) -> list[_Reading]:
    """A fit and its evidence on each level. `sigmas` are for the first step."""
    found = []
    for index in levels:
        surfaces = Surfaces.around(pair.reference, pair.moving, description, fit, index)
        for _ in range(_ROUNDS):
            if surfaces is None or (moved := surfaces.fitted(family, sigmas)) is None:
                break
            before, fit, sigmas = fit, moved, NARROW
            surfaces = Surfaces.around(pair.reference, pair.moving, description, fit, index)
            if gap(before, fit) < _SETTLED * 2**index:
                break
        if surfaces is not None and fit.index == index:
            found.append(_Reading(fit, surfaces, edge_evidence(surfaces)))
    return found


def _has_rival(pair: Pair, readings: list[_Reading], others: list[_Reading], family: Family) -> bool:
    """Whether another proposal, or a repeat of the pattern, fits nearly as well on each level of some readings."""
    fit, description = readings[0].fit, readings[0].surfaces.description
    # The two images' intensities do not correlate, so the repeats are those of the reference with itself.
    unmoved = Fit(np.eye(3), replace(fit.overlap, zoom=1.0), fit.index)
    for motion in repeats(pair.reference, pair.reference, unmoved, pair.family, fit.index)[:_REPEATS]:
        if (repeat := start(pair.reference, pair.moving, fit.backward @ motion, family, 1)) is not None:
            others = others + _readings(pair, description, repeat, family, [fit.index], NARROW)
    for own in readings:
        if own is not readings[0]:
            if not own.evidence.significant:
                continue
            finer = (_readings(pair, description, each.fit, family, [own.fit.index], NARROW) for each in others)
            others = list(chain.from_iterable(finer))
        close = (each for each in others if beyond_search(each.evidence) > _RIVAL * beyond_search(own.evidence))
        others = [each for each in close if not pair.same(own.fit, each.fit) and pair.allows(each.fit)]
    return bool(others)
