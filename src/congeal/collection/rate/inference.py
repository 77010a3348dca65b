"""From the encoder's outputs to poses, their probabilities, and the choice to leave an image as it is."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from congeal.collection.features.tensors import ThumbnailTensors
from congeal.collection.rate.bins import BINS, FACTORS, factors_of, likeliest, pose_in, pose_of, with_neighbours, within

SURE = 0.99  # An angle is accepted if it is at least this likely to be right.
_FAR_FROM_PLACE = 1.5  # In `spreads`. At this distance, the prior that an image is in place is halved.


class PoseDistribution(NamedTuple):
    """An encoder's outputs for some images."""

    centring: Tensor  # (N, 3, 3): a pose without rotation, through which the encoder saw each image.
    probabilities: Tensor  # (N, BINS), if all angles are equally likely beforehand.
    factors: Tensor  # (N, BINS, FACTORS), relative to the centring.

    def confidence(self, bins: Tensor, allowed: Tensor) -> Tensor:
        """The log odds of a bin and its neighbours, given that the angle is allowed, unless that is itself unlikely."""
        near = with_neighbours(self.probabilities * allowed).gather(1, bins[:, None])[:, 0]
        share = (near / (self.probabilities * allowed).sum(1).maximum(allowed.mean())).clamp(1e-6, 1 - 1e-6)
        return share.log() - (1 - share).log()


def calibrated_odds(confidences: Tensor, curve: Tensor) -> Tensor:
    """Log odds of being right, by a line with one knee. `curve` has the knee's place, its height and both slopes."""
    knee, height, below, above = curve.unbind()
    return height + below * (confidences - knee).clamp(max=0) + above * (confidences - knee).clamp(min=0)


class RateNetwork(nn.Module):
    """An encoder and what was measured of it on held-out images. It differentiates, compiles and exports."""

    curve: Tensor  # See `calibrated_odds`.
    kept: Tensor  # 1 for each factor that the encoder can measure in this kind of image, and otherwise 0.
    spreads: Tensor  # Of each factor in images that are in place. Most of those lie within 1 of 0, in these units.

    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side  # Of the thumbnails that it takes.
        self.register_buffer("curve", torch.tensor([0.0, 0, 1, 1]))
        self.register_buffer("kept", torch.ones(FACTORS))
        self.register_buffer("spreads", torch.full((FACTORS,), 1e-6))

    def distribution(self, thumbnails: ThumbnailTensors) -> PoseDistribution:
        raise NotImplementedError

    def poses_in(self, thumbnails: ThumbnailTensors, distribution: PoseDistribution, bins: Tensor) -> Tensor:
        """Each image's pose (N, 3, 3), given the bin (N,) of its angle. A subclass may refine it."""
        return self.first_guesses(distribution, bins)

    def first_guesses(self, distribution: PoseDistribution, bins: Tensor) -> Tensor:
        return self.of_kept(distribution.centring @ pose_in(bins, distribution.factors))

    def of_kept(self, poses: Tensor) -> Tensor:
        return pose_of(factors_of(poses) * self.kept)

    def forward(self, thumbnails: ThumbnailTensors, checked: bool = True) -> tuple[Tensor, Tensor, Tensor]:
        """Poses, the probability that each angle is right, and which pass. The check is free, so it always runs."""
        poses, scores, _ = self.judged(thumbnails)
        return poses, scores, scores >= SURE

    def judged(self, thumbnails: ThumbnailTensors) -> tuple[Tensor, Tensor, Tensor]:
        """Poses, their scores, and how likely each angle is to be within the limit, relative to a random one."""
        distribution = self.distribution(thumbnails)
        allowed = within(thumbnails.most_angle, distribution.probabilities)
        bins = likeliest(self._posterior(distribution, allowed, thumbnails.in_place), allowed)
        scores = calibrated_odds(distribution.confidence(bins, allowed), self.curve).sigmoid()
        inside = (distribution.probabilities * allowed).sum(1) / allowed.mean()
        return self._final(thumbnails, distribution, bins), scores, inside

    def candidates(self, thumbnails: ThumbnailTensors, count: int) -> tuple[Tensor, Tensor]:
        """Each image's likeliest poses (N, count, 3, 3) at different angles, and their weights, which sum to 1."""
        distribution, poses, weights = self.distribution(thumbnails), [], []
        allowed = within(thumbnails.most_angle, distribution.probabilities)
        left = self._posterior(distribution, allowed, thumbnails.in_place)
        for _ in range(count):
            bins = likeliest(left, allowed)
            taken = with_neighbours((bins[:, None] == torch.arange(BINS, device=bins.device)).to(left))
            poses.append(self._final(thumbnails, distribution, bins))
            weights.append((left * taken).sum(1))
            left = left * (1 - taken)
        return torch.stack(poses, dim=1), nn.functional.normalize(torch.stack(weights, dim=1), p=1)

    def _final(self, thumbnails: ThumbnailTensors, distribution: PoseDistribution, bins: Tensor) -> Tensor:
        """Where images may be in place, one whose pose is usual for those is not resampled."""
        poses = self.poses_in(thumbnails, distribution, bins).nan_to_num(0)
        if thumbnails.in_place:
            poses = torch.where(self._squared_offsets(poses)[:, None, None] < 1, thumbnails.upright(), poses)
        return thumbnails.nearest(poses)

    def _posterior(self, distribution: PoseDistribution, allowed: Tensor, in_place: float) -> Tensor:
        """Of each bin, if a share of the images is `in_place` and the rest is at any allowed angle.

        An image that needs a clear shift or zoom even at the angle 0 is not in place.
        """
        upright = self.first_guesses(distribution, torch.zeros_like(distribution.probabilities[:, 0], dtype=torch.long))
        near = 1 / (1 + (self._squared_offsets(upright) / _FAR_FROM_PLACE**2) ** 3)
        prior = (1 - in_place) * allowed / allowed.sum() + in_place * near[:, None] * within(0, allowed)
        return nn.functional.normalize(distribution.probabilities * prior, p=1, eps=1e-30)

    def _squared_offsets(self, poses: Tensor) -> Tensor:
        return (factors_of(poses) / self.spreads).square().sum(1)
