"""Poses from a stored angle encoder."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from congeal.collection.estimator import Estimates, Packed, prefixed, under
from congeal.collection.features.limits import PoseFamily
from congeal.collection.features.tensors import ThumbnailTensors, as_arrays, as_tensors
from congeal.collection.features.thumbnails import Thumbnails
from congeal.collection.upright.network import SIDE, AngleEncoder, upright_poses
from congeal.geometry.units import Array
from congeal.nn.devices import choose_device
from congeal.nn.training import seeded

_SURE = 0.9  # An angle is accepted if it is at least this likely to be correct.


class UprightNetwork(nn.Module):
    """An angle encoder with the interface of an `EncoderNetwork`. Its check costs nothing, so it always runs."""

    def __init__(self, encoder: AngleEncoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, thumbnails: ThumbnailTensors, checked: bool = True) -> tuple[Tensor, Tensor, Tensor]:
        poses, scores, _ = upright_poses(self.encoder, thumbnails)
        return thumbnails.nearest(poses.nan_to_num(0)), scores, scores >= _SURE


@dataclass(frozen=True)
class UprightEstimator:
    """A `PoseEstimator` whose score is the encoder's own probability that the angle is right."""

    encoder: AngleEncoder

    tag: ClassVar[str] = "upright"
    features = None
    symmetry = None
    colour = False
    thumbnail_side = SIDE

    @torch.no_grad()
    def estimate(self, thumbnails: Thumbnails) -> Estimates:
        images = ThumbnailTensors.of(thumbnails, self.encoder.head.weight.device)
        poses, scores, inside = upright_poses(self.encoder, images)
        codes = [
            None if score >= _SURE else "out_of_range" if within < 1 - _SURE else "unsure"
            for score, within in zip(scores.tolist(), inside.tolist(), strict=True)
        ]
        return Estimates(
            images.nearest(poses.nan_to_num(0)).double().numpy(force=True), scores.numpy(force=True), codes
        )

    def faster(self) -> UprightEstimator:
        return self

    def extent(self) -> Array:
        return np.zeros((1, 2))

    def network(self) -> UprightNetwork:
        return UprightNetwork(self.encoder)

    def pack(self) -> Packed:
        return Packed({}, prefixed(as_arrays(self.encoder.state_dict()), "encoder."))

    @classmethod
    def unpack(cls, packed: Packed, family: PoseFamily, device: str) -> UprightEstimator:
        with seeded(torch.Generator()):
            encoder = AngleEncoder().to(chosen := choose_device(device))
        encoder.load_state_dict(as_tensors(under(packed.arrays, "encoder."), chosen))
        return cls(encoder.eval().requires_grad_(False))
