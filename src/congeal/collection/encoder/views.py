"""Augmentation for training: views of images with random warps and lighting."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from congeal.collection.features.limits import PoseFamily
from congeal.nn.sampling import affine, background_of, sample, sample_on_background, similarity, unit_grid


@dataclass(frozen=True)
class Ranges:
    """How far a view may be from its image's pose."""

    angle: float  # In radians.
    zoom: float  # Its logarithm.
    shift: float  # In units.


def drawn_poses(
    count: int, spread: Tensor | float, ranges: Ranges, family: PoseFamily, generator: torch.Generator
) -> Tensor:
    noise = (2 * torch.rand(count, 6, generator=generator) - 1) * spread
    poses = similarity(ranges.angle * noise[:, 0], (ranges.zoom * noise[:, 1]).exp(), ranges.shift * noise[:, 2:4])
    if family != "affine":
        return poses
    stretch, shear = (0.15 * noise[:, 4:]).unbind(1)
    zero = torch.zeros(count)
    return poses @ affine(1 + stretch, shear, zero, shear, 1 - stretch, zero)


def framed(images: Tensor, through: Tensor, frames: Tensor, side: int) -> Tensor:
    """Warp images, and fill with the background value wherever `frames` map outside an image."""
    background, inside = background_of(images), sample(torch.ones_like(images), frames, (side, side), "zeros")
    return background + (sample(images, through, (side, side)) - background) * inside


def with_any_border(images: Tensor, through: Tensor, generator: torch.Generator) -> Tensor:
    """Warp images, each with one of the usual fills outside: streaks, a reflection, black, or its background value."""
    fills = [sample(images, through, padding=padding) for padding in ("border", "reflection", "zeros")]
    fills.append(sample_on_background(images, through))
    chosen = torch.multinomial(torch.tensor([3.0, 1, 1, 1]), len(images), replacement=True, generator=generator)
    return torch.stack(fills)[chosen, torch.arange(len(images))]


def relit(views: Tensor, draws: Tensor, noise: Tensor) -> Tensor:
    """Vary the exposure, the light, the noise and the focus. Otherwise blur would reveal the zoom."""
    side = views.shape[-1]
    ramp = torch.einsum("hwk,nk->nhw", unit_grid(side, side, views)[..., :2], 0.25 * draws[:, :2])[:, None]
    gamma, grain = (0.4 * draws[:, 2, None, None, None]).exp(), 0.03 * draws[:, 3, None, None, None]
    soft = functional.avg_pool2d(views, 3, 1, 1, count_include_pad=False)
    views = views.lerp(soft, 0.7 * draws[:, 4, None, None, None])
    return views.clamp(min=1e-3) ** gamma * (1 + ramp) + grain * noise
