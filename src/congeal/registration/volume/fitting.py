"""Fitting a transform to the blocks of one level, by Gauss-Newton steps on the sum of their scores."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from congeal.geometry.arrays import Matrix
from congeal.geometry.families import Family
from congeal.geometry.volume_transform import affine, inverted, moved_points, rotation
from congeal.registration.volume.blocks import Blocks, Match
from congeal.registration.volume.levels import Level

FREEDOMS = {"translation": 3, "rigid": 6, "similarity": 7, "affine": 12, "homography": 12}
FEWEST_BLOCKS = 12

_X, _Y, _Z = np.eye(3)
_TURNS = [np.outer(b, a) - np.outer(a, b) for a, b in ((_Y, _Z), (_Z, _X), (_X, _Y))]
_SHEARS = [np.outer(b, a) + np.outer(a, b) for a, b in ((_Y, _Z), (_Z, _X), (_X, _Y))]
_LINEAR = np.array([*_TURNS, np.eye(3), np.diag(_X - _Y), np.diag(_X + _Y - 2 * _Z), *_SHEARS])
"""After three shifts: three rotations, a zoom, two stretches and three shears. A family has the first few."""

_DAMPING = 1e-3  # Of the mean information. What the blocks cannot tell stays as it started.
_LONGEST_STEP = 1.5  # Samples.
_MOST_EXTRAPOLATION = 3


@dataclass(frozen=True, eq=False)
class Scale:
    """Both volumes at one level."""

    blocks: Blocks
    other: Level
    cubic: bool = False

    def match(self, backward: Matrix) -> Match:
        return self.blocks.match(self.other, backward, cubic=self.cubic)

    def in_samples(self, vectors: Matrix) -> Matrix:
        """Real vectors (..., 3) in steps between a block's samples."""
        return vectors @ inverted(self.blocks.layout.steps).T

    def gap(self, first: Fit, second: Fit) -> float:
        """The root mean square distance, in samples, between two fits over the first one's overlap."""
        centres = self.blocks.centres[first.match.shown]
        apart = moved_points(inverted(first.backward) @ second.backward, centres) - centres
        return float(np.sqrt(np.square(self.in_samples(apart)).sum() / max(len(centres), 1)))


@dataclass(frozen=True, eq=False)
class Fit:
    backward: Matrix  # From the fixed volume's real coordinates to the other's.
    match: Match


@dataclass(frozen=True, eq=False)
class SmallMoves:
    """A family's small moves about the middle of some points."""

    middle: Matrix
    flows: Matrix  # (N, 3, freedoms): how each point moves under each.

    @classmethod
    def of(cls, points: Matrix, family: Family, middle: Matrix | None = None) -> SmallMoves:
        middle = points.mean(0) if middle is None else middle
        linear = (_LINEAR[: FREEDOMS[family] - 3] @ (points - middle).T).T
        return cls(middle, np.concatenate([np.broadcast_to(np.eye(3), (len(points), 3, 3)), linear], axis=2))

    def matrix(self, amounts: Matrix) -> Matrix:
        """The 4x4 matrix of the moves by those amounts. It stays exactly within the family."""
        whole = np.r_[amounts, np.zeros(12 - len(amounts))]
        linear = rotation(whole[3:6]) @ (np.eye(3) + np.tensordot(whole[6:], _LINEAR[3:], 1))
        return affine(linear, self.middle, self.middle + whole[:3])

    def normal(self, information: Matrix) -> Matrix:
        """The information on the amounts, from that (N, 3, 3) or (3, 3) on each point's shift."""
        count = self.flows.shape[2]
        return self.flows.reshape(-1, count).T @ (information @ self.flows).reshape(-1, count)

    def unit(self, steps: Matrix) -> Matrix:
        """Columns of amounts that move the points independently of each other, and each by one sample."""
        return inverted(np.linalg.cholesky(self.metric(steps))).T

    def metric(self, steps: Matrix) -> Matrix:
        """The quadratic form that gives the points' mean squared motion, in samples that are `steps` apart."""
        inverse = inverted(steps)
        metric = self.normal(inverse.T @ inverse) / len(self.flows)
        return metric + 1e-6 * np.trace(metric) / len(metric) * np.eye(len(metric))  # The points may lie in a plane.


def refined(scale: Scale, backward: Matrix, family: Family, tolerance: float, most_steps: int) -> Fit | None:
    """Iterate until a step is under `tolerance` samples. None if the volumes share too few blocks."""
    blocks, before = scale.blocks, None
    for _ in range(most_steps):
        if (match := scale.match(backward)).shown.sum() < FEWEST_BLOCKS:
            return None
        shown, gains = match.shown, match.gains[match.shown]
        moves = SmallMoves.of(blocks.centres[shown], family)
        normal = moves.normal(blocks.normals[shown] * (gains * match.correlations[shown])[:, None, None])
        metric = moves.metric(blocks.layout.steps)
        normal += (_DAMPING * np.trace(normal[:3, :3]) / np.trace(metric[:3, :3]) + 1e-12) * metric
        plain = np.linalg.solve(normal, np.einsum("nik,ni->k", moves.flows, match.products[shown] * gains[:, None]))
        # Noise in the slopes makes every step too short. The last step and this one tell by how much.
        factor = 1.0
        if before is not None and (shrinkage := before[1] @ metric @ (before[0] - plain)) > 0:
            factor = float(np.clip(before[1] @ metric @ before[1] / shrinkage, 0.5, _MOST_EXTRAPOLATION))
        length = factor * float(np.sqrt(plain @ metric @ plain))
        step = plain * factor * min(_LONGEST_STEP / (length + 1e-12), 1)
        backward, before = backward @ moves.matrix(-step), (plain, step)
        if length < tolerance:
            break
    return Fit(backward, match)
