"""Measuring a trained encoder on held-out images: how often it is right, and what it can tell of their poses."""

import math
from typing import NamedTuple

import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn import functional

from congeal.collection.encoder.views import Ranges, drawn_poses, with_any_border
from congeal.collection.features.dino import in_batches
from congeal.collection.features.limits import PoseFamily
from congeal.collection.features.tensors import ThumbnailTensors
from congeal.collection.rate.bins import factors_of, likeliest, pose_of, within
from congeal.collection.rate.inference import SURE, RateNetwork, calibrated_odds
from congeal.collection.settings import IN_PLACE
from congeal.geometry.units import Array
from congeal.nn.sampling import angle_of, invert, sample

_RIGHT = math.radians(20)  # An angle that is off by less counts as right.
_GROSS = math.radians(60)
_ANYWHERE, _SLIGHT = Ranges(math.pi, 0.1, 0.15), Ranges(0.2, 0.15, 0.25)
_TRIAL_SPREAD = 1, 1, 1, 1, 0.5, 0.5  # Of each factor's range.
_IN_PLACE_VIEWS = 250
_MOST_OF_ONE = 12  # Views of one image. More would tell nothing new.
_LEAST_EXPLAINED = 0.5  # Of the variance of a known move. With less, correcting a factor adds as much as it removes.


class Trial(NamedTuple):
    """A network's confidence for each of some rotated images, and the error of its angle, in radians."""

    confidences: Tensor
    errors: Tensor

    @classmethod
    def of(cls, network: RateNetwork, images: Tensor, views: int, generator: torch.Generator) -> "Trial":
        """The views are also stretched, as new images will differ from the old in more than their pose."""
        views = min(views, _MOST_OF_ONE * len(images))
        moves = drawn_poses(views, torch.tensor(_TRIAL_SPREAD), _ANYWHERE, "affine", generator).to(images)
        shown = with_any_border(images[torch.arange(views) % len(images)], invert(moves), generator)
        factors, confidences = _estimated(network, shown, math.pi)
        return cls(confidences, (factors[:, 0] - angle_of(moves)).cos().clamp(-1, 1).acos())

    @property
    def accuracy(self) -> float:
        return float((self.errors < _RIGHT).float().mean())

    @property
    def not_upright(self) -> float:
        """The share of a network's training images that were not upright, if this is a trial on those.

        The network was pressed to take them as upright. Where it is sure of another angle, the image had that angle.
        """
        surest = self.confidences > max(float(self.confidences.quantile(0.75)), math.log(SURE / (1 - SURE)))
        return float((self.errors[surest] > _GROSS).sum() / (len(surest) / 4)) / (1 - _GROSS / math.pi)


def measure_factors(network: RateNetwork, images: Tensor, family: PoseFamily, generator: torch.Generator) -> None:
    """Set which factors a network keeps, and their spreads, from images (N, C, S, S) that are mostly in place."""
    images = images[torch.arange(min(_IN_PLACE_VIEWS, _MOST_OF_ONE * len(images))) % len(images)]
    moves = drawn_poses(len(images), 1.0, _SLIGHT, family, generator).to(images)
    own, moved = (_estimated(network, each, 0.0)[0] for each in (images, sample(images, invert(moves))))
    network.kept.copy_(_measurable(factors_of(pose_of(moved) @ invert(pose_of(own))), factors_of(moves)))
    own = own * network.kept
    spreads = own.abs().quantile(0.68, dim=0) + 1e-3
    in_place, out_of_place = ((each / spreads).norm(dim=1) for each in (own, moved * network.kept))
    network.spreads.copy_(spreads * _best_threshold(in_place, out_of_place))


def calibration_curve(trial: Trial, not_upright: float) -> Tensor:
    """Platt scaling with two slopes, since a network overrates its surest answers most. See `calibrated_odds`.

    An image that was not upright makes a right answer look wrong, so that share of them is allowed for.
    """
    confidences, right = trial.confidences.double().cpu(), (trial.errors < _RIGHT).double().cpu()
    knee, not_upright = float(confidences.median()), min(not_upright, 0.9)

    def loss(parameters: Array) -> float:
        height, below, above = parameters
        chance = calibrated_odds(confidences, torch.tensor([knee, *parameters], dtype=torch.float64)).sigmoid()
        expected = (1 - not_upright) * chance + not_upright * _RIGHT / math.pi
        prior = ((height - knee) / 3) ** 2 + (below - 1) ** 2 + (above - 1) ** 2
        return float(functional.binary_cross_entropy(expected, right, reduction="sum")) + prior

    best = minimize(loss, [0, 0.5, 0.5], bounds=[(None, None), (0, 3), (0, 3)])
    return torch.tensor([knee, *best.x], dtype=torch.float32)


def _estimated(network: RateNetwork, images: Tensor, most_angle: float) -> tuple[Tensor, Tensor]:
    """The factors of the likeliest poses within a limit, and their confidences."""
    allowed = within(most_angle, images)

    def estimate(batch: Tensor) -> Tensor:
        thumbnails = ThumbnailTensors(functional.pad(batch, (0, 0, 0, 0, 0, 1), value=1.0))
        distribution = network.distribution(thumbnails)
        poses = network.poses_in(thumbnails, distribution, bins := likeliest(distribution.probabilities, allowed))
        return torch.cat([factors_of(poses), distribution.confidence(bins, allowed)[:, None]], dim=1)

    found = in_batches(estimate, images)
    return found[:, :-1], found[:, -1]


def _best_threshold(in_place: Tensor, out_of_place: Tensor) -> Tensor:
    """The size of a pose that best tells the two kinds of image apart, if their shares are as a module expects."""
    tried = torch.cat([in_place, out_of_place])[:, None]
    errors = IN_PLACE * (in_place > tried).float().mean(1) + (1 - IN_PLACE) * (out_of_place <= tried).float().mean(1)
    return tried[errors <= errors.min() + 1 / len(in_place)].mean().maximum(in_place.median())


def _measurable(found: Tensor, known: Tensor) -> Tensor:
    """Which factors follow known moves (N, FACTORS). A scene has no true shift or zoom. The angle always counts."""
    misses, sizes = (each.square().median(0).values for each in (found - known, known))
    return (misses < (1 - _LEAST_EXPLAINED) * sizes - 1e-9) | (torch.arange(len(sizes), device=sizes.device) == 0)
