"""The one verifier: block matching around a transform, which the refiner does not use.

Each cell of the reference is correlated with the moving image at every nearby shift. If the transform is wrong, the
proposed shift ranks anywhere among those, whatever the images' contrast, noise or blur. The refiner's few unknowns
can improve a few ranks, but not those of the whole overlap. Two things count against a transform that ranks well:
a nearby shift that fits as well, as along a row of text, and structure that the other image lacks.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from congeal.geometry.arrays import Matrix
from congeal.image.filters import Plane
from congeal.image.pyramid import Pyramid, detail
from congeal.registration.cells import REACH, Cells, correlations, spread_out, structure, tiling_of
from congeal.registration.overlap import Overlap
from congeal.registration.refine.matrix import Fit
from congeal.registration.verify.gate import Support

_MOST_CELLS = 128
_FEWEST_CELLS = 12
_COARSEST_AREA = 88**2  # A level with fewer shared pixels holds too few cells, and tolerates too much.
_LEVELS = 4
_AGREES = 0.06  # A cell agrees when at most this share of the shifts match it better.
_OTHER_SHIFTS = np.flatnonzero(np.hypot(*(np.indices((2 * REACH + 1,) * 2) - REACH)) >= 3)  # Outside a sharp peak.
_DISTINCT = 0.2  # A cell that correlates this much better than at all those shifts shows texture, and not one edge.
_ABSENT = 0.01  # The ratio of two variances below which one image shows nothing of the other's structure.

FALSE_MATCHES = 1e-6  # The share of unrelated pairs that may be taken for a match.
TRIES = 500  # A search's proposals, times the levels and the refinement steps that each is given.
LEAST_EVIDENCE = math.log(TRIES / FALSE_MATCHES)
_LEAST_MARGIN = 4.0  # Standard errors.
_LEAST_DROP = 0.06  # Rows of text that share only their spacing lose half of this or less along the rows.
_LEAST_SHARE = 0.4
_CLEAR_SHARE = 0.75
_MOST_MISSING = 0.25


@dataclass(frozen=True)
class Evidence:
    """What one level's cells say about a transform."""

    index: int
    significance: float  # Minus the logarithm of a bound on the chance of ranks this good.
    margin: float  # The paired t statistic against the nearby shift that fits best.
    drop: float  # The share of the correlation that is lost at that shift.
    share: float  # Of the texture that both images show, how much agrees.
    missing: float  # Of one image's structure, how much the other lacks and no matching texture makes up for.
    correlation: float  # The cells' mean, without sign.
    area: float  # Of the reference, in its pixels, that agrees.
    upper: float = 0.0  # The correlation that a fifth of the cells reach.

    @property
    def significant(self) -> bool:
        """Whether some part of the images matches beyond chance."""
        return self.significance >= LEAST_EVIDENCE and self.margin >= _LEAST_MARGIN and self.drop >= _LEAST_DROP

    @property
    def only_rows(self) -> bool:
        """Whether the images match well, but as well at a nearby shift."""
        return self.significance >= LEAST_EVIDENCE and self.drop < _LEAST_DROP

    @property
    def verified(self) -> bool:
        return self.significant and self.share >= _LEAST_SHARE and self.missing < _MOST_MISSING

    @property
    def support(self) -> Support:
        return "whole" if self.verified else "partial" if self.significant else "none"

    @property
    def clear(self) -> bool:
        return self.verified and self.share >= _CLEAR_SHARE

    @property
    def strength(self) -> tuple[bool, bool, float]:
        """A key to sort by."""
        return self.verified, self.significant, self.significance

    @property
    def score(self) -> float:
        return self.share * self.correlation


NONE = Evidence(0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)


def levels_to_verify(reference: Pyramid, overlap: Overlap) -> range:
    """The levels that suit an overlap, coarsest first: there noise, blur and deformation matter least."""
    finest = reference.index_for(1 / overlap.zoom)
    coarsest = min(int(np.log2(max(overlap.area / _COARSEST_AREA, 1)) / 2), len(reference.levels) - 1)
    return range(max(coarsest, finest), max(coarsest - _LEVELS, finest - 1), -1)


def shared_cells(reference: Pyramid, moving: Pyramid, fit: Fit, index: int) -> tuple[Cells, Plane]:
    """A level's cells that lie on valid pixels of both images, and their texture."""
    level = reference.levels[index]
    other = moving.levels[moving.index_for(level.step * fit.overlap.zoom)]
    area = fit.overlap.area / level.step**2
    cells, texture = tiling_of(reference, index, 16 if area > 140**2 else 12 if area > 70**2 else 8, fit.overlap)
    shared = cells.within(other, other.from_full @ fit.backward @ level.to_full)
    return cells[shared], texture[shared]


def moving_patches(moving: Pyramid, cells: Cells, fit: Fit, margin: int = 0) -> Plane:
    """The moving image's detail at the reference's cells."""
    index = moving.index_for(cells.level.step * fit.overlap.zoom)
    matrix = moving.levels[index].from_full @ fit.backward @ cells.level.to_full
    return cells.patches(moving.cached(detail, index), matrix, margin)


def examine(reference: Pyramid, moving: Pyramid, fit: Fit, index: int) -> Evidence:
    """The evidence on one level."""
    shared, texture = shared_cells(reference, moving, fit, index)
    return evidence_of(
        reference, index, shared, texture, lambda cells, margin: moving_patches(moving, cells, fit, margin)
    )


def evidence_of(
    reference: Pyramid, index: int, shared: Cells, texture: Plane, seen: Callable[[Cells, int], Plane]
) -> Evidence:
    """The evidence for any map. `seen` gives the moving image's detail at some cells, with a margin."""
    if len(shared) < _FEWEST_CELLS:
        return NONE
    cells = shared[spread_out(shared, texture, _MOST_CELLS)]
    ours, theirs = cells.patches(reference.cached(detail, index)), seen(cells, REACH)
    variances = np.array([ours.var(axis=(1, 2)), theirs[:, REACH:-REACH, REACH:-REACH].var(axis=(1, 2))])
    weights = np.sqrt(structure(variances[0]) * structure(variances[1]))
    textured = weights > 0.25
    if textured.sum() < _FEWEST_CELLS // 2:
        return NONE
    matches, weights = np.abs(correlations(ours[None, textured], theirs[None, textured])), weights[textured]
    area = len(shared) * float(textured.mean()) * (cells.side * cells.level.step) ** 2
    here, others = matches[:, REACH, REACH], matches.reshape(len(matches), -1)[:, _OTHER_SHIFTS]
    distinct = float(weights @ (here > others.max(axis=1) + _DISTINCT))
    return weighed(matches, weights, index, area, _missing(variances, textured, distinct))


def weighed(matches: Plane, weights: Plane, index: int, area: float, missing: float = 0.0) -> Evidence:
    """The evidence of cells' correlations (N, shifts, shifts), which cover an `area` of the reference."""
    here, others = matches[:, REACH, REACH], matches.reshape(len(matches), -1)[:, _OTHER_SHIFTS]
    ranks = (matches >= here[:, None, None] - 1e-4).mean(axis=(1, 2))
    # Fisher's combination of the ranks, with Chernoff's bound on its tail.
    mean = max(float(-np.log(ranks).mean()), 1.0)
    share = float(weights @ (ranks <= _AGREES) / weights.sum())
    correlation, elsewhere = float(weights @ here / weights.sum()), float((weights @ others).max() / weights.sum())
    return Evidence(
        index,
        significance=len(ranks) * (mean - 1 - np.log(mean)),
        margin=_least_t(_fisher_z(here[:, None]) - _fisher_z(others), weights),
        drop=1 - elsewhere / (correlation + 1e-9),
        share=share,
        missing=missing,
        correlation=correlation,
        area=share * area,
        upper=float(np.quantile(here, 0.8)),
    )


def _fisher_z(matches: Plane) -> Plane:
    """Fisher's z transform, which makes differences between correlations comparable."""
    return np.arctanh(np.clip(matches, -0.99, 0.99))


def _least_t(gains: Plane, weights: Plane) -> float:
    """The smallest t statistic of the columns' weighted means."""
    means = weights @ gains / weights.sum()
    errors = np.sqrt(np.square(weights) @ np.square(gains - means)) / weights.sum()
    return float((means / (errors + 1e-3)).min())


def _missing(variances: Matrix, textured: Plane, distinct: float) -> float:
    """The larger share of either image's structure that lies on a plain part of the other.

    Two different parts can share an outline, but not a texture. So each cell of matching texture offsets two
    missing ones, which lets a cloud or glare cover most of a scene.
    """
    relative = variances / variances[:, textured].mean(axis=1, keepdims=True)
    shares = []
    for own, other in relative, relative[::-1]:
        weights = structure(own)
        shares.append((weights @ (other < _ABSENT * own) - 2 * distinct) / weights.sum())
    return float(max(*shares, 0))
