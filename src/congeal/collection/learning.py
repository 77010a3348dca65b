"""Training a model's encoders: during the fit if estimation needs one, and otherwise on first use."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from congeal.collection.encoder.checkpoint import Checkpoint
from congeal.collection.encoder.estimator import EncoderEstimator
from congeal.collection.encoder.training import TrainingConfig, rate_config, template_config, train_encoder
from congeal.collection.features.limits import PoseFamily
from congeal.collection.features.tensors import ThumbnailTensors, on
from congeal.collection.features.thumbnails import Thumbnails
from congeal.collection.model import Model
from congeal.collection.template.estimator import TemplateEstimator
from congeal.collection.upright.estimator import UprightEstimator
from congeal.collection.upright.training import train_angle_encoder
from congeal.errors import InputError
from congeal.nn.devices import choose_device
from congeal.nn.rate import RateEncoder
from congeal.progress import Progress


@dataclass(frozen=True)
class Trainer:
    family: PoseFamily
    seed: int
    device: str
    progress: Progress
    checkpoint: Checkpoint

    def without_template(self, thumbnails: Thumbnails) -> EncoderEstimator:
        """Train an encoder with the RATE loss alone, starting from the images' own poses."""
        images = ThumbnailTensors.of(thumbnails, choose_device(self.device))
        config = rate_config(len(images), images.planes.shape[-1])
        return EncoderEstimator(self._train(images, images.upright(), config, 0))

    @torch.inference_mode(False)  # Whatever mode the caller is in.
    @torch.no_grad()
    def at_any_angle(self, thumbnails: Thumbnails) -> UprightEstimator:
        """Train the angle encoder on rotated copies, taking the images themselves to be upright."""
        images = replace(ThumbnailTensors.of(thumbnails, device := choose_device(self.device)), family=self.family)
        with torch.autocast(device.type, enabled=False):
            generator = torch.Generator().manual_seed(self.seed)
            return UprightEstimator(train_angle_encoder(images, generator, self.progress, self.checkpoint))

    def with_encoder(self, estimator: TemplateEstimator, group: int) -> TemplateEstimator:
        """Add to a template estimator an encoder that is trained on the poses of its examples."""
        assert estimator.examples is not None
        device = choose_device(self.device)
        grey, poses = (
            on(device, estimator.examples.images[:, None] / np.float32(255)),
            on(device, estimator.examples.poses),
        )
        config = template_config(poses, estimator.symmetry)
        return replace(estimator, encoder=self._train(ThumbnailTensors(grey), poses, config, group))

    @torch.inference_mode(False)  # Whatever mode the caller is in.
    @torch.no_grad()
    def _train(self, images: ThumbnailTensors, poses: Tensor, config: TrainingConfig, group: int) -> RateEncoder:
        generator, name = torch.Generator().manual_seed(self.seed), f"encoder {group}"
        with torch.autocast(poses.device.type, enabled=False):
            return train_encoder(images, poses, self.family, config, generator, self.progress, self.checkpoint, name)


def as_one_network(model: Model, progress: Progress) -> Model:
    """Train every encoder that `module` and `export` need. The returned model gives the same poses as before."""
    if model.background is not None:
        raise InputError("this model is for a fixed camera, so it is not one network; align with it instead")
    if any(group.exact and group.exact.datum for group in model.groups):
        raise InputError("this model measures a datum, so it is not one network; align with it instead")
    if model.transform == "nonrigid":
        raise InputError(
            "this model deforms each image, which one network cannot do; align with it, or fit an affine one"
        )
    trainer, groups = Trainer(model.family, 0, model.device, progress, Checkpoint()), list(model.groups)
    for number, group in enumerate(groups):
        if isinstance(group.estimator, TemplateEstimator) and group.estimator.encoder is None:
            groups[number] = replace(group, estimator=trainer.with_encoder(group.estimator, number))
    return replace(model, groups=tuple(groups))
