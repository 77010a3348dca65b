"""Training a model's encoders: during the fit if estimation needs one, and otherwise on first use."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from congeal.collection.encoder.checkpoint import Checkpoint
from congeal.collection.encoder.training import TrainingConfig, template_config, train_encoder
from congeal.collection.features.base import DINOV2
from congeal.collection.features.limits import PoseFamily
from congeal.collection.features.tensors import ThumbnailTensors, on
from congeal.collection.features.thumbnails import THUMBNAIL_SIDE, Thumbnail, make_thumbnail
from congeal.collection.model import CommonPose, Model
from congeal.collection.rate.estimator import RateEstimator
from congeal.collection.rate.fitting import RateFit
from congeal.collection.sample import Sample
from congeal.collection.settings import FeatureChoice
from congeal.collection.template.estimator import TemplateEstimator
from congeal.collection.template.examples import Examples
from congeal.errors import ImageError, InputError
from congeal.geometry.arrays import Matrix
from congeal.geometry.transform import Transform
from congeal.geometry.units import pixels_from_units
from congeal.image.picture import Picture
from congeal.nn.devices import choose_device
from congeal.nn.rate import RateEncoder
from congeal.progress import Progress

_MOST_EXAMPLES = 200


@dataclass(frozen=True)
class Trainer:
    family: PoseFamily
    seed: int
    device: str
    progress: Progress
    checkpoint: Checkpoint

    @torch.inference_mode(False)  # Whatever mode the caller is in.
    @torch.no_grad()
    def without_template(self, sample: Sample, features: FeatureChoice) -> RateEstimator:
        """Train an encoder on warped copies, taking most of the images themselves to be upright."""
        device, generator = choose_device(self.device), torch.Generator().manual_seed(self.seed)
        images = sample.thumbnails, sample.larger
        fit = RateFit(*images, features, self.family, device, generator, self.progress, self.checkpoint)
        with torch.autocast(device.type, enabled=False):
            return fit.estimator()

    def with_encoder(
        self, estimator: TemplateEstimator, group: int, examples: Examples | None = None
    ) -> TemplateEstimator:
        """Add to a template estimator an encoder that is trained on `examples`, by default its own."""
        examples, device = examples or estimator.examples, choose_device(self.device)
        assert estimator.examples is not None and examples is not None and examples.images is not None
        grey, poses = on(device, examples.images[:, None] / np.float32(255)), on(device, examples.poses)
        config = template_config(on(device, estimator.examples.poses), estimator.symmetry)
        return replace(estimator, encoder=self._train(ThumbnailTensors(grey), poses, config, group))

    @torch.inference_mode(False)  # Whatever mode the caller is in.
    @torch.no_grad()
    def _train(self, images: ThumbnailTensors, poses: Tensor, config: TrainingConfig, group: int) -> RateEncoder:
        generator, name = torch.Generator().manual_seed(self.seed), f"encoder {group}"
        with torch.autocast(poses.device.type, enabled=False):
            return train_encoder(images, poses, self.family, config, generator, self.progress, self.checkpoint, name)


def as_one_network(
    model: Model, progress: Progress, count: int = 0, load: Callable[[int], Picture] | None = None
) -> Model:
    """Train every encoder that `module` and `export` need. The returned model gives the same poses as before.

    An encoder is trained on the `count` images that `load` gives, or else on the fit's sample if that is still in
    memory, or else on the mean image.
    """
    if model.background is not None:
        raise InputError("this model is for a fixed camera, so it is not one network; align with it instead")
    if any(group.exact and group.exact.datum for group in model.groups):
        raise InputError("this model measures a datum, so it is not one network; align with it instead")
    if model.transform == "nonrigid":
        raise InputError(
            "this model deforms each image, which one network cannot do; align with it, or fit an affine one"
        )
    trainer, groups = Trainer(model.family, 0, model.device, progress, Checkpoint()), list(model.groups)
    given = {} if load is None else _examples_of(model, count, load, progress)
    for number, group in enumerate(groups):
        if not isinstance(estimator := group.estimator, TemplateEstimator) or estimator.examples is None:
            continue
        if number in given or estimator.encoder is None:
            examples = given.get(number) or (_mean_example(group) if estimator.examples.images is None else None)
            groups[number] = replace(group, estimator=trainer.with_encoder(estimator, number, examples))
    return replace(model, groups=tuple(groups))


def _examples_of(model: Model, count: int, load: Callable[[int], Picture], progress: Progress) -> dict[int, Examples]:
    """By group, those of an even sample of the images that the model aligns."""
    found = defaultdict(list)
    progress.begin("Aligning the images", len(indices := range(0, count, math.ceil(count / _MOST_EXAMPLES) or 1)))
    for index in indices:
        with suppress(ImageError):
            (verdict,) = model.verdicts([picture := load(index)])
            if verdict.transform is not None:
                from_base = (
                    Transform(verdict.transform.matrix).inverse() @ model.groups[verdict.group or 0].canvas.from_base
                )
                found[verdict.group or 0].append(_example(picture, from_base))
        progress.advance()
    if not found:
        raise InputError("the model aligns none of the images; give images of the kind that it was fitted on")
    return {number: _joined(own) for number, own in found.items()}


def _mean_example(group: CommonPose) -> Examples:
    assert group.mean is not None
    if group.estimator.features == DINOV2:
        raise InputError(
            "this model has no encoder yet, and its subjects differ too much to train one on their mean; "
            "give images of them, with --images or as the argument of module()"
        )
    return _joined([_example(Picture(group.mean.levels.astype(np.float32)[..., None]), group.mean.from_base)])


def _example(picture: Picture, from_base: Transform) -> tuple[Thumbnail, Matrix]:
    pose = pixels_from_units(picture.size).inverse() @ from_base
    return make_thumbnail(picture, THUMBNAIL_SIDE, colour=False), pose.matrix


def _joined(examples: Sequence[tuple[Thumbnail, Matrix]]) -> Examples:
    return Examples.of([each for each, _ in examples], np.array([pose for _, pose in examples]))
