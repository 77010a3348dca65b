"""Block-wise Lucas-Kanade estimates of the displacement between two images, on one pyramid level.

As in the refiner, the moving image is modelled locally as the reference, slightly shifted, times a gain of either sign.
A block's weight is how well that model fits around it, so one that is torn, covered or flashing counts for little.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import cv2
import numpy as np

from congeal.geometry.arrays import Mask, Matrix
from congeal.geometry.deformation import displaced_grid
from congeal.geometry.families import local_zooms
from congeal.image.filters import Plane, blur, filled
from congeal.image.pyramid import Level, Pyramid
from congeal.registration.cells import structure
from congeal.registration.refine.grid import Field, Lattice, positions

_DETAIL = 7.0  # Pixels of the level. Broader structure is left to the coarser levels.
_BLOCK, _MOST_BLOCKS = 4, 160**2
_WINDOW = 2.5  # Blocks. A narrower window follows a faster change of gain, but accepts more chance matches.
_SMALL, _NEARLY_ALL = 200**2, 0.95
_UNLIKE = 0.7
_NEAR = 0.7  # Blocks.
_MARGIN = 2  # Pixels. A level's outermost ones are blurred with padding.
_PIXELS_A_SAMPLE = 8  # Smoothed noise is correlated over about this many pixels.
_CHANCE = 0.04  # An R squared that a window of pure noise seldom reaches.
_NOISE_SLOPE = 0.4  # The squared slope of smoothed white noise along one axis, over its variance.
_MODEL_ERROR = 0.01  # No window is believed to fit better than this share of its variance.


@dataclass(frozen=True)
class Shifts:
    """A Gaussian estimate of the displacement at each place of a lattice, in the reference's full pixels."""

    columns: Lattice
    rows: Lattice
    information: Matrix  # (3, H, W): the inverse covariance's xx, xy and yy.
    rhs: Matrix  # (2, H, W): the information times the estimate.
    r_squared: float = 1.0  # The mean squared correlation of the windows.
    best_r_squared: float = 1.0  # Their mean squared correlation, weighted by their information.
    local_r_squared: Matrix | float = 1.0  # Of each block's window.
    by_noise: Matrix | float = 0.0  # The most information along one axis that the reference's noise may have faked.
    residual: Matrix | float = 0.0  # The variance of each block's window that the reference does not explain.

    @property
    def strength(self) -> Matrix:
        return self.information[0] + self.information[2]

    def weighted(self, weights: Matrix | Mask) -> Shifts:
        return replace(self, information=self.information * weights, rhs=self.rhs * weights)

    def where_alike(self) -> Shifts:
        """Down-weight the windows whose R squared is far below the best. They match by chance, or at a tear."""
        return self.weighted(
            np.minimum(self.local_r_squared / (_UNLIKE * self.best_r_squared + 1e-12), np.ones(1)) ** 6
        )

    def plus(self, moves: Matrix) -> Shifts:
        """With a displacement (2, H, W) added to the estimates."""
        return replace(self, rhs=self.rhs + weighted_shifts(self.information, moves))

    def misfits(self, field: Field) -> Matrix:
        """The squared Mahalanobis distance (H, W) of each estimate from a field."""
        x, y = self.rhs - weighted_shifts(self.information, field.at(self.columns, self.rows))
        (xx, xy, yy), damping = self.information, 1e-3 * self.strength + 1e-12
        xx, yy = xx + damping, yy + damping
        return (yy * x * x - 2 * xy * x * y + xx * y * y) / (xx * yy - xy * xy)


def weighted_shifts(information: Matrix, moves: Matrix) -> Matrix:
    """The product of each place's information and its displacement."""
    return information[:2] * moves[0] + information[1:] * moves[1]


@dataclass(frozen=True)
class _Target:
    """A level of the reference, cut to whole blocks: its detail with both slopes, and their products' block means."""

    level: Level
    block: int
    corner: tuple[int, int]
    planes: tuple[Plane, Plane, Plane]
    energy: Plane
    slopes: Plane  # (2, ...): the detail times each slope.
    tensor: Plane  # (3, ...): the slopes' products.
    valid: Mask

    def lattices(self, block: int) -> tuple[Lattice, Lattice]:
        """The centres of squares of that many of the level's pixels, in full pixels."""
        step = self.level.step
        across, down = (
            (step * (corner + (block - 1) / 2), step * block, side // block)
            for corner, side in zip(self.corner, self.planes[0].shape[::-1], strict=True)
        )
        return across, down


def _target(reference: Pyramid, index: int, shared: Plane | None = None) -> _Target:
    """Prepare a level. If `shared` is given, the pixels outside it are extrapolated from those inside."""
    level, block = reference.levels[index], _BLOCK
    while level.plane.size > _MOST_BLOCKS * block**2:
        block *= 2
    left, top = (side % block // 2 for side in level.size)
    inside = np.s_[top : top + level.size[1] // block * block, left : left + level.size[0] // block * block]
    detail = _detail(level.plane[inside] if shared is None else filled(level.plane[inside], shared))
    dx, dy = (cv2.Sobel(detail, -1, *order, ksize=1, scale=0.5) for order in ((1, 0), (0, 1)))
    pairs = (detail, detail), (detail, dx), (detail, dy), (dx, dx), (dx, dy), (dy, dy)
    means = np.array([_block_means(first * second, block) for first, second in pairs])
    valid = np.zeros(means[0].shape, bool)
    valid[1:-1, 1:-1] = True if level.valid is None else _block_means(level.valid[inside], block)[1:-1, 1:-1] > 0.95
    return _Target(level, block, (left, top), (detail, dx, dy), means[0], means[1:3], means[3:], valid)


def moving_index(moving: Pyramid, level: Level, field: Field) -> int:
    """The moving image's level that is as fine as one of the reference."""
    return moving.index_for(level.step * zoom_of(field))


def zoom_of(field: Field) -> float:
    """How many of the moving image's pixels the reference's middle one spans."""
    return float(local_zooms(field.backward, np.array([field.grid.size]) / 2)[0]) or 1.0


def sampling_grid(field: Field, other: Level, columns: Lattice, rows: Lattice) -> tuple[Plane, Plane]:
    """Where a lattice of the reference lies on a level of the moving image."""
    moves = field.at(columns, rows, np.float32)
    return displaced_grid(other.from_full @ field.backward, positions(columns), positions(rows), moves)


def shown(other: Level, grid: tuple[Plane, Plane], margin: float) -> Plane:
    """1 at the places of a grid that lie on valid pixels and `margin` inside the level, and 0 elsewhere."""
    (x, y), (width, height) = grid, other.size
    inside = np.minimum(np.minimum(x, width - 1 - x), np.minimum(y, height - 1 - y)) >= margin
    if other.valid is not None:
        inside &= cv2.remap(other.valid, x, y, cv2.INTER_LINEAR) > 0.95
    return inside.astype(np.float32)


def resampled(reference: Pyramid, moving: Pyramid, field: Field, finest: int = 0) -> Pyramid:
    """The moving image resampled onto the reference, on every level from `finest`. Finer ones are left blank."""
    levels = []
    for index, level in enumerate(reference.levels):
        if index < finest:
            blank = np.broadcast_to(np.float32(0), level.plane.shape)
            levels.append(Level(blank, blank, level.step))
            continue
        other = moving.levels[moving_index(moving, level, field)]
        grid = sampling_grid(field, other, *lattices_of(level))
        plane = cv2.remap(other.plane, *grid, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        levels.append(Level(plane, shown(other, grid, 0), level.step))
    return Pyramid(levels)


def lattices_of(level: Level) -> tuple[Lattice, Lattice]:
    """The columns and the rows of a level, in full pixels."""
    return (0, level.step, level.size[0]), (0, level.step, level.size[1])


def measure(reference: Pyramid, moving: Pyramid, field: Field, index: int) -> Shifts:
    """The Lucas-Kanade estimates on one level, linearised at a field."""
    target = reference.cached(_target, index)
    other, block, step = moving.levels[moving_index(moving, target.level, field)], target.block, target.level.step
    x, y = sampling_grid(field, other, *target.lattices(1))
    seen = cv2.remap(other.plane, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    centres = _block_means(x, block), _block_means(y, block)
    if seen.size <= _SMALL and 0 < shown(other, centres, -block / 2).mean() < _NEARLY_ALL:
        # On a small level, the high-pass filter spreads the overlap's edge far inward. Give both the same edge.
        inside = shown(other, (x, y), _MARGIN)
        target, seen = _target(reference, index, inside), filled(seen, inside)
    seen = _detail(seen)
    shared, along_x, along_y, energy = (_block_means(seen * each, block) for each in (*target.planes, seen))
    weight = shown(other, centres, block / 2 + _MARGIN) * target.valid
    count = float(weight.sum()) + 1e-6

    windows = blur(np.dstack([target.energy, shared, energy, np.ones_like(weight)]) * weight[..., None], _WINDOW)
    ours, both, theirs = np.moveaxis(windows[..., :3], 2, 0) / (windows[..., 3] + 1e-6)
    gain = both / (ours + 1e-12)
    explained, theirs = gain * both, theirs + 1e-12
    left = np.maximum(theirs - explained, 0) + _MODEL_ERROR * (theirs + 0.1 * np.vdot(theirs, weight) / count)
    textured = weight * structure(ours) * structure(theirs)
    r_squared = float(np.vdot(explained / theirs, textured) / (textured.sum() + 1e-12))
    # A block that fits worse than its window has probably changed, the more so if R squared is high elsewhere.
    own = blur(energy - gain * (2 * shared - gain * target.energy), _NEAR)
    left *= np.maximum(own / left, 1) ** (1 + 2 * r_squared)
    trust = gain * weight * (block**2 / _PIXELS_A_SAMPLE) / left
    # Noise alone matches a little, and the more so after each step that follows it. Faint matches count
    # only if the whole image has no better ones.
    trust *= 1 - 1 / (1 + (explained / theirs * (block / _BLOCK) ** 2 / (_CHANCE * r_squared + 1e-6)) ** 4)

    columns, rows = target.lattices(block)
    information = gain * trust / step**2 * target.tensor
    rhs = trust / step * (gain * target.slopes - np.array([along_x, along_y]))
    best = float(np.average(explained / theirs, weights=information[0] + information[2] + 1e-20))
    by_noise = _NOISE_SLOPE * (block**2 / _PIXELS_A_SAMPLE) / step**2 * explained / theirs
    found = Shifts(columns, rows, information, rhs, r_squared, best, explained / theirs, by_noise, theirs - explained)
    return found.plus(field.at(columns, rows))


def _detail(plane: Plane) -> Plane:
    return plane - blur(plane, _DETAIL)


def _block_means(plane: Plane, block: int) -> Plane:
    return cv2.resize(plane, (plane.shape[1] // block, plane.shape[0] // block), interpolation=cv2.INTER_AREA)
