"""Filtering a volume, and reading it between its voxels, by OpenCV's operations on planes."""

import math
from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np

from congeal.geometry.arrays import Matrix, Pixels
from congeal.geometry.interpolation import cubic_weights, for_opencv

_BORDER = 4  # Pixels around each plane: the reach of the widest filter.
_FRACTIONS = 1024  # Of a step along Z, for which the cubic weights are tabulated.


class Sampler:
    """A float volume (Z, H, W) whose planes lie side by side in one image, so that `cv2.remap` can read them all.

    The planes run down its columns. The same grid, on the image less its first rows, then reads the next plane.
    """

    def __init__(self, voxels: Pixels) -> None:
        depth, height, width = voxels.shape
        self._last, self._tall, wide = (width - 1, height - 1, depth - 1), height + 2 * _BORDER, width + 2 * _BORDER
        rows = min(math.ceil(math.sqrt(depth * wide / self._tall)), depth)
        columns = math.ceil(depth / rows)
        sheet = np.empty((rows + 3, self._tall, columns, wide), voxels.dtype)
        for column, row in np.ndindex(columns, rows + 3):
            plane = voxels[min(max(column * rows + row - 1, 0), depth - 1)]
            cv2.copyMakeBorder(plane, *(_BORDER,) * 4, cv2.BORDER_REPLICATE, sheet[row, :, column])
        self._sheet, planes = sheet.reshape(-1, columns * wide), np.arange(depth)
        self._left = (planes // rows * wide + _BORDER).astype(np.float32)
        self._top = (planes % rows * self._tall + _BORDER).astype(np.float32)

    def at(self, points: Sequence[Pixels] | Pixels, method: int = cv2.INTER_LINEAR, *, sharp_z: bool = True) -> Pixels:
        """The values at the places x, y and z, which are float32 arrays of two dimensions. The edge is repeated.

        Along Z, any `method` but the linear one is cubic, unless `sharp_z` is off.
        """
        x, y, z = (each.clip(0, last) for each, last in zip(points, self._last, strict=True))
        below = z.astype(np.intp)
        x += self._left.take(below)
        y += self._top.take(below)
        z = z - np.floor(z)
        x, y = for_opencv((x, y), method)
        if method == cv2.INTER_LINEAR or not sharp_z:
            near, far = (cv2.remap(self._sheet[row * self._tall :], x, y, method) for row in (1, 2))
            return near + (far - near) * z
        fractions, total = (z * _FRACTIONS + 0.5).astype(np.intp), np.zeros(z.shape, self._sheet.dtype)
        for row, weights in enumerate(_weights_along_z(total.dtype.char)):
            total += cv2.remap(self._sheet[row * self._tall :], x, y, method) * weights.take(fractions)
        return total


def grid_through(matrix: Matrix, shape: Sequence[int]) -> list[Pixels]:
    """Where a 4x4 matrix takes the voxels of a box of `shape` (x, y, z). Each coordinate is (Z * H, W)."""
    x, y, z = map(np.arange, shape)
    return [
        ((c * z + d)[:, None] + b * y).reshape(-1, 1).astype(np.float32) + (a * x).astype(np.float32)
        for a, b, c, d in matrix[:3]
    ]


def blurred(voxels: Pixels, sigmas: Sequence[float] | Matrix) -> Pixels:
    """A float volume (Z, H, W) under a Gaussian with those sigmas along x, y and z."""
    x, y, z = (cv2.getGaussianKernel(2 * math.ceil(2.5 * each) + 1, each) for each in sigmas)
    if len(z) > 1:
        voxels = cv2.filter2D(voxels.reshape(len(voxels), -1), -1, z, borderType=cv2.BORDER_REFLECT).reshape(
            voxels.shape
        )
    result = np.empty(voxels.shape, voxels.dtype)
    for plane, target in zip(voxels, result, strict=True):
        cv2.sepFilter2D(plane, -1, x, y, target, borderType=cv2.BORDER_REFLECT)
    return result


def shrunk(voxels: Pixels, shape: Sequence[int]) -> Pixels:
    """A float volume (Z, H, W) reduced edge to edge to a `shape` (x, y, z), by averaging."""
    width, height, depth = shape
    if voxels.shape[1:] != (height, width):
        voxels = np.array([cv2.resize(plane, (width, height), interpolation=cv2.INTER_AREA) for plane in voxels])
    return voxels if depth == len(voxels) else np.tensordot(area_weights(len(voxels), depth), voxels, 1)


def area_weights(count: int, reduced: int) -> Pixels:
    """The share (reduced, count) that each of `count` samples has in each of fewer ones over the same length."""
    edges = np.linspace(0, count, reduced + 1)[:, None] - np.arange(count)
    return (np.diff(edges.clip(0, 1), axis=0) * (reduced / count)).astype(np.float32)


def resizing(shape: Sequence[int] | Matrix, new: Sequence[int] | Matrix) -> Matrix:
    """The 4x4 matrix from the voxels of a volume to those of its `shrunk` copy."""
    matrix = np.diag([*(factors := np.divide(new, shape)), 1])
    matrix[:3, 3] = (factors - 1) / 2
    return matrix


@cache
def _weights_along_z(dtype: str) -> Pixels:
    return np.ascontiguousarray(cubic_weights(np.linspace(0, 1, _FRACTIONS + 1)).T, dtype)
