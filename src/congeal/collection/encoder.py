"""The RATE encoder that finds a pose in a few forward passes, and how it is trained."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from congeal.collection.matching import Family
from congeal.collection.thumbnails import Thumbnails
from congeal.nn.matrices import AffineMatrix
from congeal.nn.rate import RateEncoder, recur, relative_error
from congeal.nn.sampling import (
    affine,
    angle_of,
    disc,
    distance,
    ground_of,
    invert,
    sample,
    sample_on_ground,
    similarity,
    unit_grid,
    zoom_of,
)
from congeal.nn.training import Schedule, descend, seeded
from congeal.progress import Progress

SIDE, SMALL_SIDE = 64, 32
ROUNDS = 3

_RATE = 3e-3
_CHECK_EVERY = 50
_CHECK_VIEWS = 128
_CLOSE = 0.08  # In units. Training may end once the poses of nearly all fresh views are this close.


@dataclass(frozen=True)
class Lesson:
    """What an encoder is asked to learn."""

    angle: float  # Views are turned by up to this many radians,
    zoom: float  # zoomed by up to this logarithm,
    shift: float  # and shifted by up to this many units.
    anchor: float  # The weight of the given poses beside the paper's loss.
    relative: float  # The weight of the paper's loss.
    steps: int  # At most.
    symmetry: float | None = None
    side: int = SIDE  # Pixels across a view.
    batch: int = 24  # Images a step, each seen twice.


def template_lesson(poses: Tensor, symmetry: float | None) -> Lesson:
    """Follow a template's poses at any angle, and somewhat past the zooms and shifts that the sample shows."""
    zoom = float(zoom_of(poses).log().abs().quantile(0.95)) + 0.15
    shift = float(poses[:, :2, 2].abs().quantile(0.95)) + 0.12
    return Lesson(math.pi, zoom, shift, anchor=1.0, relative=0.1, steps=1000, symmetry=symmetry)


def rate_lesson(images: int, side: int) -> Lesson:
    """The paper's loss. The faint anchor to the inputs as they are only keeps each kind from drifting."""
    steps, batch = min(600 + 2 * images, 3000), 48 if side == SMALL_SIDE else 24
    return Lesson(math.radians(30), 0.25, 0.45, anchor=0.03, relative=1.0, steps=steps, side=side, batch=batch)


def new_encoder(family: Family, side: int) -> RateEncoder:
    """An untrained encoder. Rigid poses get their known zoom afterwards, but the view may still need one."""
    matrix = AffineMatrix("TRSK") if family == "affine" else AffineMatrix("TRS", isotropic=True)
    return RateEncoder(side, 1, matrix, batch_norm=True, direction=True)


def estimate(encoder: RateEncoder, thumbnails: Thumbnails, start: Tensor | None = None) -> Tensor:
    """Poses (N, 3, 3) by recurrent inference, from the images as they are or as `start` shows them."""
    grey = thumbnails.level(encoder.shape[0])[:, :1]
    start = thumbnails.upright() if start is None else start
    return recur(encoder, lambda poses: _windowed(sample_on_ground(grey, poses, encoder.shape)), start, ROUNDS)


def train(
    thumbnails: Thumbnails,
    poses: Tensor,
    family: Family,
    lesson: Lesson,
    generator: torch.Generator,
    progress: Progress,
) -> RateEncoder:
    """Teach a new encoder on two warped, relit views of each image, so that no border gives a pose away."""
    with seeded(generator):
        encoder = new_encoder(family, lesson.side).to(poses.device)
    grey = thumbnails.level(lesson.side)[:, :1]

    def draw(count: int, spread: Tensor | float = 1.0) -> Tensor:
        return _draw(count, spread, lesson, family, generator).to(poses.device)

    def loss() -> Tensor:
        which = torch.randint(len(poses), (lesson.batch,), generator=generator).repeat(2)
        # One view is anywhere, as in the first round; the other is near the pose, as in later ones.
        truth = torch.cat([draw(lesson.batch), draw(lesson.batch, 0.5 * torch.rand(lesson.batch, 1, generator=generator) ** 2)])
        through, own = poses[which] @ invert(truth), torch.rand(2 * lesson.batch, 1, 1, generator=generator) < 0.3
        # The input's frame cuts the view. Mostly it lies somewhere else than this image's does, as a new image's will.
        frames = torch.where(own.to(poses.device), through, draw(2 * lesson.batch) @ invert(truth))
        views = _framed(grey[which], through, frames, lesson.side)
        codes = encoder.encode(_windowed(_relit(views, generator)))
        truth = _nearest_equivalent(truth, lesson.symmetry)
        direction = torch.stack([angle_of(truth).cos(), angle_of(truth).sin()], dim=1)
        # With the true direction put in, a wrong angle does not drown what the other outputs get wrong.
        steered = encoder.decode(torch.cat([direction, codes[:, 2:]], dim=1))
        anchor = (codes[:, :2] - direction).norm(dim=1) + 2 * distance(steered, truth)
        far, near = encoder.decode(codes).chunk(2)
        relative = relative_error(near, far, truth[:lesson.batch] @ invert(truth[lesson.batch:]))
        unit_length = functional.mse_loss(codes[:, :2].norm(dim=1), torch.ones_like(anchor))
        return lesson.anchor * anchor.mean() + lesson.relative * (relative.sqrt() + 0.1 * unit_length)

    def agrees() -> bool:
        which = torch.randint(len(poses), (_CHECK_VIEWS,), generator=generator)
        found = estimate(encoder.eval(), thumbnails[which], poses[which] @ invert(draw(_CHECK_VIEWS)))
        left = _nearest_equivalent(invert(poses[which]) @ found, lesson.symmetry)
        return bool(distance(left, torch.eye(3, device=left.device)).quantile(0.97) < _CLOSE)

    schedule = Schedule(lesson.steps, _RATE)
    progress.begin("Training the encoder", schedule.steps)
    optimiser = torch.optim.AdamW(encoder.parameters(), weight_decay=0.05, fused=True)
    for step, _ in descend(encoder, optimiser, loss, schedule):
        if step % _CHECK_EVERY == 0 and lesson.anchor >= lesson.relative and agrees():
            schedule.cool_from(step)
        progress.advance()
    return encoder.requires_grad_(False)


def _draw(count: int, spread: Tensor | float, lesson: Lesson, family: Family, generator: torch.Generator) -> Tensor:
    noise = (2 * torch.rand(count, 6, generator=generator) - 1) * spread
    poses = similarity(lesson.angle * noise[:, 0], (lesson.zoom * noise[:, 1]).exp(), lesson.shift * noise[:, 2:4])
    if family != "affine":
        return poses
    stretch, shear = (0.15 * noise[:, 4:]).unbind(1)
    zero = torch.zeros(count)
    return poses @ affine(1 + stretch, shear, zero, shear, 1 - stretch, zero)


def _nearest_equivalent(poses: Tensor, symmetry: float | None) -> Tensor:
    """Of the poses that a symmetric subject cannot tell apart, the least turned."""
    if symmetry is None:
        return poses
    angles, step = angle_of(poses), math.radians(symmetry)
    return poses @ similarity(-(angles / step).round() * step if step else -angles)


def _framed(images: Tensor, through: Tensor, frames: Tensor, side: int) -> Tensor:
    """Views of images, with plain ground where `frames` look past an image's edge."""
    ground, inside = ground_of(images), sample(torch.ones_like(images), frames, (side, side), "zeros")
    return ground + (sample(images, through, (side, side)) - ground) * inside


def _windowed(views: Tensor) -> Tensor:
    """Standardised under a round window, which looks the same at every angle."""
    window = disc(views.shape[-1], views)
    centred = (views - (views * window).sum((2, 3), keepdim=True) / window.sum()) * window
    return centred * (centred.square().mean((2, 3), keepdim=True) + 1e-5).rsqrt()


def _relit(views: Tensor, generator: torch.Generator) -> Tensor:
    """Another exposure, a gradient of light, noise, and another focus, or blur would give the zoom away."""
    side, draws = views.shape[-1], (2 * torch.rand(len(views), 5, generator=generator) - 1).to(views)
    ramp = torch.einsum("hwk,nk->nhw", unit_grid(side, side, views)[..., :2], 0.25 * draws[:, :2])[:, None]
    gamma, grain = (0.4 * draws[:, 2, None, None, None]).exp(), 0.03 * draws[:, 3, None, None, None]
    noise = torch.randn(1, 1, side, side, generator=generator).to(views)
    soft = functional.avg_pool2d(views, 3, 1, 1, count_include_pad=False)
    views = views.lerp(soft, 0.7 * draws[:, 4, None, None, None])
    return views.clamp(min=1e-3) ** gamma * (1 + ramp) + grain * noise
