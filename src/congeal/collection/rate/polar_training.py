"""Training the polar encoder on pairs of warped copies, with RATE's loss and an anchor to each image's own pose."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from congeal.collection.encoder.checkpoint import Checkpoint
from congeal.collection.encoder.training import require_batch_split, train_resumably
from congeal.collection.encoder.views import Ranges, drawn_poses, framed, relit
from congeal.collection.features.limits import PoseFamily
from congeal.collection.rate.bins import BIN_WIDTH, BINS, DISTANCE_WEIGHT, pose_in
from congeal.collection.rate.polar import SIDE, PolarNetwork
from congeal.nn.devices import has_bfloat16
from congeal.nn.sampling import angle_of, distance, invert
from congeal.nn.training import Schedule, seeded
from congeal.progress import Progress

NOT_UPRIGHT = 0.03  # The prior that a training image is at any angle. With more, hard ones are learned wrongly.
RELATIVE = 0.5  # The weight of RATE's loss on the factors, over the anchor's.

_RANGES, _FRAMES = Ranges(math.pi, 0.25, 0.45), Ranges(math.pi, 0.15, 0.25)
_PAIRS = 32
_OWN_FRAME = 0.3  # The share of views that keep their image's own border.
_RATE = 4e-3
_LIGHT = (0.5, 0.5, 1, 0.5, 1)  # Shares of the ranges of `relit`. Small pictures are often dark and noisy already.
_TRIAL_STEPS = 800


def steps_for(images: int) -> int:
    return min(600 + 2 * images, 4000)


def train_polar_network(
    grey: Tensor,
    family: PoseFamily,
    generator: torch.Generator,
    progress: Progress,
    checkpoint: Checkpoint,
    is_hopeless: Callable[[PolarNetwork], bool],
) -> PolarNetwork:
    """Learn from images (N, 1, SIDE, SIDE). Training ends early if the network `is_hopeless` after a trial."""
    require_batch_split(_PAIRS, processes := checkpoint.processes)
    with seeded(generator):
        network, half = PolarNetwork().to(grey.device), has_bfloat16(grey.device)

    def loss() -> Tensor:
        which = torch.randint(len(grey), (_PAIRS,), generator=generator).repeat(2)
        # One view may be far off, as at the first look. The other is nearly centred, as at the later ones.
        spread = torch.rand(2, _PAIRS, generator=generator) * torch.tensor([[1], [0.5]])
        views, truth = _views(grey[which], spread.view(-1, 1), family, generator)
        ours = processes.share(torch.arange(_PAIRS))
        ours = torch.cat([ours, ours + _PAIRS])
        logits, factors = network.encoder(views[ours], half=half)
        return paired_loss(logits, factors, truth[ours])

    def done(step: int) -> bool:
        return step == _TRIAL_STEPS and processes.on_first(lambda: is_hopeless(network.eval()))

    schedule = Schedule(steps_for(len(grey)), _RATE)
    train_resumably(network.encoder, loss, schedule, generator, progress, checkpoint, "polar", done)
    return network.eval()


def paired_loss(logits: Tensor, factors: Tensor, truth: Tensor) -> Tensor:
    """The loss of two views of each image: all the first, then all the second. `truth` is how each was moved.

    The image's own angle is unknown, and is summed over. Whatever it is, both views must show it, which is RATE's
    loss. The prior that it is upright is the anchor.
    """
    place, bins = angle_of(truth) / BIN_WIDTH, torch.arange(BINS, device=logits.device)
    lower, share = place.floor().long(), (place - place.floor())[:, None]
    shown = logits.log_softmax(1).gather(1, (lower[:, None] + bins) % BINS)
    first, second = shown.lerp(shown.roll(-1, 1), share).chunk(2)  # By the image's own angle.
    joint = first + second + ((1 - NOT_UPRIGHT) * (bins == 0) + NOT_UPRIGHT / BINS + 1e-30).log()
    own = joint.argmax(1).repeat(2)
    # The image's own pose, by the bins on either side of each view's angle.
    below, above = (invert(truth) @ pose_in((lower + own + step) % BINS, factors) for step in (0, 1))
    identity = torch.eye(3).to(truth)
    anchor = distance(below, identity).lerp(distance(above, identity), share[:, 0]) * (own == 0)
    relative = distance(*torch.where(share[..., None] > 0.5, above, below).chunk(2))
    return -joint.logsumexp(1).mean() / 2 + DISTANCE_WEIGHT * (anchor.mean() + RELATIVE * relative.mean())


def _views(grey: Tensor, spread: Tensor, family: PoseFamily, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Warped and relit views at any angle, and their poses. Their borders mostly tell nothing of those."""

    def uniform(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator)

    count = len(grey)
    truth = drawn_poses(count, torch.cat([torch.ones(count, 1), spread.expand(-1, 5)], 1), _RANGES, family, generator)
    framing = torch.cat([torch.ones(count, 2), uniform(count, 1).expand(-1, 4)], dim=1)
    frames = drawn_poses(count, framing, _FRAMES, family, generator)
    frames = torch.where(uniform(count, 1, 1) < _OWN_FRAME, invert(truth), frames)
    light, grain = (2 * uniform(count, 5) - 1) * torch.tensor(_LIGHT), torch.randn(SIDE, SIDE, generator=generator)
    truth, frames, light, grain = (each.to(grey) for each in (truth, frames, light, grain))
    return relit(framed(grey, invert(truth), frames, SIDE), light, grain), truth
