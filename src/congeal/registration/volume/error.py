"""The error of a fit of two volumes: what the noise leaves open, and the motion that its family cannot follow."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from congeal.geometry.arrays import Matrix
from congeal.geometry.families import Family
from congeal.geometry.volume_transform import affine
from congeal.registration.volume.fitting import Fit, Scale, SmallMoves

_PROBE = 0.5  # Samples by which the other volume is moved to measure the blocks' response.
_REGIONS = 3  # Along each axis of the overlap.
_DAMPING = 0.05  # Of a region's mean information. A region that shows little counts as unmoved.


class Precision(NamedTuple):
    """In the fixed volume's real coordinates."""

    family: Family
    middle: Matrix
    covariance: Matrix  # Of the amounts of the family's moves.
    misfit: Matrix  # (3, 3): the mean product of the shifts that remain.

    @classmethod
    def of(cls, scale: Scale, fit: Fit, family: Family) -> Precision:
        """By the sandwich estimator. Neighbouring blocks err alike, so it is also computed over regions."""
        match, steps = scale.match(fit.backward), scale.blocks.layout.steps
        probes = [scale.match(fit.backward @ affine(np.eye(3), target=_PROBE * each)) for each in steps.T]
        shown = np.logical_and.reduce([each.shown for each in (match, *probes)])
        centres, gains = scale.blocks.centres[shown], match.gains[shown]
        # Unlike the products of a block's own slopes, this response owes nothing to the noise.
        changes = np.stack([(each.products - match.products)[shown] for each in probes], axis=2)
        information = changes @ np.linalg.inv(_PROBE * steps) * gains[:, None, None]
        information, rhs = (information + information.mT) / 2, match.products[shown] * gains[:, None]
        # A few blocks give too noisy a response. Their own slopes are steadier, once they are scaled to it.
        steady = scale.blocks.normals[shown] * (gains * match.correlations[shown])[:, None, None]
        steady *= np.clip(np.einsum("nii->", information) / (np.einsum("nii->", steady) + 1e-12), 0.2, 1)
        moves, regions = SmallMoves.of(centres, family), _regions(centres)
        unit = moves.unit(steps)
        values, axes = np.linalg.eigh(unit.T @ moves.normal(information) @ unit)
        inverse = unit @ axes / values.clip(min=1e-6 * abs(values[-1]) + 1e-12) @ axes.T @ unit.T
        by_block = np.einsum("nik,ni->nk", moves.flows, rhs) @ inverse
        by_region, count = _sums(by_block, regions), len(np.unique(regions))
        options = (
            by_block.T @ by_block / scale.blocks.layout.independent,
            by_region.T @ by_region * count / max(count - len(inverse) / 3, 1),
        )
        covariance = max(options, key=lambda each: np.vdot(each, moves.metric(steps)))
        return cls(
            family, moves.middle, covariance, steps @ _misfit(steps.T @ steady @ steps, rhs @ steps, regions) @ steps.T
        )

    def noise_at(self, points: Matrix, to_voxels: Matrix) -> Matrix:
        """The root mean square error at real points, in the voxels to which a 3x3 matrix leads."""
        flows = to_voxels @ SmallMoves.of(points, self.family, self.middle).flows
        return np.sqrt(np.einsum("nik,nik->n", flows @ self.covariance, flows))

    def misfit_in(self, to_voxels: Matrix) -> float:
        return math.sqrt(max(np.trace(to_voxels @ self.misfit @ to_voxels.T), 0))


def _regions(centres: Matrix) -> NDArray[np.intp]:
    """Each block's region. The cuts along each axis leave equal shares of the blocks."""
    cuts = np.quantile(centres, np.arange(1, _REGIONS) / _REGIONS, axis=0)
    return (centres[:, None] > cuts + 1e-6).sum(1) @ _REGIONS ** np.arange(3)


def _sums(values: Matrix, groups: NDArray[np.intp]) -> Matrix:
    totals = np.zeros((_REGIONS**3, *values.shape[1:]))
    np.add.at(totals, groups, values)
    return totals


def _misfit(information: Matrix, rhs: Matrix, regions: NDArray[np.intp]) -> Matrix:
    """Each half of a region's blocks gives a shift. Their noise is independent, so it adds nothing to their product."""
    halves, shifts = np.random.default_rng(0).random(len(rhs)) < 0.5, []
    strength = np.trace(_sums(information, regions), axis1=1, axis2=2)
    damping = _DAMPING * (strength + strength.mean())[:, None, None] / 6 * np.eye(3) + 1e-12 * np.eye(3)
    for half in halves, ~halves:
        normals = _sums(information[half], regions[half]) + damping
        shifts.append(np.linalg.solve(normals, _sums(rhs[half], regions[half])[..., None])[..., 0])
    weights = strength / (strength + 0.1 * strength.mean() + 1e-12)
    product = (shifts[0] * weights[:, None]).T @ shifts[1] / (weights.sum() + 1e-12)
    return (product + product.T) / 2
