"""A map between two Z stacks."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from congeal.geometry.arrays import Matrix
from congeal.geometry.mapping import Grid, Mapping


@dataclass(frozen=True)
class VolumeMap:
    """A `Mapping` that moves every plane by `planar`, and the whole stack by `shift_z` planes."""

    planar: Mapping
    shift_z: float

    @property
    def matrix(self) -> Matrix:
        return self.planar.matrix

    def apply(self, points: ArrayLike) -> Matrix:
        """Map points (x, y) or (x, y, z)."""
        values = np.asarray(points, np.float64)
        return np.concatenate([self.planar.apply(values[..., :2]), values[..., 2:] + self.shift_z], axis=-1)

    def inverse(self) -> VolumeMap:
        return VolumeMap(self.planar.inverse(), 0.0 - self.shift_z)

    def sampling_grid(self, columns: ArrayLike, rows: ArrayLike) -> Grid:
        return self.planar.sampling_grid(columns, rows)

    def __matmul__(self, other: Mapping) -> VolumeMap:
        return VolumeMap(self.planar @ planar_part(other), self.shift_z + (z_part(other) or 0))

    def __rmatmul__(self, other: Mapping) -> VolumeMap:
        return replace(self, planar=other @ self.planar)


def planar_part(mapping: Mapping) -> Mapping:
    """What a mapping does within each plane."""
    return mapping.planar if isinstance(mapping, VolumeMap) else mapping


def z_part(mapping: Mapping | None) -> float | None:
    """A mapping's shift along Z in planes, or None if it acts only within planes."""
    return mapping.shift_z if isinstance(mapping, VolumeMap) else None


def with_z(planar: Mapping, shift_z: float | None) -> Mapping:
    """The mapping whose `planar_part` and `z_part` are these."""
    return planar if shift_z is None else VolumeMap(planar, shift_z)
