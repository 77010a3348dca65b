"""Fitting poses to a scene's edges by robust least squares, and measuring how much of the part they explain."""

from typing import Literal

import numpy as np

from congeal.geometry.arrays import Matrix
from congeal.geometry.families import SMALL_MOVES, Family, flows
from congeal.geometry.units import Array, similarity
from congeal.registration.error.bounds import BOUND
from congeal.registration.error.precision import jackknife
from congeal.registration.find.edges import Edges
from congeal.registration.find.scales import Scales

PartFamily = Literal["rigid", "similarity"]

# Shares of the largest gradient nearby. A point matches fully above the first, and not at all below the second.
# On a sharp edge these are about 0.8 and 1.6 pixels from the edge, and on a blurred one more.
_ON, _OFF = 0.75, 0.35
_WEAK = 0.25  # Of the contrast expected from a copy's other edges. A weaker edge belongs to something else.
_DAMPING = 0.002  # So that the angle of a round part stays as it is.
_SECTORS = 12
_FLOOR = 0.01  # Pixels: the bias of interpolation, which all edges share.


def fitted(edges: Edges, scene: Scales, poses: Matrix, family: Family, reaches: tuple[int, ...]) -> Matrix:
    """Refine poses against the scene's edges, with one iteration for each search distance in `reaches`."""
    design, radius = _design(edges, family)
    products, damping = _products(design), _DAMPING * np.eye(design.shape[1])
    for reach in reaches if len(poses) else ():
        readings = edges.read(scene, poses, reach)
        trust = edges.weights * _contrast_fits(edges, readings.slopes)
        residuals, spread = readings.offsets, np.full((len(poses), 1), reach / 2)
        for _ in range(3):
            weights = trust / np.square(1 + np.square(residuals / (2 * spread)))  # Geman-McClure
            normal = (weights @ products).reshape(-1, *damping.shape) + damping
            amounts = np.linalg.solve(normal, ((weights * readings.offsets) @ design)[..., None])[..., 0]
            residuals = readings.offsets - amounts @ design.T
            variance = np.vecdot(weights, np.square(residuals)) / (weights.sum(1) + 1e-9)
            spread = np.maximum(1.5 * np.sqrt(variance)[:, None], 0.05)
        zoom = 1.0 if family == "rigid" else np.exp(amounts[:, 3] / radius)
        poses = poses @ similarity(amounts[:, 2] / radius, zoom, edges.step * amounts[:, :2])
        if family == "affine":
            poses = poses @ (np.eye(3) + np.tensordot(amounts[:, 4:] / radius, SMALL_MOVES[4:6], 1))
    return poses


def pose_errors(edges: Edges, scene: Scales, poses: Matrix, family: PartFamily) -> Array:
    """The 95% bound (C,) on each pose's root mean square error over the part, in the part's pixels.

    It has two parts: the jackknife over sectors of the part, and the distance by which whole sectors miss their edges.
    """
    design, readings = _design(edges, family)[0], edges.read(scene, poses, 1)
    weights = edges.weights * _contrast_fits(edges, readings.slopes)
    usual = np.sqrt(np.vecdot(weights, np.square(readings.offsets)) / (weights.sum(1) + 1e-9))[:, None] + 1e-3
    weights = weights / np.square(1 + np.square(readings.offsets / (3 * usual)))
    order = np.argsort(np.arctan2(*edges.points.T[::-1]))
    sectors = np.empty(len(order), int)
    sectors[order] = np.minimum(_SECTORS * edges.weights[order].cumsum(), _SECTORS - 1)
    members = weights[:, None] * (sectors == np.arange(_SECTORS)[:, None])
    normals = (members @ _products(design)).reshape(len(poses), _SECTORS, *2 * design.shape[1:])
    damping = _DAMPING / _SECTORS * np.eye(design.shape[1])
    weighted = members * readings.offsets[:, None]
    step, covariance = jackknife(normals + damping, weighted @ design)
    shared = (np.square(weighted.sum(2)) - np.vecdot(weighted, weighted)).sum(1) / (
        np.square(members.sum(2)).sum(1) + 1e-18
    )
    squares = BOUND * (np.einsum("cii->c", covariance) + _FLOOR**2) + np.vecdot(step, step) + 2 * shared.clip(0)
    return edges.step * np.sqrt(squares)


def agreement(edges: Edges, scene: Scales, poses: Matrix) -> Array:
    """How well each point (C, N) is matched, from 0 to 1."""
    here, steepest = edges.slopes_around(scene, poses)
    return ((here / (steepest + 1e-30) - _OFF) / (_ON - _OFF)).clip(0, 1) * _contrast_fits(edges, here)


def shares(edges: Edges, scene: Scales, poses: Matrix) -> Array:
    """The share (C,) of the edges that each pose matches."""
    return agreement(edges, scene, poses) @ edges.weights


def least_support(edges: Edges, matched: Array, family: Family) -> Array:
    """The share (C,) of matched edges among those that constrain the least constrained direction of motion.

    Two parallel lines match most of a rod, but none of the edges that fix its position along them.
    """
    design, _ = _design(edges, family)
    # A round part has no angle to fix, but every part has a position.
    products, floor = _products(design), _DAMPING * np.diag([0.25, 0.25, 5, 5][: design.shape[1]])
    whiten = np.linalg.inv(np.linalg.cholesky((edges.weights @ products).reshape(floor.shape) + floor))
    missing = (((1 - matched) * edges.weights) @ products).reshape(-1, *floor.shape)
    return 1 - np.linalg.eigvalsh(whiten @ missing @ whiten.T)[:, -1]


def _contrast_fits(edges: Edges, slopes: Array) -> Array:
    ratios = slopes / edges.slopes
    found = (ratios > 0) * edges.weights
    gains = np.square(np.vecdot(found, np.sqrt(ratios)) / (found.sum(1) + 1e-9))
    return ratios > _WEAK * gains[:, None]


def _design(edges: Edges, family: Family) -> tuple[Matrix, float]:
    """The Jacobian (N, K) of each point's motion along its normal, and the radius that scales rotation and zoom."""
    radius = float(np.sqrt(edges.weights @ np.square(edges.points).sum(1))) + 1e-9
    design = (edges.normals[:, None] @ flows(edges.points / radius, family))[:, 0]
    return design, radius / edges.step


def _products(design: Matrix) -> Matrix:
    return (design[:, :, None] * design[:, None]).reshape(len(design), -1)
