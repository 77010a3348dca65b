"""Refining a matrix by robust Lucas-Kanade steps, from coarse to fine, to a fraction of a pixel.

In each cell the moving image is modelled as the reference, slightly shifted, times a gain of either sign,
plus a sloping offset. That takes out changed light, and inverted or locally different contrast. A cell
counts by how well the model fits it, so one that is covered or has changed counts for nothing.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from congeal.geometry.arrays import Matrix
from congeal.geometry.families import FREEDOMS, SMALL_MOVES, Family, flows, nearest_member, project
from congeal.image.pyramid import Pyramid
from congeal.registration.overlap import Overlap, overlap_of
from congeal.registration.refine.patterns import FEWEST_CELLS, CellFits, patterns_for, read_cells

_MOST_STEPS = 12
_LONGEST_STEP = 2  # Pixels. The linear model does not hold further than this.
_SHORTEST_STEP = 0.05  # Pixels. A level ends after a shorter step, since the next would be a tenth of it or less.
_SETTLED = 0.3  # A level also ends after a step of less than this share of the estimate's uncertainty.
_LEAP = 0.15  # A fit with this uncertainty, in pixels of the level after next, skips the next level.
_BACKGROUND = 0.05  # Of the strength that a few cells reach.
_WORSE = 1.5  # A finer level whose estimate is this much less certain adds only noise.


@dataclass(frozen=True)
class Fit:
    """A backward matrix, its overlap, the finest level that improved it, and its uncertainty."""

    backward: Matrix
    overlap: Overlap
    index: int
    uncertainty: float = np.inf  # A standard error in the reference's pixels, at the overlap's worst corner.
    cells: CellFits | None = field(default=None, compare=False, repr=False)  # As the last step read them.


def gap(first: Fit, second: Fit) -> float:
    """The mean distance, in the reference's pixels, between where two fits put the first one's overlap."""
    points = first.overlap.points
    back = project(np.linalg.inv(second.backward) @ first.backward, points)
    return float(np.linalg.norm(back - points, axis=1).mean())


class Increments:
    """A family's small moves, in coordinates centred on a place, which keeps their equations well conditioned."""

    def __init__(self, family: Family, middle: Matrix, radius: float) -> None:
        self._family, self._middle, self._radius = family, middle, radius
        from_units = np.array([[radius, 0, middle[0]], [0, radius, middle[1]], [0, 0, 1]])
        self._moves = from_units @ SMALL_MOVES[: FREEDOMS[family]] @ np.linalg.inv(from_units) / radius

    def at(self, points: Matrix) -> Matrix:
        """How many pixels each move shifts points (N, 2) by; (N, 2, freedoms)."""
        return flows((points - self._middle) / self._radius, self._family)

    def before(self, backward: Matrix, amounts: Matrix) -> Matrix:
        """A backward matrix that first makes those amounts of the moves."""
        return backward + backward @ (self._moves.T @ amounts).T


def start(reference: Pyramid, moving: Pyramid, backward: Matrix, family: Family, within: float) -> Fit | None:
    """An unrefined fit, for a matrix `within` about that many pixels of the truth. None if it is degenerate."""
    if (overlap := overlap_of(reference.size, moving.size, backward)) is None:
        return None
    member = nearest_member(backward, family, overlap.points)
    if np.abs(member - backward).max() > 1e-9:
        overlap = overlap_of(reference.size, moving.size, member)
    return None if overlap is None else Fit(member, overlap, reference.index_for(within / 1.5) + 1)


def refine(reference: Pyramid, moving: Pyramid, fit: Fit, family: Family, finest: int = 0) -> Fit:
    """Refine on finer levels, down to `finest`, for as long as they reduce the uncertainty."""
    # Where the moving image has fewer pixels, the reference's finest have nothing to match.
    finest = max(finest, reference.index_for(1 / fit.overlap.zoom))
    leap = fit.index - 2
    if leap >= finest and fit.uncertainty < _LEAP * 2**leap:
        finer = refine_level(reference, moving, fit, family, leap)
        fit = finer if finer is not None and finer.uncertainty < fit.uncertainty else fit
    for index in range(max(fit.index - 1, finest if fit.uncertainty == np.inf else -1), finest - 1, -1):
        finer = refine_level(reference, moving, fit, family, index)
        if finer is not None:
            if finer.uncertainty > _WORSE * fit.uncertainty:
                break
            fit = finer
    return fit


def refine_level(reference: Pyramid, moving: Pyramid, fit: Fit, family: Family, index: int) -> Fit | None:
    """Gauss-Newton steps on one level. None if it has too few cells, or the fit becomes degenerate."""
    level, overlap = reference.levels[index], fit.overlap
    other = moving.levels[moving.index_for(level.step * overlap.zoom)]
    matrix = other.from_full @ fit.backward @ level.to_full
    if (patterns := patterns_for(reference, index, overlap, other, matrix, only_shift=family == "translation")) is None:
        return None

    increments = Increments(family, overlap.middle / level.step, overlap.extent.max() / (2 * level.step))
    at_cells, at_points = increments.at(patterns.cells.centres), increments.at(overlap.points / level.step)
    uncertainty, previous, stride = np.inf, None, 1.0
    for _ in range(_MOST_STEPS):
        shown = patterns.cells.within(other, matrix)
        if np.count_nonzero(shown) < FEWEST_CELLS:
            return None
        read = read_cells(patterns, patterns.cells.patches(other.plane, matrix), shown)
        amounts, covariance = robust_step(read.information, read.rhs, at_cells)
        moves = at_points @ amounts
        # Noise in the reference makes steps too short. Lengthen them when one repeats the one before.
        if previous is not None:
            repeated = float(np.vdot(moves, previous) / (np.vdot(previous, previous) + 1e-18))
            stride = min(max(stride / max(1 - repeated, 0.25), 1.0), 6.0)
        previous, longest = moves, float(np.abs(moves).max())
        matrix = increments.before(matrix, amounts * min(stride, _LONGEST_STEP / (longest + 1e-12)))
        uncertainty = stride * float(((at_points @ covariance) * at_points).sum((1, 2)).max()) ** 0.5
        if stride * longest < max(_SETTLED * uncertainty, _SHORTEST_STEP * (4 if index else 1)):
            break
    backward = nearest_member(other.to_full @ matrix @ level.from_full, family, overlap.points)
    landed = overlap_of(reference.size, moving.size, backward)
    return None if landed is None else Fit(backward, landed, index, uncertainty * level.step, read)


def sharpest(strength: Matrix) -> NDArray[np.intp]:
    """The indices of the strongest two fifths of the cells, without those of a sparse image's empty background."""
    order = np.argsort(strength)[3 * len(strength) // 5 :]
    return order[strength[order] >= _BACKGROUND * strength[order[-FEWEST_CELLS:][0]]]


def robust_step(information: Matrix, rhs: Matrix, at_cells: Matrix) -> tuple[Matrix, Matrix]:
    """The robust least-squares update in pixels, and its covariance from the scatter of the cells."""
    freedoms = at_cells.shape[-1]
    strength = information[:, 0, 0] + information[:, 1, 1] + 1e-12
    design = at_cells.reshape(-1, freedoms)
    weighted_shifts = (
        information[..., :1] * at_cells[:, None, 0] + information[..., 1:] * at_cells[:, None, 1]
    ).reshape(design.shape)
    sure, pulled = sharpest(strength), rhs.ravel()
    left = pulled
    for _ in range(2):
        misfit = (left[::2] ** 2 + left[1::2] ** 2) / strength**2  # Roughly the squared shift that is left.
        # If the scene deforms, the median misfit limits the precision of every cell, however sharp it is.
        variance = 1 / strength + np.sort(misfit[sure])[len(sure) // 2]
        weighted = design.T / (strength * (variance + misfit / 4)).repeat(2)
        normal = weighted @ weighted_shifts
        inverse = np.linalg.inv(normal + (1e-5 * normal.trace() + 1e-12) * np.eye(freedoms))
        amounts = inverse @ (weighted @ pulled)
        left = pulled - weighted_shifts @ amounts
    votes = weighted[:, ::2] * left[::2] + weighted[:, 1::2] * left[1::2]
    return amounts, inverse @ (votes @ votes.T + 0.05 * normal) @ inverse
