"""A user's choices for a fit."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, get_args

from congeal.collection.features.limits import PoseFamily
from congeal.errors import InputError, require_choice
from congeal.geometry.arrays import Size
from congeal.geometry.warp import check_size
from congeal.hints import Hints, check_stiffness

FeatureChoice = Literal["auto", "gradients", "dinov2"]
PoseChoice = Literal[PoseFamily, "nonrigid"]
Method = Literal["template", "rate"]

FEWEST_IMAGES = 3  # For each group.
MOST_GROUPS = 12
IN_PLACE = 0.6  # The share of its inputs that a module expects to need no move.
_RATE_ANGLE = 30.0  # Degrees. With a wider limit, fewer images have only one likely angle.


@dataclass(frozen=True)
class FitSettings:
    """`congeal.fit` describes each."""

    transform: PoseFamily = "similarity"
    features: FeatureChoice = "auto"
    method: Method = "template"
    fixed_camera: bool = False
    flips: bool = False
    groups: int = 1
    size: Size | None = None
    seed: int = 0
    device: str = "auto"
    max_angle: float | None = None
    deforms: bool = False  # After an affine transform.
    stiffness: float | None = None

    @classmethod
    def of(cls, transform: PoseChoice = "similarity", **others: Any) -> FitSettings:
        require_choice("transform", transform, get_args(PoseChoice))
        return cls("affine", deforms=True, **others) if transform == "nonrigid" else cls(transform, **others)

    @property
    def choice(self) -> PoseChoice:
        return "nonrigid" if self.deforms else self.transform

    @property
    def angle_limit(self) -> float | None:
        """The `max_angle` that the model keeps."""
        return _RATE_ANGLE if self.method == "rate" and self.max_angle is None else self.max_angle

    def __post_init__(self) -> None:
        require_choice("transform", self.transform, get_args(PoseFamily))
        require_choice("features", self.features, get_args(FeatureChoice))
        require_choice("method", self.method, get_args(Method))
        if self.method == "rate" and (self.flips or self.groups != 1):
            raise InputError("the rate method has no template, so it takes no flips or groups")
        if self.method == "rate" and self.deforms:
            raise InputError("the rate method has no template, so it has no common shape to deform images into")
        check_stiffness(self.choice, self.stiffness)
        if not isinstance(self.groups, Integral) or not 1 <= self.groups <= MOST_GROUPS:
            raise InputError(f"groups must be from 1 to {MOST_GROUPS}, not {self.groups}")
        if not 0 <= self.seed < 2**63:
            raise InputError(f"the seed must be from 0 to 2**63 - 1, not {self.seed}")
        if self.size is not None:
            check_size(self.size)
        Hints(max_angle=self.max_angle)
        check_device(self.device)


def check_device(name: str) -> str:
    """The name, if there is such a device. Only that of a GPU needs PyTorch to tell."""
    if name not in ("auto", "cpu"):
        from congeal.nn.devices import choose_device

        choose_device(name)
    return name
