"""The protocol of a map between the pixel coordinates of two images."""

from __future__ import annotations

from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from congeal.geometry.arrays import Matrix

Grid = tuple[NDArray[np.float32], NDArray[np.float32]]
"""The x and the y coordinates at which to sample an image; (H, W) each."""


class Mapping(Protocol):
    """An invertible map from an input's pixels to an output's. `Transform`, `Deformation`, `VolumeMap` and
    `VolumeTransform` are such maps.

    The resampler, `apply` and the reports work through this protocol, so they serve any kind of map.
    """

    @property
    def matrix(self) -> Matrix:
        """The global part of the map, as a 3x3 matrix. Records store it, and tables show its angle and shift."""

    def apply(self, points: ArrayLike) -> NDArray[np.float64]:
        """Map points (x, y), of shape (..., 2)."""

    def inverse(self) -> Mapping:
        """The map that undoes this one."""

    def sampling_grid(self, columns: ArrayLike, rows: ArrayLike) -> Grid:
        """Where in the input the output's pixels in these columns and rows come from."""

    def __matmul__(self, other: Mapping) -> Mapping:
        """The map that applies `other` first, and then this one."""


def is_projective(mapping: Mapping) -> bool:
    """Whether the matrix is the whole map. Only such a map converts to an array."""
    return hasattr(mapping, "__array__")


def is_affine(mapping: Mapping) -> bool:
    return is_projective(mapping) and mapping.matrix[2].tolist() == [0, 0, 1]


def as_shift(mapping: Mapping) -> Matrix | None:
    """The shift (x, y), if the map does nothing else."""
    is_shift = is_projective(mapping) and mapping.matrix[:, :2].tolist() == [[1, 0], [0, 1], [0, 0]]
    return mapping.matrix[:2, 2] if is_shift else None
