"""An encoder that classifies the angle, and regresses the rest of the pose for each angle.

One regression cannot cross the jump at 180 degrees, nor say that two angles are both likely. The network is
convolutional in polar coordinates, where a rotation is a shift, so what it learns at one angle holds at all.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from congeal.collection.encoder.network import windowed
from congeal.collection.features.thumbnails import SMALL_ENCODER_SIDE
from congeal.nn.sampling import affine, angle_of, invert, similarity, zoom_of

SIDE = SMALL_ENCODER_SIDE
BINS = 24
BIN_WIDTH = 2 * math.pi / BINS
FACTORS = 6  # Of a pose: its angle, the logarithm of its zoom, two shifts, its stretch and its shear.

_FACTOR_UNIT = 0.2
_RADII, _REACH = 16, 1.05  # The last radius is about that many units.
_CHANNELS = 24, 40, 96
_DILATIONS = 1, 3, 8  # In bins. Together they reach around the circle.
_WRAPPED = 3  # Rays that are repeated at each end, for the convolutions.


class PolarEncoder(nn.Module):
    """Takes grey views (N, 1, SIDE, SIDE), and gives each bin's logit (N, BINS) and factors (N, BINS, FACTORS)."""

    rays: Tensor

    def __init__(self) -> None:
        super().__init__()
        angles = (torch.arange(-_WRAPPED, 2 * BINS + _WRAPPED) - 0.5) * (BIN_WIDTH / 2)
        radii = (torch.arange(_RADII) + 0.7) * (_REACH / _RADII)
        rays = torch.stack([angles.cos(), angles.sin()], dim=1)[:, None] * radii[:, None]
        self.register_buffer("rays", rays, persistent=False)
        first, second, wide = _CHANNELS
        self.local = nn.Sequential(
            *(nn.Conv2d(1, first, 4, 2, (0, 1), bias=False), nn.BatchNorm2d(first), nn.ReLU(True)),
            *(nn.Conv2d(first, second, (3, 4), (1, 2), (0, 1), bias=False), nn.BatchNorm2d(second), nn.ReLU(True)),
        )
        self.local.to(memory_format=torch.channels_last)  # type: ignore[call-overload]  # Faster on a CPU.
        self.around = nn.ModuleList(
            nn.Sequential(nn.Linear(3 * before, wide, bias=False), nn.BatchNorm1d(wide), nn.ReLU(True))
            for before in (second * _RADII // 4, wide, wide)
        )
        self.head = nn.Linear(wide, 1 + FACTORS)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, views: Tensor, *, half: bool = False) -> tuple[Tensor, Tensor]:
        """With `half`, all but the head runs in bfloat16."""
        rays = self.rays.expand(views.shape[0], -1, -1, -1)
        polar = functional.grid_sample(windowed(views), rays, align_corners=False)
        # Within another autocast, the cache would keep the first step's weights for the whole training.
        with torch.autocast(views.device.type, torch.bfloat16, enabled=half, cache_enabled=False):
            features = self.local(polar).permute(0, 2, 3, 1).flatten(2)
            for number, (layer, apart) in enumerate(zip(self.around, _DILATIONS, strict=True)):
                beside = torch.cat([features.roll(apart, 1), features, features.roll(-apart, 1)], dim=2)
                update = layer(beside.flatten(0, 1)).unflatten(0, (-1, BINS))
                features = features + update if number else update
        outputs = self.head(features.to(views.dtype))
        return outputs[..., 0], outputs[..., 1:] * _FACTOR_UNIT


def pose_in(bins: Tensor, factors: Tensor) -> Tensor:
    """The poses (N, 3, 3) that an encoder's factors (N, BINS, FACTORS) give in one bin (N,) each."""
    own = factors.gather(1, bins[:, None, None].expand(-1, 1, FACTORS))[:, 0]
    return similarity(bins.to(own) * BIN_WIDTH) @ pose_of(own)


def pose_of(factors: Tensor) -> Tensor:
    """The poses (N, 3, 3) that have some factors (N, FACTORS)."""
    angle, zoom, _, _, stretch, shear = factors.unbind(1)
    zero = torch.zeros_like(angle)
    return similarity(angle, zoom.exp(), factors[:, 2:4]) @ affine(1 + stretch, shear, zero, shear, 1 - stretch, zero)


def factors_of(poses: Tensor) -> Tensor:
    """The inverse of `pose_of`, to first order in the stretch and the shear."""
    angle, zoom = angle_of(poses), zoom_of(poses)
    rest = invert(similarity(angle, zoom)) @ poses
    stretch, shear = (rest[:, 0, 0] - rest[:, 1, 1]) / 2, (rest[:, 0, 1] + rest[:, 1, 0]) / 2
    return torch.stack([angle, zoom.log(), poses[:, 0, 2], poses[:, 1, 2], stretch, shear], dim=1)


def within(angle: float, like: Tensor) -> Tensor:
    """1 for the bins that reach within that many radians of upright, and otherwise 0."""
    return like.new_tensor([min(each, BINS - each) <= angle / BIN_WIDTH + 0.5 for each in range(BINS)])


def with_neighbours(probabilities: Tensor, weight: float = 1.0) -> Tensor:
    """Each bin's probability (N, BINS), plus that share of those beside it."""
    return probabilities + weight * (probabilities.roll(1, 1) + probabilities.roll(-1, 1))


def likeliest(probabilities: Tensor, allowed: Tensor) -> Tensor:
    """The most probable allowed bin. Neighbours count half, since an angle between two bins is split over both."""
    return (with_neighbours(probabilities, 0.5) + 2 * allowed).argmax(1)
