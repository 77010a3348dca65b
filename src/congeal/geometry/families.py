"""The families of transform that a registration can be restricted to."""

from typing import Literal, get_args

import numpy as np

from congeal.geometry.arrays import Matrix

Family = Literal["translation", "rigid", "similarity", "affine", "homography"]
TransformChoice = Literal[Family, "nonrigid"]
"""What a user may ask of a pair or a sequence: a matrix of one family, or a matrix and a deformation."""

FAMILIES: tuple[Family, ...] = get_args(Family)  # Each holds all those before it.
FREEDOMS = {"translation": 2, "rigid": 3, "similarity": 4, "affine": 6, "homography": 8}

SMALL_MOVES = np.array(
    [
        [[0, 0, 1], [0, 0, 0], [0, 0, 0]],
        [[0, 0, 0], [0, 0, 1], [0, 0, 0]],
        [[0, -1, 0], [1, 0, 0], [0, 0, 0]],
        [[1, 0, 0], [0, 1, 0], [0, 0, 0]],
        [[1, 0, 0], [0, -1, 0], [0, 0, 0]],
        [[0, 1, 0], [1, 0, 0], [0, 0, 0]],
        [[0, 0, 0], [0, 0, 0], [1, 0, 0]],
        [[0, 0, 0], [0, 0, 0], [0, 1, 0]],
    ],
    dtype=np.float64,
)
"""Two shifts, a rotation, a zoom, a stretch, a shear and two tilts. A family has the first few."""


def project(matrix: Matrix, points: Matrix) -> Matrix:
    """Points (N, 2) through a matrix. Those at or past its horizon land far away."""
    moved = points @ matrix[:, :2].T + matrix[:, 2]
    return moved[:, :2] / np.maximum(moved[:, 2:], 1e-9)


def flows(points: Matrix, family: Family) -> Matrix:
    """How points (N, 2) move under each of a family's small moves; (N, 2, freedoms)."""
    moves = SMALL_MOVES[: FREEDOMS[family]].transpose(2, 1, 0)
    moved = (points @ moves[:2].reshape(2, -1) + moves[2].ravel()).reshape(len(points), 3, -1)
    return moved[:, :2] - points[..., None] * moved[:, 2:]


def nearest_member(matrix: Matrix, family: Family, points: Matrix) -> Matrix:
    """The transform of a family that moves `points` most like `matrix` does, by least squares."""
    if family == "homography":
        return matrix
    source, target = points.mean(0), (landed := project(matrix, points)).mean(0)
    linear = np.eye(2)
    if family == "affine":
        linear = np.linalg.lstsq(points - source, landed - target)[0].T
    elif family != "translation":
        before, after = (points - source) @ [1, 1j], (landed - target) @ [1, 1j]
        factor = np.vdot(before, after)
        factor /= max(abs(factor if family == "rigid" else np.vdot(before, before)), 1e-300)
        linear = np.array([[factor.real, -factor.imag], [factor.imag, factor.real]])
    return np.vstack([np.c_[linear, target - linear @ source], [0, 0, 1]])


def local_zooms(matrix: Matrix, points: Matrix) -> Matrix:
    """The square root of the change of area at each point; 0 where the map folds or passes its horizon."""
    depth = points @ matrix[2, :2] + matrix[2, 2]
    return np.sqrt(max(np.linalg.det(matrix), 0) / np.maximum(depth, 1e-9) ** 3) * (depth > 1e-9)
