"""What a user asks of a registration, from the command, Python or napari."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import get_args

from congeal.errors import InputError, require_choice
from congeal.geometry.families import TransformChoice
from congeal.hints import NO_HINTS, Hints
from congeal.image.lazy import Header
from congeal.image.volume import grid_of
from congeal.registration.framing import Canvas
from congeal.registration.models import TransformModel, model_named

_THICK = 6  # Planes. In a thinner stack, the shift along Z may be off by a fifth of a plane.


@dataclass(frozen=True)
class Settings:
    """The options of a registration. Raises InputError if a value is wrong, or if two do not go together."""

    transform: TransformChoice
    stiffness: float | None = None
    canvas: Canvas = "reference"
    hints: Hints = NO_HINTS
    z_drift: bool = False
    reference_frame: int | None = None
    smooth: float | None = None  # Seconds.
    frame_rate: float | None = None  # Frames a second, in place of the input's own.
    planar: bool = False

    def __post_init__(self) -> None:
        require_choice("canvas", self.canvas, get_args(Canvas))
        for name, value in ("--smooth", self.smooth), ("--frame-rate", self.frame_rate):
            if value is not None and not (isinstance(value, Real) and 0 < value < math.inf):
                raise InputError(f"{name} must be a number over 0, not {value!r}")
        if self.z_drift and self.planar:
            raise InputError("--planar keeps each plane where it is, so it takes no --z-drift")
        deforms = self.model.deforms
        if self.smooth is not None and (self.reference_frame is not None or self.z_drift or deforms):
            raise InputError("--smooth follows the camera, so it takes no reference, no --z-drift and no nonrigid")
        if self.frame_rate is not None and self.smooth is None:
            raise InputError("--frame-rate is used only by --smooth")

    def follows_z(self, *headers: Header) -> bool:
        """Whether stacks with these headers are to be shifted along Z."""
        return self.z_drift or (self.takes_as_volumes(*headers) and min(each.counts.z for each in headers) >= _THICK)

    def moves_in_space(self, reference: Header, moving: Header, *, as_frames: bool = False) -> bool:
        """Whether stacks with these headers are registered by a matrix in three dimensions.

        Frames on like grids that only shift are followed by their projections, which is quicker, and then along Z.
        """
        if self.z_drift or self.planar or self.smooth is not None or self.model.deforms:
            return False
        ours, theirs = grid_of(reference), grid_of(moving)
        if min(*ours.shape, *theirs.shape) < _THICK or any(
            each.guessed_z or each.is_large for each in (reference, moving)
        ):
            return False
        like_grids = ours.pose == theirs.pose and (ours.spacing or theirs.spacing) == (theirs.spacing or ours.spacing)
        if self.hints.already_aligned:
            return not like_grids
        return self.model.can_turn or not (like_grids and as_frames)

    def takes_as_volumes(self, *headers: Header) -> bool:
        """Whether their Z axes are known, and no option keeps their planes in place."""
        still = self.planar or self.hints.already_aligned or self.smooth is not None
        return not still and all(each.counts.z > 1 and not each.guessed_z for each in headers)

    @property
    def model(self) -> TransformModel:
        return model_named(self.transform, self.stiffness)
