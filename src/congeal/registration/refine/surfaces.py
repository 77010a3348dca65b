"""Refining a matrix between two sensors, by each cell's correlation of a description at every nearby shift.

Few cells have a clear peak, so none is matched by itself. The fit maximises the likelihood of all their surfaces
together, and allows that any cell shows nothing in common.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from congeal.geometry.arrays import Mask, Matrix
from congeal.geometry.families import FREEDOMS, Family, nearest_member, project
from congeal.geometry.interpolation import interpolate
from congeal.geometry.transform import Transform
from congeal.geometry.units import invert
from congeal.image.filters import Plane
from congeal.image.pyramid import Level, Pyramid
from congeal.registration.cells import REACH, correlations, spread_out, structure, tiling_of
from congeal.registration.descriptions import Description, described
from congeal.registration.overlap import overlap_of
from congeal.registration.refine.matrix import Fit, Increments

WIDE, NARROW = (4.0, 3.0, 2.0, 1.5, 1.0, 1.0), (2.0, 1.5, 1.0, 1.0)
"""For each step of a fit: the sigma, in pixels of the level, by which a cell may miss the matrix."""

_MOST_CELLS, _FEWEST_CELLS = 400, 12
_TEXTURED = 0.15
_SHARPNESS = 2.0  # By how many standard deviations of a chance correlation a true match typically stands out.
_UNRELATED = 1.0  # The odds that a cell shows nothing in common.
_STEPS = np.arange(-REACH, REACH + 1, dtype=np.float32)
_SHIFTS = np.stack(np.meshgrid(_STEPS, _STEPS), -1).reshape(-1, 2)


class _Posterior(NamedTuple):
    likelihoods: Plane  # (N,): logarithms, against that of unrelated cells.
    information: Plane  # (N, 2, 2)
    rhs: Plane  # (N, 2)


@dataclass(frozen=True)
class Surfaces:
    """Each cell's correlation (N, shifts, shifts) around a fit, on one level of the reference."""

    images: tuple[Pyramid, Pyramid]
    description: Description
    fit: Fit
    index: int
    centres: Matrix  # In the reference's full pixels.
    matches: Plane
    weights: Plane
    odds: Plane  # (N, shifts**2): how much likelier each shift makes a cell's surface than chance does.
    area: float

    @classmethod
    def around(
        cls, reference: Pyramid, moving: Pyramid, description: Description, fit: Fit, index: int
    ) -> Surfaces | None:
        """None if too few cells have edges in both images."""
        level = reference.levels[index]
        other = moving.levels[moving.index_for(level.step * fit.overlap.zoom)]
        area, matrix = fit.overlap.area / level.step**2, other.from_full @ fit.backward @ level.to_full
        cells, texture = tiling_of(reference, index, int(np.clip(4 * round(area**0.5 / 72), 8, 24)), fit.overlap)
        shared = cells.within(other, matrix)
        if (count := np.count_nonzero(shared)) < _FEWEST_CELLS:
            return None
        cells = cells[shared][spread_out(cells[shared], texture[shared], _MOST_CELLS)]
        seen = description.of(*_warped(moving, fit, reference.levels[index - description.halvings]))
        ours = np.array([cells.patches(each) for each in reference.cached(described, index, description)])
        theirs = np.array([cells.patches(each, None, REACH) for each in seen])
        weights = np.sqrt(structure(ours.var((2, 3)).sum(0)) * structure(theirs.var((2, 3)).sum(0)))
        if (textured := weights > _TEXTURED).sum() < _FEWEST_CELLS:
            return None
        matches = correlations(ours[:, textured], theirs[:, textured])
        odds = np.exp(_SHARPNESS / (matches.std() + 1e-3) * matches.reshape(len(matches), -1), dtype=np.float64)
        odds = (odds / odds.mean(1, keepdims=True)).astype(np.float32)
        area = float(count * textured.mean() * (cells.side * level.step) ** 2)
        centres = cells.centres[textured] * level.step
        return cls((reference, moving), description, fit, index, centres, matches, weights[textured], odds, area)

    def fitted(self, family: Family, sigmas: tuple[float, ...]) -> Fit | None:
        """The most likely matrix of a family, by Newton's method. None if it is degenerate."""
        overlap, step = self.fit.overlap, 2**self.index
        backward = nearest_member(self.fit.backward, family, self.centres)
        increments = Increments(family, overlap.middle, overlap.extent.max() / 2)
        at_cells, at_points = increments.at(self.centres), increments.at(overlap.points)
        design = at_cells.reshape(-1, FREEDOMS[family])
        for sigma in sigmas:
            _, information, rhs = self._posterior(backward, sigma)
            normal = design.T @ (information @ at_cells).reshape(design.shape)
            covariance = np.linalg.inv(normal + (1e-4 * normal.trace() + 1e-9) * np.eye(len(normal)))
            amounts = covariance @ (design.T @ rhs.ravel())
            amounts *= step * min(1, 2 * sigma / (np.abs(at_points @ amounts).max() + 1e-12))
            backward = nearest_member(increments.before(backward, amounts), family, overlap.points)
        uncertainty = step * float(((at_points @ covariance) * at_points).sum((1, 2)).max()) ** 0.5
        landed = overlap_of(self.images[0].size, self.images[1].size, backward)
        return None if landed is None else Fit(backward, landed, self.index, uncertainty)

    def held_out(self, family: Family, cells: Mask) -> Matrix:
        """The log likelihood of some cells, under the matrix of a family that fits the others."""
        if (fit := self.of(~cells).fitted(family, NARROW)) is None:
            return np.zeros(np.count_nonzero(cells))
        return self.of(cells)._posterior(fit.backward, NARROW[-1]).likelihoods

    def of(self, cells: Mask) -> Surfaces:
        own = {name: getattr(self, name)[cells] for name in ("centres", "matches", "weights", "odds")}
        return replace(self, **own)

    def shift_left(self, backward: Matrix) -> Matrix:
        """The shift (x, y), in the reference's pixels, that these cells would add to a matrix."""
        shift = np.zeros(2)
        for sigma in NARROW:
            _, information, rhs = self._posterior(backward @ Transform.translation(*shift).matrix, sigma)
            step = np.linalg.solve(information.sum(0) + 1e-6 * np.eye(2), rhs.sum(0))
            shift += 2**self.index * step.clip(-sigma, sigma)
        return shift

    def _posterior(self, backward: Matrix, sigma: float) -> _Posterior:
        """Each cell's likelihood under a matrix, and its derivatives by the cell's shift."""
        expected = (project(invert(self.fit.backward) @ backward, self.centres) - self.centres) / 2**self.index
        expected = expected.clip(-2 * REACH, 2 * REACH).astype(np.float32)
        across, down = np.exp(-np.square(_STEPS - expected.T[..., None]) / np.float32(2 * sigma**2))
        prior = (down[:, :, None] * across[:, None]).reshape(self.odds.shape) / np.float32(2 * np.pi * sigma**2)
        joint = prior * self.odds
        # Shifts beyond the reach are as likely as chance.
        mass, beyond = joint.sum(1) + 1e-12, (1 - prior.sum(1)).clip(0)
        share = self.weights * mass / (mass + beyond + _UNRELATED)
        mean = joint @ _SHIFTS / mass[:, None]
        spread = (joint[:, None] * _SHIFTS.T) @ _SHIFTS / mass[:, None, None] - mean[..., None] * mean[:, None]
        values, axes = np.linalg.eigh(np.eye(2) - spread / sigma**2)
        information = (axes * values.clip(0.1)[:, None]) @ axes.mT * (share / sigma**2)[:, None, None]
        likelihoods = self.weights * np.log((mass + beyond + _UNRELATED) / (1 + _UNRELATED))
        return _Posterior(likelihoods, information, (mean - expected) * (share / sigma**2)[:, None])


def _warped(moving: Pyramid, fit: Fit, level: Level) -> tuple[Plane, Plane]:
    """The moving image and its valid pixels on a level of the reference. As in RATE, each round warps the original."""
    other = moving.levels[moving.index_for(level.step * fit.overlap.zoom)]
    forward = Transform(other.from_full @ fit.backward @ level.to_full).inverse()
    plane, valid = (
        interpolate(each, forward, level.size, cv2.INTER_LINEAR, cv2.BORDER_CONSTANT)
        for each in (other.plane, np.ones_like(other.plane) if other.valid is None else other.valid)
    )
    return plane, valid
