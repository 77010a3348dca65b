"""The distortion that all tiles share, as a polynomial that vanishes, with its slope, at the tile's centre."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from congeal.geometry import splines
from congeal.geometry.arrays import Matrix, Size
from congeal.geometry.deformation import Deformation
from congeal.geometry.mapping import Mapping
from congeal.geometry.spline_map import SplineMap
from congeal.geometry.transform import Transform, centre

LensKind = Literal["none", "radial", "general"]

_SPANS, _SAMPLES = 8, 33  # Along each side of the spline that holds it.
_RADIAL, _GENERAL = 0.02, 0.001  # Shares of a side: how large such terms usually are.
_MARGIN = 0.1  # Of a side. The corrected tile may be larger than the tile.


@dataclass(frozen=True)
class Lens:
    """A radial lens has Brown's first two terms. A general one adds all of degree 2 and 3, as a scanner needs."""

    size: Size
    kind: LensKind
    amounts: Matrix  # Of each term, in pixels at the tile's corner.

    @classmethod
    def flat(cls, size: Size, kind: LensKind) -> Lens:
        return cls(size, kind, np.zeros({"none": 0, "radial": 2, "general": 16}[kind]))

    def terms(self, points: Matrix) -> Matrix:
        """How each term moves points (N, 2); (N, 2, terms)."""
        x, y = ((points - centre(self.size)) / (np.hypot(*self.size) / 2)).T
        squares, terms = x * x + y * y, np.zeros((2, 16, len(points)))
        terms[:, 0], terms[:, 1] = (x * squares**2, y * squares**2), (x * squares, y * squares)
        terms[0, 2:9] = terms[1, 9:] = x * x, x * y, y * y, x * x * x, x * x * y, x * y * y, y * y * y
        return np.ascontiguousarray(terms[:, : len(self.amounts)].transpose(2, 0, 1))

    @property
    def deviations(self) -> Matrix:
        """Of each term, before any seam is seen. Narrow overlaps can hardly measure some of the general ones."""
        return max(self.size) * np.where(np.arange(len(self.amounts)) < 2, _RADIAL, _GENERAL)

    def corrected(self, points: Matrix) -> Matrix:
        return points + self.terms(points) @ self.amounts

    def mapping(self) -> Mapping:
        """From a tile's pixels to corrected ones. The spline leads back, which is the direction of resampling."""
        if self.kind == "none":
            return Transform.identity()
        size, along = np.array(self.size, float), np.linspace(0, _SPANS, _SAMPLES)
        scales = _SPANS / (size * (1 + 2 * _MARGIN))
        to_grid = Transform(np.c_[np.diag(scales), size * _MARGIN * scales])
        wanted = found = to_grid.inverse().apply(np.stack(np.meshgrid(along, along), axis=2).reshape(-1, 2))
        for _ in range(20):
            found = wanted - self.terms(found.clip(-2 * _MARGIN * size, (1 + 2 * _MARGIN) * size)) @ self.amounts
        moves = ((found - wanted) * scales).reshape(_SAMPLES, _SAMPLES, 2)
        inverse = np.linalg.pinv(splines.basis(along, _SPANS + 3))
        controls = splines.unfolded(np.einsum("ry,yxa,cx->rca", inverse, moves, inverse))
        return Deformation(Transform.identity(), [SplineMap(controls, to_grid, inverted=True)])
