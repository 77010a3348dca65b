"""An encoder that classifies the angle, and regresses the rest of the pose.

One regression cannot cross the jump at 180 degrees, nor say that two angles are both likely.
"""

import torch
from torch import Tensor, nn

from congeal.collection.encoder.network import ROUNDS, windowed
from congeal.collection.features.tensors import ThumbnailTensors
from congeal.collection.features.thumbnails import SMALL_ENCODER_SIDE
from congeal.collection.rate.bins import BIN_WIDTH, BINS, likeliest, pose_of, with_neighbours, within
from congeal.nn.sampling import sample_on_background

SIDE = SMALL_ENCODER_SIDE

RESIDUALS = 6  # Angle, zoom, two shifts, stretch and shear.
_RESIDUAL_UNIT = 0.2
_CONVOLUTIONS = ((1, 32, 4, 2), (32, 64, 4, 2), (64, 64, 3, 1), (64, 128, 3, 2))  # In, out, side and stride.
_FEATURES = 256


class AngleEncoder(nn.Module):
    """Takes windowed views (N, 1, SIDE, SIDE), and gives each angle bin's logit and its residuals."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for before, after, side, stride in _CONVOLUTIONS:
            layers += [nn.Conv2d(before, after, side, stride, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU(True)]
        layers += [nn.Flatten(), nn.Linear(after * (SIDE // 8) ** 2, _FEATURES, bias=False), nn.BatchNorm1d(_FEATURES)]
        self.body = nn.Sequential(*layers, nn.ReLU(True))
        self.body.to(memory_format=torch.channels_last)  # type: ignore[call-overload]  # Faster on a CPU.
        self.head = nn.Linear(_FEATURES, BINS * (1 + RESIDUALS))

    def forward(self, views: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.head(self.body(views)).unflatten(1, (BINS, 1 + RESIDUALS))
        return outputs[..., 0], outputs[..., 1:]


def pose_in(bins: Tensor, residuals: Tensor) -> Tensor:
    """The poses (N, 3, 3) that the residuals (N, BINS, 6) give in one bin (N,) each."""
    own = residuals.gather(1, bins[:, None, None].expand(-1, 1, RESIDUALS))[:, 0] * _RESIDUAL_UNIT
    return pose_of(torch.cat([own[:, :1] + bins[:, None] * BIN_WIDTH, own[:, 1:]], dim=1))


def upright_poses(encoder: AngleEncoder, thumbnails: ThumbnailTensors) -> tuple[Tensor, Tensor, Tensor]:
    """Poses (N, 3, 3), the probability that each angle is right, and the probability that it is within the limit.

    The first is conditional on the angle being within the limit, unless that is less likely than for a random angle.
    The second is relative to a random angle's. Both are at most 1.
    """
    grey, poses = thumbnails.level(SIDE)[:, :1], thumbnails.upright()
    views = windowed(sample_on_background(grey, poses, (SIDE, SIDE)))
    # Rotations by 90 degrees need no resampling, and the encoder's errors differ between them.
    logits, residuals = encoder(views)
    for quarter in 1, 2, 3:
        views = views.transpose(2, 3).flip(2)
        logits = logits + encoder(views)[0].roll(quarter * BINS // 4, 1)
    probabilities, allowed = (logits / 4).softmax(1), within(thumbnails.most_angle, logits)
    bins = likeliest(probabilities, allowed)
    inside = (probabilities * allowed).sum(1)
    near = with_neighbours(probabilities).gather(1, bins[:, None])[:, 0]
    poses = pose_in(bins, residuals)
    for _ in range(ROUNDS - 1):
        logits, residuals = encoder(windowed(sample_on_background(grey, poses, (SIDE, SIDE))))
        poses = poses @ pose_in(likeliest(logits.softmax(1), within(BIN_WIDTH, logits)), residuals)
    even = allowed.mean()
    return poses, (near / inside.maximum(even)).clamp(max=1), (inside / even).clamp(max=1)
