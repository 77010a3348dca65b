"""Features from image gradients. They need no download, and no PyTorch."""

from collections.abc import Callable
from functools import cache
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from congeal.collection.features.base import Features
from congeal.collection.features.thumbnails import Thumbnails
from congeal.geometry.arrays import Matrix
from congeal.geometry.units import Array
from congeal.progress import Progress

Planes = TypeVar("Planes", bound=Any)  # Arrays, or the tensors of a model's PyTorch module.

_FAINT = 0.7  # Edges weaker than this share of the view's typical edge are not normalised to full strength.
_WIDE_RANK = 20  # The wide blur's other singular values are under 1e-4.
_PIXELS_AT_ONCE = 40_000  # So that the intermediate planes stay in the processor's cache.


class Filters(NamedTuple, Generic[Planes]):
    """Filters along one axis, as matrices: at these sizes a product is faster than a convolution."""

    smooth: Planes
    slope: Planes
    halve: Planes
    reduce: Planes  # The two factors of a wide blur.
    expand: Planes


class Gradients(Features):
    """Locally normalised edges: their direction, their orientation without sign, and their strength."""

    name = "gradients"
    colour = False
    rotations = 4
    coarse_side = 48
    fine_side = 96
    iterations = 4
    converged = 0.25
    chance = 0.47

    def describe(self, views: Array) -> Array:
        side = views.shape[-1]
        count = max(_PIXELS_AT_ONCE // side**2, 1)
        batches = (views[start : start + count] for start in range(0, len(views), count))
        return np.concatenate([gradient_maps(batch, filters_for(side), np.stack) for batch in batches])

    def steer(self, maps: Array, angles: Matrix) -> Array:
        rotations = np.zeros((len(maps), 4, 4), np.float32)
        for first, harmonic in (0, angles), (2, 2 * angles):
            rotations[:, first, first] = rotations[:, first + 1, first + 1] = np.cos(harmonic)
            rotations[:, first, first + 1], rotations[:, first + 1, first] = np.sin(harmonic), -np.sin(harmonic)
        maps[:, :4] = (rotations @ maps[:, :4].reshape(len(maps), 4, -1)).reshape(maps[:, :4].shape)
        return maps

    def rotated_copies(self, thumbnails: Thumbnails, progress: Progress) -> Array:
        maps = self.describe(thumbnails.view(thumbnails.upright(), self.coarse_side))
        progress.advance(self.rotations)
        return self.quarter_turns(maps)

    def quarter_turns(self, maps: Array) -> Array:
        """Rotated copies (N, 4, D + 1, h, w) of maps. For gradients those are exact."""
        copies = np.stack([np.rot90(maps, rotation, axes=(2, 3)) for rotation in range(4)], axis=1)
        self.steer(copies.reshape(-1, *maps.shape[1:]), np.tile(np.arange(4) * np.pi / 2, len(maps)))
        return copies


def gradient_maps(views: Planes, filters: Filters[Planes], stack: Callable[..., Planes]) -> Planes:
    """The gradient feature maps of views (N, 2, S, S), in operations that NumPy and PyTorch share."""
    smooth, slope, halve, reduce, expand = filters

    def wide(planes: Planes) -> Planes:
        return expand @ (reduce @ planes @ reduce.T) @ expand.T

    grey = views[:, 0]
    valid = ((smooth @ views[:, 1] @ smooth.T - 0.8) * 5).clip(0, 1)
    dx, dy = smooth @ grey @ slope.T * valid, slope @ grey @ smooth.T * valid
    energy = dx * dx + dy * dy
    typical = energy.sum((1, 2)) / valid.sum((1, 2)).clip(min=1)
    gain = 1 / (abs(wide(energy)) + (_FAINT**2 * typical + 1e-10)[:, None, None]) ** 0.5
    dx, dy = dx * gain, dy * gain
    xx, yy = dx * dx, dy * dy
    strength = (xx + yy + 1e-10) ** 0.5
    around = wide(strength) / (wide(valid) + 1e-3)
    planes = dx, dy, (xx - yy) / strength, 2 * dx * dy / strength, strength - around * valid, valid
    return stack([halve @ plane @ halve.T for plane in planes], 1)


@cache
def filters_for(side: int) -> Filters[Array]:
    places = np.arange(side)
    slope = gaussian(side, places + 0.5, 0.7) - gaussian(side, places - 0.5, 0.7)
    left, values, right = np.linalg.svd(gaussian(side, places, side / 12))
    factors = right[:_WIDE_RANK], (left * values)[:, :_WIDE_RANK]
    return Filters(gaussian(side, places, 0.7), slope, gaussian(side, places[::2] + 0.5, 1.3), *factors)


def gaussian(side: int, centres: Array, sigma: float) -> Array:
    """The matrix of a Gaussian blur along `side` pixels, sampled at `centres`."""
    weights = np.exp(-0.5 * np.square((np.arange(side) - centres[:, None]) / sigma))
    weights *= weights > 1e-4
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


GRADIENTS = Gradients()
