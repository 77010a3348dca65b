"""A user's choices for learning what a good part looks like, and for judging one."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import get_args

from congeal.collection.features.limits import PoseFamily
from congeal.collection.settings import FeatureChoice, FitSettings
from congeal.errors import InputError, require_choice
from congeal.geometry.place import check_pixel_size

FEWEST_EXAMPLES = 4
FEWEST_UNLABELLED = 10
RESOLUTION = 336  # About 600 patches, which two cores process in a quarter of a second.
_RESOLUTIONS = range(112, 1121)
_LEAST_RATE = 1e-12


@dataclass(frozen=True)
class LearningSettings:
    """Settings for learning from good parts. `congeal.Inspector.fit` describes each."""

    transform: PoseFamily = "rigid"
    features: FeatureChoice = "auto"
    resolution: int = RESOLUTION
    max_angle: float | None = None
    seed: int = 0
    device: str = "auto"

    def __post_init__(self) -> None:
        require_choice("features", self.features, get_args(FeatureChoice))
        if not isinstance(self.resolution, Integral) or self.resolution not in _RESOLUTIONS:
            limits = f"from {_RESOLUTIONS[0]} to {_RESOLUTIONS[-1]} pixels"
            raise InputError(f"the resolution must be {limits}, not {self.resolution!r}")
        self.for_pose()

    def for_pose(self) -> FitSettings:
        """The settings for alignment. They use gradients only: if those fail, the part is too deformable to align."""
        return FitSettings(self.transform, "gradients", seed=self.seed, device=self.device, max_angle=self.max_angle)


@dataclass(frozen=True)
class JudgingSettings:
    """Settings for judging a part; see `congeal.Inspector.inspect`. `false_alarms` defaults to the model's rate."""

    false_alarms: float | None = None
    pixel_size: float | None = None

    def __post_init__(self) -> None:
        rate = self.false_alarms
        if rate is not None and not (isinstance(rate, Real) and _LEAST_RATE <= rate <= 0.5):
            raise InputError(f"the false alarm rate must be from {_LEAST_RATE:g} to 0.5, not {rate!r}")
        check_pixel_size(self.pixel_size)
