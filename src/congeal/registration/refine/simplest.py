"""The simplest family of transforms that the data supports, by cross-validation over stripes of cells."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from congeal.geometry.arrays import Mask, Matrix
from congeal.geometry.families import FAMILIES, Family, nearest_member, project
from congeal.geometry.units import invert
from congeal.image.pyramid import Pyramid
from congeal.registration.refine.matrix import Fit, Increments, refine_level, robust_step, sharpest
from congeal.registration.refine.patterns import FEWEST_CELLS, patterns_for, read_cells

_FOLDS, _STRIPES = 4, 12
_BETTER = 2.0  # Standard errors by which a freer family must predict the held-out cells better.
_EXACT = 0.1  # Pixels of uncertainty, below which fewer parameters would gain nothing visible.


def simplest_family(
    freest: Family, centres: Matrix, score: Callable[[Family, Mask], Matrix], dependence: float = 1.0
) -> Family:
    """The family with the fewest parameters that predicts held-out cells nearly as well as any.

    `score` fits a family without some cells, and returns the log likelihood of each of those.
    About `dependence` cells count as one independent cell.
    """
    folds = (_STRIPES * np.argsort(np.argsort(centres @ [1.0, 0.7])) // len(centres)) % _FOLDS
    scores = {
        family: np.concatenate([score(family, folds == fold) for fold in range(_FOLDS)])
        for family in FAMILIES[: FAMILIES.index(freest) + 1]
    }
    best = max(scores.values(), key=np.sum)
    return next(
        family
        for family, own in scores.items()
        if (best - own).mean() <= _BETTER * (best - own).std() * np.sqrt(dependence / len(own))
    )


def simplified(reference: Pyramid, moving: Pyramid, fit: Fit, freest: Family) -> tuple[Fit, Family]:
    """A refined fit of intensities in its simplest family, if noise leaves it visibly uncertain."""
    if freest == "translation" or not _EXACT < fit.uncertainty < np.inf:
        return fit, freest
    level, overlap = reference.levels[fit.index], fit.overlap
    other = moving.levels[moving.index_for(level.step * overlap.zoom)]
    matrix = other.from_full @ fit.backward @ level.to_full
    patterns = patterns_for(reference, fit.index, overlap, other, matrix)
    if patterns is None or (shown := patterns.cells.within(other, matrix)).sum() < 2 * FEWEST_CELLS:
        return fit, freest
    read = read_cells(patterns, patterns.cells.patches(other.plane, matrix), shown)
    information, rhs = read.information[shown], read.rhs[shown]
    centres, strength = patterns.cells.centres[shown] * level.step, information.trace(axis1=1, axis2=2) + 1e-12
    misfit, sure = np.square(rhs).sum(1) / strength**2, sharpest(strength)
    variance = 1 / strength + np.median(misfit[sure])

    def left_by(backward: Matrix) -> Matrix:
        """The cells' right-hand sides under another matrix, as far as their linear model holds."""
        moved = (project(invert(fit.backward) @ backward, centres) - centres) / level.step
        return np.asarray(rhs - (information @ moved[..., None])[..., 0])

    def fitted(family: Family, kept: Mask) -> Matrix:
        backward = nearest_member(fit.backward, family, centres[sure])
        increments = Increments(family, overlap.middle, overlap.extent.max() / 2)
        amounts = robust_step(information[kept], left_by(backward)[kept], increments.at(centres[kept]))[0]
        return increments.before(backward, level.step * amounts)

    def score(family: Family, held_out: Mask) -> Matrix:
        squares = np.square(left_by(fitted(family, ~held_out))).sum(1) / strength**2
        return np.asarray(-np.log1p(squares / (4 * variance))[held_out])

    if (family := simplest_family(freest, centres, score)) == freest:
        return fit, freest
    backward = nearest_member(fitted(family, np.ones(len(centres), bool)), family, centres)
    simpler = refine_level(reference, moving, replace(fit, backward=backward), family, fit.index)
    return (fit, freest) if simpler is None else (simpler, family)
