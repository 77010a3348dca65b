"""The errors of a run of frames. Measuring one takes half as long as registering it, and neighbours' are alike."""

import math
from collections.abc import Sequence
from dataclasses import replace

from congeal.geometry.error_map import EXACT, ErrorMap
from congeal.geometry.families import Family
from congeal.image.pyramid import Pyramid
from congeal.registration.error.estimate import estimate, stated
from congeal.registration.error.spline import spline_estimate
from congeal.registration.overlap import Overlap
from congeal.registration.refine.grid import Field
from congeal.registration.refine.shifts import Shifts
from congeal.registration.refine.spline import Stiffness
from congeal.verdict import Verdict

_MOST_REUSED = 7  # Frames in a row.
_WORSE_FIT, _LOWER_SCORE = 1.3, 0.015  # Over these, the refiner's standard error or the score shows a change.


class RecentError:
    """Gives a frame the error of the last one that was measured, if that had only noise and this one fits as well."""

    def __init__(self, reference: Pyramid, family: Family) -> None:
        self._reference, self._family = reference, family
        self._last, self._uncertainty, self._left = Verdict(0.0), 0.0, 0
        self.is_noise = False  # Whether the last error that was measured is only that of noise.

    def added(self, verdict: Verdict, frame: Pyramid, uncertainty: float) -> Verdict:
        """An ok verdict with its error. `uncertainty` is the refiner's own standard error."""
        if verdict.transform is None:
            return verdict
        alike = 1 / _WORSE_FIT**2 < uncertainty / (self._uncertainty + 1e-12) < _WORSE_FIT
        if self._left and alike and verdict.score > self._last.score - _LOWER_SCORE:
            self._left -= 1
            return replace(verdict, errors=self._last.errors)
        found = estimate(self._reference, frame, verdict.transform, self._family)
        self._last, self._uncertainty = stated(verdict, found, self._reference.size), uncertainty
        self.is_noise = bool(found and found.is_noise and uncertainty < math.inf)
        self._left = _MOST_REUSED * self.is_noise
        return self._last


class RecentSpline:
    """Gives a frame the last posterior that was sampled, if its spline matches as well and is no rougher."""

    def __init__(self, stiffness: Stiffness) -> None:
        self._stiffness, self._errors, self._left = stiffness, EXACT, 0
        self._r_squared = self._penalty = 0.0

    def errors(self, field: Field, measured: Sequence[Shifts], overlap: Overlap) -> ErrorMap:
        r_squared, penalty = measured[-1].r_squared, self._stiffness.penalty(field.grid, field.controls)
        alike = 1 / _WORSE_FIT < (1 - r_squared) / (1 - self._r_squared + 1e-12) < _WORSE_FIT
        if self._left and alike and r_squared > self._r_squared - 2 * _LOWER_SCORE and penalty < 2 * self._penalty:
            self._left -= 1
        else:
            self._errors = spline_estimate(field, measured, self._stiffness, overlap).bounds()
            self._r_squared, self._penalty, self._left = r_squared, penalty, _MOST_REUSED
        return self._errors
