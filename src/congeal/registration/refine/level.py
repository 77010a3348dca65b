"""The one Gauss-Newton loop for a B-spline on a pyramid level. Its callers differ only in how they solve a step."""

from collections.abc import Callable

import numpy as np

from congeal.image.pyramid import Pyramid
from congeal.registration.refine.grid import Field
from congeal.registration.refine.shifts import Shifts, measure

MOST_SPANS = 40  # Between control points, along a square image's side. The solver's time grows with the fourth power.
MOST_PIXELS = 6_500_000  # Of the finest level. That is thousands for each control point.
SQUARE = 12  # Pixels along the squares that are held out in cross-validation. Noise is not correlated this far.

Solver = Callable[[int, Field, Shifts], Field]
"""Takes the step's number, the field so far and the shifts that were measured at it, and gives a better field."""


def fit_level(
    images: tuple[Pyramid, Pyramid], field: Field, index: int, solve: Solver, steps: range, settled: float
) -> tuple[Field, list[Shifts]]:
    """The fitted field, and each step's shifts. It stops within `steps`, once one moves under `settled` pixels."""
    measured: list[Shifts] = []
    for number in range(steps.stop - 1):
        measured.append(shifts := measure(*images, field, index))
        before, field = field, solve(number, field, shifts)
        if len(measured) in steps and _change(before, field, shifts) < settled * images[0].levels[index].step:
            break
    return field, measured


def _change(before: Field, after: Field, shifts: Shifts) -> float:
    """The root mean square change of the displacement, where there is texture."""
    moved = np.square(after.at(shifts.columns, shifts.rows) - before.at(shifts.columns, shifts.rows)).sum(0)
    return float(np.sqrt(np.average(moved, weights=np.sqrt(shifts.strength) + 1e-12)))
