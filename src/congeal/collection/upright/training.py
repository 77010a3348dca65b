"""Training the angle encoder on rotated copies of a sample. Each image's own pose counts as upright."""

import math

import torch
from torch import Tensor

from congeal.collection.encoder.checkpoint import Checkpoint
from congeal.collection.encoder.network import windowed
from congeal.collection.encoder.training import require_batch_split, train_resumably
from congeal.collection.encoder.views import Ranges, drawn_poses, framed, relit
from congeal.collection.features.tensors import ThumbnailTensors
from congeal.collection.upright.network import BIN_WIDTH, BINS, SIDE, AngleEncoder, pose_in
from congeal.nn.devices import has_bfloat16
from congeal.nn.sampling import angle_of, distance, invert
from congeal.nn.training import Schedule, seeded
from congeal.progress import Progress

_ANYWHERE, _NEARBY = Ranges(math.pi, 0.15, 0.25), Ranges(0.5, 0.15, 0.25)
_BATCH, _NEARBY_VIEWS = 96, 38  # The nearby views are like those of the later rounds.
_OWN_FRAME = 0.3  # The share of views that keep their image's own border.
_RATE = 4e-3
_DISTANCE_WEIGHT = 8.0  # Relative to the cross-entropy of the bins.
_LIGHT = (0.5, 0.5, 1, 0.5, 1)  # Shares of the ranges of `relit`. Small pictures are often dark and noisy already.


def steps_for(images: int) -> int:
    return min(600 + 2 * images, 5000)


def train_angle_encoder(
    thumbnails: ThumbnailTensors, generator: torch.Generator, progress: Progress, checkpoint: Checkpoint
) -> AngleEncoder:
    grey, family, processes = thumbnails.level(SIDE)[:, :1], thumbnails.family, checkpoint.processes
    require_batch_split(_BATCH, processes)
    with seeded(generator):
        encoder, half = AngleEncoder().to(grey.device), has_bfloat16(grey.device)

    def uniform(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator)

    def loss() -> Tensor:
        which = torch.randint(len(grey), (_BATCH,), generator=generator)
        nearby = drawn_poses(_NEARBY_VIEWS, uniform(_NEARBY_VIEWS, 1), _NEARBY, family, generator)
        truth = torch.cat([nearby, drawn_poses(_BATCH - _NEARBY_VIEWS, 1.0, _ANYWHERE, family, generator)])
        spread = torch.cat([torch.ones(_BATCH, 2), uniform(_BATCH, 1).expand(-1, 4)], dim=1)
        frames = drawn_poses(_BATCH, spread, _ANYWHERE, family, generator)
        frames = torch.where(uniform(_BATCH, 1, 1) < _OWN_FRAME, invert(truth), frames)
        light, grain = (2 * uniform(_BATCH, 5) - 1) * torch.tensor(_LIGHT), torch.randn(SIDE, SIDE, generator=generator)
        ours = processes.share(torch.randperm(_BATCH, generator=generator))
        truth, frames, light = (each[ours].to(grey) for each in (truth, frames, light))
        views = relit(framed(grey[which[ours]], invert(truth), frames, SIDE), light, grain.to(grey))
        logits, residuals = encoder(windowed(views), half=half)
        return binned_loss(logits, residuals, truth)

    train_resumably(encoder, loss, Schedule(steps_for(len(grey)), _RATE), generator, progress, checkpoint, "angles")
    return encoder


def binned_loss(logits: Tensor, residuals: Tensor, truth: Tensor) -> Tensor:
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
