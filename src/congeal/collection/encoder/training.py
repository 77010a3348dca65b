"""Training an encoder on warped copies of a sample, with the RATE loss and with known poses."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from congeal.collection.encoder.checkpoint import Checkpoint, State
from congeal.collection.encoder.network import encoded_poses, new_encoder, windowed
from congeal.collection.encoder.views import Ranges, drawn_poses, framed, relit
from congeal.collection.features.limits import PoseFamily
from congeal.collection.features.tensors import ThumbnailTensors
from congeal.collection.features.thumbnails import ENCODER_SIDE
from congeal.errors import InputError
from congeal.nn.distributed import ProcessGroup
from congeal.nn.rate import RateEncoder, relative_error
from congeal.nn.sampling import angle_of, distance, invert, similarity, zoom_of
from congeal.nn.training import Schedule, descend, seeded
from congeal.progress import Progress

_RATE = 3e-3
_RELATIVE = 0.1  # The weight of the paper's loss, over that of the supervised loss on the given poses.
_CHECK_EVERY = 50
_CHECK_VIEWS = 128
_CLOSE = 0.08  # In units. Training may end once the poses of nearly all fresh views are this close.


@dataclass(frozen=True)
class TrainingConfig(Ranges):
    """The augmentation and the length of a training run."""

    steps: int  # At most.
    symmetry: float | None = None
    side: int = ENCODER_SIDE  # Pixels across a view.
    batch: int = 24  # Images a step, each seen twice.


def template_config(poses: Tensor, symmetry: float | None) -> TrainingConfig:
    """Settings to learn a template's poses at any angle, and at somewhat larger zooms and shifts than the sample's."""
    zoom = float(zoom_of(poses).log().abs().quantile(0.95)) + 0.15
    shift = float(poses[:, :2, 2].abs().quantile(0.95)) + 0.12
    return TrainingConfig(math.pi, zoom, shift, steps=1000, symmetry=symmetry)


def train_encoder(
    thumbnails: ThumbnailTensors,
    poses: Tensor,
    family: PoseFamily,
    config: TrainingConfig,
    generator: torch.Generator,
    progress: Progress,
    checkpoint: Checkpoint,
    name: str,
) -> RateEncoder:
    """Train a new encoder on two warped and relit views of each image. The image's edge must not reveal the pose."""
    with seeded(generator):
        encoder = new_encoder(family, config.side).to(poses.device)
    grey, processes = thumbnails.level(config.side)[:, :1], checkpoint.processes
    require_batch_split(config.batch, processes)

    def draw(count: int, spread: Tensor | float = 1.0) -> Tensor:
        return drawn_poses(count, spread, config, family, generator).to(poses.device)

    def loss() -> Tensor:
        count = config.batch
        which = torch.randint(len(poses), (count,), generator=generator).repeat(2)
        # One view is anywhere, as in the first round; the other is near the pose, as in later ones.
        truth = torch.cat([draw(count), draw(count, 0.5 * torch.rand(count, 1, generator=generator) ** 2)])
        through, own = poses[which] @ invert(truth), torch.rand(2 * count, 1, 1, generator=generator) < 0.3
        # The input's border crops the view. It is usually placed at random, as a new image's border will be.
        frames = torch.where(own.to(poses.device), through, draw(2 * count) @ invert(truth))
        light = (2 * torch.rand(2 * count, 5, generator=generator) - 1).to(poses)
        grain = torch.randn(config.side, config.side, generator=generator).to(poses)
        ours = processes.share(torch.arange(count))
        ours = torch.cat([ours, ours + count])
        views = relit(framed(grey[which[ours]], through[ours], frames[ours], config.side), light[ours], grain)
        return _loss(encoder, encoder.encode(windowed(views)), truth[ours], config)

    def agrees() -> bool:
        which = torch.randint(len(poses), (_CHECK_VIEWS,), generator=generator)
        found = encoded_poses(encoder.eval(), thumbnails[which], poses[which] @ invert(draw(_CHECK_VIEWS)))
        left = _nearest_equivalent(invert(poses[which]) @ found, config.symmetry)
        return bool(distance(left, torch.eye(3, device=left.device)).quantile(0.97) < _CLOSE)

    def done(step: int) -> bool:
        # Every process checks, so that their random generators stay equal. The first one decides.
        return step % _CHECK_EVERY == 0 and processes.on_first(agrees().__bool__)

    train_resumably(encoder, loss, Schedule(config.steps, _RATE), generator, progress, checkpoint, name, done)
    return encoder


def require_batch_split(batch: int, processes: ProcessGroup) -> None:
    """Batch normalisation needs two images in each process."""
    if processes.size > batch // 2:
        raise InputError(f"at most {batch // 2} processes can share this training, not {processes.size}")


def train_resumably(
    encoder: nn.Module,
    loss: Callable[[], Tensor],
    schedule: Schedule,
    generator: torch.Generator,
    progress: Progress,
    checkpoint: Checkpoint,
    name: str,
    done: Callable[[int], bool] = lambda _: False,
) -> None:
    """Train, resuming from the checkpoint's state `name`, then freeze. Once `done`, the learning rate decays."""

    def state() -> State:
        parts = {"encoder": encoder.state_dict(), "optimiser": optimiser.state_dict(), "draws": generator.get_state()}
        return parts | {"step": step, "steps": schedule.steps}

    optimiser, step = torch.optim.AdamW(encoder.parameters(), weight_decay=0.05, fused=True), 0
    if earlier := checkpoint.get(name):
        encoder.load_state_dict(earlier["encoder"])
        optimiser.load_state_dict(earlier["optimiser"])
        generator.set_state(earlier["draws"])
        step, schedule.steps = earlier["step"], earlier["steps"]
    progress.begin("Training the encoder" + (f", from step {step}" if step else ""), schedule.steps - step)
    for _ in descend(encoder, optimiser, loss, schedule, step, checkpoint.processes):
        step += 1
        if done(step):
            schedule.decay_from(step)
        checkpoint.put_if_due(name, state)
        progress.advance()
    checkpoint.put(name, state())
    encoder.requires_grad_(False)


def _loss(encoder: RateEncoder, codes: Tensor, truth: Tensor, config: TrainingConfig) -> Tensor:
    """The training loss. `codes` has two views of each image: all the first views, then all the second."""
    truth = _nearest_equivalent(truth, config.symmetry)
    direction = torch.stack([angle_of(truth).cos(), angle_of(truth).sin()], dim=1)
    # With the true direction put in, a wrong angle does not hide the errors of the other outputs.
    steered = encoder.decode(torch.cat([direction, codes[:, 2:]], dim=1))
    anchor = (codes[:, :2] - direction).norm(dim=1) + 2 * distance(steered, truth)
    (far, near), (truly_far, truly_near) = encoder.decode(codes).chunk(2), truth.chunk(2)
    relative = relative_error(near, far, truly_far @ invert(truly_near))
    unit_length = functional.mse_loss(codes[:, :2].norm(dim=1), torch.ones_like(anchor))
    return anchor.mean() + _RELATIVE * (relative.sqrt() + 0.1 * unit_length)


def _nearest_equivalent(poses: Tensor, symmetry: float | None) -> Tensor:
    """Among the poses that are equivalent for a symmetric subject, the one with the smallest rotation."""
    if symmetry is None:
        return poses
    angles, step = angle_of(poses), math.radians(symmetry)
    return poses @ similarity(-(angles / step).round() * step if step else -angles)
