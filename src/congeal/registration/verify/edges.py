"""The verifier's evidence from the directions of edges.

Two sensors share only some of their edges, so few cells agree. Those must then lie all over the overlap: if they lie
in one part of it, the transform may be wrong for the rest.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from congeal.geometry.arrays import Mask
from congeal.registration.descriptions import Description
from congeal.registration.refine.matrix import Fit
from congeal.registration.refine.surfaces import Surfaces
from congeal.registration.verify.evidence import Evidence, weighed

_BLOCKS = 3  # Along each axis.
_LEAST_IN_BLOCK = 1.0  # A significance, which chance reaches in about one block of ten.
_FEWEST_CELLS = 4
_POSES = 1e6  # The distinct shifts, angles and zooms that the search tries.


def edge_evidence(surfaces: Surfaces) -> Evidence:
    """Its `share` is that of the blocks of cells which agree, and the other blocks are `missing`."""
    whole = weighed(surfaces.matches, surfaces.weights, surfaces.index, surfaces.area)
    share = float(np.mean([_agrees(surfaces, block) for block in _blocks(surfaces)]))
    significance = whole.significance / surfaces.description.dependence
    return replace(whole, significance=significance, share=share, missing=1 - share, area=share * surfaces.area)


def after_search(levels: Sequence[Evidence], description: Description) -> Evidence:
    """The evidence of a fit's levels, less what the best of so many poses gains by chance.

    Parallax widens the peak on fine levels, and coarse ones have few cells to a block. So each counts at its best.
    """
    strongest = max(levels, key=lambda each: each.significance)
    if strongest.drop < description.least_drop:
        return replace(strongest, drop=0.0)
    share = strongest.share
    discounted = (replace(each, significance=beyond_search(each)) for each in levels)
    best = max(discounted, key=lambda each: each.strength)
    return best if best.share >= share else replace(best, share=share, missing=1 - share)


def beyond_search(evidence: Evidence) -> float:
    """A significance, less what the best of all poses gains by chance."""
    return max(evidence.significance - math.log(_POSES), 1e-3)


def local_misfit(surfaces: Surfaces, fit: Fit) -> float:
    """The root mean square distance, in the reference's pixels, by which the blocks that agree would still move."""
    squares = [
        np.square(surfaces.of(block).shift_left(fit.backward)).sum()
        for block in _blocks(surfaces)
        if _agrees(surfaces, block)
    ]
    return float(np.sqrt(np.mean(squares))) if squares else 0.0


def _agrees(surfaces: Surfaces, block: Mask) -> bool:
    return weighed(surfaces.matches[block], surfaces.weights[block], surfaces.index, 0).significance > _LEAST_IN_BLOCK


def _blocks(surfaces: Surfaces) -> list[Mask]:
    """Compact groups with equal numbers of cells."""
    count, (x, y) = len(surfaces.centres), surfaces.centres.T
    sides = min(_BLOCKS, int((count / _FEWEST_CELLS) ** 0.5))
    columns = np.array_split(np.lexsort((y, x)), sides)
    groups = [each for own in columns for each in np.array_split(own[np.argsort(y[own], stable=True)], sides)]
    return [np.isin(np.arange(count), group) for group in groups]
