"""Uniform cubic B-splines of a displacement, in grid units: control points lie one unit apart.

Control points (rows, columns, 2) describe the rectangle from (0, 0) to (columns - 3, rows - 3). Outside it, the
displacement is that of the nearest point inside.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from congeal.geometry.arrays import Mask, Matrix

_CUBICS = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6  # Weights, by powers of t.
_SLOPES = np.diag([1.0, 2, 3], 1) @ _CUBICS
_LEAST_ROOM = 0.15  # A deformation may compress a length to this share. Less makes its inverse ill-conditioned.
_MOST_RELAXATIONS = 200
_MOST_NEWTON_STEPS = 60
_SOLVED = 1e-9


def basis(positions: Matrix, count: int) -> Matrix:
    """The weight (N, count) of each control point along one axis, at each position."""
    first, powers = _spans(positions, count)
    weights = np.zeros((len(positions), count))
    np.put_along_axis(weights, first[:, None] + np.arange(4), powers @ _CUBICS, axis=1)
    return weights


def displacements(controls: Matrix, points: Matrix) -> Matrix:
    """The displacement (N, 2) at points (N, 2)."""
    near, across, down = _neighbourhoods(controls, points)
    return _blended(near, across @ _CUBICS, down @ _CUBICS)


def origins(controls: Matrix, points: Matrix) -> Matrix:
    """The points (N, 2) that the displacement takes to the given ones, by Newton's method with backtracking."""
    found = points - displacements(controls, points)
    misses, strides = found + displacements(controls, found) - points, np.ones((len(points), 1))
    for _ in range(_MOST_NEWTON_STEPS):
        lengths = np.hypot(*misses.T)
        if not len(left := np.flatnonzero(lengths > _SOLVED)):
            break
        steps = np.linalg.solve(_jacobians(controls, found[left]), misses[left, :, None])[..., 0]
        tried = found[left] - strides[left] * steps
        missed = tried + displacements(controls, tried) - points[left]
        better = np.hypot(*missed.T) < lengths[left]
        found[left[better]], misses[left[better]] = tried[better], missed[better]
        strides[left] = np.where(better[:, None], 1, strides[left] / 2)
    return found


def may_fold(controls: Matrix) -> bool:
    """Whether the map may fold. False guarantees that it is one to one."""
    return bool(not np.isfinite(controls).all() or _least_room(controls) < _LEAST_ROOM / 2)


def unfolded(controls: Matrix) -> Matrix:
    """The control points, smoothed where they could fold the map, and unchanged elsewhere."""
    for _ in range(_MOST_RELAXATIONS):
        if _least_room(controls) >= _LEAST_ROOM:
            return controls
        cramped = _cramped(controls)
        padded = np.pad(controls, ((1, 1), (1, 1), (0, 0)), mode="edge")
        around = (padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]) / 4
        controls = np.where(cramped[..., None], (controls + around) / 2, controls)
    return controls * min((1 - _LEAST_ROOM) / (1 - _least_room(controls)), 1)


def _least_room(controls: Matrix) -> float:
    return float(min(room.min() for room in _room(controls)))


def _room(controls: Matrix) -> tuple[Matrix, Matrix]:
    """The margin by which each step to the next control point, across and down, is within 45 degrees of its axis.

    The Jacobian's columns are weighted means of those steps, so positive margins make it diagonally dominant.
    """
    across, down = controls[:, 1:] - controls[:, :-1], controls[1:] - controls[:-1]
    return 1 + across[..., 0] - np.abs(across[..., 1]), 1 + down[..., 1] - np.abs(down[..., 0])


def _cramped(controls: Matrix) -> Mask:
    """The control points at either end of a step whose margin is too small."""
    across, down = (room < _LEAST_ROOM for room in _room(controls))
    across, down = np.pad(across, ((0, 0), (1, 1))), np.pad(down, ((1, 1), (0, 0)))
    return across[:, 1:] | across[:, :-1] | down[1:] | down[:-1]


def _spans(positions: Matrix, count: int) -> tuple[NDArray[np.intp], Matrix]:
    """The first of the four control points around each position, and the powers (N, 4) of its place between them."""
    inside = np.nan_to_num(positions).clip(0, count - 3)
    first = np.minimum(inside.astype(np.intp), count - 4)
    return first, np.vander(inside - first, 4, increasing=True)


def _neighbourhoods(controls: Matrix, points: Matrix) -> tuple[Matrix, Matrix, Matrix]:
    """Each point's control points (N, 2, 4, 4), and its powers across and down."""
    (column, across), (row, down) = _spans(points[:, 0], controls.shape[1]), _spans(points[:, 1], len(controls))
    return sliding_window_view(controls, (4, 4), axis=(0, 1))[row, column], across, down


def _blended(near: Matrix, across: Matrix, down: Matrix) -> Matrix:
    return np.einsum("nay,ny->na", np.einsum("nayx,nx->nay", near, across), down)


def _jacobians(controls: Matrix, points: Matrix) -> Matrix:
    near, across, down = _neighbourhoods(controls, points)
    slopes = _blended(near, across @ _SLOPES, down @ _CUBICS), _blended(near, across @ _CUBICS, down @ _SLOPES)
    inside = (points >= 0) & (points <= np.subtract(controls.shape[1::-1], 3))
    return np.eye(2) + np.stack(slopes, axis=2) * inside[:, None]
