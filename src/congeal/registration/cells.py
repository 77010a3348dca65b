"""Small squares of the reference, and what the moving image shows at each.

Refinement and verification read only these cells, so their cost does not grow with the image.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from congeal.geometry.arrays import Mask, Matrix
from congeal.image.filters import Plane
from congeal.image.pyramid import Level, Pyramid
from congeal.registration.overlap import Overlap

BORDER = 2  # A level's outermost pixels are blurred with padding, which would bias the zoom.
REACH = 6  # Pixels by which a cell is shifted in each direction, to see where it matches best.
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
        at_centres = (matrix[:, :2] @ self.centres.T + matrix[:, 2:]).astype(np.float32)[..., None]
        around = (matrix[:, :2] @ _offsets(side)).astype(np.float32)
        x, y = at_centres[0] + around[0], at_centres[1] + around[1]
        if matrix[2].tolist() != [0, 0, 1]:
            depth = at_centres[2] + around[2]
            x /= depth
            y /= depth
        return cv2.remap(plane, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_CONSTANT).reshape(-1, side, side)

    def within(self, other: Level, matrix: Matrix) -> Mask:
        """Which cells a matrix from this level puts wholly on valid pixels of `other`."""
        right, bottom = other.size[0] - 1 - BORDER, other.size[1] - 1 - BORDER
        edges = np.array([[1, 0, -BORDER], [0, 1, -BORDER], [-1, 0, right], [0, -1, bottom]]) @ matrix
        nearest_corner = edges[:, 2] - np.abs(edges[:, :2]).sum(1) * ((self.side - 1) / 2) + 1e-6
        inside = (edges[:, :2] @ self.centres.T >= -nearest_corner[:, None]).all(axis=0)
        if other.valid is not None and inside.any():
            candidates = np.flatnonzero(inside)
            for part in np.array_split(candidates, 1 + len(candidates) // 4096):
                inside[part] = self[part].patches(other.valid, matrix).mean(axis=(1, 2)) >= _VALID_SHARE
        return np.asarray(inside)


def tiling_of(pyramid: Pyramid, index: int, side: int, overlap: Overlap) -> tuple[Cells, Plane]:
    """The cells for an overlap. A small overlap gets its own tiling, so that its edge cuts off no cells."""
    level = pyramid.levels[index]
    if not is_small(overlap, level, side):
        return pyramid.cached(tiling, index, side)
    low, high = np.ceil(overlap.points.min(0) / level.step), np.floor(overlap.points.max(0) / level.step)
    return tiling(pyramid, index, side, (low.astype(int), np.minimum(high + 1, level.size).astype(int)))


def is_small(overlap: Overlap, level: Level, side: int) -> bool:
    return overlap.area < min((8 * side) ** 2, level.plane.size / 2) * level.step**2


def tiling(pyramid: Pyramid, index: int, side: int, box: tuple[Any, Any] | None = None) -> tuple[Cells, Plane]:
    """The valid cells of a level, or of a box from one corner to the other, and how much each one's pixels vary."""
    level = pyramid.levels[index]
    low, high = box or (np.zeros(2, int), np.array(level.size))
    counts = np.maximum((high - low - 2 * BORDER - (box is not None)) // side, 0)
    left, top = (low + high - counts * side) // 2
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


def structure(variances: Plane) -> Plane:
    """A texture weight for each cell: 0 if it is uniform, and near 1 if its variance is typical or higher."""
    return variances / (variances + 0.2 * variances.mean() + 1e-12)


def correlations(patches: Plane, surroundings: Plane) -> Plane:
    """The normalised correlations (N, shifts, shifts) of patches (channels, N, S, S) with their surroundings.

    It uses a few products over all cells at once, since a call for each cell would block other threads.
    """
    leading, side, wide = patches.shape[:2], patches.shape[-1], surroundings.shape[-1]
    shifts = wide - side + 1
    patches = patches - patches.mean(axis=(2, 3), keepdims=True)
    rows = sliding_window_view(surroundings, side, axis=3).reshape(*leading, wide * shifts, side) @ patches.mT
    overlaps = np.einsum("cnyxii->nyx", sliding_window_view(rows.reshape(*leading, wide, shifts, side), side, axis=2))
    box = np.tri(shifts, wide, side - 1, np.float32) - np.tri(shifts, wide, -1, np.float32)
    spreads = (box @ np.square(surroundings) @ box.T - np.square(box @ surroundings @ box.T) / side**2).sum(0)
    return overlaps / np.sqrt(np.abs(spreads) * np.square(patches).sum(axis=(0, 2, 3))[:, None, None] + 1e-16)


@cache
def _offsets(side: int) -> Matrix:
    return np.indices((side, side))[::-1].reshape(2, -1).astype(np.float64) - (side - 1) / 2
