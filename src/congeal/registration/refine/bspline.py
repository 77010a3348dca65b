"""Fitting a B-spline from coarse to fine. Coarse estimates are kept, to constrain the areas without fine texture."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from congeal.geometry.arrays import Matrix
from congeal.geometry.families import project
from congeal.image.pyramid import Pyramid
from congeal.progress import log
from congeal.registration.refine.grid import ControlGrid, Field, positions
from congeal.registration.refine.level import MOST_PIXELS, MOST_SPANS, SQUARE, fit_level
from congeal.registration.refine.shifts import Shifts, zoom_of
from congeal.registration.refine.spline import Stiffness, fitted, without_outliers
from congeal.registration.refine.stiffness import MIN_GAIN, CrossValidation

_SPAN = 8  # Pixels of a level between control points.
_STEPS = range(2, 9)
_VALIDATED_STEPS = (0, 3)
_SETTLED = 0.03  # Pixels of the level, as a root mean square.
# With a lower R squared, a Gauss-Newton step is so short that cross-validation only confirms the current field.
_ALIKE = 0.85
_FADING = 0.15  # Where R squared has fallen to this, a finer level shows only noise or changed content.
_BEATEN = 1.2  # A membrane with this many times the loss of a plate is not tried again.
_TILTED = 0.5  # A homography is the global part if its residual is under this share of an affine matrix's.


@dataclass(frozen=True)
class BSplineFit:
    """The state of a coarse-to-fine B-spline fit."""

    reference: Pyramid
    moving: Pyramid
    field: Field
    length: float | None = None  # The user's stiffness.
    stiffnesses: tuple[Stiffness, ...] = ()  # The best of each kind, and the better one first.
    measured: tuple[Shifts, ...] = ()  # For each level so far, coarsest first.
    faded: bool = False
    deformed: bool = True  # Whether the deformation predicts held-out blocks better than the matrix alone.

    @classmethod
    def start(cls, reference: Pyramid, moving: Pyramid, backward: Matrix, length: float | None = None) -> BSplineFit:
        return cls(reference, moving, Field.flat(backward, ControlGrid(reference.size, max(reference.size))), length)

    @property
    def index(self) -> int:
        """The last level that was fitted."""
        return len(self.reference.levels) - len(self.measured)

    @property
    def done(self) -> bool:
        """Whether no finer level is worth fitting."""
        if not self.measured:
            return False
        finest = self.reference.index_for(1 / zoom_of(self.field))
        return self.faded or self.index <= finest or self.reference.levels[self.index - 1].plane.size > MOST_PIXELS

    def finished(self) -> BSplineFit:
        return self if self.done else self.finer().finished()

    def finer(self) -> BSplineFit:
        """This fit after Gauss-Newton steps on the next finer level."""
        index, state = self.index - 1, self
        step = self.reference.levels[index].step
        flat = Field.flat(self.field.backward, ControlGrid.of(self.reference.size, _SPAN * step, MOST_SPANS))
        coarser = [without_outliers(each, self.field) for each in self.measured]

        def solve(number: int, field: Field, shifts: Shifts) -> Field:
            nonlocal state
            if number in _VALIDATED_STEPS:
                state = state._validated(field, flat.grid, shifts, step)
            robust = [*coarser, without_outliers(shifts, field)]
            # Thin-plate fits overshoot on outliers in gaps. On the first levels, those may still be converging.
            strict = state.stiffnesses[0].plate and len(self.measured) > 1
            return fitted(flat, [each.where_alike() for each in robust] if strict else robust, state.stiffnesses[0])

        field, steps = fit_level((self.reference, self.moving), self.field, index, solve, _STEPS, _SETTLED)
        log.debug("B-spline: level %d, R squared %.2f, %s", index, steps[-1].best_r_squared, state.stiffnesses)
        faded = bool(self.measured) and steps[0].r_squared < min(_FADING, self.measured[-1].r_squared / 1.5)
        return replace(state, field=field, measured=(*self.measured, steps[-1]), faded=faded)

    def recentred(self) -> BSplineFit:
        """Refit the matrix to the whole map, so that the deformation holds only what a matrix cannot express."""
        shifts, old = self.measured[-1], self.field
        lattice = np.array(np.meshgrid(positions(shifts.columns), positions(shifts.rows)))
        shown = shifts.strength > 0
        here = lattice[:, shown].T
        there = project(old.backward, here + old.at(shifts.columns, shifts.rows)[:, shown].T)
        affine = np.vstack([np.linalg.lstsq(np.c_[here, np.ones(len(here))], there)[0].T, [0, 0, 1]])
        tilted: Any = cv2.findHomography(here, there)[0]
        left = [np.inf if each is None else np.std(project(each, here) - there) for each in (tilted, affine)]
        new = old.after(tilted if left[0] < _TILTED * left[1] else affine)
        moved = (each.plus(new.at(each.columns, each.rows) - old.at(each.columns, each.rows)) for each in self.measured)
        return replace(self, field=new, measured=tuple(moved))

    def _validated(self, field: Field, grid: ControlGrid, shifts: Shifts, step: int) -> BSplineFit:
        """This fit with the stiffness for the next steps: the user's, or else one chosen by cross-validation."""
        measured, kinds = [*self.measured, shifts], self.stiffnesses
        if not kinds:
            first = Stiffness.passing(max(*grid.size, self.length or 0), grid, measured, plate=False)
            return replace(self, stiffnesses=(first,))
        if self.measured and shifts.best_r_squared > _ALIKE and not any(each.plate for each in kinds):
            kinds += (Stiffness.passing(8 * grid.spacing, grid, measured, plate=True),)
        if self.length is not None:
            length = max(self.length, 3 * grid.spacing)
            return replace(self, stiffnesses=(Stiffness.passing(length, grid, measured, plate=kinds[-1].plate),))
        test = CrossValidation([(field, measured)], grid, SQUARE * step)
        kinds = tuple(sorted(map(test.best_near, kinds), key=test.loss))
        kinds = tuple(each for each in kinds if each.plate or test.loss(each) <= _BEATEN * test.loss(kinds[0]))
        return replace(self, stiffnesses=kinds, deformed=test.loss(None) > MIN_GAIN * test.loss(kinds[0]))
