"""The candidate for a pair in which one image shows only blobs, such as PET beside MRI.

Mutual information finds and refines it, but cannot verify it: blobs fit well at some place of almost any image.
The evidence comes from the network's features, to which nothing was fitted.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from congeal.geometry.arrays import Mask, Matrix
from congeal.geometry.families import FAMILIES, Family, project
from congeal.geometry.units import invert
from congeal.image.tones import on_blobs
from congeal.registration.descriptions import LEARNED
from congeal.registration.pair.candidates import Candidate
from congeal.registration.pair.sensors import across_sensors, levels_for
from congeal.registration.problem import Pair
from congeal.registration.propose.exhaustive import SIDE
from congeal.registration.propose.information import moving_is_softer
from congeal.registration.refine.information import ToneFit, fit_tones
from congeal.registration.refine.matrix import Fit, gap, start
from congeal.registration.refine.simplest import simplest_family
from congeal.registration.refine.surfaces import Surfaces
from congeal.registration.verify.blobs import blob_evidence

_FINE = 128  # The side at which the best proposals are refined.
_DISTINCT = 0.04  # Of the reference's longer side. Blobs are wide, so nearer fits are one answer.
_RIVAL = 2 / 3  # Of the best correlation ratio.


def by_blobs(pair: Pair, proposals: Iterable[Matrix]) -> Candidate | None:
    """The best of some rough backward matrices, refined and verified."""
    family, backwards = min(pair.family, "similarity", key=FAMILIES.index), list(proposals)
    for side in SIDE, _FINE:
        ranked = _ranked(pair, backwards, family, side)
        backwards = [fit.backward for fit, _ in ranked]
    if not ranked:
        return None
    best = ranked[0][1]
    rival = any(other.explained > _RIVAL * best.explained for _, other in ranked[1:])
    family = simplest_family(min(pair.family, "affine", key=FAMILIES.index), best.centres, best.held_out)
    # Blur and thresholds move a blob's outline, which looks like a zoom. A smaller one than that is not believed.
    if family != "translation" and best.gap(best.moved("rigid")) < best.pixel * _FINE / SIDE:
        family = "rigid"
    for fit, tones in _ranked(pair, [_oriented(pair, best.moved(family))], family, _FINE):
        for index in levels_for(pair, LEARNED, fit)[:1]:
            placed = replace(fit, index=index, uncertainty=tones.uncertainty(family))
            if (surfaces := Surfaces.around(pair.reference, pair.moving, LEARNED, placed, index)) is not None:
                evidence = blob_evidence(surfaces, _on_blobs(pair, surfaces))
                return across_sensors(pair, surfaces, evidence, family, "blobs", rival=rival)
    return None


def _ranked(pair: Pair, backwards: list[Matrix], family: Family, side: int) -> list[tuple[Fit, ToneFit]]:
    """The distinct fits to which some matrices lead, best first."""
    images = (pair.reference, pair.moving) if moving_is_softer(pair) else (pair.moving, pair.reference)
    refined = filter(None, (fit_tones(*images, _oriented(pair, each), family, side) for each in backwards))
    ranked: list[tuple[Fit, ToneFit]] = []
    for tones in sorted(refined, key=lambda each: -each.explained):
        fit = start(pair.reference, pair.moving, _oriented(pair, tones.matrix), family, 1)
        if (
            fit
            and pair.allows(fit)
            and all(gap(each, fit) > _DISTINCT * max(pair.reference.size) for each, _ in ranked)
        ):
            ranked.append((fit, tones))
    return ranked


def _on_blobs(pair: Pair, surfaces: Surfaces) -> Mask:
    if moving_is_softer(pair):
        return on_blobs(pair.moving, project(surfaces.fit.backward, surfaces.centres))
    return on_blobs(pair.reference, surfaces.centres)


def _oriented(pair: Pair, matrix: Matrix) -> Matrix:
    """A backward matrix as one from the sharp image to the soft one, or the reverse."""
    return matrix if moving_is_softer(pair) else invert(matrix)
