"""Small squares of the reference, and what the moving image shows at each.

Refining and verifying look only through cells, so their cost does not grow with the image.
A *backward* matrix takes a point of the reference to the moving image, both at full resolution.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from congeal.geometry.families import local_zooms, project
from congeal.geometry.warp import Mask, Matrix
from congeal.pairs.contrast import Plane
from congeal.pairs.pyramid import Level, Pyramid

BORDER = 2  # A level's outermost pixels are blurred with made-up ones, which would bias the zoom.
_VALID_SHARE = 0.9


@dataclass(frozen=True)
class Cells:
    """Squares of `side` pixels on one level, by their centres (N, 2)."""

    level: Level
    side: int
    centres: Matrix

    def __len__(self) -> int:
        return len(self.centres)

    def __getitem__(self, which: NDArray[np.intp] | Mask) -> Cells:
        return Cells(self.level, self.side, self.centres[which])

    def patches(self, plane: Plane, matrix: Matrix | None = None, margin: int = 0) -> Plane:
        """`plane` at each cell's pixels and `margin` more, through a matrix from this level; (N, S, S)."""
        side = self.side + 2 * margin
        matrix = np.eye(3) if matrix is None else matrix
        at_centres = (self.centres @ matrix[:, :2].T + matrix[:, 2]).astype(np.float32)
        around = (_offsets(side) @ matrix[:, :2].T).astype(np.float32)
        x, y = (at_centres[:, axis, None] + around[:, axis].copy() for axis in (0, 1))
        if matrix[2, :2].any() or matrix[2, 2] != 1:
            depth = at_centres[:, 2, None] + around[:, 2].copy()
            x /= depth
            y /= depth
        return cv2.remap(plane, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_CONSTANT).reshape(-1, side, side)

    def within(self, other: Level, matrix: Matrix) -> Mask:
        """Which cells a matrix from this level puts wholly on valid pixels of `other`."""
        corners = self.centres[:, None] + (self.side - 1) / 2 * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
        landed = project(matrix, corners.reshape(-1, 2)).reshape(-1, 4, 2)
        inside = ((landed >= BORDER - 1e-6) & (landed <= np.subtract(other.size, 1 + BORDER - 1e-6))).all(axis=(1, 2))
        if other.valid is not None and inside.any():
            candidates = np.flatnonzero(inside)
            for part in np.array_split(candidates, 1 + len(candidates) // 4096):
                inside[part] = self[part].patches(other.valid, matrix).mean(axis=(1, 2)) >= _VALID_SHARE
        return np.asarray(inside)


def tiling(pyramid: Pyramid, index: int, side: int) -> tuple[Cells, Plane]:
    """A level's valid cells, side by side, and how much each one's pixels vary."""
    level = pyramid.levels[index]
    counts = np.maximum(np.subtract(level.size, 2 * BORDER) // side, 0)
    left, top = (level.size - counts * side) // 2
    x, y = np.meshgrid(left + side * np.arange(counts[0]), top + side * np.arange(counts[1]))
    cells = Cells(level, side, np.c_[x.ravel(), y.ravel()] + (side - 1) / 2)
    if not len(cells):
        return cells, np.zeros(0, np.float32)
    covered = slice(top, top + side * counts[1]), slice(left, left + side * counts[0])
    shrunk = int(counts[0]), int(counts[1])
    edges = cv2.Laplacian(level.plane[covered], cv2.CV_32F)
    texture = cv2.resize(np.abs(edges, out=edges), shrunk, interpolation=cv2.INTER_AREA).ravel()
    if level.valid is None:
        return cells, texture
    valid = cv2.resize(level.valid[covered], shrunk, interpolation=cv2.INTER_AREA).ravel() >= _VALID_SHARE
    return cells[valid], texture[valid]


def spread_out(cells: Cells, texture: Plane, most: int) -> NDArray[np.intp]:
    """The indices of about `most` cells at most: the most textured of each neighbourhood."""
    if len(cells) <= most:
        return np.arange(len(cells))
    x, y = (cells.centres / (cells.side * np.sqrt(len(cells) / most))).astype(np.intp).T
    order = np.argsort(-texture, kind="stable")
    return np.sort(order[np.unique((y * (x.max() + 1) + x)[order], return_index=True)[1]])


def shared_points(reference: Pyramid, moving: Pyramid, backward: Matrix) -> Matrix:
    """A lattice of points of the reference that the moving image shows too."""
    lattice = _lattice() * np.subtract(reference.size, 1)
    landed = project(backward, lattice)
    shared = lattice[((landed >= 0) & (landed <= np.subtract(moving.size, 1))).all(axis=1)]
    if len(shared) >= len(lattice) // 8:
        return shared
    # A small moving image may fall between the reference's points.
    own = project(np.linalg.inv(backward), _lattice() * np.subtract(moving.size, 1))
    return own[((own >= 0) & (own <= np.subtract(reference.size, 1))).all(axis=1)]


def typical_zoom(backward: Matrix, points: Matrix) -> float:
    """How many of the moving image's pixels one of the reference's spans."""
    return float(local_zooms(backward, points.mean(0, keepdims=True))[0])


@cache
def _offsets(side: int) -> Matrix:
    return np.indices((side, side))[::-1].reshape(2, -1).T - (side - 1) / 2


@cache
def _lattice() -> Matrix:
    return np.indices((16, 16)).reshape(2, -1).T / 15
