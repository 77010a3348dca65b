"""Refining a matrix by mutual information: ECC between a soft image and the function of a sharp one that fits it."""

from __future__ import annotations

import math
from dataclasses import dataclass

import cv2
import numpy as np

from congeal.geometry.arrays import Mask, Matrix
from congeal.geometry.families import FREEDOMS, Family, nearest_member, project
from congeal.geometry.transform import Transform
from congeal.geometry.units import invert
from congeal.geometry.warp import resize
from congeal.image.pyramid import Pyramid
from congeal.image.reduced import Reduced
from congeal.image.tones import band, tone_basis
from congeal.registration.refine.matrix import Increments

_TONES = 16
_CELL = 8  # Reduced pixels. The residuals of two such cells are nearly independent.
_STEPS, _LONGEST_STEP, _SETTLED = 10, 1.0, 0.02  # The latter two are in reduced pixels.
_EMPTY = 0.02  # Of the cells' mean information.


@dataclass(frozen=True)
class ToneFit:
    """A matrix from the sharp image's pixels to the soft one's, and each cell's linear model of a further shift."""

    matrix: Matrix
    explained: float  # The correlation ratio.
    pixel: float  # The width of a reduced pixel. Like the rest, it is in the sharp image's pixels.
    centres: Matrix
    information: Matrix  # (N, 2, 2)
    rhs: Matrix  # (N, 2)

    def moved(self, family: Family, cells: Mask | slice = slice(None)) -> Matrix:
        """The matrix of a family that fits some cells best."""
        matrix = nearest_member(self.matrix, family, self.centres)
        increments, design, inverse = self._normal_equations(family, cells)
        rhs = self.rhs - (self.information @ self._shifts(matrix)[..., None])[..., 0]
        return increments.before(matrix, inverse @ np.einsum("nif,ni->f", design, rhs[cells]))

    def held_out(self, family: Family, cells: Mask) -> Matrix:
        """The gain in log likelihood of some cells, under the matrix of a family that fits the others."""
        shifts = self._shifts(self.moved(family, ~cells))
        return np.asarray((shifts * (self.rhs - (self.information @ shifts[..., None])[..., 0] / 2)).sum(1)[cells])

    def uncertainty(self, family: Family) -> float:
        """The root mean square standard error at the cells, from their scatter."""
        _, design, inverse = self._normal_equations(family, slice(None))
        votes = np.einsum("nif,ni->nf", design, self.rhs) @ inverse
        return float(np.sqrt(((design @ (votes.T @ votes)) * design).sum((1, 2)).mean()))

    def gap(self, matrix: Matrix) -> float:
        """The root mean square distance by which another matrix moves the cells."""
        return float(np.sqrt(np.square(self._shifts(matrix)).sum(1).mean()))

    def _shifts(self, matrix: Matrix) -> Matrix:
        return project(invert(self.matrix) @ matrix, self.centres) - self.centres

    def _normal_equations(self, family: Family, cells: Mask | slice) -> tuple[Increments, Matrix, Matrix]:
        increments = Increments(family, self.centres.mean(0), np.ptp(self.centres, axis=0).max() / 2)
        design = increments.at(self.centres[cells])
        normal = np.einsum("nif,nig->fg", design, self.information[cells] @ design)
        return increments, design, np.linalg.inv(normal + (1e-5 * normal.trace() + 1e-18) * np.eye(FREEDOMS[family]))


def fit_tones(sharp: Pyramid, soft: Pyramid, matrix: Matrix, family: Family, side: int) -> ToneFit | None:
    """Gauss-Newton steps, with the smaller image at the area of a square with that side. None if too little is seen."""
    scale = side / math.sqrt(min(math.prod(sharp.size), math.prod(soft.size)))
    basis, seen = sharp.cached(tone_basis, scale, _TONES), band(soft, scale / Transform(matrix).zoom)
    for _ in range(_STEPS):
        if (fit := _linearised(basis, seen, matrix)) is None:
            return None
        matrix = fit.moved(family)
        if (step := fit.gap(matrix) / fit.pixel) < _SETTLED:
            break
        matrix = fit.matrix + (matrix - fit.matrix) * min(1, _LONGEST_STEP / step)
    return fit


def _linearised(basis: Reduced, soft: Reduced, matrix: Matrix) -> ToneFit | None:
    to_full, flags = basis.from_full.inverse(), cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    reduced = soft.from_full.matrix @ matrix @ to_full.matrix
    seen = cv2.warpPerspective(soft.planes[0], reduced, basis.size, flags=flags)
    amounts = np.tensordot(basis.planes, seen, 2)
    if (energy := float(amounts @ amounts)) < 1e-9:
        return None
    residual = np.tensordot(amounts * (np.square(seen).sum() / energy), basis.planes, 1) - seen
    dy, dx = (each / np.float32(to_full.zoom) for each in np.gradient(seen))
    counts = max(basis.size[0] // _CELL, 1), max(basis.size[1] // _CELL, 1)
    xx, xy, yy, x, y = (
        resize(each, counts).ravel() for each in (dx * dx, dx * dy, dy * dy, dx * residual, dy * residual)
    )
    if np.count_nonzero(kept := xx + yy > _EMPTY * (xx + yy).mean()) < 2 * FREEDOMS["homography"]:
        return None
    places = np.indices(counts[::-1], float)[::-1].reshape(2, -1).T[kept]
    centres = (to_full @ Transform.resizing(counts, basis.size)).apply(places)
    information, rhs = np.c_[xx, xy, xy, yy][kept].reshape(-1, 2, 2), np.c_[x, y][kept]
    explained = energy * Transform(reduced).zoom ** 2
    return ToneFit(matrix, explained, to_full.zoom, centres, information.astype(float), rhs.astype(float))
