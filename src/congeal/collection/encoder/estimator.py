"""Poses from an encoder alone, as models of versions 2 to 6 hold it for `--method rate`."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from congeal.collection.encoder.network import encoded_poses, pack_encoder, unpack_encoder
from congeal.collection.estimator import Estimates, Packed
from congeal.collection.features.limits import PoseFamily
from congeal.collection.features.tensors import ThumbnailTensors
from congeal.collection.features.thumbnails import Thumbnails
from congeal.geometry.units import Array
from congeal.nn.rate import RateEncoder
from congeal.nn.sampling import distance, similarity

_AGREEMENT_ANGLE = math.radians(15)
_AGREEMENT_SCALE = 0.1  # Copies that end this many units apart score 0.5, which is the lowest accepted score.


class EncoderNetwork(nn.Module):
    """An encoder and the check of its poses, in operations that differentiate, compile and export."""

    def __init__(self, encoder: RateEncoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, thumbnails: ThumbnailTensors, checked: bool = True) -> tuple[Tensor, Tensor, Tensor]:
        """Poses, scores, and which poses pass. Unless `checked`, all score 1 and pass."""
        guesses = encoded_poses(self.encoder, thumbnails)
        poses = self.refined(thumbnails, thumbnails.nearest(guesses.nan_to_num(0)))
        if checked:
            return poses, *self.check(thumbnails, guesses, poses)
        scores = torch.ones_like(poses[:, 0, 0])
        return poses, scores, scores > 0

    @torch.no_grad()
    def on_arrays(self, thumbnails: Thumbnails, checked: bool = True) -> tuple[Array, Array, Array]:
        """Run `forward` on NumPy thumbnails, and return its results as arrays."""
        poses, scores, good = self(ThumbnailTensors.of(thumbnails, self.encoder.head.weight.device), checked)
        return poses.double().numpy(force=True), scores.numpy(force=True), good.numpy(force=True)

    def refined(self, thumbnails: ThumbnailTensors, poses: Tensor) -> Tensor:
        """Return the poses unchanged. A subclass that has a template refines them."""
        return poses

    def check(self, thumbnails: ThumbnailTensors, guesses: Tensor, poses: Tensor) -> tuple[Tensor, Tensor]:
        """Score how well rotated copies end in the same pose. This tests consistency, and not correctness."""
        rotations = similarity(guesses.new_tensor([-_AGREEMENT_ANGLE, _AGREEMENT_ANGLE]))
        copies = [
            encoded_poses(self.encoder, thumbnails, rotation @ thumbnails.upright()) for rotation in rotations.unbind()
        ]
        scores = 0.5 ** (torch.maximum(*(distance(each, guesses) for each in copies)) / _AGREEMENT_SCALE)
        return scores, scores >= 0.5


@dataclass(frozen=True)
class EncoderEstimator:
    """A `PoseEstimator` with no template."""

    encoder: RateEncoder

    tag: ClassVar[str] = "encoder"
    features = None
    symmetry = None
    colour = False

    @property
    def thumbnail_side(self) -> int:
        return self.encoder.shape[0]

    def estimate(self, thumbnails: Thumbnails) -> Estimates:
        return Estimates.checked(*self.network().on_arrays(thumbnails), "unstable")

    def faster(self) -> EncoderEstimator:
        return self

    def extent(self) -> Array:
        return np.zeros((1, 2))  # Without a template, the subject's size is unknown.

    def network(self) -> EncoderNetwork:
        return EncoderNetwork(self.encoder)

    def pack(self) -> Packed:
        return pack_encoder(self.encoder)

    @classmethod
    def unpack(cls, packed: Packed, family: PoseFamily, device: str) -> EncoderEstimator:
        return cls(unpack_encoder(packed, family, device))
