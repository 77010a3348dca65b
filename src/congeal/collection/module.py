"""A model as a PyTorch module: its encoder and the warp, in operations that differentiate, compile and export."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from congeal.collection.features.base import DINOV2
from congeal.collection.features.gradients import gaussian
from congeal.collection.features.tensors import ThumbnailTensors
from congeal.collection.features.thumbnails import LUMA, make_thumbnail
from congeal.collection.model import MIRROR_COST, CommonPose, Model
from congeal.collection.rate.inference import RateNetwork
from congeal.collection.settings import IN_PLACE
from congeal.errors import InputError
from congeal.geometry.units import pixels_from_units
from congeal.image.picture import Picture
from congeal.nn.sampling import affine, invert, sample, sample_on_background, similarity


class Candidates(NamedTuple):
    """Each input in several poses (N, K, C, H, W), and the weight of each pose (N, K)."""

    images: Tensor
    weights: Tensor


class AlignerModule(nn.Module):
    """Aligns float images (N, C, H, W) of any size and normalisation, and gives them back at that size.

    It is frozen, stays in evaluation mode, and rejects nothing. The canvas is fitted within the output,
    and what lies outside an input is filled with the typical value of that input's border.
    Like any module, it starts on the CPU and follows `to`. Its own weights stay in float32 or wider.
    """

    def __init__(self, model: Model, in_place: float = IN_PLACE) -> None:
        super().__init__()
        if not 0 <= in_place < 1:
            raise InputError(f"in_place is a share from 0 to under 1, not {in_place}")
        self._finder = PoseFinder(model, in_place)
        self._canvas = None if isinstance(self._finder.kinds[0], RateNetwork) else model.size
        self.eval()

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode, since batch statistics would make one image's pose depend on the others."""
        return super().train(False)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follow a move to any device, but not to half precision, which would move an image by pixels."""

        def exact(tensor: Tensor) -> Tensor:
            converted = fn(tensor)
            return tensor.to(converted.device) if converted.dtype in (torch.float16, torch.bfloat16) else converted

        return super()._apply(exact, recurse)

    def forward(self, images: Tensor) -> Tensor:
        # The blur of bilinear sampling costs a classifier about half a point of accuracy.
        return sample_on_background(images, self._image_from_output(images), mode="bicubic")

    def candidates(self, images: Tensor, count: int = 3) -> Candidates:
        """Align each image in its likeliest poses, so that a classifier can be averaged over them.

        Args:
            images: Float images (N, C, H, W).
            count: How many poses to give, each at another angle. Only a model of the rate method gives more than one.

        Returns:
            The aligned `images` (N, K, C, H, W), best first, and their `weights` (N, K), which sum to 1 for each input.

        Raises:
            InputError: The images are not floats of that shape, or `count` is under 1.

        Examples:
            >>> aligned, weights = congeal.load("parts.safetensors").module().candidates(torch.rand(2, 1, 64, 64))
            >>> aligned.shape, weights.tolist()
            (torch.Size([2, 1, 1, 64, 64]), [[1.0], [1.0]])
        """
        if count < 1:
            raise InputError(f"count must be at least 1, not {count}")
        canvas_from_output = self._canvas_from_output(images)
        with torch.autocast(images.device.type, enabled=False):
            poses, weights = self._finder.candidates(images, count)
            each_pose = (poses @ canvas_from_output).unbind(1)
        aligned = [sample_on_background(images, each, mode="bicubic") for each in each_pose]
        return Candidates(torch.stack(aligned, dim=1), weights)

    def matrices(self, images: Tensor) -> Tensor:
        """Estimate the transforms without resampling.

        Args:
            images: Float images (N, C, H, W).

        Returns:
            The matrices (N, 3, 3) that take a pixel (x, y, 1) of each input to its output.

        Raises:
            InputError: The images are not floats of that shape.

        Examples:
            >>> congeal.load("parts.safetensors").module().matrices(torch.rand(2, 1, 64, 64)).shape
            torch.Size([2, 3, 3])
        """
        backward = self._image_from_output(images)
        pixels = pixels_matrix(images.shape[-2], images.shape[-1], backward)
        with torch.autocast(images.device.type, enabled=False):
            return pixels @ invert(backward) @ invert(pixels)

    def restore(self, predictions: Tensor, images: Tensor) -> Tensor:
        """Map dense predictions for the aligned images back onto the inputs.

        Args:
            predictions: What a network gave for `module(images)`; (N, K, h, w). It may be coarser than the images.
            images: The inputs (N, C, H, W), before alignment.

        Returns:
            The predictions (N, K, H, W). They are 0 where the aligned image did not show the input.

        Raises:
            InputError: The images are not floats of that shape.

        Examples:
            >>> module, images = congeal.load("parts.safetensors").module(), torch.rand(2, 1, 64, 64)
            >>> module.restore(torch.rand(2, 5, 16, 16), images).shape
            torch.Size([2, 5, 64, 64])
        """
        forward = invert(self._image_from_output(images))
        shape = images.shape[-2], images.shape[-1]
        return sample(nn.functional.interpolate(predictions, shape, mode="bilinear"), forward, shape, "zeros")

    def _image_from_output(self, images: Tensor) -> Tensor:
        canvas_from_output = self._canvas_from_output(images)
        with torch.autocast(images.device.type, enabled=False):  # Half precision would move an image by pixels.
            return self._finder(images, checked=False)[0] @ canvas_from_output

    def _canvas_from_output(self, images: Tensor) -> Tensor:
        if images.ndim != 4 or not images.is_floating_point():
            raise InputError(f"the module takes float images (N, C, H, W), not {images.dtype} {tuple(images.shape)}")
        if self._canvas is None:  # Each image keeps its own frame, whatever its shape.
            return similarity(self._finder.luma.new_zeros(()))
        (height, width), (across, down) = images.shape[-2:], self._canvas
        shrink = min(width / across, height / down) * max(across, down) / max(width, height)
        return similarity(self._finder.luma.new_zeros(()), 1 / shrink)


class PoseFinder(nn.Module):
    """Gives each image's map (N, 3, 3) from the canvas's units to its own, its score, and its verdict."""

    known: Tensor | None
    luma: Tensor
    blurs: Tensor

    def __init__(self, model: Model, in_place: float = 0.0) -> None:
        super().__init__()
        # Users' checkpoints hold the names of this module's weights, so those must not change.
        self.kinds = nn.ModuleList(map(_network_of, model.groups))
        side = max(group.estimator.faster().thumbnail_side for group in model.groups)
        self.side, self.flips, self.family, self.in_place = side, model.flips, model.family, in_place
        self.most_angle = math.radians(180 if model.hints.max_angle is None else model.hints.max_angle)
        self.colour = model.features == DINOV2 and isinstance(self.kinds[0], RateNetwork)
        known = None
        if (hidden := model.ignored if model.marks is None else model.marks.added_to(model.ignored)) is not None:
            plain = Picture(np.zeros((*hidden.shape, 1), np.uint8))
            known = torch.tensor(make_thumbnail(plain, self.side, colour=False, ignored=hidden).planes[1:] > 0.99)
        self.register_buffer("known", None if known is None else known.float())
        self.register_buffer("luma", torch.tensor(LUMA)[:, None, None])
        blurs = [gaussian(self.side, np.arange(self.side), sigma) for sigma in (self.side / 2, 12, 4, 1.5)]
        self.register_buffer("blurs", torch.tensor(np.array(blurs)), persistent=False)
        self.cpu()

    def forward(self, images: Tensor, zoom: Tensor | None = None, *, checked: bool) -> tuple[Tensor, Tensor, Tensor]:
        """Estimate the poses. Rigid ones have the given `zoom`, by default 1. Unless `checked`, all may pass."""
        thumbnails = self._thumbnails(images, zoom)
        checked = checked or self.flips or len(self.kinds) > 1
        answers = []
        for network in self.kinds:
            poses, scores, good = network(thumbnails, checked)
            answers.append((poses @ network.base_from_canvas, scores, good))
        for network in self.kinds if self.flips else ():
            poses, scores, good = network(thumbnails.in_mirror(), checked)
            mirrored = poses @ network.base_from_canvas * poses.new_tensor([[-1], [1], [1]])
            answers.append((mirrored, scores * MIRROR_COST, good))
        poses, scores, good = answers[0]
        for other_poses, other_scores, other_good in answers[1:]:
            better = other_scores > scores
            poses = torch.where(better[:, None, None], other_poses, poses)
            scores, good = scores.maximum(other_scores), (better & other_good) | (~better & good)
        return poses, scores.clamp(0, 1), good

    def candidates(self, images: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Up to `count` poses for each image (N, K, 3, 3), and their weights."""
        if isinstance(network := self.kinds[0], RateNetwork):
            poses, weights = network.candidates(self._thumbnails(images), count)
            return poses @ network.get_buffer("base_from_canvas"), weights
        poses = self(images, checked=False)[0][:, None]
        return poses, torch.ones_like(poses[..., 0, 0])

    def _thumbnails(self, images: Tensor, zoom: Tensor | None = None) -> ThumbnailTensors:
        zoom = self.luma.new_ones(()) if zoom is None else zoom
        planes, zooms = self._thumbnail_planes(images.to(self.luma.dtype)), zoom if self.family == "rigid" else None
        return ThumbnailTensors(planes, self.family, zooms, self.most_angle, self.in_place)

    def _thumbnail_planes(self, images: Tensor) -> Tensor:
        if images.shape[1] != 3:
            light = images.mean(1, keepdim=True)
        else:
            light = images if self.colour else (images * self.luma).sum(1, keepdim=True)
        height, width = (light.new_ones(count).sum() for count in images.shape[-2:])
        step = height.maximum(width) / self.side
        rows, rows_inside = _averaging(images.shape[-2], height, step, self.side)
        columns, columns_inside = _averaging(images.shape[-1], width, step, self.side)
        small, inside = rows @ light @ columns.T, rows_inside[:, None] * columns_inside
        if self.known is not None:
            small, inside = _filled(small, self.known, self.blurs), inside * self.known
        small = small - small.mean((2, 3), keepdim=True)
        small = small * (16 * small.square().mean((1, 2, 3), keepdim=True) + 1e-20).rsqrt()
        return torch.cat([small, inside.expand_as(small[:, :1])], dim=1)


def _network_of(group: CommonPose) -> nn.Module:
    network = copy.deepcopy(group.estimator.network())
    base_from_canvas = group.canvas.from_base.inverse() @ pixels_from_units(group.canvas.size)
    network.register_buffer("base_from_canvas", torch.tensor(base_from_canvas.matrix, dtype=torch.float32))
    return network


def pixels_matrix(height: int, width: int, like: Tensor) -> Tensor:
    """The matrix (3, 3) of `pixels_from_units`, for a size that is dynamic in an exported graph."""
    down, across = like.new_ones(height).sum(), like.new_ones(width).sum()
    half, zero = down.maximum(across) / 2, like.new_zeros(())
    return affine(half, zero, (across - 1) / 2, zero, half, (down - 1) / 2)


def _averaging(count: int, length: Tensor, step: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """A matrix (side, count) that averages `step` pixels into each cell of a centred row, and which are inside."""
    centres = (torch.arange(side, dtype=step.dtype, device=step.device) + (1 - side) / 2) * step + length / 2
    half = step.clamp(min=1) / 2  # Cells that are one pixel wide interpolate.
    held = centres.maximum(half).minimum(length - half)[:, None]
    edges = torch.arange(count, dtype=step.dtype, device=step.device)
    overlap = ((held + half).minimum(edges + 1) - (held - half).maximum(edges)).clamp(min=0)
    return overlap / overlap.sum(1, keepdim=True), ((centres > 0) & (centres < length)).to(step.dtype)


def _filled(small: Tensor, known: Tensor, blurs: Tensor) -> Tensor:
    """Fill what a mask hides smoothly, as `make_thumbnail` does."""
    filled = torch.zeros_like(small)
    for blur in blurs.unbind():
        weight = blur @ known @ blur.T
        filled = torch.where(weight > 0.01, blur @ (small * known) @ blur.T / weight.clamp(min=0.01), filled)
    return torch.where(known > 0, small, filled)
