"""The one verifier. It asks each cell where it would rather be, which the refiner never did.

A cell is compared with the moving image at every shift nearby. If the transform is wrong, the proposed
place ranks anywhere among those shifts, whatever the images' contrast, noise or blur. The refiner's few
unknowns can buy a few good ranks; they cannot buy them across the overlap.
"""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from congeal.geometry.warp import Matrix
from congeal.pairs.cells import shared_points, spread_out, tiling, typical_zoom
from congeal.pairs.pyramid import Pyramid, detail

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
        """So much agrees that no other transform could do better."""
        return self.verified and self.share >= _CLEAR_SHARE

    @property
    def score(self) -> float:
        return self.share * self.correlation


NONE = Evidence(0, 0.0, 0.0, 0.0, 0.0)


def levels_to_verify(reference: Pyramid, moving: Pyramid, backward: Matrix) -> range:
    """The levels that suit this overlap, coarsest first: there noise, blur and bending matter least."""
    points = shared_points(reference, moving, backward)
    area = cv2.contourArea(cv2.convexHull(points.astype(np.float32)))
    finest = reference.index_for(1 / typical_zoom(backward, points))
    coarsest = min(int(np.log2(max(area / _COARSEST_AREA, 1)) / 2), len(reference.levels) - 1)
    return range(max(coarsest, finest), max(coarsest - _LEVELS, finest - 1), -1)


def examine(reference: Pyramid, moving: Pyramid, backward: Matrix, index: int) -> Evidence:
    """The evidence on one level."""
    level, points = reference.levels[index], shared_points(reference, moving, backward)
    other_index = moving.index_for(level.step * typical_zoom(backward, points))
    other = moving.levels[other_index]
    matrix = other.from_full @ backward @ level.to_full
    area = np.prod(np.ptp(points, axis=0) / level.step)
    cells, texture = reference.described(tiling, index, 16 if area > 150**2 else 12 if area > 75**2 else 8)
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
    matches = np.abs(
        [cv2.matchTemplate(a, b, cv2.TM_CCOEFF_NORMED) for a, b in zip(theirs[heard], ours[heard], strict=True)]
    )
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
