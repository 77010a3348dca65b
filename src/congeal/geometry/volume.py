"""A map between two Z stacks that keeps their planes, and the parts of any map within the planes and along Z."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from congeal.geometry.arrays import Matrix
from congeal.geometry.mapping import Grid, Mapping, is_affine
from congeal.geometry.transform import global_part
from congeal.geometry.volume_transform import VolumeTransform, in_space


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
    """What a mapping does within each plane, or within the middle one if it leaves the planes."""
    return mapping.planar if isinstance(mapping, VolumeMap | VolumeTransform) else mapping


def z_part(mapping: Mapping | None) -> float | None:
    """The shift of a stack's middle along Z in planes, or None if the mapping acts only within planes."""
    return mapping.shift_z if isinstance(mapping, VolumeMap | VolumeTransform) else None


def leaves_planes(mapping: Mapping | None) -> TypeGuard[VolumeTransform]:
    """Whether a mapping tilts a stack, or stretches it along Z."""
    return isinstance(mapping, VolumeTransform) and not mapping.keeps_planes


def volume_matrix_of(mapping: Mapping | None) -> Matrix | None:
    """The 4x4 matrix of a mapping that moves along Z, if that is the whole map."""
    if isinstance(mapping, VolumeMap) and is_affine(mapping.planar):
        return in_space(mapping.matrix, mapping.shift_z)
    return mapping.volume_matrix if isinstance(mapping, VolumeTransform) else None


def as_guess(mapping: Mapping) -> Mapping:
    """What is kept of a rejected mapping: its matrix, in two dimensions or in three."""
    return mapping if isinstance(mapping, VolumeTransform) else global_part(mapping)


def with_z(planar: Mapping, shift_z: float | None) -> Mapping:
    """The mapping whose `planar_part` and `z_part` are these."""
    return planar if shift_z is None else VolumeMap(planar, shift_z)
