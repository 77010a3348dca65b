"""Deforming a sequence through its neighbouring frames, as serial sections and a beating heart need."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import chain
from typing import NamedTuple

import cv2
import numpy as np

from congeal.geometry.arrays import Matrix
from congeal.geometry.error_map import MEASURED
from congeal.geometry.mapping import Mapping
from congeal.geometry.transform import Transform
from congeal.image.filters import local_mean
from congeal.image.pyramid import Pyramid
from congeal.parallel import ParallelMap, in_parallel, workers_for
from congeal.progress import Progress
from congeal.registration.error.bounds import BOUND, Estimate
from congeal.registration.error.estimate import estimate
from congeal.registration.error.spline import spline_estimate
from congeal.registration.error.windows import PlaceGrid
from congeal.registration.overlap import overlap_of
from congeal.registration.pair.nonrigid import register_nonrigid_near
from congeal.registration.problem import Pair
from congeal.registration.refine.grid import ControlGrid, Field, positions
from congeal.registration.refine.level import MOST_SPANS
from congeal.registration.refine.shifts import Shifts, measure
from congeal.registration.refine.template import EXACT_MATCH, Template
from congeal.registration.sequence.filtering import Smoother, Track
from congeal.registration.sequence.frames import Frames
from congeal.registration.sequence.probing import start_between
from congeal.registration.sequence.solver import runs_of
from congeal.registration.sequence.tracking import NEIGHBOURS, Outcome
from congeal.registration.verify.gate import Claim, judge

_FEWEST_SPANS = 16  # Many smooth steps add up to a deformation with finer detail.
# A direct match begins to count, and counts fully, where its R squared has come this far from chance to a step's.
_TRUSTED = 0.7, 0.9
_MISLEADING = 2.0  # A texture that changes is smoother than noise, so more of it is taken for motion.
_LARGEST = 2.0  # The size that a step is expected to have where it is not measured, over its size where it is.
_DIRECT = 0.25  # A frame is called chained if less than this share of it was matched with the reference.


class _Step(NamedTuple):
    """A frame's deformation from its neighbour."""

    parent: int
    backward: Mapping
    error: Estimate  # In the neighbour's pixels.
    r_squared: float


@dataclass(frozen=True)
class Chain:
    """Follows the reference's places outward from the anchor, frame by frame."""

    frames: Frames
    steps: Template  # Its image is the reference.
    length: float | None
    by_chance: float  # The R squared of a frame that does not match.
    persistence: float  # The factor by which the steps' errors add up faster than independent ones would.

    @property
    def control(self) -> ControlGrid:
        size = self.steps.mean.size
        return ControlGrid.of(
            size, min(self.steps.grid.spacing, ControlGrid.of(size, 8, _FEWEST_SPANS).spacing), MOST_SPANS
        )

    @property
    def grid(self) -> PlaceGrid:
        return PlaceGrid.covering(self.steps.mean.size, self.control.spacing / 2)

    def outcomes(self, anchor: int | None, progress: Progress, parallel_map: ParallelMap) -> list[Outcome | None]:
        """Each frame's deformation into the reference's shape. None for a frame that nothing links to it."""
        outcomes: list[Outcome | None] = [None] * self.frames.count
        for order in range(anchor or 0, self.frames.count), range(anchor or 0, -1, -1):
            for track in (
                self._tracks(order, anchor, progress, parallel_map) if len(order) > 1 or order.step > 0 else ()
            ):
                outcomes[track.index] = self._outcome(track)
        return outcomes

    def steps_of(self, order: range, places: range) -> list[_Step | None]:
        """For the frames at those places of an order: the step from the nearest earlier frame that matches."""
        usable = lru_cache(NEIGHBOURS + 1)(self.frames.usable)

        def step(place: int) -> _Step | None:
            for parent in order[max(place - NEIGHBOURS, 0) : place][::-1]:
                before, frame = usable(parent), usable(order[place])
                if before is not None and frame is not None and before.size == frame.size == self.steps.mean.size:
                    start = start_between(self.frames, before, frame, self.frames.most_between(parent, order[place]))
                    if start is not None and (found := self._step(parent, before, frame, start)):
                        return found
            return None

        return list(map(step, places))

    def _step(self, parent: int, before: Pyramid, frame: Pyramid, start: Matrix) -> _Step | None:
        template = replace(self.steps, mean=before)
        field, measured = template.fit_fully(frame, Field.flat(start, template.grid))
        if (overlap := overlap_of(before.size, frame.size, start)) is None or template.stiffness is None:
            return None
        # Smoothing shortens every step, and unlike noise that never cancels. A second fit restores most (twicing).
        field, measured = template.fit(frame, field, coarsest=0, about=field)
        field, error = _tamed(field, measured[-1], spline_estimate(field, measured, template.stiffness, overlap))
        forward = field.deformation()
        if (left := estimate(before, frame, forward, "affine")) is not None:
            error = left.after(error.on(left.grid, Transform.identity()))
        factor = _MISLEADING * self.persistence
        error = replace(error, variance=factor * error.variance, slope=factor * error.slope)
        return _Step(parent, forward.inverse(), error, measured[-1].r_squared)

    def _tracks(
        self, order: range, anchor: int | None, progress: Progress, parallel_map: ParallelMap
    ) -> Iterator[Track]:
        smoother, grid, workers = Smoother(), self.grid, workers_for(self.steps.mean.size)
        steps = chain.from_iterable(parallel_map(partial(self.steps_of, order), runs_of(len(order)), workers))
        for index, step, frame in zip(order, steps, in_parallel(self.frames.usable, order, workers), strict=True):
            progress.advance(index != order[0] or order.step > 0)
            if index == anchor:
                yield from smoother.add(Track(index, grid.points, Estimate.expected(grid, 0), 1.0))
            elif frame is not None and step is not None and (parent := smoother.filtered(step.parent)):
                error = step.error.on(grid, self._field(parent.points).deformation()).after(parent.error)
                predicted = Track(index, step.backward.apply(parent.points), error, step.r_squared**0.5, direct=0.0)
                yield from smoother.add(self._corrected(predicted, frame), predicted, parent)
            elif frame is not None and (track := self._alone(index, frame)):
                yield from smoother.add(track)
        yield from smoother.rest()

    def _corrected(self, track: Track, frame: Pyramid) -> Track:
        """With what a direct match says, in the places where the frame resembles the reference."""
        direct, grid = replace(self.steps, grid=self.control), self.grid
        predicted, unmoved = self._field(track.points), Field.flat(np.eye(3), self.control)
        here, there = (measure(direct.mean, frame, each, direct.finest) for each in (predicted, unmoved))
        low, high = self.by_chance + np.multiply(_TRUSTED, max(self.steps.r_squared - self.by_chance, 0.2))
        if np.max(here.local_r_squared) < high:
            return track
        returned = there.r_squared > max(here.r_squared, EXACT_MATCH)  # Then the steps have nothing to add.
        start, whole = unmoved if returned else predicted, overlap_of(direct.mean.size, direct.mean.size, np.eye(3))
        field, measured = direct.fit_fully(frame, start, about=start)
        assert whole is not None and direct.stiffness is not None
        change = replace(field, controls=field.controls - start.controls)
        left = [each.plus(-start.at(each.columns, each.rows)) for each in measured]
        error = spline_estimate(change, left, direct.stiffness, whole).on(grid, Transform.identity())
        points = field.deformation().inverse().apply(grid.points)
        if returned:
            return replace(track, points=points, error=replace(error, state=track.error.state), direct=1.0)
        shown = (measured[-1].strength > 0).astype(np.float32)
        alike = ((measured[-1].local_r_squared - low) / (high - low)).clip(0, 1).astype(np.float32)
        trust = cv2.resize(local_mean(alike, shown, 1.5), grid.inside.shape[::-1], interpolation=cv2.INTER_AREA)
        error = replace(error, variance=_MISLEADING * error.variance, slope=_MISLEADING * error.slope)
        return track.corrected(points, np.moveaxis(change.at(grid.columns, grid.rows), 0, 2), error, trust)

    def _alone(self, index: int, frame: Pyramid) -> Track | None:
        """A frame that follows no placed one, if it passes the verifier against the reference."""
        verdict = register_nonrigid_near(Pair(self.steps.mean, frame, "affine", self.frames.hints), None, self.length)
        if verdict.transform is None or verdict.errors is None or frame.size != self.steps.mean.size:
            return None
        error, slope, state = verdict.errors.at((grid := self.grid).points)
        known = replace(Estimate.expected(grid, error**2 / BOUND, slope**2 / BOUND), state=state)
        return Track(index, verdict.transform.inverse().apply(grid.points), known, verdict.score)

    def _field(self, points: Matrix) -> Field:
        return Field.through(self.control, self.grid.columns, self.grid.rows, points)

    def _outcome(self, track: Track) -> Outcome:
        size = self.steps.mean.size
        field, grid = self._field(track.points), PlaceGrid.covering(size)
        error = _bounded(track.error.on(grid, Transform.identity()), field)
        claim = Claim(field.deformation(), size, track.score, errors=error.bounds())
        outcome = Outcome(judge(claim, self.frames.hints), size)
        return outcome.noting("chained") if track.direct < _DIRECT else outcome


def _tamed(field: Field, shifts: Shifts, error: Estimate) -> tuple[Field, Estimate]:
    """A thin plate overshoots far from the data. This applies a prior: no step is far larger there than elsewhere."""
    moves, weights = field.at(shifts.columns, shifts.rows), np.sqrt(shifts.strength) + 1e-30
    mean = np.average(moves.reshape(2, -1), 1, weights.ravel())[:, None, None]
    prior = _LARGEST**2 * float(np.average(np.square(moves - mean).sum(0), weights=weights)) + np.quantile(
        error.variance, 0.25
    )
    kept = prior / (prior + error.variance + 1e-30)
    points = np.stack(np.meshgrid(*map(positions, field.grid.lattices)), axis=2).reshape(-1, 2)
    controls = mean + (field.controls - mean) * error.grid.sampled(kept, points).reshape(field.grid.shape)
    return field.with_controls(controls), replace(error, variance=kept * error.variance, slope=kept * error.slope)


def _bounded(error: Estimate, field: Field) -> Estimate:
    """Where nothing is ever measured, the steps' errors would add up for ever. Such a place moves as the others do."""
    if not (measured := error.state & MEASURED > 0).any():
        return error
    motion = np.square(field.at(error.grid.columns, error.grid.rows)).sum(0)[measured].mean()
    return replace(error, variance=np.minimum(error.variance, 2 * (motion + np.median(error.variance[measured]))))
