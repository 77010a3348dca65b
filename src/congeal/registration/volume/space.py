"""The real space in which two volumes are matched, and the ways from it to their voxels.

The blocks lie in the smaller volume, which is called the fixed one. A fit's `backward` matrix leads from its real
coordinates to the other's.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from congeal.geometry.arrays import Matrix
from congeal.geometry.families import Family
from congeal.geometry.volume import planar_part, z_part
from congeal.geometry.volume_transform import (
    VolumeTransform,
    VoxelGrid,
    affine,
    in_space,
    inverted,
    moved_points,
    orthogonal_part,
    real_spaces,
)
from congeal.hints import TOLERANCE, Hints
from congeal.notes import Note
from congeal.verdict import Verdict

_SMALLER = 0.7  # The moving volume is the fixed one if it has under this share of the reference's room.


@dataclass(frozen=True, eq=False)
class Space:
    source: VoxelGrid  # Of the moving volume, as it is matched.
    target: VoxelGrid
    stated: tuple[VoxelGrid, VoxelGrid]  # The same two, for the record.
    notes: tuple[Note, ...] = ()  # On what was assumed.
    in_larger: bool = False  # The blocks lie in the other volume than usual.

    @cached_property
    def to_real(self) -> tuple[Matrix, Matrix]:
        """Of the reference and of the moving volume."""
        return real_spaces(self.source, self.target)[::-1]

    @property
    def axes_differ(self) -> bool:
        """Whether the files say that the planes of the two volumes are not parallel, or are stored otherwise."""
        return not np.allclose(orthogonal_part(self.to_real[1][:3, :3]), np.eye(3), atol=0.02)

    @cached_property
    def swapped(self) -> bool:
        """Whether the moving volume is the fixed one."""
        grids = zip(self.to_real, (self.target, self.source), strict=True)
        ours, theirs = (abs(np.linalg.det(to_real)) * math.prod(grid.shape) for to_real, grid in grids)
        return bool(theirs < _SMALLER * ours) != self.in_larger

    def transform(self, matrix: Matrix) -> VolumeTransform:
        """With the grids as their files state them, unless a step had to be assumed."""
        return VolumeTransform(matrix, *self.stated)

    def matrix_of(self, flat: Verdict, *, or_guess: bool = False) -> Matrix | None:
        """The matrix between voxels of a fit that keeps the planes. None if that has no shift along Z."""
        mapping, shift = flat.transform or (flat.best_guess if or_guess else None), z_part(flat.transform)
        if mapping is None or (shift is None and not or_guess):
            return None
        ratio = float(np.linalg.norm(self.to_real[1][:3, 2]) / np.linalg.norm(self.to_real[0][:3, 2]))
        shift = self.target.middle[2] / ratio - self.source.middle[2] if shift is None else shift
        return np.diag([1, 1, ratio, 1]) @ in_space(planar_part(mapping).matrix, shift)

    def matrix(self, backward: Matrix) -> Matrix:
        """From the moving volume's voxels to the reference's."""
        return inverted(self.to_real[0]) @ (backward if self.swapped else inverted(backward)) @ self.to_real[1]

    def backward(self, matrix: Matrix) -> Matrix:
        forward = self.to_real[0] @ matrix @ inverted(self.to_real[1])
        return forward if self.swapped else inverted(forward)

    def within_family(self, backward: Matrix, family: Family, middle: Matrix) -> Matrix:
        """The nearest member of the family. A zoom within the planes is taken to hold along Z too, for a similarity."""
        turn, zoom = orthogonal_part(linear := backward[:3, :3]), math.sqrt(abs(np.linalg.det(linear[:2, :2])))
        linear = {"translation": np.eye(3), "rigid": turn, "similarity": turn * zoom}.get(family, linear)
        return affine(linear, middle, moved_points(backward, middle))

    def is_in_range(self, backward: Matrix, hints: Hints) -> bool:
        """Whether the motion, from where the files put the volumes, is within the user's limits."""
        middle = self.source.middle
        shift = np.linalg.norm(moved_points(self.matrix(backward) - self.matrix(np.eye(4)), middle))
        angle = math.degrees(math.acos(np.clip((np.trace(orthogonal_part(backward[:3, :3])) - 1) / 2, -1, 1)))
        limits = (shift, hints.max_shift), (angle, hints.max_angle)
        return all(most is None or value <= most + TOLERANCE for value, most in limits)

    def mirrored_axis(self, backward: Matrix) -> str:
        """The axis of the moving volume whose reversal leaves the smallest tilt."""
        axes = orthogonal_part(self.to_real[1][:3, :3])
        x, y, z = np.diag(axes.T @ orthogonal_part(backward[:3, :3]) @ axes)
        return "Z" if z < 0 else "X" if x <= y else "Y"

    def overlap(self, matrix: Matrix) -> Matrix:
        """Points that are spread over what both volumes cover, in the reference's voxels."""
        shares = np.indices((7, 7, 7)).reshape(3, -1).T / 6
        small, large = (self.source, self.target)[:: 1 if self.swapped else -1]
        points = shares * small.middle * 2
        others = moved_points(matrix if self.swapped else inverted(matrix), points)
        inside = (np.abs(others - large.middle) <= large.middle + 1).all(1)
        return (others if self.swapped else points)[inside if inside.any() else slice(None)]
