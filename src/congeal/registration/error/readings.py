"""The shifts that a map leaves between two images, cell by cell."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cached_property

import cv2
import numpy as np

from congeal.geometry.arrays import Mask, Matrix
from congeal.geometry.mapping import Mapping, is_projective
from congeal.image.pyramid import Level, Pyramid
from congeal.registration.cells import BORDER
from congeal.registration.overlap import Overlap
from congeal.registration.refine.patterns import FEWEST_CELLS, Patterns, patterns_for, read_cells
from congeal.registration.refine.shifts import shown

_FLOOR, _FLOOR_OF_A_SHIFT = 0.002, 0.01  # Pixels of a level. No map is believed to be more exact.
_BEST_SHARE, _FEWEST_BEST = 0.05, 6  # Of the cells. The best show how well these images can match.


@dataclass(frozen=True)
class Readings:
    """A Gaussian estimate of the shift that is left at each of N cells, in the reference's full pixels."""

    centres: Matrix
    information: Matrix  # (N, 2, 2): the inverse covariance.
    rhs: Matrix  # (N, 2): the information times the shift.
    # How `rhs` really changes with the shift. It is less than the information if the images differ in noise or blur.
    sensitivity: Matrix
    ours: Matrix  # The energy of the reference.
    theirs: Matrix  # That of the moving image.
    r_squared: Matrix

    @classmethod
    def of_shifts(cls, centres: Matrix, shifts: Matrix, weights: Matrix) -> Readings:
        """From verified shifts (N, 2), each with the inverse of its variance."""
        information, ones = weights[:, None, None] * np.eye(2), np.ones(len(weights))
        return cls(centres, information, weights[:, None] * shifts, information, ones, ones, ones)

    def __len__(self) -> int:
        return len(self.centres)

    def __getitem__(self, which: Mask) -> Readings:
        return Readings(*(getattr(self, each.name)[which] for each in fields(self)))

    @property
    def strength(self) -> Matrix:
        return self.information[:, 0, 0] + self.information[:, 1, 1]

    @cached_property
    def best_r_squared(self) -> float:
        return float(np.sort(self.r_squared)[-min(max(round(_BEST_SHARE * len(self)), _FEWEST_BEST), len(self))])

    def plus(self, shifts: Matrix) -> Readings:
        """With shifts (N, 2) added to the estimates."""
        return replace(self, rhs=self.rhs + (self.information * shifts[:, None]).sum(2))

    def weighted(self, weights: Matrix) -> Readings:
        return replace(
            self,
            information=self.information * weights[:, None, None],
            rhs=self.rhs * weights[:, None],
            sensitivity=self.sensitivity * weights[:, None, None],
        )

    def attenuation(self) -> float:
        """The share of a true shift that the estimates show."""
        return float(np.clip(np.einsum("nii->", self.sensitivity) / (self.strength.sum() + 1e-30), 0.2, 1))

    def calibrated(self) -> Readings:
        """With the information that makes the estimates unbiased."""
        share = self.attenuation()
        return replace(
            self, information=self.information * share**2, rhs=self.rhs * share, sensitivity=self.sensitivity * share
        )

    def where(self, chosen: Mask, other: Readings) -> Readings:
        """With the `chosen` cells taken from another reading of the same cells."""
        pairs = ((getattr(other, each.name), getattr(self, each.name)) for each in fields(self))
        return Readings(*(np.where(chosen, new.T, old.T).T for new, old in pairs))


@dataclass(frozen=True)
class LevelReader:
    """Reads one level of a pair, at the cells that both images show."""

    patterns: Patterns
    other: Level
    matrix: Matrix  # From the reference's level to `other`.
    shown: Mask

    @classmethod
    def of(
        cls, reference: Pyramid, moving: Pyramid, mapping: Mapping, overlap: Overlap, index: int
    ) -> LevelReader | None:
        """None if the level has too few such cells."""
        level = reference.levels[index]
        other = moving.levels[moving.index_for(level.step * overlap.zoom)]
        if is_projective(mapping):
            matrix = other.from_full @ np.linalg.inv(mapping.matrix) @ level.to_full
        else:
            x, y = mapping.sampling_grid(*(level.step * np.arange(side) for side in level.size))
            grid, matrix = (x / other.step, y / other.step), np.eye(3)
            plane = cv2.remap(other.plane, *grid, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            other = Level(plane, shown(other, grid, BORDER), level.step)
        if (patterns := patterns_for(reference, index, overlap, other, matrix)) is None:
            return None
        inside = patterns.cells.within(other, matrix)
        return cls(patterns, other, matrix, inside) if np.count_nonzero(inside) >= FEWEST_CELLS else None

    @property
    def step(self) -> int:
        return self.patterns.cells.level.step

    @property
    def side(self) -> int:
        """Of a cell, in full pixels."""
        return self.patterns.cells.side * self.step

    @property
    def centres(self) -> Matrix:
        return self.patterns.cells.centres[self.shown] * self.step

    @property
    def bias(self) -> float:
        """In full pixels. Bilinear interpolation displaces fine detail, alike in all cells of a pure shift."""
        spread = np.abs(self.matrix[:2, :2] - self.matrix[:2, :2].round()).max() * max(self.other.size)
        return self.step * (_FLOOR_OF_A_SHIFT if spread < 1 else _FLOOR)

    def read(self, offsets: Matrix | None = None) -> Readings:
        """The shifts that are left once each cell has been moved by its offset (N, 2), in full pixels."""
        patterns, inside, step = self.patterns, self.shown, self.step
        cells = patterns.cells
        if offsets is not None:
            cells = replace(cells, centres=cells.centres.copy())
            cells.centres[inside] += offsets / step
        padded = cells.patches(self.other.plane, self.matrix, margin=1)
        slopes = padded[:, 1:-1, 2:] - padded[:, 1:-1, :-2], padded[:, 2:, 1:-1] - padded[:, :-2, 1:-1]
        crossed = np.stack(
            [np.vecdot(patterns.rows[:, 1:], each.reshape(len(cells), 1, -1)) for each in slopes], axis=2
        )
        fits = read_cells(patterns, padded[:, 1:-1, 1:-1].copy(), inside)
        return Readings(
            patterns.cells.centres * step,
            fits.information / step**2,
            fits.rhs / step,
            crossed * (fits.weight / (2 * step**2))[:, None, None],
            patterns.norms**2,
            fits.energy,
            fits.r_squared,
        )[inside]
