"""Places that the stage, the tiles' names or their order suggest. Their axes, signs and unit are all fitted."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from congeal.geometry.arrays import Matrix

_TOLERANCE = 0.1  # Of a tile's side. A tile that is farther from its suggested place contradicts it.
_MOST_CONTRADICTING = 0.25  # Of the placed tiles, for positions that were given. A guessed grid must fit all.
_FEWEST_FOR_A_GRID = 5
_ROUNDS = 10


@dataclass(frozen=True)
class Stage:
    """Each tile's suggested shift (N, 2) in the mosaic, or NaN, and a bound on its error in pixels."""

    shifts: Matrix
    error: float
    is_given: bool  # Otherwise it is a grid that was guessed from the names.
    is_contradicted: bool  # Some placed tiles lie elsewhere.


def fitted_stage(given: Matrix, names: Sequence[str], placed: Mapping[int, Matrix], side: float) -> Stage | None:
    """The first of the given positions (N, 2) and the possible grids that explains the shifts of the `placed` tiles."""
    shifts = np.full((len(names), 2), np.nan)
    shifts[list(placed)] = list(placed.values())
    if (found := _fitted(given, shifts, side, is_given=True)) or len(placed) < _FEWEST_FOR_A_GRID:
        return found
    return next(filter(None, (_fitted(grid, shifts, side, is_given=False) for grid in _grids(names))), None)


def _fitted(coordinates: Matrix, shifts: Matrix, side: float, *, is_given: bool) -> Stage | None:
    known = np.flatnonzero(np.isfinite(coordinates + shifts).all(1))
    if len(known) < 2:
        return None
    centred = coordinates - np.median(coordinates[known], axis=0)
    if not (reach := np.abs(centred[known]).max()):
        return None
    # Tiles in one line tell nothing of the other axis, even if their positions scatter a little along it.
    _, _, axes = np.linalg.svd(centred[known] - centred[known].mean(0), full_matrices=False)
    step = np.ptp(centred[known] @ axes[0]) * side / max(np.ptp(shifts[known], axis=0).max(), side)
    in_line = np.ptp(centred[known] @ axes[1]) < _TOLERANCE * step
    design = np.c_[centred @ axes[: 2 - in_line].T / reach, np.ones(len(centred))]
    weights = np.ones((len(known), 1))
    for _ in range(_ROUNDS if is_given else 1):
        predicted = design @ np.linalg.lstsq(design[known] * weights, shifts[known] * weights)[0]
        misses = np.linalg.norm(predicted - shifts, axis=1)[known]
        weights = 1 / np.sqrt(1 + np.square(misses / (2 * np.median(misses) + 0.1)))[:, None]
    agreeing = misses[misses < _TOLERANCE * side]
    if len(agreeing) < (1 - _MOST_CONTRADICTING * is_given) * len(misses) or (in_line and not is_given):
        return None
    if in_line:
        predicted[np.abs(centred @ axes[1]) > _TOLERANCE * step] = np.nan
    spare = len(agreeing) - design.shape[1]
    # Three deviations, and more where the fit is extrapolated.
    error = 3 * np.sqrt(np.square(agreeing).sum() / spare) + 1 if spare >= 2 else _TOLERANCE * side
    leverage = np.nanmax((design @ np.linalg.pinv(design[known].T @ design[known]) * design).sum(1))
    return Stage(
        predicted,
        min(float(error * np.sqrt(1 + leverage)), 2 * _TOLERANCE * side),
        is_given,
        len(agreeing) < len(misses),
    )


def _grids(names: Sequence[str]) -> Iterator[Matrix]:
    """Two numbers that vary in the names, as in r1_c2, and then the rasters and snakes that the count allows."""
    numbers = [re.findall(r"[0-9]{1,15}", name) for name in names]
    if len(set(map(len, numbers))) == 1 and numbers[0]:
        table = np.array(numbers, float)
        if (varying := table[:, np.ptp(table, axis=0) > 0]).shape[1] >= 2:
            yield varying[:, -2:]
    for width in range(2, len(names) // 2 + 1):
        if len(names) % width == 0:
            rows, columns = np.divmod(np.arange(len(names), dtype=float), width)
            yield np.c_[columns, rows]
            yield np.c_[np.where(rows % 2, width - 1 - columns, columns), rows]
