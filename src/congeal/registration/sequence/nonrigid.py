"""Deforming a sequence's frames onto one template, or through their neighbours. Only control points are kept."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from congeal.blas import one_blas_thread
from congeal.geometry.error_map import OF_REFERENCE
from congeal.geometry.families import Family
from congeal.geometry.transform import global_part
from congeal.image.pyramid import SMALLEST_SIDE, Level, Pyramid
from congeal.parallel import ParallelMap, in_parallel, workers_for
from congeal.progress import Progress
from congeal.registration.error.recent import RecentSpline
from congeal.registration.pair.nonrigid import register_nonrigid_near, without_deformation
from congeal.registration.pair.retries import TOO_LITTLE
from congeal.registration.problem import Pair
from congeal.registration.refine.grid import Field
from congeal.registration.refine.template import Member, Template, as_template, learn_template
from congeal.registration.sequence.frames import Frames
from congeal.registration.sequence.links import motion_between
from congeal.registration.sequence.mean_shape import in_mean_shape
from congeal.registration.sequence.neighbours import Chain
from congeal.registration.sequence.probing import probed_steps
from congeal.registration.sequence.solver import Prepared, register_sequence, runs_of
from congeal.registration.sequence.tracking import Outcome, tracked
from congeal.registration.verify.gate import Claim, judge
from congeal.registration.verify.marks import followed_marks

_AVERAGED = 16  # Frames in the template.
_AVERAGED_PIXELS = 40_000_000
_USUAL = 0.7  # Of the R squared of the frames that validated the template. A frame with this much fits as well.
_OVER_CHANCE = 3  # Times the R squared that a mirrored frame reaches. A frame with less is left to the verifier.
_MAY_DEFORM = (*TOO_LITTLE, "inconsistent")
_FAMILIES: tuple[Family, ...] = ("rigid", "homography")  # Tried in order. Each falls back on simpler families.


@one_blas_thread()
def deform_sequence(
    sequence: Prepared, length: float | None, progress: Progress, parallel_map: ParallelMap
) -> list[Outcome]:
    """Each frame's deformation into the frames' mean shape, or into that of a reference that the user chose."""
    frames, anchor, first = sequence.frames, sequence.anchor, sequence.first
    members = _members(sequence)
    template = (
        as_template(first, members, length) if sequence.pinned else learn_template(first, members, length, pinned=False)
    )
    by_chance, workers, chain = _r_squared_by_chance(template, first), workers_for(first.size), None
    if (steps := probed_steps(sequence, template, length)) is not None:
        template = steps.template
        chain = Chain(frames, template, length, _r_squared_by_chance(template, first), steps.persistence)
    fitter = _Fitter(frames, template, length, max(_USUAL * template.r_squared, _OVER_CHANCE * by_chance))
    quick = [] if chain is None else chain.outcomes(anchor, progress, parallel_map)
    for done in () if chain else parallel_map(fitter.track, runs_of(frames.count), workers):
        quick += done
        progress.advance(len(done))
    outcomes = {index: each for index, each in enumerate(quick) if each is not None}
    if lost := [index for index, each in enumerate(quick) if each is None]:
        matrices = _matrices(sequence, lost, progress, parallel_map)
        progress.begin("Deforming the other frames", len(lost))
        for index, outcome in zip(
            lost, parallel_map(fitter.alone, [(i, matrices[i]) for i in lost], workers), strict=True
        ):
            outcomes[index] = outcome
            progress.advance()
    if sequence.pinned and anchor is not None:
        unmoved = Field.flat(np.eye(3), template.grid).deformation()
        outcomes[anchor] = Outcome(
            judge(Claim(unmoved, first.size, 1.0, errors=OF_REFERENCE), frames.hints), first.size
        )
    ordered = [outcomes[index] for index in range(frames.count)]
    return ordered if chain is None or sequence.pinned else in_mean_shape(ordered, chain.control, chain.grid)


def _matrices(sequence: Prepared, lost: list[int], progress: Progress, parallel_map: ParallelMap) -> list[Outcome]:
    """The matrices of the first family that places the most of the `lost` frames."""
    passes = []
    for family in _FAMILIES:
        progress.begin("Finding the motion of the other frames", sequence.frames.count)
        passes.append(outcomes := register_sequence(sequence.with_family(family), progress, parallel_map))
        if not any(outcomes[index].verdict.code in TOO_LITTLE for index in lost):
            break
    return max(passes, key=lambda outcomes: sum(outcomes[index].verdict.ok for index in lost))


def _r_squared_by_chance(template: Template, frame: Pyramid) -> float:
    """The R squared of a mirrored frame. It has the same texture but no true match, so it shows what chance gives."""
    levels = (
        Level(each.plane[::-1].copy(), None if each.valid is None else each.valid[::-1].copy(), each.step)
        for each in frame.levels
    )
    return template.fit(Pyramid(list(levels)), Field.flat(np.eye(3), template.grid))[1][-1].r_squared


def _members(sequence: Prepared) -> list[Member]:
    """Frames from all over the sequence that correlate with the reference."""
    frames, (width, height) = sequence.frames, sequence.first.size
    count = min(max(_AVERAGED_PIXELS // (width * height), 2), _AVERAGED, frames.count)
    generator = np.random.default_rng(0)  # Evenly spaced frames could all have one phase of a heartbeat.
    indices = [int(generator.choice(stretch)) for stretch in np.array_split(np.arange(frames.count), count)]

    def member(reference: Pyramid, index: int) -> Member | None:
        if (sequence.pinned and index == sequence.anchor) or (frame := frames.usable(index)) is None:
            return None
        if frames.hints.already_aligned:
            return partial(frames, index), np.eye(3)
        motion = motion_between(reference, frame, "translation", frames.hints.max_shift)
        return None if motion is None else (partial(frames, index), motion.transform.inverse().matrix)

    def members(reference: Pyramid) -> list[Member]:
        return list(filter(None, in_parallel(partial(member, reference), indices, workers_for((width, height)))))

    # The frames that resemble one frame may all have its phase, which would distort their mean shape.
    found = members(sequence.first)
    return found if len(found) >= count - 1 else max(found, members(sequence.reference), key=len)


@dataclass(frozen=True)
class _Fitter:
    frames: Frames
    template: Template
    length: float | None
    least_r_squared: float

    def track(self, indices: range) -> list[Outcome | None]:
        """Fit frames quickly, each starting from the one before. None for a frame that needs more care."""
        outcomes: list[Outcome | None] = []
        before: Field | None = None
        recent = RecentSpline(self.template)
        for index in indices:
            frame, found = self.frames.usable(index), None
            if (
                frame is not None
                and min(frame.size) >= SMALLEST_SIDE
                and self.template.r_squared > self.least_r_squared
            ):
                found = (before and self._fitted(frame, before, recent)) or self._from_matrix(frame, recent)
            before = found[0] if found else before
            outcomes.append(found and found[1])
        return outcomes

    def alone(self, item: tuple[int, Outcome]) -> Outcome:
        """A frame that must pass the verifier by itself, given its index and the outcome for its matrix."""
        index, outcome = item
        matrix = outcome.verdict
        if not (matrix.ok or matrix.code in _MAY_DEFORM) or (frame := self.frames.usable(index)) is None:
            return outcome
        verdict = register_nonrigid_near(self._pair(frame), matrix.transform or matrix.best_guess, self.length)
        if not verdict.ok:
            verdict = without_deformation(matrix, self.template.mean.size) if matrix.ok else matrix
        return replace(outcome, verdict=verdict)

    def _from_matrix(self, frame: Pyramid, recent: RecentSpline) -> tuple[Field, Outcome] | None:
        """Fit a frame that has no predecessor, from a matrix that was checked for repeats of a pattern."""
        matrix = tracked(self._pair(frame), None).verdict
        if matrix.code in TOO_LITTLE:
            matrix = register_nonrigid_near(self._pair(frame), matrix.best_guess, self.length)
        if matrix.transform is None:
            return None
        start = Field.flat(global_part(matrix.transform).inverse().matrix, self.template.grid)
        return self._fitted(frame, start, recent)

    def _fitted(self, frame: Pyramid, start: Field, recent: RecentSpline) -> tuple[Field, Outcome] | None:
        """The field and the outcome, if the frame then matches as frames usually do."""
        mean, hints = self.template.mean, self.frames.hints
        field, measured = self.template.fit_fully(frame, start)
        if (shifts := measured[-1]).r_squared < self.least_r_squared:
            return None
        errors, steady = recent.errors(field, measured, frame.size)
        if not hints.already_aligned:
            field = field.shifted_to_mean(shifts.columns, shifts.rows, shifts.strength)
        deformation = (field if self.template.deformed else field.matrix_only()).deformation()
        on_marks = not (steady or hints.already_aligned) and followed_marks(mean, frame, deformation) is not None
        claim = Claim(deformation, frame.size, math.sqrt(shifts.r_squared), on_marks=on_marks, errors=errors)
        verdict = judge(claim, hints) if steady else recent.examined(judge(claim, hints), frame, shifts)
        return (field, Outcome(verdict, frame.size)) if verdict.ok else None

    def _pair(self, frame: Pyramid) -> Pair:
        return Pair(self.template.mean, frame, "translation", self.frames.hints)
