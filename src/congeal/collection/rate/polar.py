"""The small encoder. It is convolutional in polar coordinates, so what it learns at one angle holds at all."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from congeal.collection.encoder.network import windowed
from congeal.collection.features.tensors import ThumbnailTensors
from congeal.collection.features.thumbnails import SMALL_ENCODER_SIDE
from congeal.collection.rate.bins import BIN_WIDTH, BINS, FACTOR_UNIT, FACTORS, likeliest, pose_in, within
from congeal.collection.rate.inference import PoseDistribution, RateNetwork
from congeal.nn.sampling import sample_on_background, similarity, zoom_of

SIDE = SMALL_ENCODER_SIDE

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
        return outputs[..., 0], outputs[..., 1:] * FACTOR_UNIT


class PolarNetwork(RateNetwork):
    """Runs the encoder three times: to centre the subject, to find its angle, and to refine its pose."""

    def __init__(self) -> None:
        super().__init__(SIDE)
        self.encoder = PolarEncoder()

    def distribution(self, thumbnails: ThumbnailTensors) -> PoseDistribution:
        first, factors = self._encoded(thumbnails, thumbnails.upright())
        pose = self.of_kept(pose_in(first.argmax(1), factors))
        centring = similarity(torch.zeros_like(first[:, 0]), zoom_of(pose), pose[:, :2, 2])
        second, factors = self._encoded(thumbnails, centring)
        return PoseDistribution(centring, ((first + second) / 2).softmax(1), factors)

    def poses_in(self, thumbnails: ThumbnailTensors, distribution: PoseDistribution, bins: Tensor) -> Tensor:
        poses = self.first_guesses(distribution, bins)
        logits, factors = self._encoded(thumbnails, poses)
        return self.of_kept(poses @ pose_in(likeliest(logits.softmax(1), within(BIN_WIDTH, logits)), factors))

    def _encoded(self, thumbnails: ThumbnailTensors, poses: Tensor) -> tuple[Tensor, Tensor]:
        return self.encoder(sample_on_background(thumbnails.level(SIDE)[:, :1], poses, (SIDE, SIDE)))
