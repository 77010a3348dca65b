"""What the user knows of the motion and of the axes, and the score and the error that they accept."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from numbers import Real

import numpy as np

from congeal.errors import InputError
from congeal.geometry.arrays import Size
from congeal.geometry.mapping import Mapping
from congeal.geometry.transform import Transform, centre, global_part
from congeal.verdict import Verdict

# An estimate may pass a limit by this many pixels or degrees, so that a motion at the limit is not lost to noise.
TOLERANCE = 0.5


@dataclass(frozen=True)
class Hints:
    """The user's limits on the motion, the score and the error. None means no limit."""

    max_shift: float | None = None  # Pixels by which an image's centre moves.
    max_angle: float | None = None  # Degrees, either way.
    min_score: float | None = None
    max_error: float | None = None  # Pixels.
    max_step: float | None = None  # Pixels by which a frame's centre moves from that of the frame before.

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            most = {"max_angle": 180, "min_score": 1}.get(name, math.inf)
            if value is not None and not (isinstance(value, Real) and 0 <= float(value) <= most and value != math.inf):
                span = "0 or more" if most == math.inf else f"from 0 to {most}"
                raise InputError(f"the {name.replace('_', ' ')} must be a number, {span}, not {value!r}")

    @property
    def already_aligned(self) -> bool:
        return self.max_shift == 0 and not self.max_angle

    def allow(self, mapping: Mapping, size: Size, tolerance: float = TOLERANCE) -> bool:
        """Whether the motion of an image of `size` is within the limits."""
        if self.max_shift is None and self.max_angle is None:
            return True
        x, y = middle = centre(size)
        local = global_part(mapping) @ Transform.translation(x, y)  # A homography's angle differs from place to place.
        shifted = self.max_shift is not None and np.hypot(*(local.shift - middle)) > self.max_shift + tolerance
        rotated = self.max_angle is not None and abs(local.angle) > self.max_angle + tolerance
        return not (shifted or rotated)

    def scored(self, verdict: Verdict) -> Verdict:
        """The verdict, rejected if its score is under `min_score` or its error is over `max_error`."""
        if verdict.ok and self.max_error is not None and not (verdict.errors and verdict.errors.rms <= self.max_error):
            return _imprecise(verdict, self.max_error)
        if not verdict.ok or self.min_score is None or verdict.score >= self.min_score:
            return verdict
        return Verdict.rejected(
            "low_score",
            f"its score is under the minimum of {self.min_score:g}",
            "lower --min-score to accept it",
            verdict.score,
            verdict.transform,
        )


NO_HINTS = Hints()


def _imprecise(verdict: Verdict, most: float) -> Verdict:
    reason, remedy = "it has no exact pose, so no error can be promised", "leave out --max-error to accept it"
    if verdict.errors is not None:
        reason = f"its error may be {verdict.errors.rms:.3g} pixels, which is over the maximum of {most:g}"
        remedy = "raise --max-error to accept it, or try another --transform"
    return Verdict.rejected("imprecise", reason, remedy, verdict.score, verdict.transform)


def check_stiffness(transform: str, stiffness: float | None) -> None:
    """Refuse a stiffness that is not a valid length, or that is given for a transform other than "nonrigid"."""
    if stiffness is not None and transform != "nonrigid":
        raise InputError("a stiffness is for the nonrigid transform only")
    if stiffness is not None and not (isinstance(stiffness, Real) and 1 <= stiffness <= 1e6):
        raise InputError(f"the stiffness must be a length in pixels, from 1 to 1,000,000, not {stiffness!r}")


def checked_axes(axes: str | None) -> str | None:
    """An order of axes in capitals, such as TZYX."""
    if axes is None:
        return None
    letters = str(axes).strip().upper()
    if not re.fullmatch("[TZCP]*YXS?", letters) or len(set(letters)) < len(letters):
        raise InputError(
            f"the axes must be like TZYX, not {axes!r}: any of T (time), Z, C (channel) and P (position) once each, "
            "then YX, then S for RGB"
        )
    return letters
