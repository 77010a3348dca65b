"""An affine map between the voxels of two volumes."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from congeal.errors import ImageError, InputError
from congeal.geometry.arrays import Matrix, Pixels
from congeal.geometry.mapping import Grid, Mapping
from congeal.geometry.transform import Transform

Spacing = tuple[float, float, float]
IN_PLANE = np.ix_([0, 1, 3], [0, 1, 3])  # A 3x3 matrix's place within a 4x4 one.
_ON_EDGE = 1e-3  # Of the squared norm. With a smaller determinant, a plane is seen from its edge or from behind.


@dataclass(frozen=True)
class VoxelGrid:
    """A volume's voxels along x, y and z, and what its file says of their size and place."""

    shape: tuple[int, int, int]
    spacing: Spacing | None = None  # In micrometres.
    pose: tuple[float, ...] | None = None  # The first three rows of the matrix from voxels to a scanner's micrometres.
    measured: str = "xyz"  # The axes whose spacing the file gives. Any other is assumed.

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> VoxelGrid:
        values: dict[str, Any] = {name: tuple(data[name]) for name in cls.__match_args__ if name in data}
        return cls(**values | {"measured": data["measured"]})

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    @property
    def middle(self) -> Matrix:
        return (np.array(self.shape) - 1) / 2

    @property
    def corners(self) -> Matrix:
        return np.array(list(np.ndindex(2, 2, 2))) * (np.array(self.shape) - 1.0)

    @property
    def to_real(self) -> Matrix:
        """From voxels to real coordinates: by the pose, or else by the spacing, or else as cubes of side 1."""
        return np.diag([*(self.spacing or (1, 1, 1)), 1.0]) if self.pose is None else pose_matrix(self.pose)

    def seen_through(self, old_from_new: Matrix) -> VoxelGrid:
        """The grid whose voxels a shift or a stretch takes to this one's."""
        factors = np.linalg.norm(old_from_new[:3, :3], axis=0)
        width, height, depth = np.maximum(np.round(self.shape / factors), 1).astype(int).tolist()
        spacing = self.spacing and tuple((factors * self.spacing).tolist())
        return VoxelGrid(
            (width, height, depth), spacing, self.pose and pose_numbers(self.to_real @ old_from_new), self.measured
        )

    def has_other_axes(self, other: VoxelGrid) -> bool:
        """Whether their poses say that they store their axes in another order or direction."""
        if self.pose is None or other.pose is None:
            return False
        turn = orthogonal_part(self.to_real[:3, :3]).T @ orthogonal_part(other.to_real[:3, :3])
        return bool((turn.diagonal() < math.sqrt(0.5)).any())


@dataclass(frozen=True, eq=False)
class VolumeTransform:
    """An affine map from the voxels (x, y, z) of one volume to those of another. `register` makes it.

    Examples:
        >>> stack = data.binary_blobs(48, 0.15, n_dim=3, rng=0).astype(np.uint8)
        >>> result = congeal.register(stack, np.rot90(stack), axes="ZYX", transform="rigid")
        >>> result.transform.apply([5, 10, 20]).round().tolist()
        [5.0, 27.0, 10.0]
    """

    volume_matrix: Matrix
    """The 4x4 matrix, for columns (x, y, z, 1)."""
    source: VoxelGrid
    target: VoxelGrid

    @property
    def keeps_planes(self) -> bool:
        """Whether it moves every plane alike, and only shifts the stack along Z."""
        return not self.volume_matrix[:2, 2].any() and self.volume_matrix[2, :3].tolist() == [0, 0, 1]

    @property
    def planar(self) -> Transform:
        """The motion of the middle plane, seen along Z. If that plane ends on edge or face down, only its shift."""
        linear, middle = self.volume_matrix[:2, :2], self.source.middle
        if self.keeps_planes:
            return Transform(self.volume_matrix[IN_PLANE])
        linear = linear if np.linalg.det(linear) > _ON_EDGE * np.square(self.volume_matrix[:2, :3]).sum() else np.eye(2)
        return Transform(np.c_[linear, self.apply(middle)[:2] - linear @ middle[:2]])

    @property
    def matrix(self) -> Matrix:
        """The 3x3 matrix of `planar`."""
        return self.planar.matrix

    @property
    def shift_z(self) -> float:
        """The planes by which the volume's middle moves along Z."""
        return round(float(self.volume_matrix[2] @ [*self.source.middle, 1] - self.source.middle[2]), 4) + 0.0

    @property
    def spin(self) -> float:
        """The degrees of its clockwise rotation about Z, in real units."""
        turn = orthogonal_part(self._real)
        return math.degrees(math.atan2(turn[1, 0] - turn[0, 1], turn[0, 0] + turn[1, 1]))

    @property
    def tilt(self) -> float:
        """The degrees by which it turns the Z axis, in real units."""
        return math.degrees(math.acos(np.clip(orthogonal_part(self._real)[2, 2], -1, 1)))

    @property
    def zoom(self) -> float:
        """The cube root of its change of volume, in real units."""
        return float(abs(np.linalg.det(self._real)) ** (1 / 3))

    @property
    def _real(self) -> Matrix:
        """The motion from where the files put the volumes, along the reference's axes."""
        source, target = real_spaces(self.source, self.target)
        return (target @ self.volume_matrix @ inverted(source))[:3, :3]

    def apply(self, points: ArrayLike) -> Matrix:
        """Map points.

        Args:
            points: Points (x, y, z) in the input's voxels, of shape (..., 3).

        Returns:
            The points in the output's voxels.

        Raises:
            InputError: The last axis is not of length 3.

        Examples:
            >>> stack = data.binary_blobs(48, 0.15, n_dim=3, rng=0).astype(np.uint8)
            >>> result = congeal.register(stack, np.rot90(stack), axes="ZYX", transform="rigid")
            >>> result.transform.apply(np.zeros((7, 3))).shape
            (7, 3)
        """
        if (values := np.asarray(points, np.float64)).shape[-1:] != (3,):
            raise InputError(f"the motion leaves the planes, so points need x, y and z; their shape is {values.shape}")
        return moved_points(self.volume_matrix, values)

    def inverse(self) -> VolumeTransform:
        """Give the map that undoes this one.

        Returns:
            The map from the output's voxels to the input's.

        Examples:
            >>> stack = data.binary_blobs(48, 0.15, n_dim=3, rng=0).astype(np.uint8)
            >>> result = congeal.register(stack, np.rot90(stack), axes="ZYX", transform="rigid")
            >>> result.transform.inverse().apply([5, 27, 10]).round().tolist()
            [5.0, 10.0, 20.0]
        """
        if self.keeps_planes:  # Rounding must not lead out of them.
            inverse = in_space(self.planar.inverse().matrix, -self.volume_matrix[2, 3])
            return VolumeTransform(inverse, self.target, self.source)
        return VolumeTransform(inverted(self.volume_matrix), self.target, self.source)

    def sampling_grid(self, columns: ArrayLike, rows: ArrayLike) -> Grid:
        """Give the places in the input's middle plane that some pixels of the output show, as seen along Z.

        Args:
            columns: The pixels' x.
            rows: Their y.

        Returns:
            The x and the y coordinates, each of shape (rows, columns).

        Examples:
            >>> stack = data.binary_blobs(48, 0.15, n_dim=3, rng=0).astype(np.uint8)
            >>> result = congeal.register(stack, np.rot90(stack), axes="ZYX", transform="rigid")
            >>> result.transform.sampling_grid([0, 1, 2], [0, 1])[0].shape
            (2, 3)
        """
        return self.planar.sampling_grid(columns, rows)

    def __matmul__(self, other: Mapping) -> VolumeTransform:
        if isinstance(other, VolumeTransform):
            return VolumeTransform(self.volume_matrix @ other.volume_matrix, other.source, self.target)
        first = in_space(other.matrix)
        return replace(self, volume_matrix=self.volume_matrix @ first, source=self.source.seen_through(first))

    def __rmatmul__(self, other: Mapping) -> VolumeTransform:
        then = in_space(other.matrix)
        target = self.target.seen_through(inverted(then))
        return replace(self, volume_matrix=then @ self.volume_matrix, target=target)


def for_storage(transform: VolumeTransform, grid: VoxelGrid) -> VolumeTransform:
    """The transform for a file of the same voxels as its source, which may store them in another order.

    Raises ImageError if the file's axes are others, and its voxels are too.
    """
    if not grid.has_other_axes(transform.source):
        return transform
    reordering = (exact := inverted(transform.source.to_real) @ grid.to_real).round()
    ends = np.ptp(corners := moved_points(reordering, grid.corners), axis=0) + 1
    if not np.allclose(exact, reordering, atol=0.01) or corners.min(0).any() or (ends != transform.source.shape).any():
        raise ImageError(
            "its header puts it elsewhere than the run's input, with other axes; resample it onto that", "size_mismatch"
        )
    return VolumeTransform(transform.volume_matrix @ reordering, grid, transform.target)


def real_spaces(source: VoxelGrid, target: VoxelGrid) -> tuple[Matrix, Matrix]:
    """The matrices from the voxels of two volumes to one space, which has the target's axes and its smallest step.

    Poses count only if both have one.
    """
    posed = source.pose is not None and target.pose is not None
    theirs, ours = ((each if posed else replace(each, pose=None)).to_real for each in (source, target))
    upright = affine(orthogonal_part(ours[:3, :3]).T / np.linalg.norm(ours[:3, :3], axis=0).min(), ours[:3, 3])
    return upright @ theirs, upright @ ours


def in_space(matrix: Matrix, shift_z: float = 0.0) -> Matrix:
    """The 4x4 matrix that moves every plane by an affine 3x3 `matrix`, and the stack by `shift_z`."""
    whole = np.eye(4)
    whole[IN_PLANE], whole[2, 3] = matrix, shift_z
    return whole


def affine(linear: ArrayLike, source: ArrayLike = (0, 0, 0), target: ArrayLike = (0, 0, 0)) -> Matrix:
    """The 4x4 matrix with a `linear` part that takes the point `source` to `target`."""
    whole = np.eye(4)
    whole[:3, :3] = linear
    whole[:3, 3] = np.asarray(target) - whole[:3, :3] @ np.asarray(source)
    return whole


def inverted(matrix: Pixels) -> Matrix:
    return np.linalg.inv(matrix).astype(np.float64, copy=False)


def moved_points(matrix: Matrix, points: Matrix) -> Matrix:
    """Points (..., 3) through an affine 4x4 matrix."""
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def rotation(vector: ArrayLike) -> Matrix:
    """The 3x3 rotation about a vector by its length in radians (Rodrigues' formula)."""
    x, y, z = np.asarray(vector, np.float64).tolist()
    cross, angle = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]]), (x * x + y * y + z * z) ** 0.5
    return np.eye(3) + np.sinc(angle / np.pi) * cross + np.sinc(angle / (2 * np.pi)) ** 2 / 2 * cross @ cross


def orthogonal_part(linear: Matrix) -> Matrix:
    """The rotation or reflection that is nearest to a 3x3 matrix."""
    left, _, right = np.linalg.svd(linear)
    return left @ right


def pose_matrix(pose: tuple[float, ...]) -> Matrix:
    return np.array([*pose, 0, 0, 0, 1.0]).reshape(4, 4)


def pose_numbers(matrix: Matrix) -> tuple[float, ...]:
    return tuple(matrix[:3].ravel().tolist())
