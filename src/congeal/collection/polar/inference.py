"""From the encoder's outputs to poses, their probabilities, and the choice to leave an image as it is."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from congeal.collection.features.tensors import ThumbnailTensors
from congeal.collection.polar.network import (
    BIN_WIDTH,
    BINS,
    FACTORS,
    SIDE,
    PolarEncoder,
    factors_of,
    likeliest,
    pose_in,
    pose_of,
    with_neighbours,
    within,
)
from congeal.nn.sampling import sample_on_background, similarity, zoom_of

SURE = 0.98  # An angle is accepted if it is at least this likely to be right.


class Opinion(NamedTuple):
    """What the encoder makes of some images, once it has centred them."""

    centring: Tensor  # (N, 3, 3): a pose without rotation.
    probabilities: Tensor  # (N, BINS), if all angles are equally likely beforehand.
    factors: Tensor  # (N, BINS, FACTORS), relative to the centring.

    def confidence(self, bins: Tensor, allowed: Tensor) -> Tensor:
        """The log odds of a bin and its neighbours, given that the angle is allowed, unless that is itself unlikely."""
        near = with_neighbours(self.probabilities * allowed).gather(1, bins[:, None])[:, 0]
        share = (near / (self.probabilities * allowed).sum(1).maximum(allowed.mean())).clamp(1e-6, 1 - 1e-6)
        return share.log() - (1 - share).log()


class PolarNetwork(nn.Module):
    """An encoder and what was measured of it on held-out images. It differentiates, compiles and exports."""

    slope_and_offset: Tensor  # From a confidence to the true log odds.
    kept: Tensor  # 1 for each factor that the encoder can measure in this kind of image, and otherwise 0.
    spreads: Tensor  # Of each factor in images that are in place. Most of those lie within 1 of 0, in these units.

    def __init__(self, encoder: PolarEncoder) -> None:
        super().__init__()
        self.encoder, like = encoder, encoder.head.weight
        self.register_buffer("slope_and_offset", like.new_tensor([1, 0]))
        self.register_buffer("kept", like.new_ones(FACTORS))
        self.register_buffer("spreads", like.new_full((FACTORS,), 1e-6))

    def forward(self, thumbnails: ThumbnailTensors, checked: bool = True) -> tuple[Tensor, Tensor, Tensor]:
        """Poses, the probability that each angle is right, and which pass. The check is free, so it always runs."""
        poses, scores, _ = self.judged(thumbnails)
        return poses, scores, scores >= SURE

    def judged(self, thumbnails: ThumbnailTensors) -> tuple[Tensor, Tensor, Tensor]:
        """Poses, their scores, and how likely each angle is to be within the limit, relative to a random one."""
        opinion = self.opinion(thumbnails)
        allowed = within(thumbnails.most_angle, opinion.probabilities)
        bins = likeliest(_posterior(opinion.probabilities, allowed, thumbnails.in_place), allowed)
        slope, offset = self.slope_and_offset.unbind()
        scores = (slope * opinion.confidence(bins, allowed) + offset).sigmoid()
        inside = (opinion.probabilities * allowed).sum(1) / allowed.mean()
        return self._final(thumbnails, opinion, bins), scores, inside

    def candidates(self, thumbnails: ThumbnailTensors, count: int) -> tuple[Tensor, Tensor]:
        """Each image's likeliest poses (N, count, 3, 3) at different angles, and their weights, which sum to 1."""
        opinion, poses, weights = self.opinion(thumbnails), [], []
        allowed = within(thumbnails.most_angle, opinion.probabilities)
        left = _posterior(opinion.probabilities, allowed, thumbnails.in_place)
        for _ in range(count):
            bins = likeliest(left, allowed)
            taken = with_neighbours((bins[:, None] == torch.arange(BINS, device=bins.device)).to(left))
            poses.append(self._final(thumbnails, opinion, bins))
            weights.append((left * taken).sum(1))
            left = left * (1 - taken)
        return torch.stack(poses, dim=1), nn.functional.normalize(torch.stack(weights, dim=1), p=1)

    def opinion(self, thumbnails: ThumbnailTensors) -> Opinion:
        """The encoder's second look. Polar coordinates need the subject in the middle, so the first one finds that."""
        first, factors = self._look(thumbnails, thumbnails.upright())
        pose = self._of_kept(pose_in(first.argmax(1), factors))
        centring = similarity(torch.zeros_like(first[:, 0]), zoom_of(pose), pose[:, :2, 2])
        second, factors = self._look(thumbnails, centring)
        return Opinion(centring, ((first + second) / 2).softmax(1), factors)

    def refined(self, thumbnails: ThumbnailTensors, opinion: Opinion, bins: Tensor) -> Tensor:
        """The poses in one bin each, after one more round on the image as that pose aligns it."""
        poses = self._of_kept(opinion.centring @ pose_in(bins, opinion.factors))
        logits, factors = self._look(thumbnails, poses)
        return self._of_kept(poses @ pose_in(likeliest(logits.softmax(1), within(BIN_WIDTH, logits)), factors))

    def _final(self, thumbnails: ThumbnailTensors, opinion: Opinion, bins: Tensor) -> Tensor:
        """Where images may be in place, one whose pose is usual for those is not resampled."""
        poses = self.refined(thumbnails, opinion, bins).nan_to_num(0)
        if thumbnails.in_place:
            usual = (factors_of(poses) / self.spreads).square().sum(1) < 1
            poses = torch.where(usual[:, None, None], thumbnails.upright(), poses)
        return thumbnails.nearest(poses)

    def _look(self, thumbnails: ThumbnailTensors, poses: Tensor) -> tuple[Tensor, Tensor]:
        return self.encoder(sample_on_background(thumbnails.level(SIDE)[:, :1], poses, (SIDE, SIDE)))

    def _of_kept(self, poses: Tensor) -> Tensor:
        return pose_of(factors_of(poses) * self.kept)


def _posterior(probabilities: Tensor, allowed: Tensor, in_place: float) -> Tensor:
    """Of each bin, if a share of the images is `in_place` and the rest is at any allowed angle."""
    prior = (1 - in_place) * allowed / allowed.sum() + in_place * within(0, allowed)
    return nn.functional.normalize(probabilities * prior, p=1, eps=1e-30)
