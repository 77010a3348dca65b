"""Choosing the encoder for a sample, training it, and calibrating it on images that it has not seen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from congeal.collection.encoder.checkpoint import Checkpoint, State
from congeal.collection.estimator import Packed
from congeal.collection.features.dino import weights_sha256
from congeal.collection.features.limits import PoseFamily
from congeal.collection.features.tensors import ThumbnailTensors
from congeal.collection.features.thumbnails import THUMBNAIL_SIDE, Thumbnail, Thumbnails
from congeal.collection.rate.calibration import Trial, calibration_curve, measure_factors
from congeal.collection.rate.estimator import RateEstimator
from congeal.collection.rate.polar import SIDE, PolarNetwork
from congeal.collection.rate.polar_training import train_polar_network
from congeal.collection.rate.token_training import train_token_network
from congeal.collection.rate.tokens import TokenNetwork, central_squares
from congeal.collection.settings import FeatureChoice
from congeal.errors import UnavailableError
from congeal.nn.training import seeded
from congeal.parallel import limited_to
from congeal.progress import Progress, log

# Shares of held-out images that the polar encoder brings upright. Under the first, DINOv2 is tried too. Under the
# second after a fifth of the training, the rest of that is saved.
_GOOD_ENOUGH, _HOPELESS = 0.75, 0.4
_FEWEST_FOR_DINO = 200  # Images. With fewer, its head is tried only on request.
_FEWEST_TO_SPLIT = 20
_WIDEST_HEAD = 256
_POLAR_VIEWS, _TOKEN_VIEWS = 6000, 600  # To calibrate with.


@dataclass(frozen=True)
class RateFit:
    thumbnails: Sequence[Thumbnail]  # Grey, for the polar encoder.
    larger: Callable[[Sequence[int], int], list[Thumbnail]]  # Reads some of them again, in colour and at another size.
    features: FeatureChoice
    family: PoseFamily
    device: torch.device
    generator: torch.Generator
    progress: Progress
    checkpoint: Checkpoint

    def estimator(self) -> RateEstimator:
        """The polar encoder, unless the images are too varied for it and the head on DINOv2 does better."""
        if self.features == "dinov2":
            return self._on_dino()[0]
        # A step is so short that PyTorch's threads gain little, and they wait long for each other if a core is busy.
        with limited_to(1):
            polar, accuracy, upright = self._polar()
        log.debug("rate: the polar encoder brings %.2f of the held-out views upright", accuracy)
        if accuracy >= _GOOD_ENOUGH * upright or not self._may_use_dino:
            return polar
        try:
            on_dino, its_accuracy = self._on_dino()
        except UnavailableError as error:
            log.warning("%s. Without it, few of these images will be aligned.", error)
            return polar
        log.debug("rate: the head on DINOv2 brings %.2f upright", its_accuracy)
        return on_dino if its_accuracy > accuracy else polar

    @property
    def _may_use_dino(self) -> bool:
        return self.features == "auto" and len(self.thumbnails) >= _FEWEST_FOR_DINO

    @cached_property
    def _split(self) -> tuple[list[int], list[int]]:
        """The members to train on, and those to hold out. A very small sample serves whole for both."""
        order = torch.randperm(len(self.thumbnails), generator=self.generator).tolist()
        count = min(len(order) // 5, max(len(order) // 10, _FEWEST_FOR_DINO))
        return (order[count:], order[:count]) if len(order) >= _FEWEST_TO_SPLIT else (order, order)

    def _polar(self) -> tuple[RateEstimator, float, float]:
        """The estimator, its accuracy, and the share of the images that are upright, which limits that."""
        grey = ThumbnailTensors.of(Thumbnails(self.thumbnails), self.device).planes[:, :1]
        training, held_out = (grey[members] for members in self._split)

        def hopeless(network: PolarNetwork) -> bool:
            own = torch.Generator().manual_seed(0)  # Only one process of several runs this.
            return self._may_use_dino and Trial.of(network, held_out, 500, own).accuracy < _HOPELESS

        network = train_polar_network(training, self.family, self.generator, self.progress, self.checkpoint, hopeless)
        measure_factors(network, held_out, self.family, self.generator)
        seen, unseen = (Trial.of(network, images, _POLAR_VIEWS, self.generator) for images in (training, held_out))
        network.curve.copy_(calibration_curve(unseen, seen.not_upright))
        return RateEstimator(network), unseen.accuracy, 1 - seen.not_upright

    def _on_dino(self) -> tuple[RateEstimator, float]:
        self.progress.begin("Loading DINOv2", 1)
        weights_sha256()  # If the weights cannot be had, every process must know.
        state = self.checkpoint.stage("tokens", self._trained_on_dino)
        return RateEstimator.unpack(Packed(*state["estimator"]), self.family, str(self.device)), state["accuracy"]

    def _trained_on_dino(self) -> State:
        training, held_out = self._split
        with seeded(self.generator):
            network = TokenNetwork(self._token_sides[1], min(len(training), _WIDEST_HEAD), self.device)
        train_token_network(network, self._squares, training, self.family, self.generator, self.progress)
        self.progress.begin("Testing the encoder", 1)
        measure_factors(network, images := self._squares(held_out[:_TOKEN_VIEWS]), self.family, self.generator)
        unseen = Trial.of(network, images, _TOKEN_VIEWS, self.generator)
        network.curve.copy_(calibration_curve(unseen, 0.0))
        return {"estimator": list(RateEstimator(network).pack()), "accuracy": unseen.accuracy}

    @cached_property
    def _token_sides(self) -> tuple[int, int]:
        """The shorter and the longer side of a usual image, reduced to a thumbnail's but never enlarged."""
        shorter, longer = np.median([sorted(each.size) for each in self.thumbnails], axis=0)
        scale = min(1, THUMBNAIL_SIDE / longer)
        return max(round(scale * shorter), SIDE), max(round(scale * longer), SIDE)

    def _squares(self, members: Sequence[int]) -> Tensor:
        shorter, longer = self._token_sides
        thumbnails = Thumbnails(self.larger(members, longer))
        return central_squares(ThumbnailTensors.of(thumbnails, self.device, colour=True).planes, shorter)[0]
