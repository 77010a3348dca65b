"""Choosing the stiffness by cross-validation: each half of a chequerboard must predict the other."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from congeal.geometry.arrays import Mask
from congeal.registration.refine.grid import ControlGrid, Field, chequerboard
from congeal.registration.refine.shifts import Shifts
from congeal.registration.refine.spline import Equations, Stiffness, outlier_scale, without_outliers

_STEP = 4.0  # Between the weights that are compared.
_SHORTEST = 2.5  # Spans. The grid cannot follow a shorter wave.
_LONGEST = 8  # Sides of the image.
MIN_GAIN = 1.02  # A model is only preferred to a simpler one whose held-out loss is this many times its own.

Linearised = tuple[Field, Sequence[Shifts]]
"""Estimates, and the field at which they were measured."""


class CrossValidation:
    """The held-out loss of each stiffness on one grid, summed over some images."""

    def __init__(self, images: Sequence[Linearised], grid: ControlGrid, side: float) -> None:
        self._grid, self._typical = grid, images[-1][1]
        self._folds = [fold for image in images for fold in _folds(*image, grid, side)]
        self._losses: dict[Stiffness | None, float] = {}

    def loss(self, stiffness: Stiffness | None) -> float:
        """The held-out loss of a stiffness. None stands for no deformation."""
        if stiffness not in self._losses:
            self._losses[stiffness] = sum(fold.loss(self._grid, stiffness) for fold in self._folds)
        return self._losses[stiffness]

    def best_near(self, start: Stiffness) -> Stiffness:
        """The best stiffness of the same kind, by going downhill."""
        grid = self._grid
        least, most = (
            Stiffness.passing(length, grid, self._typical, plate=start.plate).weight
            for length in (_SHORTEST * grid.spacing, _LONGEST * max(grid.size))
        )
        best = replace(start, weight=min(max(start.weight, least), most))
        for factor in 1 / _STEP, _STEP:
            while least <= (other := replace(best, weight=best.weight * factor)).weight <= most:
                if self.loss(other) >= self.loss(best):
                    break
                best = other
        return best


@dataclass(frozen=True)
class _Fold:
    """The equations of one half, and each level's estimates with the mask of the other half and the outliers' scale."""

    equations: Equations
    held_out: list[tuple[Shifts, Mask, float]]

    def loss(self, grid: ControlGrid, stiffness: Stiffness | None) -> float:
        """The Cauchy loss."""
        field = Field.flat(np.eye(3), grid)
        field = field if stiffness is None else replace(field, controls=self.equations.solved(grid, stiffness))
        return sum(
            scale * float(np.log1p(shifts.misfits(field)[mask] / scale).sum()) for shifts, mask, scale in self.held_out
        )


def _folds(field: Field, measured: Sequence[Shifts], grid: ControlGrid, side: float) -> Iterator[_Fold]:
    robust = [without_outliers(shifts, field) for shifts in measured]
    scales = [outlier_scale(shifts, shifts.misfits(field)) for shifts in measured]
    for fold in False, True:
        masks = [chequerboard(shifts.columns, shifts.rows, side) == fold for shifts in measured]
        equations = Equations.of(grid, [shifts.weighted(~mask) for shifts, mask in zip(robust, masks, strict=True)])
        yield _Fold(equations, list(zip(measured, masks, scales, strict=True)))
