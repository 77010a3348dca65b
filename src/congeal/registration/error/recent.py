"""The errors of a run of frames. Measuring one takes half as long as registering it, and neighbours' are alike."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from congeal.geometry.arrays import Matrix, Size
from congeal.geometry.error_map import ErrorMap
from congeal.geometry.families import Family
from congeal.image.pyramid import Pyramid
from congeal.registration.error.estimate import estimate, stated
from congeal.registration.error.spline import spline_estimate
from congeal.registration.overlap import overlap_of
from congeal.registration.refine.grid import Field
from congeal.registration.refine.shifts import Shifts
from congeal.registration.refine.template import Template
from congeal.verdict import Verdict

_MOST_REUSED = 7  # Frames in a row.
_WORSE_FIT, _LOWER_SCORE = 1.3, 0.015  # Over these, the refiner's standard error or the score shows a change.
_MATCHED, _LOST = 0.5, 0.4  # An R squared, and the share of it under which a place no longer matches.
_APPEARED = 4.0  # The factor by which new structure raises the variance of a residual.
_FEWEST_BLOCKS = 32  # They cover two cells, and an unmatched region takes four.


def count_lost(now: Matrix | float, then: Matrix | float) -> int:
    """How many places matched in one frame and no longer do in another, by their R squared."""
    return int(np.count_nonzero((then > _MATCHED) & (now < _LOST * then)))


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
    """Gives a frame the errors of a recent one, if its spline is no rougher, and it matches as well in every place."""

    def __init__(self, template: Template) -> None:
        self._template, self._stiffness = template, template.stiffness if template.deformed else None
        self._posterior: ErrorMap | None = None
        self._left, self._penalty, self._r_squared = 0, 0.0, 0.0  # For the frame whose posterior that is.
        self._steady: tuple[Shifts, ErrorMap | None] | None = None  # A frame since then that showed only noise.

    def errors(self, field: Field, measured: Sequence[Shifts], size: Size) -> tuple[ErrorMap | None, bool]:
        """The error of a frame's spline, and whether that is all of its error. If not, it must be `examined`."""
        stiffness, r_squared = self._stiffness, measured[-1].r_squared
        penalty = stiffness.penalty(field.grid, field.controls) if stiffness else 0.0
        alike = 1 / _WORSE_FIT < (1 - r_squared) / (1 - self._r_squared + 1e-12) < _WORSE_FIT
        if self._left and alike and r_squared > self._r_squared - 2 * _LOWER_SCORE and penalty <= 2 * self._penalty:
            self._left -= 1
            if self._steady and not _differs_locally(measured[-1], self._steady[0]):
                return self._steady[1], True
            return self._posterior, False
        overlap = overlap_of(self._template.mean.size, size, field.backward)
        found = spline_estimate(field, measured, stiffness, overlap) if stiffness and overlap else None
        self._posterior, self._steady = found.bounds() if found else None, None
        self._left, self._penalty, self._r_squared = _MOST_REUSED, penalty, r_squared
        return self._posterior, False

    def examined(self, verdict: Verdict, frame: Pyramid, shifts: Shifts) -> Verdict:
        """An ok verdict, with the error added that its frame's cells show. `shifts` are those of its finest level."""
        if verdict.transform is None:
            return verdict
        found = estimate(self._template.mean, frame, verdict.transform, "translation")
        verdict = stated(verdict, found, self._template.mean.size)
        self._steady = (shifts, verdict.errors) if found and found.is_noise else self._steady
        return verdict


def _differs_locally(now: Shifts, then: Shifts) -> bool:
    """Whether structure has vanished or appeared in enough blocks to form an unmatched region."""
    appeared = np.count_nonzero(now.residual > _APPEARED * np.maximum(then.residual, np.median(then.residual)))
    return bool(appeared + count_lost(now.local_r_squared, then.local_r_squared) >= _FEWEST_BLOCKS)
