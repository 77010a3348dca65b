"""The stated error of a verified fit of two volumes, after a last step at full resolution."""

import math
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from congeal.geometry.arrays import Matrix
from congeal.geometry.error_map import ErrorMap
from congeal.geometry.families import Family
from congeal.geometry.volume_transform import affine, inverted, moved_points
from congeal.registration.volume.candidates import Outcome
from congeal.registration.volume.error import Precision
from congeal.registration.volume.evidence import examine
from congeal.registration.volume.fitting import Fit, Scale, refined
from congeal.registration.volume.space import Space

_BOUND = 2.0  # Standard errors, for 95%.
_PEAKS = 1.5  # A region's mean shift hides the peaks within it.
_FLOOR = 0.03  # Samples: the bias of interpolation.
_SATURATED = 0.2  # Samples. A level underestimates a larger misfit, so the next coarser one is asked too.


class Finished(NamedTuple):
    """In the reference's voxels."""

    matrix: Matrix
    errors: ErrorMap
    noise: float  # The standard error that the noise alone leaves.


def finished(space: Space, found: Outcome, family: Family) -> Finished:
    """A tilt or a stretch along Z that the noise explains is left out, so that the planes need not be blended."""
    scales = found.scales
    steps: list[tuple[Scale, Fit]] = [(scales[index], fit) for index, fit in enumerate(found.fits)]
    if len(steps) == len(scales) and scales.has_finer:
        fit = refined(full := scales.at_full_resolution(found.fit), found.fit.backward, family, 0.01, 10)
        steps += [(full, fit)] if fit and examine(full, fit, family).support == "whole" else []
    scale, fit = steps[-1]
    matrix, precision = space.matrix(fit.backward), Precision.of(scale, fit, family)
    # From the fixed volume's real coordinates to the reference's voxels.
    to_voxels = inverted(space.to_real[0]) @ (fit.backward if space.swapped else np.eye(4))
    linear, points = to_voxels[:3, :3], space.overlap(matrix)
    noise = precision.noise_at(moved_points(inverted(to_voxels), points), linear)
    left = np.full(len(points), _PEAKS * _misfit(steps, precision, linear))
    if family != "affine" and _in_samples(precision, scale) > _FLOOR and (freer := _as_affine(steps)) is not None:
        left = np.hypot(left, gaps(space.matrix(freer), matrix, points))
    floor = _FLOOR * np.linalg.norm(linear @ scale.blocks.layout.steps, 2)
    bounds, simpler = np.hypot(_BOUND * noise, np.hypot(left, floor)), _in_planes(matrix, points.mean(0))
    if _rms(dropped := gaps(simpler, matrix, points)) < math.hypot(_BOUND * _rms(noise), floor):
        matrix, bounds = simpler, np.hypot(bounds, dropped)
    return Finished(matrix, error_map(bounds), _rms(noise))


def error_map(bounds: Matrix) -> ErrorMap:
    """From the bounds at points of the overlap. An error map is flat, so every place gets the largest."""
    return replace(ErrorMap.uniform(float(bounds.max())), rms=_rms(bounds))


def _misfit(steps: list[tuple[Scale, Fit]], finest: Precision, to_voxels: Matrix) -> float:
    """The largest on the levels that are needed to measure it."""
    precision, misfit = finest, finest.misfit_in(to_voxels)
    for (finer, _), (coarser, _) in pairwise(reversed(steps)):
        if _in_samples(precision, finer) < _SATURATED:
            break
        precision = Precision.of(coarser, steps[-1][1], finest.family)
        misfit = max(misfit, precision.misfit_in(to_voxels))
    return misfit


def _in_samples(precision: Precision, scale: Scale) -> float:
    return precision.misfit_in(inverted(scale.blocks.layout.steps))


def _as_affine(steps: list[tuple[Scale, Fit]]) -> Matrix | None:
    """Where an affine fit leads from the last one. It shows how a misfit grows away from the blocks."""
    backward = steps[-1][1].backward
    for scale, _ in steps[-2:]:
        if (fit := refined(scale, backward, "affine", 0.02, 10)) is None:
            return None
        backward = fit.backward
    return backward


def gaps(other: Matrix, matrix: Matrix, points: Matrix) -> Matrix:
    """How far from points of the output another matrix puts what this one puts there."""
    return np.linalg.norm(moved_points(other @ inverted(matrix), points) - points, axis=1)


def _in_planes(matrix: Matrix, middle: Matrix) -> Matrix:
    """The nearest matrix that keeps the planes, and that agrees at a point of the output."""
    linear = np.eye(3)
    linear[:2, :2] = matrix[:2, :2]
    return affine(linear, moved_points(inverted(matrix), middle), middle)


def _rms(values: Matrix) -> float:
    return math.sqrt(np.square(values).mean())
