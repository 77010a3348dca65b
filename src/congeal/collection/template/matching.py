"""The correlation of feature maps with a template, and the ECC step that raises it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from congeal.collection.features.limits import PoseFamily
from congeal.geometry.arrays import Matrix
from congeal.geometry.families import FREEDOMS, SMALL_MOVES
from congeal.geometry.units import Array, disc, invert, similarity, unit_grid

LONGEST_STEP = 0.12  # In units. The linear model does not hold further than this.
_DAMPING = 0.01


def match(maps: Array, templates: Array) -> Array:
    """The correlation (N,) of maps with templates under a round window. Missing parts lower it."""
    window, ours, theirs = disc(maps.shape[-1]), maps[:, :-1], templates[:, :-1]
    ours_windowed, theirs_windowed = (_flat(each * window) for each in (ours, theirs))
    own, other = np.vecdot(ours_windowed, _flat(ours)), np.vecdot(theirs_windowed, _flat(theirs))
    return np.vecdot(ours_windowed, _flat(theirs)) / np.sqrt(own * other).clip(min=1e-9)


def average(maps: Array, weights: Array) -> Array:
    """The weighted mean of maps, as a template (1, D + 1, h, w)."""
    return _normalised(np.tensordot(weights.astype(np.float32), maps, 1)[None], float(weights.sum()))


def average_of_others(maps: Array, weights: Array) -> Array:
    """For each image, the leave-one-out template. An image would always match a template that contains it."""
    shares = maps * weights.astype(np.float32)[:, None, None, None]
    return _normalised(shares.sum(0) - shares, float(weights.sum()))


def match_with_others(maps: Array, weights: Array) -> Array:
    return match(maps, average_of_others(maps, weights))


def energy_of(template: Array) -> Array:
    """The squared length (h, w) of a template's features."""
    return np.square(template[0, :-1]).sum(0)


def centring(template: Array) -> Matrix:
    """The shift of the base that puts the centre of a template's energy at its origin."""
    energy = energy_of(template)
    return similarity(0.0, 1.0, np.tensordot(energy, unit_grid(len(energy))[..., :2], 2) / (energy.sum() + 1e-9))


@dataclass(frozen=True)
class Linearised:
    """A template and its derivatives by each pose parameter. With these, a Gauss-Newton step is two products."""

    moves: Matrix  # (K, 2, 3)
    terms: Array  # (K + 1, D * cells), under the window.
    products: Array  # (cells, (K + 1)**2), of every two terms.

    @classmethod
    def of(cls, template: Array, family: PoseFamily) -> Linearised:
        values, side = template[0, :-1], template.shape[-1]
        moves, window = SMALL_MOVES[: FREEDOMS[family], :2], disc(side).ravel()
        flows = moves.astype(np.float32) @ unit_grid(side).reshape(-1, 3).T
        slope_y, slope_x = (_flat(slope) for slope in np.gradient(values, 2 / side, axis=(1, 2)))
        terms = np.concatenate([_flat(values)[None], flows[:, :1] * slope_x + flows[:, 1:] * slope_y])
        windowed = terms * window
        return cls(moves, _flat(windowed), _flat(np.einsum("idc,jdc->ijc", windowed, terms).T))

    def normal(self, weights: Array) -> Matrix:
        """The damped normal matrices (N, K + 1, K + 1) for images whose cells have these weights (N, cells)."""
        count, normal = len(self.moves) + 1, (weights @ self.products).astype(np.float64)
        diagonal = normal[:, :: count + 1]
        diagonal += (_DAMPING * diagonal[:, 1:].mean(1, keepdims=True) + 1e-9) * [1e-3, *[1] * len(self.moves)]
        return normal.reshape(-1, count, count)

    def step(self, maps: Array) -> Matrix:
        """Matrices (N, 3, 3) that warp the maps closer to the template.

        It fits maps = gain * (template + its derivatives * the parameters), which maximises their correlation.
        """
        target = (_flat(maps[:, :-1] * maps[:, -1:]) @ self.terms.T).astype(np.float64)
        solution = np.linalg.solve(self.normal(_flat(np.square(maps[:, -1]))), target[..., None])[..., 0]
        amounts = solution[:, 1:] / solution[:, :1].clip(min=1e-3)
        amounts *= LONGEST_STEP / np.linalg.norm(amounts, axis=1, keepdims=True).clip(min=LONGEST_STEP)
        change = np.tile(np.eye(3), (len(maps), 1, 1))
        change[:, :2] += np.tensordot(amounts, self.moves, 1)
        return invert(change)


def _flat(values: Array) -> Array:
    return values.reshape(len(values), -1)


def _normalised(sums: Array, total: float) -> Array:
    # Where few images overlap, the template fades instead of copying those few.
    sums /= sums[:, -1:].clip(min=0.5 * total + 1e-9)
    return sums
