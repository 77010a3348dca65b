"""The error of a matrix's own parameters, by the block jackknife (Künsch, 1989).

Neighbouring cells share their faults, such as a shadow, so whole blocks of cells are left out in turn.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from congeal.geometry.arrays import Matrix
from congeal.geometry.families import Family
from congeal.registration.error.readings import Readings
from congeal.registration.error.windows import PlaceGrid
from congeal.registration.refine.matrix import Increments

_BLOCKS = 6  # Along each side. More would be less independent, and fewer would give a noisier variance.
_OUTLIER = 4.0  # A cell whose squared shift is this many times the expected one counts half.


class Precision(NamedTuple):
    shifts: Matrix  # At each place of the grid: the step that the readings still ask of the matrix,
    variance: Matrix  # and the expected squared error after it.
    slope: float  # The same for a derivative.
    left: Readings  # The shifts that no matrix of the family could remove.


def precision_of(readings: Readings, grid: PlaceGrid, family: Family) -> Precision:
    low, high = grid.points[0, 0], grid.points[-1, -1]
    increments = Increments(family, (low + high) / 2, radius := float((high - low).max()) / 2)
    at_cells, robust = increments.at(readings.centres), readings.weighted(_robust_weights(readings))
    normals, scores = at_cells.mT @ robust.sensitivity @ at_cells, (at_cells * robust.rhs[..., None]).sum(1)
    members = _blocks(readings.centres, robust.strength)
    normals = (members @ normals.reshape(len(scores), -1)).reshape(-1, *normals.shape[1:])
    step, covariance = jackknife(normals, members @ scores)
    at_places = increments.at(grid.points.reshape(-1, 2)).reshape(-1, len(step))
    variance = ((at_places @ covariance) * at_places).reshape(*grid.inside.shape, -1).sum(2)
    # A family without a stretch has not measured that there is none any better than it would have measured one.
    slope = float(max(covariance[2:, 2:].trace() / 2, 2 * covariance[:2, :2].trace())) / radius**2
    return Precision((at_places @ step).reshape(grid.points.shape), variance, slope, readings.plus(-(at_cells @ step)))


def jackknife(normals: Matrix, scores: Matrix) -> tuple[Matrix, Matrix]:
    """The least-squares step and its covariance, from the normal matrices (..., B, K, K) and scores of B blocks."""
    shares = np.einsum("...ii->...", normals)
    total = normals.sum(-3) + (1e-9 * abs(shares.sum(-1)) + 1e-30)[..., None, None] * np.eye(scores.shape[-1])
    step = np.linalg.solve(total, scores.sum(-2)[..., None])
    changes = np.linalg.solve(total[..., None, :, :] - normals, scores[..., None] - normals @ step[..., None, :, :])
    # A variance from few blocks is itself uncertain, as in Student's t distribution.
    blocks = np.maximum(shares.sum(-1) ** 2 / (np.vecdot(shares, shares) + 1e-300), 1)
    return step[..., 0], changes[..., 0].mT @ changes[..., 0] * (1 + 3 / blocks)[..., None, None]


def _robust_weights(readings: Readings) -> Matrix:
    """As in the refiner, no cell is believed to be more exact than the strong cells agree with each other."""
    strength = readings.strength + 1e-30
    squares = np.square(readings.rhs).sum(1) / strength**2
    usual = np.median(squares[strength >= np.sort(strength)[3 * len(strength) // 5]])
    return 1 / (1 + strength * (usual + squares / _OUTLIER))


def _blocks(centres: Matrix, strength: Matrix) -> Matrix:
    """Which cells (blocks, N) belong to each block. The blocks are rectangles that hold about equal information."""

    def quantiles(order: NDArray[np.intp], groups: NDArray[np.intp]) -> NDArray[np.intp]:
        totals = np.bincount(groups, strength) + 1e-300
        before = np.empty(len(order))
        before[order] = np.cumsum(strength[order]) - strength[order] / 2
        return (
            (_BLOCKS * (before - (np.cumsum(totals) - totals)[groups]) / totals[groups])
            .astype(int)
            .clip(0, _BLOCKS - 1)
        )

    x, y = centres.T
    bands = quantiles(np.lexsort((x, y)), np.zeros(len(x), int))
    return (bands * _BLOCKS + quantiles(np.lexsort((y, x, bands)), bands) == np.arange(_BLOCKS**2)[:, None]).astype(
        float
    )
