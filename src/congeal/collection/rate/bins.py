"""A pose as one of 24 angles, and six small factors relative to that angle.

One regression cannot cross the jump at 180 degrees, nor say that two angles are both likely. So an encoder classifies
the angle, and regresses the rest of the pose for each bin.
"""

import math

import torch
from torch import Tensor

from congeal.nn.sampling import affine, angle_of, invert, similarity, zoom_of

BINS = 24
BIN_WIDTH = 2 * math.pi / BINS
FACTORS = 6  # Of a pose: its angle, the logarithm of its zoom, two shifts, its stretch and its shear.
FACTOR_UNIT = 0.2  # Of an encoder's outputs.
DISTANCE_WEIGHT = 8.0  # Of the loss on the pose, relative to the cross-entropy of the bins.


def pose_in(bins: Tensor, factors: Tensor) -> Tensor:
    """The poses (N, 3, 3) that an encoder's factors (N, BINS, FACTORS) give in one bin (N,) each."""
    own = factors.gather(1, bins[:, None, None].expand(-1, 1, FACTORS))[:, 0]
    return similarity(bins.to(own) * BIN_WIDTH) @ pose_of(own)


def pose_of(factors: Tensor) -> Tensor:
    """The poses (N, 3, 3) that have some factors (N, FACTORS)."""
    angle, zoom, _, _, stretch, shear = factors.unbind(1)
    zero = torch.zeros_like(angle)
    return similarity(angle, zoom.exp(), factors[:, 2:4]) @ affine(1 + stretch, shear, zero, shear, 1 - stretch, zero)


def factors_of(poses: Tensor) -> Tensor:
    """The inverse of `pose_of`, to first order in the stretch and the shear."""
    angle, zoom = angle_of(poses), zoom_of(poses)
    rest = invert(similarity(angle, zoom)) @ poses
    stretch, shear = (rest[:, 0, 0] - rest[:, 1, 1]) / 2, (rest[:, 0, 1] + rest[:, 1, 0]) / 2
    return torch.stack([angle, zoom.log(), poses[:, 0, 2], poses[:, 1, 2], stretch, shear], dim=1)


def within(angle: float, like: Tensor) -> Tensor:
    """1 for the bins that reach within that many radians of upright, and otherwise 0."""
    return like.new_tensor([min(each, BINS - each) <= angle / BIN_WIDTH + 0.5 for each in range(BINS)])


def with_neighbours(probabilities: Tensor, weight: float = 1.0) -> Tensor:
    """Each bin's probability (N, BINS), plus that share of those beside it."""
    return probabilities + weight * (probabilities.roll(1, 1) + probabilities.roll(-1, 1))


def likeliest(probabilities: Tensor, allowed: Tensor) -> Tensor:
    """The most probable allowed bin. Neighbours count half, since an angle between two bins is split over both."""
    return (with_neighbours(probabilities, 0.5) + 2 * allowed).argmax(1)
