"""Network coordinates, and batches of affine matrices in them. `nn/sampling.py` is the differentiable counterpart.

The origin is the image's centre, y runs down, and one unit is half the longer side on both axes,
so that a rotation does not shear a non-square image.
"""

from functools import cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from congeal.geometry.arrays import Matrix, Size
from congeal.geometry.transform import Transform, centre

Array = NDArray[Any]

_AT_ONCE = 64  # Images in one mosaic. Its height is limited, and far rows would lose digits.


def pixels_from_units(size: Size) -> Transform:
    """The one conversion from network coordinates to the pixels of an image of `size`, (width, height)."""
    return Transform.similarity(zoom=max(size) / 2, shift=centre(size))


@cache
def unit_grid(side: int) -> Array:
    """Every pixel's centre in a square as (x, y, 1), of shape (side, side, 3)."""
    y, x = (2 * np.indices((side, side)) + 1 - side) / side
    return _frozen(np.dstack([x, y, np.ones_like(x)]))


@cache
def disc(side: int, softness: float = 0.15) -> Array:
    """A round window (side, side): 1 inside, falling to 0 over the outer `softness` of the radius."""
    return _frozen(((1 - np.linalg.norm(unit_grid(side)[..., :2], axis=-1)) / softness).clip(0, 1))


def in_pixels(image_from_output: Matrix, image_side: int, side: int) -> Matrix:
    """Matrices (N, 3, 3) between the units of two squares, as matrices (N, 2, 3) between their pixels."""
    half, step = image_side / 2, 2 / side
    pixels_from_image = np.array([[half, 0, half - 0.5], [0, half, half - 0.5]])
    return pixels_from_image @ image_from_output @ [[step, 0, step / 2 - 1], [0, step, step / 2 - 1], [0, 0, 1]]


def sample(images: Array, image_from_output: Matrix, side: int | None = None) -> Array:
    """Sample small float32 squares (N, C, S, S) bilinearly through *backward* maps (N, 3, 3). Outside them is 0.

    They are stacked as one tall mosaic, since the overhead of a call for each plane would dominate.
    """
    count, channels, own = images.shape[:3]
    side = side or own
    moved = np.empty((count, channels, side, side), np.float32)
    rows = (own / 2 * image_from_output[:, :2]).astype(np.float32)
    for start in range(0, count, _AT_ONCE):
        some = slice(start, start + _AT_ONCE)
        x, y = rows[some].swapaxes(0, 1) @ unit_grid(side).reshape(-1, 3).T + np.float32(own / 2 - 0.5)
        y = y.clip(-1, own) + np.arange(len(y), dtype=np.float32)[:, None] * (own + 1)
        mosaic = np.zeros((channels, len(y), own + 1, own), np.float32)
        mosaic[:, :, :own] = images[some].swapaxes(0, 1)
        for channel, planes in enumerate(mosaic):
            moved[some, channel] = cv2.remap(planes.reshape(-1, own), x, y, cv2.INTER_LINEAR).reshape(-1, side, side)
    return moved


def similarity(angle: ArrayLike, zoom: ArrayLike = 1.0, shift: ArrayLike = (0, 0)) -> Matrix:
    """Matrices (..., 3, 3) that rotate by `angle` radians and zoom, then shift by (..., 2)."""
    cos, sin, shift = np.multiply(zoom, np.cos(angle)), np.multiply(zoom, np.sin(angle)), np.asarray(shift)
    matrices = np.zeros((*np.broadcast_shapes(cos.shape, shift.shape[:-1]), 3, 3))
    matrices[..., 0, 0] = matrices[..., 1, 1] = cos
    matrices[..., 0, 1], matrices[..., 1, 0] = -sin, sin
    matrices[..., :2, 2], matrices[..., 2, 2] = shift, 1
    return matrices


def invert(matrices: Matrix) -> Array:
    return np.linalg.inv(matrices)


def angle_of(matrices: Matrix) -> Matrix:
    """Radians of the rotation nearest to each matrix."""
    return np.arctan2(matrices[..., 1, 0] - matrices[..., 0, 1], matrices[..., 0, 0] + matrices[..., 1, 1])


def zoom_of(matrices: Matrix) -> Matrix:
    """The square root of each matrix's change of area."""
    return np.sqrt(np.abs(matrices[..., 0, 0] * matrices[..., 1, 1] - matrices[..., 0, 1] * matrices[..., 1, 0]))


def distance(first: Matrix, second: Matrix) -> Matrix:
    """The root mean square gap, over the unit disc, between where two affine matrices send a point."""
    return np.sqrt((np.square(first - second)[..., :2, :] @ [0.25, 0.25, 1]).sum(-1))


def _frozen(values: Array) -> Array:
    values = values.astype(np.float32)
    values.flags.writeable = False
    return values
