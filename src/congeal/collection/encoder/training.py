"""Training an encoder on warped copies of a sample, with the RATE loss and with known poses."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from congeal.collection.encoder.checkpoint import Checkpoint, State
from congeal.collection.encoder.network import encoded_poses, new_encoder, windowed
from congeal.collection.features.limits import PoseFamily
from congeal.collection.features.tensors import ThumbnailTensors
from congeal.collection.features.thumbnails import ENCODER_SIDE, SMALL_ENCODER_SIDE
from congeal.errors import InputError
from congeal.nn.rate import RateEncoder, relative_error
from congeal.nn.sampling import (
    affine,
    angle_of,
    distance,
    ground_of,
    invert,
    sample,
    similarity,
    unit_grid,
    zoom_of,
)
from congeal.nn.training import Schedule, descend, seeded
from congeal.progress import Progress

_RATE = 3e-3
_CHECK_EVERY = 50
_CHECK_VIEWS = 128
_CLOSE = 0.08  # In units. Training may end once the poses of nearly all fresh views are this close.


@dataclass(frozen=True)
class TrainingConfig:
    """The augmentation, the loss weights and the length of a training run."""

    angle: float  # The largest rotation of a view, in radians.
    zoom: float  # The logarithm of its largest zoom.
    shift: float  # Its largest shift, in units.
    anchor: float  # The weight of the given poses beside the paper's loss.
    relative: float  # The weight of the paper's loss.
    steps: int  # At most.
    symmetry: float | None = None
    side: int = ENCODER_SIDE  # Pixels across a view.
    batch: int = 24  # Images a step, each seen twice.


def template_config(poses: Tensor, symmetry: float | None) -> TrainingConfig:
    """For learning a template's poses at any angle, and at somewhat larger zooms and shifts than the sample has."""
    zoom = float(zoom_of(poses).log().abs().quantile(0.95)) + 0.15
    shift = float(poses[:, :2, 2].abs().quantile(0.95)) + 0.12
    return TrainingConfig(math.pi, zoom, shift, anchor=1.0, relative=0.1, steps=1000, symmetry=symmetry)


def rate_config(images: int, side: int) -> TrainingConfig:
    """For the paper's loss. A weak anchor to the inputs' own poses keeps each kind from drifting."""
    steps, batch = min(600 + 2 * images, 3000), 48 if side == SMALL_ENCODER_SIDE else 24
    return TrainingConfig(math.radians(30), 0.25, 0.45, anchor=0.03, relative=1.0, steps=steps, side=side, batch=batch)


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
    if processes.size > config.batch // 2:
        raise InputError(f"at most {config.batch // 2} processes can share this training, not {processes.size}")

    def draw(count: int, spread: Tensor | float = 1.0) -> Tensor:
        return _draw(count, spread, config, family, generator).to(poses.device)

    def loss() -> Tensor:
        count = config.batch
        which = torch.randint(len(poses), (count,), generator=generator).repeat(2)
        # One view is anywhere, as in the first round; the other is near the pose, as in later ones.
        truth = torch.cat([draw(count), draw(count, 0.5 * torch.rand(count, 1, generator=generator) ** 2)])
        through, own = poses[which] @ invert(truth), torch.rand(2 * count, 1, 1, generator=generator) < 0.3
        # The input's frame cuts the view. Mostly it lies somewhere else than this image's does, as a new image's will.
        frames = torch.where(own.to(poses.device), through, draw(2 * count) @ invert(truth))
        light = (2 * torch.rand(2 * count, 5, generator=generator) - 1).to(poses)
        grain = torch.randn(config.side, config.side, generator=generator).to(poses)
        ours = processes.share(torch.arange(count))
        ours = torch.cat([ours, ours + count])
        views = _relit(_framed(grey[which[ours]], through[ours], frames[ours], config.side), light[ours], grain)
        return _loss(encoder, encoder.encode(windowed(views)), truth[ours], config)

    def agrees() -> bool:
        which = torch.randint(len(poses), (_CHECK_VIEWS,), generator=generator)
        found = encoded_poses(encoder.eval(), thumbnails[which], poses[which] @ invert(draw(_CHECK_VIEWS)))
        left = _nearest_equivalent(invert(poses[which]) @ found, config.symmetry)
        return bool(distance(left, torch.eye(3, device=left.device)).quantile(0.97) < _CLOSE)

    def state() -> State:
        parts = {"encoder": encoder.state_dict(), "optimiser": optimiser.state_dict(), "draws": generator.get_state()}
        return parts | {"step": step, "steps": schedule.steps}

    schedule, step = Schedule(config.steps, _RATE), 0
    optimiser = torch.optim.AdamW(encoder.parameters(), weight_decay=0.05, fused=True)
    if earlier := checkpoint.get(name):
        encoder.load_state_dict(earlier["encoder"])
        optimiser.load_state_dict(earlier["optimiser"])
        generator.set_state(earlier["draws"])
        step, schedule.steps = earlier["step"], earlier["steps"]
    progress.begin("Training the encoder" + (f", from step {step}" if step else ""), schedule.steps - step)
    for _ in descend(encoder, optimiser, loss, schedule, step, processes):
        step += 1
        # Every process checks, so that their random generators stay equal. The first one decides.
        if step % _CHECK_EVERY == 0 and config.anchor >= config.relative and processes.on_first(agrees().__bool__):
            schedule.cool_from(step)
        checkpoint.put_if_due(name, state)
        progress.advance()
    checkpoint.put(name, state())
    return encoder.requires_grad_(False)


def _loss(encoder: RateEncoder, codes: Tensor, truth: Tensor, config: TrainingConfig) -> Tensor:
    """For two views of each image, the second views after all the first."""
    truth = _nearest_equivalent(truth, config.symmetry)
    direction = torch.stack([angle_of(truth).cos(), angle_of(truth).sin()], dim=1)
    # With the true direction put in, a wrong angle does not hide the errors of the other outputs.
    steered = encoder.decode(torch.cat([direction, codes[:, 2:]], dim=1))
    anchor = (codes[:, :2] - direction).norm(dim=1) + 2 * distance(steered, truth)
    (far, near), (truly_far, truly_near) = encoder.decode(codes).chunk(2), truth.chunk(2)
    relative = relative_error(near, far, truly_far @ invert(truly_near))
    unit_length = functional.mse_loss(codes[:, :2].norm(dim=1), torch.ones_like(anchor))
    return config.anchor * anchor.mean() + config.relative * (relative.sqrt() + 0.1 * unit_length)


def _nearest_equivalent(poses: Tensor, symmetry: float | None) -> Tensor:
    """Among the poses that are equivalent for a symmetric subject, the one with the smallest rotation."""
    if symmetry is None:
        return poses
    angles, step = angle_of(poses), math.radians(symmetry)
    return poses @ similarity(-(angles / step).round() * step if step else -angles)


def _draw(
    count: int, spread: Tensor | float, config: TrainingConfig, family: PoseFamily, generator: torch.Generator
) -> Tensor:
    noise = (2 * torch.rand(count, 6, generator=generator) - 1) * spread
    poses = similarity(config.angle * noise[:, 0], (config.zoom * noise[:, 1]).exp(), config.shift * noise[:, 2:4])
    if family != "affine":
        return poses
    stretch, shear = (0.15 * noise[:, 4:]).unbind(1)
    zero = torch.zeros(count)
    return poses @ affine(1 + stretch, shear, zero, shear, 1 - stretch, zero)


def _framed(images: Tensor, through: Tensor, frames: Tensor, side: int) -> Tensor:
    """Views of images, with plain ground where `frames` look past an image's edge."""
    ground, inside = ground_of(images), sample(torch.ones_like(images), frames, (side, side), "zeros")
    return ground + (sample(images, through, (side, side)) - ground) * inside


def _relit(views: Tensor, draws: Tensor, noise: Tensor) -> Tensor:
    """Vary the exposure, the light, the noise and the focus. Otherwise blur would reveal the zoom."""
    side = views.shape[-1]
    ramp = torch.einsum("hwk,nk->nhw", unit_grid(side, side, views)[..., :2], 0.25 * draws[:, :2])[:, None]
    gamma, grain = (0.4 * draws[:, 2, None, None, None]).exp(), 0.03 * draws[:, 3, None, None, None]
    soft = functional.avg_pool2d(views, 3, 1, 1, count_include_pad=False)
    views = views.lerp(soft, 0.7 * draws[:, 4, None, None, None])
    return views.clamp(min=1e-3) ** gamma * (1 + ramp) + grain * noise
