"""Bending a sequence's frames onto their own mean. It is streamed: only control points are kept."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from congeal.blas import one_blas_thread
from congeal.image.pyramid import SMALLEST_SIDE, Pyramid
from congeal.parallel import ParallelMap, in_parallel, workers_for
from congeal.progress import Progress
from congeal.registration.pair.nonrigid import register_nonrigid_near
from congeal.registration.refine.grid import Field
from congeal.registration.refine.template import Member, Template, learn_template
from congeal.registration.sequence.frames import Frames
from congeal.registration.sequence.links import motion_between
from congeal.registration.sequence.solver import Prepared, concluded, register_sequence, runs_of
from congeal.registration.sequence.tracking import Outcome
from congeal.registration.verify.reasons import NOT_BENT
from congeal.verdict import Verdict

_AVERAGED = 16  # Frames in the template.
_AVERAGED_PIXELS = 40_000_000
_USUAL = 0.7  # A frame with this share of the usual r_squared is bent as well as those on which the bend was validated.
_LEAST_LIKENESS = 0.25  # Bending raises the r_squared of unrelated frames too, so less is left to the verifier.
_MAY_BE_BENT = ("no_match", "partial_match", "imprecise", "inconsistent")


@one_blas_thread()
def bend_sequence(
    sequence: Prepared, length: float | None, progress: Progress, parallel_map: ParallelMap
) -> list[Outcome]:
    """Each frame's deformation into the frames' mean shape, or into that of a reference that the user chose."""
    frames, anchor, workers = sequence.frames, sequence.anchor, workers_for(sequence.first.size)
    first = sequence.first
    bender = _Bender(frames, learn_template(first, _members(sequence), length, pinned=sequence.pinned), length)
    tracked: list[Outcome | None] = []
    for done in parallel_map(bender.track, runs_of(frames.count), workers):
        tracked += done
        progress.advance(len(done))
    outcomes = {index: each for index, each in enumerate(tracked) if each is not None}
    if lost := [index for index, each in enumerate(tracked) if each is None]:
        progress.begin("Finding the motion of the other frames", frames.count)
        straight = register_sequence(sequence, progress, parallel_map)
        progress.begin("Bending the other frames", len(lost))
        for index, outcome in zip(
            lost, parallel_map(bender.alone, [(i, straight[i]) for i in lost], workers), strict=True
        ):
            outcomes[index] = outcome
            progress.advance()
    if sequence.pinned and anchor is not None:
        unmoved = Field.flat(np.eye(3), bender.template.grid).deformation()
        outcomes[anchor] = Outcome(Verdict(outcomes[anchor].verdict.score, unmoved), first.size)
    return [concluded(outcomes[index], frames, is_anchor=index == anchor) for index in range(frames.count)]


def _members(sequence: Prepared) -> list[Member]:
    """Frames from all over the sequence that correlate with the reference."""
    frames, (width, height) = sequence.frames, sequence.first.size
    count = min(max(_AVERAGED_PIXELS // (width * height), 2), _AVERAGED, frames.count)
    generator = np.random.default_rng(0)  # Even steps could keep time with a heartbeat.
    indices = [int(generator.choice(stretch)) for stretch in np.array_split(np.arange(frames.count), count)]

    def member(reference: Pyramid, index: int) -> Member | None:
        if (frame := frames.usable(index)) is None:
            return None
        motion = motion_between(reference, frame, "translation", frames.hints.max_shift)
        return None if motion is None else (partial(frames, index), motion.transform.inverse().matrix)

    def members(reference: Pyramid) -> list[Member]:
        return list(filter(None, in_parallel(partial(member, reference), indices, workers_for((width, height)))))

    return found if 2 * len(found := members(sequence.first)) > count else members(sequence.reference)


@dataclass(frozen=True)
class _Bender:
    frames: Frames
    template: Template
    length: float | None

    def track(self, indices: range) -> list[Outcome | None]:
        """Bend frames quickly, each starting from the one before. None for a frame that needs more care."""
        outcomes: list[Outcome | None] = []
        before: Field | None = None
        for index in indices:
            if (frame := self.frames.usable(index)) is None or min(frame.size) < SMALLEST_SIDE:
                outcomes.append(None)
                continue
            found = (before and self._fitted(frame, before)) or self._from_correlation(frame)
            before = found[0] if found else before
            outcomes.append(found and Outcome(Verdict(found[1], self._kept(found[0]).deformation()), frame.size))
        return outcomes

    def alone(self, item: tuple[int, Outcome]) -> Outcome:
        """A frame that must pass the verifier by itself, given its index and the outcome for its matrix."""
        index, outcome = item
        verdict = outcome.verdict
        if not (verdict.ok or verdict.code in _MAY_BE_BENT) or (frame := self.frames.usable(index)) is None:
            return outcome
        guess = verdict.transform or verdict.best_guess
        bent = register_nonrigid_near(self.template.mean, frame, guess, self.length, self.frames.hints)
        if bent.ok or verdict.transform is None:
            return replace(outcome, verdict=bent if bent.ok else verdict)
        flat = Field.flat(verdict.transform.inverse().matrix, self.template.grid)
        return replace(outcome, verdict=replace(verdict, transform=flat.deformation()).noting(NOT_BENT))

    def _from_correlation(self, frame: Pyramid) -> tuple[Field, float] | None:
        if self.template.r_squared < _LEAST_LIKENESS:
            return None
        motion = motion_between(self.template.mean, frame, "translation", self.frames.hints.max_shift)
        if motion is None:
            return None
        return self._fitted(frame, Field.flat(motion.transform.inverse().matrix, self.template.grid))

    def _fitted(self, frame: Pyramid, start: Field) -> tuple[Field, float] | None:
        """The bend and its score, if the frame then matches as frames usually do."""
        field, measured = self.template.fit(frame, start)
        if (r_squared := measured[-1].r_squared) < max(_USUAL * self.template.r_squared, _LEAST_LIKENESS):
            return None
        return field.shifted_to_mean(measured[-1].columns, measured[-1].rows, measured[-1].strength), math.sqrt(
            r_squared
        )

    def _kept(self, field: Field) -> Field:
        return field if self.template.deformed else field.matrix_only()
