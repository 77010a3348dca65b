"""Poses from the polar encoder, as `--method rate` fits it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch

from congeal.collection.estimator import Estimates, Packed
from congeal.collection.features.limits import PoseFamily
from congeal.collection.features.tensors import ThumbnailTensors, as_arrays, as_tensors
from congeal.collection.features.thumbnails import Thumbnails
from congeal.collection.polar.inference import SURE, PolarNetwork
from congeal.collection.polar.network import SIDE, PolarEncoder
from congeal.geometry.units import Array
from congeal.nn.devices import choose_device
from congeal.nn.training import seeded

_OUTSIDE = 0.1  # An angle that is this much less likely to be within the limit than a random one lies beyond it.


@dataclass(frozen=True)
class PolarEstimator:
    """A `PoseEstimator` whose score is the calibrated probability that the angle is right."""

    trained: PolarNetwork

    tag: ClassVar[str] = "polar"
    features = None
    symmetry = None
    thumbnail_side = SIDE

    @torch.no_grad()
    def estimate(self, thumbnails: Thumbnails) -> Estimates:
        poses, scores, inside = self.trained.judged(ThumbnailTensors.of(thumbnails, self.trained.kept.device))
        codes = [
            None if score >= SURE else "out_of_range" if within < _OUTSIDE else "unsure"
            for score, within in zip(scores.tolist(), inside.tolist(), strict=True)
        ]
        return Estimates(poses.double().numpy(force=True), scores.numpy(force=True), codes)

    def faster(self) -> PolarEstimator:
        return self

    def extent(self) -> Array:
        return np.zeros((1, 2))  # Without a template, the subject's size is unknown.

    def network(self) -> PolarNetwork:
        return self.trained

    def pack(self) -> Packed:
        return Packed({}, as_arrays(self.trained.state_dict()))

    @classmethod
    def unpack(cls, packed: Packed, family: PoseFamily, device: str) -> PolarEstimator:
        with seeded(torch.Generator()):
            network = PolarNetwork(PolarEncoder()).to(chosen := choose_device(device))
        network.load_state_dict(as_tensors({name: packed.arrays[name] for name in network.state_dict()}, chosen))
        return cls(network.eval().requires_grad_(False))
