"""Registering two volumes by a matrix in three dimensions, in real units."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from congeal.blas import one_blas_thread
from congeal.geometry.arrays import Matrix
from congeal.geometry.error_map import ErrorMap
from congeal.geometry.families import Family
from congeal.geometry.volume import volume_matrix_of
from congeal.hints import NO_HINTS, Hints
from congeal.registration.verify import gate
from congeal.registration.verify.reasons import mirror_rejection, rejection
from congeal.registration.volume.bounds import error_map, finished, gaps
from congeal.registration.volume.candidates import Candidates, is_mirrored
from congeal.registration.volume.pattern import without_pattern
from congeal.registration.volume.scales import Loaded, Scales
from congeal.registration.volume.space import Space
from congeal.registration.volume.spacing import spaces_to_try
from congeal.verdict import Verdict

_LEAST_SIDE = 200  # Voxels. A smaller volume may be as uncertain as one of this side.
_NEGLIGIBLE = 1.0  # Voxels of error, under which a fit that keeps the planes can stand in for one that failed.


def register_volumes(
    reference: Loaded, moving: Loaded, family: Family, hints: Hints, in_planes: Callable[[], Verdict], *, trusted: bool
) -> Verdict:
    """The verdict, with a `VolumeTransform`. `in_planes` registers the projections, and shifts the stack along Z.

    With `trusted`, the volumes are expected to lie nearly as their files say. Raises ImageError.
    """
    if reference.is_blank or moving.is_blank:
        return rejection("blank")
    cleaned, spaces = without_pattern(reference, moving), spaces_to_try(moving.volume.grid, reference.volume.grid)
    problem, verdicts = _Problem(*cleaned or (reference, moving), family, hints, cache(in_planes), trusted), []
    with one_blas_thread():
        if hints.already_aligned:
            return problem.in_place(spaces[0]).with_notes(spaces[0].notes)
        for space in spaces:
            # Blocks that are chosen in one volume may lie on what only that one shows, such as a haze.
            if (verdict := problem.solved(space)).code == "partial_match":
                verdict = max(verdict, problem.solved(replace(space, in_larger=True)), key=lambda each: each.ok)
            verdicts.append(verdict.with_notes(space.notes))
            if verdicts[-1].code not in ("no_match", "partial_match", "imprecise", "ambiguous"):
                return verdicts[-1]
    if cleaned is not None and any(each.varies_in_depth for each in cleaned):
        return verdicts[0]  # The projections would show little but the pattern.
    return _by_projections(problem.in_planes(), spaces[0], verdicts[0])


def _by_projections(flat: Verdict, space: Space, failed: Verdict) -> Verdict:
    """A precise fit within the planes, in place of one that `failed` in three dimensions."""
    # Planes that are all alike fit at any depth.
    stands_in = not space.axes_differ and (failed.code != "ambiguous" or flat.has_note("no_z"))
    if stands_in and flat.errors is not None and flat.errors.rms < _NEGLIGIBLE:
        return flat if (matrix := space.matrix_of(flat)) is None else replace(flat, transform=space.transform(matrix))
    return flat if flat.code == "blank" else failed


@dataclass(frozen=True, eq=False)
class _Problem:
    reference: Loaded
    moving: Loaded
    family: Family
    hints: Hints
    in_planes: Callable[[], Verdict]
    trusted: bool

    def solved(self, space: Space) -> Verdict:
        ours, theirs = zip((self.reference, self.moving), space.to_real, strict=True)
        scales = Scales(theirs, ours) if space.swapped else Scales(ours, theirs)

        def by_projection() -> Matrix | None:
            if space.axes_differ or (matrix := space.matrix_of(self.in_planes(), or_guess=True)) is None:
                return None
            return space.within_family(space.backward(matrix), self.family, scales.contents[0].middle)

        def is_allowed(backward: Matrix) -> bool:
            return not is_mirrored(backward) and space.is_in_range(backward, self.hints)

        if (found := Candidates(scales, self.family, is_allowed).best(by_projection, trusted=self.trusted)) is None:
            return rejection("no_match")
        backward, evidence = found.fit.backward, found.evidence
        if evidence.support == "whole" and is_mirrored(backward):
            return mirror_rejection(space.mirrored_axis(backward), evidence.score)
        claim = gate.Claim(
            space.transform(space.matrix(backward)),
            space.source.shape[:2],
            evidence.score,
            evidence.support,
            found.has_rival,
            in_range=space.is_in_range(backward, self.hints),
        )
        if gate.fault_of(claim, NO_HINTS) is None:
            matrix, errors, noise = finished(space, found, self.family)
            uncertainty = noise / max(*space.target.shape, _LEAST_SIDE)
            claim = replace(claim, mapping=space.transform(matrix), errors=errors, uncertainty=uncertainty)
        return gate.judge(claim, NO_HINTS)

    def in_place(self, space: Space) -> Verdict:
        """The volumes as their files place them. The error is the distance to a fit, or else half of their size."""
        matrix, fit = space.matrix(np.eye(4)), replace(self, hints=NO_HINTS, trusted=True).solved(space)
        errors = ErrorMap.uniform(max(space.target.shape) / 2)
        if fit.errors is not None and (fitted := volume_matrix_of(fit.transform)) is not None:
            errors = error_map(gaps(fitted, matrix, space.overlap(matrix)) + fit.errors.rms)
        return gate.judge(
            gate.Claim(space.transform(matrix), space.source.shape[:2], fit.score, errors=errors), NO_HINTS
        )
