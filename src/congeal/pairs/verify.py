"""The one verifier. It asks each cell where it would rather be, which the refiner never did.

A cell is compared with the moving image at every shift nearby. If the transform is wrong, the proposed
place ranks anywhere among those shifts, whatever the images' contrast, noise or blur. The refiner's few
unknowns can buy a few good ranks; they cannot buy them across the overlap.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from congeal.pairs.cells import spread_out, tiling
from congeal.pairs.contrast import Plane
from congeal.pairs.overlap import Overlap
from congeal.pairs.pyramid import Pyramid, detail
from congeal.pairs.refine import Fit

_REACH = 6
_MOST_CELLS = 128
_FEWEST_CELLS = 12
_COARSEST_AREA = 88**2  # A level with fewer shared pixels holds too few cells, and tolerates too much.
_LEVELS = 4
_AGREES = 0.06  # A cell agrees when at most this share of the shifts match it better.
# Unrelated images, after a full search and refinement, stay under about half of this evidence.
LEAST_EVIDENCE = 20.0
LEAST_SHARE = 0.4
_CLEAR_SHARE = 0.75


@dataclass(frozen=True)
class Evidence:
    """What one level's cells say about a transform."""

    index: int
    surprise: float  # Minus the logarithm of a bound on the chance of ranks this good.
    share: float  # Of the texture that both images show, how much agrees.
    correlation: float  # The cells' mean, without sign.
    area: float  # Of the reference, in its pixels, that agrees.

    @property
    def verified(self) -> bool:
        return self.surprise >= LEAST_EVIDENCE and self.share >= LEAST_SHARE

    @property
    def clear(self) -> bool:
        return self.verified and self.share >= _CLEAR_SHARE

    @property
    def score(self) -> float:
        return self.share * self.correlation


NONE = Evidence(0, 0.0, 0.0, 0.0, 0.0)


def levels_to_verify(reference: Pyramid, overlap: Overlap) -> range:
    """The levels that suit an overlap, coarsest first: there noise, blur and bending matter least."""
    finest = reference.index_for(1 / overlap.zoom)
    coarsest = min(int(np.log2(max(overlap.area / _COARSEST_AREA, 1)) / 2), len(reference.levels) - 1)
    return range(max(coarsest, finest), max(coarsest - _LEVELS, finest - 1), -1)


def examine(reference: Pyramid, moving: Pyramid, fit: Fit, index: int) -> Evidence:
    """The evidence on one level."""
    level = reference.levels[index]
    other_index = moving.index_for(level.step * fit.overlap.zoom)
    other = moving.levels[other_index]
    matrix = other.from_full @ fit.backward @ level.to_full
    area = fit.overlap.area / level.step**2
    cells, texture = reference.described(tiling, index, 16 if area > 140**2 else 12 if area > 70**2 else 8)
    shared = cells.within(other, matrix)
    if shared.sum() < _FEWEST_CELLS:
        return NONE
    cells = cells[shared][spread_out(cells[shared], texture[shared], _MOST_CELLS)]
    ours = cells.patches(reference.described(detail, index))
    theirs = cells.patches(moving.described(detail, other_index), matrix, _REACH)

    # A cell that is plain in either image has nothing to say.
    variances = ours.var(axis=(1, 2)), theirs[:, _REACH:-_REACH, _REACH:-_REACH].var(axis=(1, 2))
    weights = np.sqrt(np.prod([each / (each + 0.2 * each.mean() + 1e-12) for each in variances], axis=0))
    heard = weights > 0.25
    if heard.sum() < _FEWEST_CELLS // 2:
        return NONE
    matches = np.abs(_correlations(ours[heard], theirs[heard]))
    here = matches[:, _REACH, _REACH]
    ranks = (matches >= here[:, None, None] - 1e-4).mean(axis=(1, 2))
    # Fisher's combination of the ranks, with Chernoff's bound on its tail.
    mean = max(float(-np.log(ranks).mean()), 1.0)
    share = float(np.average(ranks <= _AGREES, weights=weights[heard]))
    return Evidence(
        index,
        surprise=len(ranks) * (mean - 1 - np.log(mean)),
        share=share,
        correlation=float(np.average(here, weights=weights[heard])),
        area=share * float(shared.sum() * heard.mean()) * (cells.side * level.step) ** 2,
    )


def _correlations(patches: Plane, surroundings: Plane) -> Plane:
    """Each patch's normalised correlation with its surroundings at every shift; (N, shifts, shifts).

    As a few products over all cells at once: a call for each would keep other threads waiting.
    """
    count, side, wide = len(patches), patches.shape[1], surroundings.shape[1]
    shifts = wide - side + 1
    patches = patches - patches.mean(axis=(1, 2), keepdims=True)
    rows = sliding_window_view(surroundings, side, axis=2).reshape(count, wide * shifts, side) @ patches.mT
    overlaps = np.einsum("nyxii->nyx", sliding_window_view(rows.reshape(count, wide, shifts, side), side, axis=1))
    box = np.tri(shifts, wide, side - 1, np.float32) - np.tri(shifts, wide, -1, np.float32)
    spreads = box @ np.square(surroundings) @ box.T - np.square(box @ surroundings @ box.T) / side**2
    return overlaps / np.sqrt(np.abs(spreads) * np.square(patches).sum(axis=(1, 2), keepdims=True) + 1e-16)
