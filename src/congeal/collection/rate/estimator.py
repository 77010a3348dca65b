"""Poses from the encoder that `--method rate` fits."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch

from congeal.collection.estimator import Estimates, Packed, Settings
from congeal.collection.features.base import DINOV2
from congeal.collection.features.dino import require_weights, stored_backbone, weights_sha256
from congeal.collection.features.limits import PoseFamily
from congeal.collection.features.tensors import ThumbnailTensors, as_arrays, as_tensors
from congeal.collection.features.thumbnails import Thumbnails
from congeal.collection.rate.inference import SURE, RateNetwork
from congeal.collection.rate.polar import PolarNetwork
from congeal.collection.rate.tokens import TokenNetwork
from congeal.geometry.units import Array
from congeal.nn.devices import choose_device
from congeal.nn.training import seeded

_OUTSIDE = 0.1  # An angle that is this much less likely to be within the limit than a random one lies beyond it.


@dataclass(frozen=True)
class RateEstimator:
    """A `PoseEstimator` whose score is the calibrated probability that the angle is right."""

    trained: RateNetwork

    tag: ClassVar[str] = "rate"
    symmetry = None

    @property
    def features(self) -> str | None:
        return DINOV2 if isinstance(self.trained, TokenNetwork) else None

    @property
    def colour(self) -> bool:
        return self.features == DINOV2

    @property
    def thumbnail_side(self) -> int:
        return self.trained.side

    @torch.no_grad()
    def estimate(self, thumbnails: Thumbnails) -> Estimates:
        shown = ThumbnailTensors.of(thumbnails, self.trained.kept.device, colour=self.colour)
        poses, scores, inside = self.trained.judged(shown)
        codes = [
            None if score >= SURE else "out_of_range" if within < _OUTSIDE else "unsure"
            for score, within in zip(scores.tolist(), inside.tolist(), strict=True)
        ]
        return Estimates(poses.double().numpy(force=True), scores.numpy(force=True), codes)

    def faster(self) -> RateEstimator:
        return self

    def extent(self) -> Array:
        return np.zeros((1, 2))  # Without a template, the subject's size is unknown.

    def network(self) -> RateNetwork:
        return self.trained

    def pack(self) -> Packed:
        settings: Settings = {"side": self.thumbnail_side}
        if self.features == DINOV2:
            settings["backbone"] = stored_backbone(weights_sha256())
        return Packed(settings, as_arrays(self.trained.state_dict()))

    @classmethod
    def unpack(cls, packed: Packed, family: PoseFamily, device: str) -> RateEstimator:
        chosen, backbone = choose_device(device), packed.settings.get("backbone")
        if backbone:
            require_weights(backbone["sha256"])
        with seeded(torch.Generator()):
            side, weights = packed.settings["side"], packed.arrays
            network = TokenNetwork(side, len(weights["head.2.bias"]), chosen) if backbone else PolarNetwork().to(chosen)
        network.load_state_dict(as_tensors({name: weights[name] for name in network.state_dict()}, chosen))
        return cls(network.eval().requires_grad_(False))
