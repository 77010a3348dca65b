"""Registering two volumes by a matrix in three dimensions, in real units."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from congeal.blas import one_blas_thread
from congeal.geometry.arrays import Matrix
from congeal.geometry.error_map import ErrorMap
from congeal.geometry.families import Family
from congeal.geometry.volume import planar_part, z_part
from congeal.geometry.volume_transform import (
    VolumeTransform,
    VoxelGrid,
    affine,
    in_space,
    inverted,
    moved_points,
    orthogonal_part,
    real_spaces,
)
from congeal.hints import NO_HINTS, TOLERANCE, Hints
from congeal.registration.verify import gate
from congeal.registration.verify.reasons import mirror_rejection, rejection
from congeal.registration.volume.candidates import Candidates, Outcome, is_mirrored
from congeal.registration.volume.error import Precision
from congeal.registration.volume.evidence import examine
from congeal.registration.volume.fitting import Fit, Scale, refined
from congeal.registration.volume.scales import Loaded, Scales
from congeal.registration.volume.spacing import grids_to_try
from congeal.verdict import Verdict

_SMALLER = 0.7  # The blocks lie in the moving volume if it has under this share of the reference's room.
_BOUND = 2.0  # Standard errors, for 95%.
_PEAKS = 1.5  # A region's mean shift hides the peaks within it.
_FLOOR = 0.03  # Samples: the bias of interpolation.
_SATURATED = 0.2  # Samples. A level underestimates a larger misfit, so the next coarser one is asked too.
_LEAST_SIDE = 200  # Voxels. A smaller volume may be as uncertain as one of this side.
_NEGLIGIBLE = 1.0  # Voxels of error, under which a fit that keeps the planes can stand in for one that failed.


def register_volumes(
    reference: Loaded,
    moving: Loaded,
    family: Family,
    hints: Hints,
    in_planes: Callable[[], Verdict],
    *,
    trusted: bool = False,
) -> Verdict:
    """The verdict, with a `VolumeTransform`. `in_planes` registers the projections, and shifts the stack along Z.

    With `trusted`, the volumes are expected to lie nearly as their files say. Raises ImageError.
    """
    if reference.is_blank or moving.is_blank:
        return rejection("blank")
    in_planes, verdicts = cache(in_planes), []
    options = grids_to_try(reference.volume.grid, moving.volume.grid)
    pairs = [_Pair(reference, moving, each.reference, each.moving, family, hints) for each in options]
    with one_blas_thread():
        for pair, grids in zip(pairs, options, strict=True):
            verdicts.append(pair.verdict(in_planes, trusted=trusted).with_notes(grids.notes))
            if verdicts[-1].code not in ("no_match", "partial_match", "imprecise", "ambiguous"):
                return verdicts[-1]
    flat, pair = in_planes(), pairs[0]
    # Planes that are all alike fit at any depth.
    stands_in = not pair.axes_differ and (verdicts[0].code != "ambiguous" or flat.has_note("no_z"))
    if stands_in and flat.errors is not None and flat.errors.rms < _NEGLIGIBLE:
        return flat if (matrix := pair.matrix_of(flat)) is None else replace(flat, transform=pair.transform(matrix))
    return flat if flat.code == "blank" else verdicts[0]


@dataclass(frozen=True, eq=False)
class _Pair:
    reference: Loaded
    moving: Loaded
    target: VoxelGrid
    source: VoxelGrid
    family: Family
    hints: Hints

    @cached_property
    def to_real(self) -> tuple[Matrix, Matrix]:
        """Of the reference and of the moving volume."""
        return real_spaces(self.source, self.target)[::-1]

    @property
    def axes_differ(self) -> bool:
        """Whether the files say that the planes of the two volumes are not parallel, or are stored otherwise."""
        return not np.allclose(orthogonal_part(self.to_real[1][:3, :3]), np.eye(3), atol=0.02)

    @cached_property
    def _swapped(self) -> bool:
        """Whether the moving volume is the fixed one."""
        grids = zip(self.to_real, (self.target, self.source), strict=True)
        ours, theirs = (abs(np.linalg.det(to_real)) * math.prod(grid.shape) for to_real, grid in grids)
        return bool(theirs < _SMALLER * ours)

    def verdict(self, in_planes: Callable[[], Verdict], *, trusted: bool) -> Verdict:
        ours, theirs = zip((self.reference, self.moving), self.to_real, strict=True)
        scales = Scales(theirs, ours) if self._swapped else Scales(ours, theirs)

        def by_projection() -> Matrix | None:
            flat = in_planes()
            matrix = None if self.axes_differ else self.matrix_of(flat, or_guess=True)
            return None if matrix is None else self._within_family(self._backward(matrix), scales.contents[0].middle)

        candidates = Candidates(scales, self.family, lambda each: not is_mirrored(each) and self._is_in_range(each))
        if (found := candidates.best(by_projection, trusted=trusted)) is None:
            return rejection("no_match")
        claim = gate.Claim(
            self.transform(self._matrix(found.fit.backward)),
            self.source.shape[:2],
            found.evidence.score,
            found.evidence.support,
            found.has_rival,
            in_range=self._is_in_range(found.fit.backward),
        )
        if claim.support == "whole" and is_mirrored(found.fit.backward):
            return mirror_rejection(self._mirrored_axis(found.fit.backward), claim.score)
        return gate.judge(claim if gate.fault_of(claim, NO_HINTS) else self._finished(claim, found), NO_HINTS)

    def transform(self, matrix: Matrix) -> VolumeTransform:
        return VolumeTransform(matrix, self.source, self.target)

    def matrix_of(self, flat: Verdict, *, or_guess: bool = False) -> Matrix | None:
        """The matrix between voxels of a fit that keeps the planes. None if that has no shift along Z."""
        mapping, shift = flat.transform or (flat.best_guess if or_guess else None), z_part(flat.transform)
        if mapping is None or (shift is None and not or_guess):
            return None
        ratio = float(np.linalg.norm(self.to_real[1][:3, 2]) / np.linalg.norm(self.to_real[0][:3, 2]))
        shift = self.target.middle[2] / ratio - self.source.middle[2] if shift is None else shift
        return np.diag([1, 1, ratio, 1]) @ in_space(planar_part(mapping).matrix, shift)

    def _matrix(self, backward: Matrix) -> Matrix:
        """From the moving volume's voxels to the reference's."""
        return inverted(self.to_real[0]) @ (backward if self._swapped else inverted(backward)) @ self.to_real[1]

    def _backward(self, matrix: Matrix) -> Matrix:
        forward = self.to_real[0] @ matrix @ inverted(self.to_real[1])
        return forward if self._swapped else inverted(forward)

    def _within_family(self, backward: Matrix, middle: Matrix) -> Matrix:
        """The nearest member of the family. A zoom within the planes is taken to hold along Z too, for a similarity."""
        turn, zoom = orthogonal_part(linear := backward[:3, :3]), math.sqrt(abs(np.linalg.det(linear[:2, :2])))
        linear = {"translation": np.eye(3), "rigid": turn, "similarity": turn * zoom}.get(self.family, linear)
        return affine(linear, middle, moved_points(backward, middle))

    def _is_in_range(self, backward: Matrix) -> bool:
        """Whether the motion, from where the files put the volumes, is within the user's limits."""
        hints, middle = self.hints, self.source.middle
        shift = np.linalg.norm(moved_points(self._matrix(backward) - self._matrix(np.eye(4)), middle))
        angle = math.degrees(math.acos(np.clip((np.trace(orthogonal_part(backward[:3, :3])) - 1) / 2, -1, 1)))
        limits = (shift, hints.max_shift), (angle, hints.max_angle)
        return all(most is None or value <= most + TOLERANCE for value, most in limits)

    def _mirrored_axis(self, backward: Matrix) -> str:
        """The axis of the moving volume whose reversal leaves the smallest tilt."""
        axes = orthogonal_part(self.to_real[1][:3, :3])
        x, y, z = np.diag(axes.T @ orthogonal_part(backward[:3, :3]) @ axes)
        return "Z" if z < 0 else "X" if x <= y else "Y"

    def _finished(self, claim: gate.Claim, found: Outcome) -> gate.Claim:
        """The claim at the finest resolution that verifies, with its error."""
        scales = found.scales
        steps: list[tuple[Scale, Fit]] = [(scales[index], fit) for index, fit in enumerate(found.fits)]
        if len(steps) == len(scales) and scales.has_finer:
            fit = refined(full := scales.at_full_resolution(found.fit), found.fit.backward, self.family, 0.01, 10)
            steps += [(full, fit)] if fit and examine(full, fit, self.family).support == "whole" else []
        scale, fit = steps[-1]
        matrix, precision = self._matrix(fit.backward), Precision.of(scale, fit, self.family)
        # An error in the fixed volume's real space, in the reference's voxels.
        to_voxels = inverted(self.to_real[0]) @ (fit.backward if self._swapped else np.eye(4))
        linear, points = to_voxels[:3, :3], self._overlap(matrix)
        real = moved_points(inverted(to_voxels), points)
        noise, misfit = precision.noise_at(real, linear), precision.misfit_in(linear)
        own_misfit = precision.misfit_in(inverted(scale.blocks.layout.steps))
        for coarser, _ in steps[-2::-1] if own_misfit > _SATURATED else ():
            coarse = Precision.of(coarser, fit, self.family)
            misfit = max(misfit, coarse.misfit_in(linear))
            if coarse.misfit_in(inverted(coarser.blocks.layout.steps)) < _SATURATED:
                break
        left = np.full(len(points), _PEAKS * misfit)
        if self.family != "affine" and own_misfit > _FLOOR and (freer := _as_affine(steps)) is not None:
            left = np.hypot(left, _gaps(self._matrix(freer), matrix, points))
        floor = _FLOOR * np.linalg.norm(linear @ scale.blocks.layout.steps, 2)
        bounds = np.hypot(_BOUND * noise, np.hypot(left, floor))
        simpler = _in_planes(matrix, points.mean(0))
        dropped = _gaps(simpler, matrix, points)
        if _rms(dropped) < math.hypot(_BOUND * _rms(noise), floor):
            matrix, bounds = simpler, np.hypot(bounds, dropped)
        errors = replace(ErrorMap.uniform(float(bounds.max())), rms=_rms(bounds))
        uncertainty = _rms(noise) / max(*self.target.shape, _LEAST_SIDE)
        return replace(claim, mapping=self.transform(matrix), errors=errors, uncertainty=uncertainty)

    def _overlap(self, matrix: Matrix) -> Matrix:
        """Points that are spread over what both volumes cover, in the reference's voxels."""
        shares = np.indices((7, 7, 7)).reshape(3, -1).T / 6
        small, large = (self.source, self.target)[:: 1 if self._swapped else -1]
        points = shares * small.middle * 2
        others = moved_points(matrix if self._swapped else inverted(matrix), points)
        inside = (np.abs(others - large.middle) <= large.middle + 1).all(1)
        return (others if self._swapped else points)[inside if inside.any() else slice(None)]


def _as_affine(steps: list[tuple[Scale, Fit]]) -> Matrix | None:
    """Where an affine fit leads from the last one. It shows how a misfit grows away from the blocks."""
    backward = steps[-1][1].backward
    for scale, _ in steps[-2:]:
        if (fit := refined(scale, backward, "affine", 0.02, 10)) is None:
            return None
        backward = fit.backward
    return backward


def _gaps(other: Matrix, matrix: Matrix, points: Matrix) -> Matrix:
    """How far from points of the output another matrix puts what this one puts there."""
    return np.linalg.norm(moved_points(other @ inverted(matrix), points) - points, axis=1)


def _in_planes(matrix: Matrix, middle: Matrix) -> Matrix:
    """The nearest matrix that keeps the planes, and that agrees at a point of the output."""
    linear = np.eye(3)
    linear[:2, :2] = matrix[:2, :2]
    return affine(linear, moved_points(inverted(matrix), middle), middle)


def _rms(values: Matrix) -> float:
    return math.sqrt(np.square(values).mean())
