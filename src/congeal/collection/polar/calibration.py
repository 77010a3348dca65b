"""Measuring a trained encoder on held-out images: how often it is right, and what it can tell of their poses."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from congeal.collection.encoder.views import Ranges, drawn_poses
from congeal.collection.features.limits import PoseFamily
from congeal.collection.features.tensors import ThumbnailTensors
from congeal.collection.polar.inference import PolarNetwork
from congeal.collection.polar.network import factors_of, likeliest, within
from congeal.nn.sampling import angle_of, invert, sample

_RIGHT = math.radians(20)  # An angle that is off by less counts as right.
_ANYWHERE, _SLIGHT = Ranges(math.pi, 0.1, 0.15), Ranges(0.2, 0.15, 0.25)
_VIEWS, _BATCH = 3000, 250
_LEAST_EXPLAINED = 0.5  # Of the variance of a known move. With less, correcting a factor adds as much as it removes.
_LEFT_ALONE = 0.9  # The share of the images in place that are not resampled. With more, fewer slight moves are undone.
_OWN_ERRORS = 0.05  # If more of the surest answers are wrong, the images were not all upright.


def calibrated(network: PolarNetwork, grey: Tensor, family: PoseFamily, generator: torch.Generator) -> PolarNetwork:
    """The network, with its buffers measured on images (N, 1, S, S) that are mostly upright."""
    some, upright = grey[torch.arange(max(len(grey), _BATCH)) % len(grey)], 0.0
    moves = drawn_poses(len(some), 1.0, _SLIGHT, family, generator).to(grey)
    own, moved = (_estimated(network, each, upright)[0] for each in (some, sample(some, invert(moves))))
    network.kept.copy_(_measurable(factors_of(moved @ invert(own)), factors_of(moves)))

    own = factors_of(_estimated(network, some, upright)[0])
    spreads = own.abs().quantile(0.68, dim=0) + 1e-3
    network.spreads.copy_(spreads * (own / spreads).norm(dim=1).quantile(_LEFT_ALONE))

    moves = drawn_poses(_VIEWS, 1.0, _ANYWHERE, family, generator).to(grey)
    poses, confidences = _estimated(network, sample(grey[torch.arange(_VIEWS) % len(grey)], invert(moves)), math.pi)
    right = (angle_of(poses) - angle_of(moves)).cos() > math.cos(_RIGHT)
    network.slope_and_offset.copy_(_platt_scaling(confidences, right))
    return network


def _estimated(network: PolarNetwork, grey: Tensor, most_angle: float) -> tuple[Tensor, Tensor]:
    """Poses from the likeliest bins within a limit, and their confidences."""
    poses, confidences, allowed = [], [], within(most_angle, grey)
    for batch in map(ThumbnailTensors, grey.split(_BATCH)):
        opinion = network.opinion(batch)
        poses.append(network.refined(batch, opinion, bins := likeliest(opinion.probabilities, allowed)))
        confidences.append(opinion.confidence(bins, allowed))
    return torch.cat(poses), torch.cat(confidences)


def _measurable(found: Tensor, known: Tensor) -> Tensor:
    """Which factors follow known moves (N, FACTORS). A scene has no true shift or zoom. The angle always counts."""
    misses, sizes = (each.square().median(0).values for each in (found - known, known))
    return (misses < (1 - _LEAST_EXPLAINED) * sizes - 1e-9) | (torch.arange(len(sizes), device=sizes.device) == 0)


def _platt_scaling(confidences: Tensor, right: Tensor) -> Tensor:
    """The slope and offset that turn confidences into log odds of being right.

    An image that was not upright makes a right answer look wrong. The surest answers show how many such there are.
    """
    failing, by_chance = 1 - float(right[confidences >= confidences.quantile(0.75)].float().mean()), _RIGHT / math.pi
    trained = failing < 0.5  # Otherwise the encoder has learned nothing.
    astray = failing / (1 - by_chance) if trained and failing > _OWN_ERRORS else 0.0
    tried = torch.cartesian_prod(torch.linspace(0, 3, 61), torch.linspace(-4, 3, 36)).to(confidences)
    expected = (1 - astray) * (tried[:, :1] * confidences + tried[:, 1:]).sigmoid() + astray * by_chance
    losses = functional.binary_cross_entropy(expected, right.to(expected).expand_as(expected), reduction="none")
    return tried[(losses.sum(1) + (tried - tried.new_tensor([1, 0])).square().sum(1)).argmin()]
