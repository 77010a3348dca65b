"""Tie points: where small cells of one tile lie in its neighbour, each measured by itself, by Lucas-Kanade."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from congeal.geometry.arrays import Mask, Matrix
from congeal.geometry.families import project
from congeal.geometry.interpolation import remap
from congeal.image.filters import Plane
from congeal.image.pyramid import Level, Pyramid
from congeal.registration.cells import REACH, correlations, spread_out
from congeal.registration.refine.matrix import Fit
from congeal.registration.verify.evidence import shared_cells

_MOST_TIES = 96
_STEPS = 3
_LEAST_CORRELATION = 0.5
_CLEARLY_BETTER = 0.1  # In correlation. For less, a cell stays at the pair's own shift.
_PIXELS_A_SAMPLE = 8  # Smoothed noise is correlated over about this many pixels.
_MODEL_ERROR = 1e-4  # No cell is believed to fit better than this share of its variance.


class Ties(NamedTuple):
    """Points (N, 2) in the first tile and in the second, and the inverse covariance (N, 2, 2) of their difference."""

    here: Matrix
    there: Matrix
    information: Matrix

    @property
    def strength(self) -> float:
        return float(np.trace(self.information, axis1=1, axis2=2).sum())


def ties_between(first: Pyramid, second: Pyramid, fit: Fit, index: int) -> Ties:
    """Search for the cells on one level, and refine them on the finer ones for as long as that makes them surer."""
    shared, texture = shared_cells(first, second, fit, index)
    if not len(cells := shared[spread_out(shared, texture, _MOST_TIES)]):
        return Ties(np.zeros((0, 2)), np.zeros((0, 2)), np.zeros((0, 2, 2)))
    other = second.levels[second.index_for(cells.level.step * fit.overlap.zoom)]
    matrix = other.from_full @ fit.backward @ cells.level.to_full
    scores = correlations(cells.patches(cells.level.plane)[None], cells.patches(other.plane, matrix, REACH)[None])
    scores[:, REACH - 1 : REACH + 2, REACH - 1 : REACH + 2] += _CLEARLY_BETTER
    best = np.transpose(np.unravel_index(scores.reshape(len(cells), -1).argmax(1), scores.shape[1:]))[:, ::-1] - REACH
    here = cells.centres * cells.level.step
    there = project(fit.backward, here + best * cells.level.step)
    ties = _refined(cells.level, other, fit.backward, here, there, cells.side)
    for level in first.levels[:index][::-1]:
        other = second.levels[second.index_for(level.step * fit.overlap.zoom)]
        finer = _refined(level, other, fit.backward, ties.here, ties.there, cells.side * 3 // 2)
        if finer.strength <= ties.strength:
            break
        ties = finer
    return ties


def _refined(level: Level, other: Level, backward: Matrix, here: Matrix, there: Matrix, side: int) -> Ties:
    """The cells that match on one level. Each has its own gain and sloping offset, which takes out the shading."""
    if not len(here):
        return Ties(here, there, np.zeros((0, 2, 2)))
    offsets = np.indices((side + 2, side + 2))[::-1].reshape(2, -1).T - (side + 1) / 2
    points = here[:, None] + offsets * level.step
    around = project(backward, points.reshape(-1, 2)).reshape(points.shape) - project(backward, here)[:, None]
    ours, slopes = _patches(level, points, side)
    power = np.square(ours).sum(1, keepdims=True) + 1e-12
    slopes -= ours[:, None] * (slopes @ ours[..., None] / power[..., None])  # What a change of gain does not explain.
    normal, moves = slopes @ slopes.mT, np.zeros_like(here)
    inverse = np.linalg.inv(normal + (1e-3 * np.trace(normal, axis1=1, axis2=2) + 1e-12)[:, None, None] * np.eye(2))
    for _ in range(_STEPS):
        theirs, their_slopes = _patches(other, there[:, None] + around, side)
        gain = np.maximum((ours * theirs).sum(1, keepdims=True) / power, 1e-6)
        moves = (inverse @ (slopes @ (theirs / gain)[..., None]))[..., 0].clip(-1, 1) * level.step
        there = there + project(backward, here - moves) - project(backward, here)
    left = np.square(theirs / gain - ours).sum(1) + _MODEL_ERROR * power[:, 0]
    # The noise of the two tiles is independent, so it adds nothing to the product of their slopes.
    shared = slopes @ their_slopes.mT / gain[..., None]
    values, axes = np.linalg.eigh((shared + shared.mT).astype(np.float64) / 2)
    values = values.clip(min=0) * (side**2 / _PIXELS_A_SAMPLE / level.step**2 / left)[:, None]
    good = (power[:, 0] / (power[:, 0] + left) > _LEAST_CORRELATION**2) & (np.abs(moves).max(1) < 0.5 * level.step)
    good &= _is_inside(other, there[:, None] + around)
    return Ties(here[good], there[good], ((axes * values[:, None]) @ axes.mT)[good])


def _patches(level: Level, points: Matrix, side: int) -> tuple[Plane, Plane]:
    """Values (N, P) and slopes (N, 2, P), less their best plane, from full pixels that include a margin of one."""
    x, y = np.moveaxis(points / level.step, 2, 0).astype(np.float32)
    wide = remap(level.plane, (x, y)).reshape(len(points), side + 2, side + 2)
    parts = (
        wide[:, 1:-1, 1:-1],
        (wide[:, 1:-1, 2:] - wide[:, 1:-1, :-2]) / 2,
        (wide[:, 2:, 1:-1] - wide[:, :-2, 1:-1]) / 2,
    )
    flat, planes = np.stack(parts, axis=1).reshape(len(points), 3, -1), _planes(side)
    flat -= flat @ planes @ planes.T
    return flat[:, 0], flat[:, 1:]


def _is_inside(level: Level, points: Matrix) -> Mask:
    return np.asarray(((points >= 0) & (points <= (np.array(level.size) - 1) * level.step)).all(axis=(1, 2)))


@cache
def _planes(side: int) -> Plane:
    """An orthonormal basis (P, 3) of a cell's offsets and ramps."""
    return np.linalg.qr(np.c_[np.ones(side**2), np.indices((side, side)).reshape(2, -1).T]).Q.astype(np.float32)
