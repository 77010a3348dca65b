"""Whether a fit of two volumes is more than chance, and whether another fits as well."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from congeal.geometry.arrays import Matrix
from congeal.geometry.families import Family
from congeal.geometry.volume_transform import affine, moved_points
from congeal.geometry.voxels import blurred
from congeal.registration.verify.gate import Support
from congeal.registration.volume.blocks import Blocks
from congeal.registration.volume.fitting import FEWEST_BLOCKS, Fit, Scale, SmallMoves
from congeal.registration.volume.levels import Boxes, Level

DECOY = 2.5  # Samples by which a fit is moved to see whether it gets worse.
SIGNIFICANT = 6.0  # Standard errors. The best of many wrong fits reaches 5.
_PARTIAL = 0.3  # Of the blocks, beyond the half that chance gives.
CONVINCING = 9.0  # With this many, no more blocks are examined, and the rest of the search is skipped.
_FEW_BLOCKS = 400
_CLEARLY = 3.0  # Standard errors by which a rival is beaten.
_REPEATS, _REPEAT_SIDE = 0.5, 48  # An autocorrelation that suggests a repeating pattern, in a box of this side.


class Evidence(NamedTuple):
    significance: float = 0.0  # Of the loss in score, for the move that loses least.
    share: float = 0.0  # Of the blocks that score better here than nearby, beyond chance.
    correlation: float = 0.0
    needed: float = SIGNIFICANT

    @property
    def support(self) -> Support:
        return "none" if self.significance < self.needed else "partial" if self.share < _PARTIAL else "whole"

    @property
    def score(self) -> float:
        return max(self.share, 0) * self.correlation


def weakest_moves(scale: Scale, fit: Fit, family: Family) -> tuple[SmallMoves, Matrix]:
    """The rigid motions by one sample, as rows of amounts, from the one that the blocks resist least."""
    blocks, match = scale.blocks, fit.match
    moves = SmallMoves.of(blocks.centres[match.shown], "translation" if family == "translation" else "rigid")
    weights = (match.gains * match.correlations)[match.shown, None, None]
    unit = moves.unit(blocks.layout.steps)
    return moves, (unit @ np.linalg.eigh(unit.T @ moves.normal(blocks.normals[match.shown] * weights) @ unit)[1]).T


def examine(scale: Scale, fit: Fit, family: Family) -> Evidence:
    """Move the fit along the motions that the blocks resist least. The outline of a cylinder resists no spin."""
    moves, weakest = weakest_moves(scale, fit, family)
    decoys = [[fit.backward @ moves.matrix(sign * DECOY * move) for sign in (1, -1)] for move in weakest[:3]]
    few = scale.blocks if isinstance(scale.other, Boxes) else scale.blocks.some(_FEW_BLOCKS)  # A box serves one block.
    evidence = _compared(few, scale.other, fit.backward, decoys)
    is_clear = few is scale.blocks or not SIGNIFICANT / 2 < evidence.significance < CONVINCING
    return evidence if is_clear else _compared(scale.blocks, scale.other, fit.backward, decoys)


def _compared(blocks: Blocks, other: Level, backward: Matrix, decoys: list[list[Matrix]]) -> Evidence:
    here = blocks.match(other, backward)
    significances, nearby, counts = [], np.zeros(len(here.shown)), np.zeros(len(here.shown))
    for pair in decoys:
        matches = [blocks.match(other, each) for each in pair]
        total, count = np.sum([(each.scores, each.shown) for each in matches], axis=0)
        both = here.shown & (count > 0)
        significances.append(_t_value(here.scores[both] - total[both] / count[both], blocks.layout.independent))
        nearby, counts = nearby + total, counts + count
    if not (both := here.shown & (counts > 0)).any():
        return Evidence()
    share = 2 * float(np.mean(here.scores[both] * counts[both] > nearby[both])) - 1
    return Evidence(min(significances), share, float(np.quantile(np.abs(here.correlations[both]), 0.75)))


def beats(scale: Scale, first: Fit, second: Fit, margin: float) -> bool:
    """Whether the first fit is clearly better, by that share of its score, on the blocks that both show."""
    if (both := first.match.shown & second.match.shown).sum() < 2 * FEWEST_BLOCKS:
        return second.match.strength < first.match.strength / 2
    gains = first.match.scores[both] - second.match.scores[both]
    clear = _t_value(gains, scale.blocks.layout.independent) > _CLEARLY
    return clear and bool(gains.mean() > margin * first.match.scores[both].mean())


def repeat_of(level: Level, around: Matrix) -> Matrix | None:
    """The shift, as a 4x4 matrix, by which the volume near a real point looks like itself. None if there is none."""
    sides = np.minimum(level.shape, _REPEAT_SIDE)
    starts = (moved_points(level.from_real, around) - sides / 2).clip(0, level.shape - sides).astype(int)
    box = np.nan_to_num(level.voxels[tuple(map(slice, starts[::-1], (starts + sides)[::-1]))])
    box, padded = box - blurred(box, (2, 2, 2)), [3 * length // 2 for length in box.shape]
    products = np.fft.irfftn(np.square(np.abs(np.fft.rfftn(box, padded, (0, 1, 2)))), padded, (0, 1, 2))
    reach = [length // 2 for length in box.shape]
    products = np.roll(products, reach, (0, 1, 2))[tuple(slice(2 * each + 1) for each in reach)]
    lags = np.indices(products.shape).reshape(3, -1).T - reach
    correlations = products.ravel() / (products.max() + 1e-30) / np.prod(1 - np.abs(lags) / box.shape, axis=1)
    for index in np.flatnonzero(correlations > _REPEATS)[np.argsort(np.abs(lags[correlations > _REPEATS]).sum(1))]:
        halfway = products[tuple(lags[index] // 2 + reach)]
        if np.linalg.norm(lags[index]) > DECOY and halfway < 0:  # Otherwise it lies on the central peak.
            return affine(np.eye(3), target=level.to_real[:3, :3] @ lags[index][::-1])
    return None


def _t_value(gains: Matrix, independent: float) -> float:
    if len(gains) < FEWEST_BLOCKS:
        return 0.0
    return float(gains.mean() / (gains.std(ddof=1) + 1e-6) * np.sqrt(len(gains) * independent))
