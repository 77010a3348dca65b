"""Training the head on DINOv2. The backbone is slow, so each view is described once, and used many times."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from congeal.collection.encoder.views import Ranges, drawn_poses, relit, with_any_border
from congeal.collection.features.dino import in_batches
from congeal.collection.features.limits import PoseFamily
from congeal.collection.rate.bins import BIN_WIDTH, BINS, DISTANCE_WEIGHT, pose_in
from congeal.collection.rate.tokens import VIEW_SIDE, TokenNetwork
from congeal.nn.devices import has_bfloat16
from congeal.nn.sampling import angle_of, distance, invert, similarity
from congeal.nn.training import Schedule, descend, seeded
from congeal.progress import Progress

_RANGES = Ranges(math.pi, 0.15, 0.25)
_MOST_VIEWS, _MOST_OF_ONE = 10_000, 12  # Twice as many views gain about one point of accuracy.
_UNMOVED = 0.2  # The share of views that are only rotated by quarter turns, as photos that are in place are.
_TILTED = 0.25  # The share that are cropped to lie within the image.
_LIGHT = (0.3, 0.3, 0.5, 0.3, 1)  # Shares of the ranges of `relit`.
_CHUNK, _BATCH = 200, 256
_STEPS, _RATE, _DECAY = 700, 1e-3, 0.5


def steps_for(views: int) -> int:
    return min(100 + views // 10, _STEPS)


def train_token_network(
    network: TokenNetwork,
    squares: Callable[[Sequence[int]], Tensor],
    members: Sequence[int],
    family: PoseFamily,
    generator: torch.Generator,
    progress: Progress,
) -> None:
    """Learn from the `members` of a sample, whose central `squares` are read a few at a time."""
    members, device = members[:_MOST_VIEWS], network.kept.device
    total, described, poses = min(_MOST_VIEWS, _MOST_OF_ONE * len(members)), [], []
    progress.begin("Describing the images with DINOv2", total)
    for start in range(0, total, _CHUNK):
        images = squares([members[place % len(members)] for place in range(start, min(start + _CHUNK, total))])
        views, truth = _views(images, family, generator)
        described.append(in_batches(network.described, views))
        poses.append(truth)
        progress.advance(len(truth))
    features, truth = torch.cat(described), torch.cat(poses)

    def loss() -> Tensor:
        which = torch.randint(total, (_BATCH,), generator=generator)
        with torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device), cache_enabled=False):
            logits, factors = network.decoded(features[which])
        return _anchor_loss(logits, factors, truth[which])

    optimiser = torch.optim.AdamW(network.head.parameters(), weight_decay=_DECAY, fused=True)
    progress.begin("Training the encoder", steps := steps_for(total))
    with seeded(generator):  # For the dropout.
        for _ in descend(network, optimiser, loss, Schedule(steps, _RATE)):
            progress.advance()
    network.eval().requires_grad_(False)


def _views(images: Tensor, family: PoseFamily, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Warped and relit views, and their poses. If images were enlarged first, their pixel grid would show the angle."""
    count = len(images)
    truth, kind = drawn_poses(count, 1.0, _RANGES, family, generator), torch.rand(count, 1, 1, generator=generator)
    angles, unmoved, tilted = angle_of(truth), kind < _UNMOVED, kind > 1 - _TILTED
    quarter_turns = similarity((angles / (math.pi / 2)).round() * math.pi / 2)
    # A tilted camera leaves no border, and nothing tells its zoom or shift.
    truth = torch.where(unmoved, quarter_turns, torch.where(tilted, similarity(angles), truth))
    cropped = similarity(-angles, 1 / (angles.cos().abs() + angles.sin().abs()))
    through, truth = torch.where(tilted, cropped, invert(truth)).to(images), truth.to(images)
    light = ((2 * torch.rand(count, 5, generator=generator) - 1) * torch.tensor(_LIGHT)).to(images)
    grain = torch.randn(images.shape[2:], generator=generator).to(images)
    views = relit(with_any_border(images, through, generator), light, grain)
    return functional.interpolate(views, VIEW_SIDE, mode="bicubic"), truth


def _anchor_loss(logits: Tensor, factors: Tensor, truth: Tensor) -> Tensor:
    """Cross-entropy plus the pose's error, in the two bins around the true angle, weighted by how near each is."""
    place, total = angle_of(truth) / BIN_WIDTH, logits.new_zeros(())
    for nearest in place.floor(), place.floor() + 1:
        bins = nearest.long() % BINS
        errors = functional.cross_entropy(logits, bins, reduction="none")
        errors = errors + DISTANCE_WEIGHT * distance(pose_in(bins, factors), truth)
        total = total + ((1 - (place - nearest).abs()) * errors).mean()
    return total
