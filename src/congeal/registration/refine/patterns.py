"""The Lucas-Kanade model of one cell: the reference, slightly shifted, times a gain, plus a sloping offset."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from congeal.geometry.arrays import Mask, Matrix
from congeal.image.filters import Plane
from congeal.image.pyramid import Level, Pyramid
from congeal.registration.cells import Cells, is_small, spread_out, tiling, tiling_of
from congeal.registration.overlap import Overlap

FEWEST_CELLS = 9
_MOST_CELLS = 700
_PIXELS_A_SAMPLE = 8  # Smoothed noise is correlated over about this many pixels.
_MODEL_ERROR = 0.003  # No cell is believed to fit better than this share of its variance.
_PLAIN = 0.05  # Of the strength of a level's sharpest cells.


@dataclass(frozen=True)
class Patterns:
    """Cells, and for each the least-squares rows (N, 3, pixels) that give its gain and its x and y shifts."""

    cells: Cells
    rows: Plane
    information: Matrix  # (N, 2, 2): the structure tensors, which say how well a shift is determined.
    norms: Matrix


def _patterns(cells: Cells) -> Patterns:
    padded = cells.patches(cells.level.plane, margin=1)
    parts = (
        padded[:, 1:-1, 1:-1],
        (padded[:, 1:-1, 2:] - padded[:, 1:-1, :-2]) / 2,
        (padded[:, 2:, 1:-1] - padded[:, :-2, 1:-1]) / 2,
    )
    rows = np.stack(parts, axis=1).reshape(len(cells), 3, -1)
    shading = _shading(cells.side)
    rows -= (rows.reshape(-1, len(shading)) @ shading @ shading.T).reshape(rows.shape)
    norms = np.sqrt(np.einsum("np,np->n", rows[:, 0], rows[:, 0])) + np.float32(1e-6)
    rows[:, 0] /= norms[:, None]
    rows[:, 1:] -= (rows[:, 1:] @ rows[:, 0, :, None]) * rows[:, :1]
    return Patterns(cells, rows, (rows[:, 1:] @ rows[:, 1:].mT).astype(np.float64), norms.astype(np.float64))


def _whole_patterns(reference: Pyramid, index: int, side: int) -> Patterns:
    cells, texture = reference.cached(tiling, index, side)
    return _patterns(cells[spread_out(cells, texture, _MOST_CELLS)])


def _textured_patterns(reference: Pyramid, index: int, side: int) -> Patterns:
    """A shift needs no cells far apart, so those on a plain background, which only add noise, are left out."""
    whole = reference.cached(_whole_patterns, index, side)
    strength = whole.information.trace(axis1=1, axis2=2)
    least = min(_PLAIN * np.quantile(strength, 0.95), np.sort(strength)[-min(len(strength), 8 * FEWEST_CELLS)])
    return _patterns(whole.cells[strength >= least])


@cache
def _shading(side: int) -> Plane:
    """An orthonormal basis (pixels, 3) of sloping offsets."""
    y, x = np.indices((side, side)).reshape(2, -1)
    return np.linalg.qr(np.c_[np.ones(side * side), x, y])[0].astype(np.float32)


def patterns_for(
    reference: Pyramid, index: int, overlap: Overlap, other: Level, matrix: Matrix, *, only_shift: bool = False
) -> Patterns | None:
    """The cells of a level that suit an overlap. `matrix` leads from that level to the `other` image's."""
    level = reference.levels[index]
    side = 16 if overlap.area > (110 * level.step) ** 2 else 10 if index or overlap.area > 50**2 else 8
    cells, texture = tiling_of(reference, index, side, overlap)
    partly_shared = overlap.area < 0.5 * reference.size[0] * reference.size[1]
    if is_small(overlap, level, side) or (len(cells) > _MOST_CELLS and partly_shared):
        shared = cells.within(other, matrix)  # Choose the cells within the part that both show.
        return (
            _patterns(cells[shared][spread_out(cells[shared], texture[shared], _MOST_CELLS)]) if shared.any() else None
        )
    mostly_shared = overlap.area > 0.8 * reference.size[0] * reference.size[1]
    describe = _textured_patterns if only_shift and mostly_shared else _whole_patterns
    return reference.cached(describe, index, side) if len(cells) else None


class CellFits(NamedTuple):
    """The fit of the model in each cell."""

    information: Matrix  # (N, 2, 2): the inverse covariance of the shift.
    rhs: Matrix  # (N, 2): that times the shift.
    weight: Matrix  # The gain over the variance of the residual, or 0 for a cell that is not shown.
    energy: Matrix  # Of the moving image, without its shading.
    explained: Matrix  # The part of that energy which the reference accounts for.

    @property
    def r_squared(self) -> Matrix:
        return self.explained / (self.energy + 1e-9 * self.energy.mean() + 1e-30)


def read_cells(patterns: Patterns, patches: Plane, shown: Mask) -> CellFits:
    """Fit the model to the moving image's `patches`, which are overwritten."""
    values, shading = patches.reshape(len(patches), -1), _shading(patterns.cells.side)
    values -= values[:, :1].copy()  # Near zero, so that float32 keeps the digits of a faint texture.
    read = (patterns.rows @ values[..., None])[..., 0].astype(np.float64)
    shades = values @ shading
    energy = np.maximum(np.vecdot(values, values) - np.vecdot(shades, shades), 0).astype(np.float64)
    typical = energy @ shown / np.count_nonzero(shown)
    left = np.maximum(energy - read[:, 0] ** 2, 0) + _MODEL_ERROR * (energy + 0.1 * typical) + 1e-12
    gain = read[:, 0] / patterns.norms
    weight = gain * shown * (len(shading) / _PIXELS_A_SAMPLE) / left
    information = (gain * weight)[:, None, None] * patterns.information
    return CellFits(information, -weight[:, None] * read[:, 1:], weight, energy, read[:, 0] ** 2)
