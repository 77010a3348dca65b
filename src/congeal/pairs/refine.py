"""The one refiner: robust, coarse to fine, to a fraction of a pixel.

In each cell the moving image is modelled as the reference, slightly shifted, times a gain of either sign,
plus a sloping offset. That takes out changed light, and inverted or locally different contrast. A cell
counts by how well the model fits it, so one that is covered or has changed counts for nothing.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np

from congeal.geometry.families import FREEDOMS, SMALL_MOVES, Family, flows, local_zooms, nearest_member
from congeal.geometry.warp import Matrix
from congeal.pairs.cells import Cells, shared_points, spread_out, tiling, typical_zoom
from congeal.pairs.contrast import Plane
from congeal.pairs.pyramid import Pyramid

_MOST_CELLS = 700
_FEWEST_CELLS = 9
_MOST_STEPS = 12
_SETTLED = 0.3  # A level ends when a step is under this share of the estimate's own uncertainty.
_PIXELS_A_SAMPLE = 8  # Smoothed noise is correlated over about this many pixels.
_MODEL_ERROR = 0.003  # No cell is believed to fit better than this share of its variance.
_WORSE = 1.5  # A finer level whose estimate is this much less certain adds only noise.
_MOST_ZOOM = 12
_MOST_TILT = 12  # The ratio of the largest local zoom to the smallest.


@dataclass(frozen=True)
class Fit:
    """A backward matrix, the finest level that improved it, and how sure it is."""

    backward: Matrix
    index: int
    uncertainty: float  # A standard error in the reference's pixels, at the worst place that both show.


def refine(
    reference: Pyramid, moving: Pyramid, backward: Matrix, family: Family, *, within: float, finest: int = 0
) -> Fit | None:
    """Polish a sound matrix that is `within` about that many pixels of the truth, down to level `finest`."""
    backward = nearest_member(backward, family, shared_points(reference, moving, backward))
    if not is_sound(reference, moving, backward):
        return None
    start = Fit(backward, max(reference.index_for(within / 1.5), finest) + 1, np.inf)
    fit = refine_further(reference, moving, start, family, finest)
    return None if fit is start else fit


def refine_further(reference: Pyramid, moving: Pyramid, fit: Fit, family: Family, finest: int = 0) -> Fit:
    """Go on to finer levels, for as long as they make the fit surer."""
    # Where the moving image has fewer pixels, the reference's finest have nothing to match.
    zoom = typical_zoom(fit.backward, shared_points(reference, moving, fit.backward))
    finest = max(finest, reference.index_for(1 / zoom))
    for index in range(fit.index - 1, finest - 1, -1):
        finer = _refine_level(reference, moving, fit.backward, family, index, last=index == finest)
        if finer is None:
            continue
        if finer.uncertainty > _WORSE * fit.uncertainty or not is_sound(reference, moving, finer.backward):
            break
        fit = finer
    return fit


def is_sound(reference: Pyramid, moving: Pyramid, backward: Matrix) -> bool:
    """Whether a matrix leaves the images overlapping, and neither folds nor crushes them."""
    if not np.isfinite(backward).all() or np.linalg.det(backward) < 1e-12:
        return False
    points = shared_points(reference, moving, backward)
    if len(points) < 6 or np.ptp(points, axis=0).min() < 1:
        return False
    zooms = local_zooms(backward, points)
    return bool(max(1 / _MOST_ZOOM, zooms.max() / _MOST_TILT) < zooms.min() and zooms.max() < _MOST_ZOOM)


@dataclass(frozen=True)
class _Patterns:
    """Cells with what is asked of each: rows (N, 3, pixels) that read its gain and its x and y shifts."""

    cells: Cells
    rows: Plane
    information: Matrix  # (N, 2, 2): the slopes' products, which say how well a shift can be told.
    norms: Matrix


def _patterns(cells: Cells) -> _Patterns:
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
    return _Patterns(cells, rows, (rows[:, 1:] @ rows[:, 1:].mT).astype(np.float64), norms.astype(np.float64))


def _whole_patterns(reference: Pyramid, index: int, side: int) -> _Patterns:
    cells, texture = reference.described(tiling, index, side)
    return _patterns(cells[spread_out(cells, texture, _MOST_CELLS)])


@cache
def _shading(side: int) -> Plane:
    """An orthonormal basis (pixels, 3) of sloping offsets."""
    y, x = np.indices((side, side)).reshape(2, -1)
    return np.linalg.qr(np.c_[np.ones(side * side), x, y])[0].astype(np.float32)


def _refine_level(
    reference: Pyramid, moving: Pyramid, backward: Matrix, family: Family, index: int, *, last: bool
) -> Fit | None:
    level, points = reference.levels[index], shared_points(reference, moving, backward)
    other = moving.levels[moving.index_for(level.step * typical_zoom(backward, points))]
    matrix = other.from_full @ backward @ level.to_full
    extent = np.ptp(points, axis=0) / level.step
    side = 16 if np.prod(extent) > 110**2 else 10
    cells, texture = reference.described(tiling, index, side)
    if len(cells) < _FEWEST_CELLS:
        return None
    if len(cells) > _MOST_CELLS and np.prod(extent) < 0.5 * np.prod(level.size):
        shared = cells.within(other, matrix)  # Spend the cells on the part that both show.
        if shared.sum() < _FEWEST_CELLS:
            return None
        patterns = _patterns(cells[shared][spread_out(cells[shared], texture[shared], _MOST_CELLS)])
    else:
        patterns = reference.described(_whole_patterns, index, side)

    # The unknowns act on coordinates centred on the overlap, which keeps the equations well conditioned.
    middle, radius = points.mean(0) / level.step, extent.max() / 2
    from_units = np.array([[radius, 0, middle[0]], [0, radius, middle[1]], [0, 0, 1]])
    to_units = np.linalg.inv(from_units)
    at_cells = flows((patterns.cells.centres - middle) / radius, family)
    at_points = flows((points[:: 1 + len(points) // 64] / level.step - middle) / radius, family)
    uncertainty, previous, stride = np.inf, None, 1.0
    for _ in range(_MOST_STEPS):
        shown = patterns.cells.within(other, matrix)
        if shown.sum() < _FEWEST_CELLS:
            return None
        amounts, covariance = _solve(
            *_read_cells(patterns, patterns.cells.patches(other.plane, matrix), shown), at_cells
        )
        moves = at_points @ amounts
        # Noise in the reference makes steps fall short, which shows as one step repeating the last.
        if previous is not None:
            repeated = float(np.vdot(moves, previous) / (np.vdot(previous, previous) + 1e-18))
            stride = min(max(stride / max(1 - repeated, 0.25), 1.0), 6.0)
        previous, longest = moves, float(np.abs(moves).max())
        amounts *= min(stride, 2 / (longest + 1e-12))
        change = np.eye(3) + np.tensordot(amounts / radius, SMALL_MOVES[: FREEDOMS[family]], 1)
        matrix = matrix @ from_units @ change @ to_units
        uncertainty = stride * float(np.sqrt(np.einsum("nik,nik->n", at_points @ covariance, at_points).max()))
        if stride * longest < max(_SETTLED * uncertainty, 0.02 if last else 0.15):
            break
    exact = nearest_member(other.to_full @ matrix @ level.from_full, family, points)
    return Fit(exact, index, uncertainty * level.step)


def _read_cells(patterns: _Patterns, patches: Plane, shown: np.ndarray) -> tuple[Matrix, Matrix]:
    """Each cell's information (N, 2, 2) about its shift, and that times the shift (N, 2)."""
    values = patches.reshape(len(patches), -1)
    values -= values.mean(axis=1, keepdims=True)
    along, *pull = (patterns.rows @ values[..., None])[..., 0].T.astype(np.float64)
    energy = np.einsum("np,np->n", values, values) - np.square(values @ _shading(patterns.cells.side)).sum(axis=1)
    left = np.maximum(energy - along**2, 0) + _MODEL_ERROR * (energy + 0.1 * energy[shown].mean()) + 1e-12
    gain, precision = along / patterns.norms, shown * values.shape[1] / (_PIXELS_A_SAMPLE * left)
    return (gain**2 * precision)[:, None, None] * patterns.information, -(gain * precision * np.array(pull)).T


def _solve(information: Matrix, pulls: Matrix, at_cells: Matrix) -> tuple[Matrix, Matrix]:
    """The small moves, in pixels, that most cells ask for, and their covariance as the cells' scatter shows it."""
    strength = information[:, 0, 0] + information[:, 1, 1] + 1e-12
    design = at_cells.reshape(-1, at_cells.shape[2])
    informed = information @ at_cells
    sure = strength >= np.quantile(strength, 0.6)
    amounts = np.zeros(design.shape[1])
    for _ in range(2):
        left = pulls - informed @ amounts
        misfit = np.einsum("ni,ni->n", left, left) / strength**2  # Roughly the squared shift that is left.
        # When the scene bends, no cell's shift can be trusted past that, however sharp the cell is.
        variance = 1 / strength + np.median(misfit[sure])
        weights = 1 / (strength * variance * (1 + misfit / (4 * variance)))
        normal = design.T @ (weights[:, None, None] * informed).reshape(design.shape)
        inverse = np.linalg.inv(normal + (1e-5 * np.trace(normal) + 1e-12) * np.eye(len(normal)))
        amounts = inverse @ (design.T @ (weights[:, None] * pulls).ravel())
    votes = np.einsum("nik,ni->nk", at_cells, weights[:, None] * (pulls - informed @ amounts))
    return amounts, inverse @ (votes.T @ votes + 0.05 * normal) @ inverse
