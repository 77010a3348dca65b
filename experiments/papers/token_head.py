"""An aligner for photos: the angle encoder's outputs, from a small head on frozen DINOv2 features."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from congeal.collection.features.dino import PATCH, all_tokens
from congeal.collection.polar.network import BIN_WIDTH, BINS, likeliest, within
from congeal.collection.upright.network import RESIDUALS, pose_in
from congeal.nn.sampling import angle_of, distance, sample_on_background
from experiments.papers.distortions import Distortion
from experiments.papers.encoders import moved
from experiments.papers.harness import in_batches, train

_PATCHES, _BATCH, _HIDDEN = 8, 256, 256
_COPIES = (180, 180, 20)  # The largest angle of each distorted copy of the training images.
_DISTANCE_WEIGHT = 8.0  # Relative to the cross-entropy of the bins.


def trained_token_aligner(images: Tensor, steps: int) -> Callable[[float, Tensor], Tensor]:
    """The result takes a limit in degrees, and images. It learns from the paper's warp, streaks included."""
    copies = [Distortion(angle).draw(len(images)).to(images) for angle in _COPIES]
    seen, truth = torch.cat([in_batches(_described, moved(images, each), 64) for each in copies]), torch.cat(copies)
    layers = nn.Dropout(0.3), nn.Linear(seen.shape[1], _HIDDEN), nn.GELU(), nn.Linear(_HIDDEN, BINS * (1 + RESIDUALS))
    head = nn.Sequential(nn.BatchNorm1d(seen.shape[1], affine=False), *layers, nn.Unflatten(1, (BINS, -1))).to(images)

    def loss() -> Tensor:
        outputs = head(seen[which := torch.randint(len(seen), (_BATCH,))])
        return _binned_loss(outputs[..., 0], outputs[..., 1:], truth[which])

    def aligned(limit: float, batch: Tensor) -> Tensor:
        outputs = head(_described(batch))
        bins = likeliest(outputs[..., 0].softmax(1), within(math.radians(limit), outputs))
        return sample_on_background(batch, pose_in(bins, outputs[..., 1:]), mode="bicubic")

    train(head, loss, steps, rate=1e-3, decay=0.5)
    return aligned


def _described(images: Tensor) -> Tensor:
    """The embedding, and the mean of the middle layer's tokens in each quarter."""
    light = functional.interpolate((images.expand(-1, 3, -1, -1) + 1) / 2, _PATCHES * PATCH, mode="bicubic")
    tokens = all_tokens(functional.pad(light, (0, 0, 0, 0, 0, 1), value=1.0))
    quarters = functional.avg_pool2d(tokens[0].mT.unflatten(2, (_PATCHES, _PATCHES)), _PATCHES // 2)
    return torch.cat([tokens.embedding, quarters.flatten(1)], dim=1)


def _binned_loss(logits: Tensor, residuals: Tensor, truth: Tensor) -> Tensor:
    """Cross-entropy plus pose error for the two bins around the true angle, weighted by how near each is."""
    place, cross_entropy = angle_of(truth) / BIN_WIDTH, -logits.log_softmax(1)
    total = logits.new_zeros(())
    for nearest in place.floor(), place.floor() + 1:
        bins = nearest.long() % BINS
        errors = cross_entropy.gather(1, bins[:, None])[:, 0] + _DISTANCE_WEIGHT * distance(
            pose_in(bins, residuals), truth
        )
        total = total + ((1 - (place - nearest).abs()) * errors).mean()
    return total
