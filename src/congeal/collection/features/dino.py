"""Features from a frozen DINOv2, which match parts of different objects of one kind."""

from __future__ import annotations

import hashlib
import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from congeal.collection.features.base import DINOV2, Features
from congeal.collection.features.tensors import on
from congeal.collection.features.thumbnails import Thumbnails
from congeal.collection.features.vit import PATCH, VisionTransformer
from congeal.errors import InputError
from congeal.geometry.units import Array, similarity
from congeal.nn import hub
from congeal.nn.devices import choose_device, has_bfloat16
from congeal.parallel import in_parallel, one_torch_thread
from congeal.progress import log

BACKBONE = "facebook/dinov2-small"
REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"  # Pinned, since stored models depend on it.

_WEIGHTS = "model.safetensors"
_MIDDLE = 9  # Layers, of 12. Later layers recognise objects better, but locate their parts less exactly.
_COMPONENTS = 32
_POSITION_COMPONENTS = 6
_CALIBRATION_VIEWS = 48
_EMBEDDING_SIDE = 12 * PATCH
_PIXELS_AT_ONCE, _PIXELS_ON_A_GPU = 120_000, 2_000_000
_IMAGENET_MEAN, _IMAGENET_SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_loading = threading.Lock()


@dataclass(frozen=True, eq=False)
class Dino(Features):
    """DINOv2's patch tokens, reduced to the directions in which one collection varies."""

    mean: Array
    projection: Array
    weights_sha256: str
    device: str

    name = DINOV2
    colour = True
    rotations = 8
    coarse_side = 8 * PATCH
    fine_side = 12 * PATCH
    iterations = 2
    converged = PATCH / 3
    chance = 0.4

    @classmethod
    def calibrated(cls, thumbnails: Thumbnails, generator: np.random.Generator, device: str) -> Dino:
        """Learn the reduction from random crops, in which position does not predict content."""
        draw = generator.random((_CALIBRATION_VIEWS, 4))
        crops = similarity(2 * math.pi * draw[:, 0], 0.5 + 0.5 * draw[:, 1], 1.2 * draw[:, 2:] - 0.6)
        which = np.arange(_CALIBRATION_VIEWS) % len(thumbnails)
        views = on(choose_device(device), thumbnails[which].view(crops, cls.coarse_side, colour=True))
        tokens = _middle_tokens(views)
        usable = functional.avg_pool2d(views[:, -1], PATCH).flatten(1) > 0.5
        mean = tokens[usable].mean(0)
        position = torch.linalg.svd(tokens.mean(0) - tokens.mean((0, 1))).Vh[:_POSITION_COMPONENTS]
        without_position = torch.eye(len(mean), device=mean.device) - position.T @ position
        variances, axes = torch.linalg.eigh(((tokens[usable] - mean) @ without_position).T.cov())
        # Only half-whitened: full whitening would give the weakest directions as much weight as the strongest.
        half_whitened = axes[:, -_COMPONENTS:] / variances[-_COMPONENTS:].clamp(min=1e-8) ** 0.25
        return cls(
            mean.numpy(force=True), (without_position @ half_whitened).numpy(force=True), weights_sha256(), device
        )

    def describe(self, views: Array) -> Array:
        require_weights(self.weights_sha256)
        cells = views.shape[-1] // PATCH
        shown, mean, projection = (on(choose_device(self.device), each) for each in (views, self.mean, self.projection))
        reduced = functional.normalize((_middle_tokens(shown) - mean) @ projection, dim=-1)
        # Twice as many cells as patches, so that searches and gradients resolve positions between patches.
        maps = functional.interpolate(reduced.mT.unflatten(2, (cells, cells)), scale_factor=2, mode="bilinear")
        valid = functional.avg_pool2d(shown[:, -1:], PATCH // 2)
        return torch.cat([maps * valid, valid], dim=1).contiguous().numpy(force=True)


class Tokens(NamedTuple):
    """DINOv2's outputs for a batch of views."""

    middle: Tensor  # (N, patches, 384)
    last: Tensor  # (N, patches, 384)
    embedding: Tensor  # (N, 384): the class token, of length 1.


def all_tokens(views: Tensor) -> Tokens:
    middle, last = _layers(views, (_MIDDLE, 12))
    return Tokens(middle[:, 1:], last[:, 1:], functional.normalize(last[:, 0], dim=1))


def embeddings(thumbnails: Thumbnails, device: str) -> Array:
    """Each image's embedding; (N, 384), of length 1."""
    views = thumbnails.view(thumbnails.upright(), _EMBEDDING_SIDE, colour=True)
    return all_tokens(on(choose_device(device), views)).embedding.numpy(force=True)


def layer_tokens(image: Array, device: str, depths: tuple[int, ...] = (_MIDDLE, 12)) -> Array:
    """Some layers' tokens (depths, patches, 384) for an RGB image (H, W, 3) from 0 to 1."""
    view = on(choose_device(device), image).permute(2, 0, 1)[None]
    return _layers(view, depths)[:, 0, 1:].numpy(force=True)


def weights_sha256() -> str:
    with _loading:
        return _weights()[1]


def stored_backbone(sha256: str) -> dict[str, str]:
    """The entry in a model file that identifies the weights it was fitted with."""
    return {"name": BACKBONE, "revision": REVISION, "sha256": sha256}


def require_weights(sha256: str) -> None:
    """Raise InputError unless these are the weights that a model was fitted with."""
    if weights_sha256() != sha256:
        raise InputError(f"this model was fitted with other weights of {BACKBONE}; fit it again")


def _middle_tokens(views: Tensor) -> Tensor:
    return _layers(views, (_MIDDLE,))[0][:, 1:]


def _layers(views: Tensor, depths: tuple[int, ...]) -> Tensor:
    """Normalised tokens (depths, N, 1 + patches, 384). Layers past the deepest are not run."""
    network = backbone(views.device)
    mean, spread = (views.new_tensor(values)[:, None, None] for values in (_IMAGENET_MEAN, _IMAGENET_SPREAD))

    def layers(batch: Tensor) -> Tensor:
        return torch.stack(network.layers((batch[:, :3] - mean) / spread, depths))

    return in_batches(layers, views, dim=1)


def in_batches(network: Callable[[Tensor], Tensor], views: Tensor, dim: int = 0) -> Tensor:
    """Run a network without gradients on a few views at a time, and join its outputs along `dim`."""
    pairs = math.ceil(views[:, 0].numel() / (2 * (_PIXELS_AT_ONCE if views.is_cpu else _PIXELS_ON_A_GPU)))
    batches = views.tensor_split(min(2 * pairs, len(views)))  # Equal, and even in number, so that no core waits.
    # On a CPU, a thread for each batch is half as fast again as all threads on one batch.
    workers = threads if views.is_cpu and len(batches) >= (threads := torch.get_num_threads()) else 1

    @torch.no_grad()
    def run(batch: Tensor) -> Tensor:
        if workers > 1:
            one_torch_thread()
        return network(batch)

    return torch.cat(list(in_parallel(run, batches, workers)), dim)


def backbone(device: torch.device) -> VisionTransformer:
    """The one copy of the network on a device."""
    with _loading:
        return _backbone(device)


@cache
def _weights() -> tuple[Path, str]:
    """The file of weights, and its hash. It is downloaded only if it is not cached."""
    if (path := hub.cached(BACKBONE, _WEIGHTS, REVISION)) is None:
        log.warning("Fetching %s (88 MB) from huggingface.co; it is kept for later runs.", BACKBONE)
        path = hub.download(BACKBONE, _WEIGHTS, REVISION)
    with path.open("rb") as file:
        return path, hashlib.file_digest(file, "sha256").hexdigest()


@cache
def _backbone(device: torch.device) -> VisionTransformer:
    return VisionTransformer(_weights()[0], device, torch.bfloat16 if has_bfloat16(device) else torch.float32)
