"""Bundle adjustment: the placements and the one lens that fit all tie points best, and their errors."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from congeal.geometry.arrays import Matrix, Size
from congeal.geometry.families import FREEDOMS, Family, nearest_member, project
from congeal.geometry.transform import centre, corners
from congeal.registration.mosaic.layout import Layout, Pair
from congeal.registration.mosaic.lens import Lens, LensKind
from congeal.registration.refine.matrix import Increments

_STEPS, _FREE_STEPS = 2, 6  # Shifts are linear, so they need steps only for the robust weights.
_OUTLIER = 4.0  # Times the median squared residual: the scale of the Cauchy loss.
_GAIN_A_TERM = 10  # What each term of a lens must take from chi squared. Noise takes 1, and biased seams a few.
_SEAM_BIAS = 0.015  # Pixels. Interpolation and aliasing shift all ties of a seam alike, by about this much.
_DRAWS = 64
_COVERAGE = 2.0  # A bound over a root mean square error. It holds 95 times in 100, even along one axis.


class Gap(NamedTuple):
    """How far apart the two views of a seam's points lie, and the worst of those points, in the first tile."""

    ends: Pair
    pixels: float
    point: Matrix


@dataclass(frozen=True)
class Adjustment:
    """Each group's first tile stays in place. All ties are in one array, seam after seam."""

    layout: Layout
    sizes: Mapping[int, Size]
    family: Family
    placements: dict[int, Matrix]
    lens: Lens
    points: Matrix  # (2, ties, 2): in each tie's first tile and in its second.
    terms: Matrix  # (2, ties, 2, terms): the lens's, at those.

    @classmethod
    def of(cls, layout: Layout, sizes: Mapping[int, Size], size: Size, family: Family) -> Adjustment:
        """With the simplest lens that explains the seams. Tiles of several sizes share none."""
        kinds: list[LensKind] = ["none", "radial", "general"]
        # A general lens is hard to tell from the tiles' own tilts and stretches.
        kinds = kinds[: 1 if any(sizes[i] != size for i in layout.placements) else 3 if family == "translation" else 2]
        fits: list[Adjustment] = []
        points = np.concatenate([seam.ties[:2] for seam in layout.seams], axis=1)
        for kind in kinds:
            lens, placements = Lens.flat(size, kind), (fits[-1] if fits else layout).placements
            fit = cls(layout, sizes, family, placements, lens, points, np.array([*map(lens.terms, points)], np.float32))
            for _ in range(_STEPS if family == "translation" else _FREE_STEPS):
                fit = fit._improved()
            fits.append(fit)
        information = fits[-1]._information
        scale = _OUTLIER * np.median(_squares(fits[-1]._residuals, information)) + 1e-12
        costs = [2 * _OUTLIER * np.log1p(_squares(fit._residuals, information) / scale).sum() / 1.4 for fit in fits]
        return fits[
            np.argmin([cost + _GAIN_A_TERM * len(fit.lens.amounts) for cost, fit in zip(costs, fits, strict=True)])
        ]

    def gaps(self) -> list[Gap]:
        """Each seam's median gap, along the directions that its ties can measure."""
        strength = np.trace(self._information, axis1=1, axis2=2)
        lengths = np.sqrt(2 * _squares(self._residuals, self._information) / (strength + 1e-12))
        return [
            Gap(seam.ends, float(np.median(lengths[own])), seam.ties.here[(lengths * strength)[own].argmax()])
            for seam, own in zip(self.layout.seams, self._slices, strict=True)
        ]

    def errors(self) -> dict[int, float]:
        """A bound on each tile's error relative to its group's first tile.

        The fit is repeated, to first order, with each seam's own pull reversed at random (a wild bootstrap), with its
        noise, and with a bias. What remains between the ties and the fit, beyond their noise, is added.
        """
        generator, (solve, blocks, pulls) = np.random.default_rng(0), self._system
        noise = max(float(np.median(_squares(self._residuals, self._weights))) / 1.4, 1e-6)
        drawn = np.zeros((self._unknowns, _DRAWS))
        for columns, block, pull in zip(self._columns, blocks, pulls, strict=True):
            values, axes = np.linalg.eigh(block)
            own = (axes * np.sqrt(noise * values.clip(min=0))) @ generator.normal(size=(len(pull), _DRAWS))
            own += 2 * pull[:, None] * generator.choice([-1, 1], _DRAWS)  # A loop of four shows half of an error.
            drawn[columns] += own + _SEAM_BIAS * block[:, :2] @ generator.normal(size=(2, _DRAWS))
        terms = len(self.lens.amounts)
        drawn[self._unknowns - terms :] += generator.normal(size=(terms, _DRAWS)) / self.lens.deviations[:, None]
        drawn, freedoms, misfits = solve(drawn), FREEDOMS[self.family], defaultdict(list)
        for seam, own in zip(self.layout.seams, self._slices, strict=True):
            excess = _squares(self._residuals[own], self._weights[own]).mean() - 2 * noise
            for end in seam.ends:
                misfits[end].append(2 * max(excess, 0) / np.trace(self._weights[own], axis1=1, axis2=2).mean())
        errors = {}
        for index, start in self._starts.items():
            points = (corners(self.sizes[index]) - centre(self.sizes[index])) / np.sqrt(3) + centre(self.sizes[index])
            moves = self._increments.at(points) @ drawn[start : start + freedoms]
            moves += self.lens.terms(points) @ drawn[self._unknowns - len(self.lens.amounts) :]
            zoom = np.sqrt(
                abs(np.linalg.det(self.placements[index] / (self.placements[index][2] @ [*points.mean(0), 1])))
            )
            errors[index] = _COVERAGE * zoom * float(np.sqrt(2 * np.square(moves).mean() + np.mean(misfits[index])))
        return errors

    def _improved(self) -> Adjustment:
        """One Gauss-Newton step."""
        (solve, _, pulls), total, count = self._system, np.zeros(self._unknowns), len(self.lens.amounts)
        np.add.at(total, self._columns, pulls)
        total[self._unknowns - count :] += self._lens_stiffness * self.lens.amounts
        step, placements = -solve(total), {}
        for index, start in self._starts.items():
            moved = self._increments.before(self.placements[index], step[start : start + FREEDOMS[self.family]])
            placements[index] = nearest_member(moved, self.family, corners(self.sizes[index]))
        lens = replace(self.lens, amounts=self.lens.amounts + step[self._unknowns - count :])
        return replace(self, placements=placements, lens=lens)

    @cached_property
    def _system(self) -> tuple[Any, Matrix, Matrix]:
        """A solver of the normal equations, and each seam's block of them and of their right-hand side."""
        from scipy import sparse
        from scipy.sparse.linalg import splu

        blocks, pulls = [], []
        for seam, own in zip(self.layout.seams, self._slices, strict=True):
            matrix, corrected, (here, there) = self._backward(seam.ends), self._corrected[0, own], self.terms[:, own]
            landed = project(matrix, corrected)
            depths = corrected @ matrix[2, :2] + matrix[2, 2]
            slopes = (matrix[:2, :2] - landed[..., None] * matrix[2, :2]) / depths[:, None, None]
            moves = slopes @ self._increments.at(corrected), -self._increments.at(landed)
            design = np.concatenate([*moves, slopes @ here - there], axis=2)
            weighted = (self._weights[own] @ design).reshape(2 * len(here), -1).T
            blocks.append(weighted @ design.reshape(2 * len(here), -1))
            pulls.append(weighted @ self._residuals[own].ravel())
        width, free = self._columns.shape[1], np.ones(self._unknowns, bool)
        entries = self._columns.repeat(width, axis=1).ravel(), np.tile(self._columns, width).ravel()
        damping = np.r_[np.full(self._unknowns - len(self.lens.amounts), 1e-9), self._lens_stiffness]
        normal = sparse.csc_array((np.ravel(blocks), entries), (self._unknowns,) * 2) + sparse.diags_array(damping)
        for group in self.layout.groups:
            free[self._starts[group[0]] :][: FREEDOMS[self.family]] = False
        factors = splu(sparse.csc_array(normal)[free][:, free].tocsc())

        def solve(sides: Matrix) -> Matrix:
            solution = np.zeros_like(sides)
            solution[free] = factors.solve(sides[free])
            return solution

        return solve, np.array(blocks), np.array(pulls)

    @cached_property
    def _residuals(self) -> Matrix:
        """In the second tile's pixels. In the mosaic's, shrinking the tiles would lower them."""
        here, there = self._corrected
        seams = zip(self.layout.seams, self._slices, strict=True)
        return np.concatenate([project(self._backward(seam.ends), here[own]) for seam, own in seams]) - there

    @cached_property
    def _corrected(self) -> Matrix:
        return self.points + self.terms @ self.lens.amounts.astype(np.float32)

    @cached_property
    def _information(self) -> Matrix:
        """The ties' own, limited by what the model leaves even in the sharpest of them."""
        own = np.concatenate([seam.ties.information for seam in self.layout.seams])
        strength = np.trace(own, axis1=1, axis2=2) + 1e-12
        sharp = strength >= np.median(strength)
        floor = np.median((_squares(self._residuals, own) / strength)[sharp]) / 2
        return own @ np.linalg.inv(np.eye(2) + floor * own)

    @cached_property
    def _weights(self) -> Matrix:
        squares = _squares(self._residuals, self._information)
        return self._information / (1 + squares / (_OUTLIER * np.median(squares) + 1e-12))[:, None, None]

    def _backward(self, ends: Pair) -> Matrix:
        return np.linalg.inv(self.placements[ends[1]]) @ self.placements[ends[0]]

    @cached_property
    def _slices(self) -> list[slice]:
        ends = np.cumsum([len(seam.ties.here) for seam in self.layout.seams]).tolist()
        return list(map(slice, [0, *ends[:-1]], ends))

    @cached_property
    def _starts(self) -> dict[int, int]:
        """Where each tile's unknowns begin. The lens's come last."""
        return {index: number * FREEDOMS[self.family] for number, index in enumerate(self.placements)}

    @property
    def _unknowns(self) -> int:
        return len(self.placements) * FREEDOMS[self.family] + len(self.lens.amounts)

    @cached_property
    def _columns(self) -> Any:
        """The unknowns (seams, width) that each seam depends on."""
        own, lens = np.arange(FREEDOMS[self.family]), np.arange(self._unknowns - len(self.lens.amounts), self._unknowns)
        return np.array(
            [np.concatenate([*(self._starts[end] + own for end in seam.ends), lens]) for seam in self.layout.seams]
        )

    @cached_property
    def _increments(self) -> Increments:
        return Increments(self.family, centre(self.lens.size), max(self.lens.size) / 2)

    @property
    def _lens_stiffness(self) -> Matrix:
        return self.lens.deviations**-2


def _squares(residuals: Matrix, information: Matrix) -> Matrix:
    """Squared Mahalanobis distances."""
    return np.einsum("ni,nij,nj->n", residuals, information, residuals)
