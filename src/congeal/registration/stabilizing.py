"""Registering the frames of a sequence: the choice of route, real units, and their canvas."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from congeal.errors import ChannelError, ImageError, InputError
from congeal.geometry.arrays import Mask, Matrix
from congeal.geometry.mapping import is_projective
from congeal.geometry.transform import largest_move
from congeal.geometry.volume import planar_part
from congeal.geometry.volume_transform import VoxelGrid
from congeal.image.description import ChannelChoice
from congeal.image.lazy import TIME, Header, Z
from congeal.image.pyramid import SMALLEST_SIDE
from congeal.image.views import Timeline
from congeal.image.volume import grid_of
from congeal.parallel import ParallelMap, in_parallel
from congeal.progress import SILENT, Progress
from congeal.registration.framing import frame
from congeal.registration.pair.matrix import CHANGED
from congeal.registration.registering import register_in_space, stretched_settings, unstretched
from congeal.registration.results import Result, Stabilized
from congeal.registration.sequence.camera import without_camera
from congeal.registration.sequence.frames import Frames
from congeal.registration.sequence.smoothing import smooth_sequence
from congeal.registration.sequence.solver import prepare
from congeal.registration.sequence.steps import within_steps
from congeal.registration.sequence.tracking import Outcome
from congeal.registration.settings import Settings
from congeal.registration.subject import Subject
from congeal.registration.timelapse import follow_volumes
from congeal.registration.units import Stretch, pixel_sizes, stretches
from congeal.registration.verify import gate
from congeal.registration.verify.reasons import rejection, with_other_transform
from congeal.registration.volume.sequence import Volumes, with_z_drift
from congeal.verdict import Verdict


def stabilize(
    timeline: Timeline,
    settings: Settings,
    channel: ChannelChoice = None,
    ignored: Mask | None = None,
    reference: Subject | None = None,
    progress: Progress = SILENT,
    parallel_map: ParallelMap = in_parallel,
) -> Stabilized:
    """Register every frame to a `reference`, or else to one of the frames. A frame that cannot be read gets an error.

    Raises InputError if no frame can serve as the reference, or if the settings do not suit the frames.
    """
    reference, first = reference and reference.as_reference_for_frames(), next(_headers(timeline), None)
    still = reference.image.header if reference else first
    # Only a scanner's files say that they are stored in different ways.
    headers = islice(_headers(timeline), None if first is not None and grid_of(first).pose else 1)
    if still is not None and any(settings.moves_in_space(still, each, as_frames=True) for each in headers):
        subjects = partial(_frame_subject, timeline, channel, ignored)
        outcomes, still_frame = follow_volumes(
            timeline.count, subjects, reference, settings, partial(_frame_in_space, settings), progress, parallel_map
        )
        found = [Result(each.verdict, each.size) for each in outcomes]
        return _on_canvas(found, still_frame, timeline, settings, reference)
    factors = Stretch(), Stretch()
    if first is not None and not settings.hints.already_aligned:
        factors = stretches(reference.image.header if reference else first, first, settings.model)
    solve = partial(_stabilize, channel=channel, progress=progress, parallel_map=parallel_map)
    results: list[Result] = []
    anchor = None
    if any(factors):
        stretched = factors[1].timeline(timeline), stretched_settings(settings, factors[0]), factors[1].mask(ignored)
        with suppress(InputError):  # The attempt in pixels raises it again, if the stretch was not the cause.
            results, anchor = solve(*stretched, reference and factors[0].subject(reference))
        results = [
            each
            if each.verdict.status == "error"
            else unstretched(each, factors, timeline.frame(index).header.size, settings)
            for index, each in enumerate(results)
        ]
        checked = within_steps(
            [Outcome(each.verdict, each.input_size) for each in results], anchor, settings.hints.max_step
        )
        results = [replace(each, verdict=own.verdict) for each, own in zip(results, checked, strict=True)]
    if sum(each.verdict.ok or each.verdict.code == "imprecise" for each in results) <= (anchor is not None):
        results, anchor = solve(timeline, settings, ignored, reference)
        results = [
            replace(each, verdict=each.verdict.noting("in_pixels")) if any(factors) and each.verdict.ok else each
            for each in results
        ]
    if still is not None and grid_of(still).pose is not None:
        results = _with_like_axes(
            results, timeline, grid_of(still if anchor is None else timeline.frame(anchor).header)
        )
    return _on_canvas(results, anchor, timeline, settings, reference)


def _with_like_axes(results: list[Result], timeline: Timeline, grid: VoxelGrid) -> list[Result]:
    """Reject the frames that store their axes otherwise. A symmetric specimen would match as its mirror image."""
    return [
        replace(each, verdict=rejection("other_axes"))
        if each.verdict.status != "error" and grid.has_other_axes(grid_of(timeline.frame(index).header))
        else each
        for index, each in enumerate(results)
    ]


def _frame_subject(timeline: Timeline, channel: ChannelChoice, ignored: Mask | None, index: int) -> Subject:
    return Subject(timeline.frame(index), channel, ignored)


def _frame_in_space(settings: Settings, reference: Subject, frame: Subject) -> Verdict:
    return register_in_space(reference, frame, settings, trusted=True)


def _on_canvas(
    results: list[Result], anchor: int | None, timeline: Timeline, settings: Settings, reference: Subject | None
) -> Stabilized:
    first = next(_headers(timeline), None)
    still = reference.image.header if reference else first if anchor is None else timeline.frame(anchor).header
    assert still is not None
    framing = frame(settings.canvas, still.size, [(each.verdict, each.input_size) for each in results])
    sizes = pixel_sizes(still, first or still)
    return Stabilized(
        [each.placed(framing).in_units(sizes) for each in results], framing, anchor, framing.placement(still)
    )


def _stabilize(
    timeline: Timeline,
    settings: Settings,
    ignored: Mask | None,
    reference: Subject | None,
    channel: ChannelChoice,
    progress: Progress,
    parallel_map: ParallelMap,
) -> tuple[list[Result], int | None]:
    """Each frame's result, and the frame that stays in place."""
    model, hints = settings.model, settings.hints
    frames = Frames(timeline.count, partial(timeline.projection, channel), ignored, model.family, hints)
    if timeline.count < (2 if reference is None else 1):
        raise InputError("a sequence needs at least 2 frames; to register one image to another, give both")
    _require_channel(frames)
    if all(min(each.size) < SMALLEST_SIDE for each in _headers(timeline)) and any(_headers(timeline)):
        return [_too_small(timeline, index) for index in range(timeline.count)], None
    frames = frames if hints.already_aligned else without_camera(frames)
    if settings.smooth is not None:
        if reference is not None:
            raise InputError("--smooth follows the camera, so it takes no reference")
        outcomes = smooth_sequence(frames, _times(timeline, settings), settings.smooth, progress, parallel_map)
        anchor = None
    else:
        sequence = prepare(frames, settings.reference_frame, reference.overview(1) if reference else None, progress)
        anchor = sequence.anchor
        volumes = Volumes(frames, timeline, channel, anchor, reference.planes if reference else None)
        if settings.z_drift:
            volumes.require_depth()
        outcomes = within_steps(model.fit_sequence(sequence, progress, parallel_map), anchor, hints.max_step)
        headers = volumes.reference.image.header, *islice(_headers(timeline), 1)
        if settings.follows_z(*headers):
            outcomes = with_z_drift(outcomes, volumes, progress, parallel_map, required=settings.z_drift)
        elif settings.takes_as_volumes(*headers):
            outcomes = [each.noting("thin") for each in outcomes]
    return [_frame_result(each, frames, timeline, settings) for each in outcomes], anchor


def _too_small(timeline: Timeline, index: int) -> Result:
    try:
        return Result(rejection("too_small"), timeline.frame(index).header.size)
    except ImageError as error:
        return Result(Verdict.failed(error), (0, 0))


def _headers(timeline: Timeline) -> Iterator[Header]:
    """Those of the frames that can be opened."""
    for index in range(timeline.count):
        with suppress(ImageError):
            yield timeline.frame(index).header


def _require_channel(frames: Frames) -> None:
    """A channel that the first frame lacks, or unknown axes, stop the run: an option must be changed for all frames."""
    try:
        frames.read(0)
    except ImageError as error:
        if isinstance(error, ChannelError) or error.code == "unknown_axes":
            raise InputError(str(error)) from error


def _times(timeline: Timeline, settings: Settings) -> Matrix:
    if settings.frame_rate is not None:
        return np.arange(timeline.count) / settings.frame_rate
    if timeline.times is None:
        raise InputError("--smooth needs a frame rate, and this input stores none; give it with --frame-rate")
    return timeline.times


def _frame_result(outcome: Outcome, frames: Frames, timeline: Timeline, settings: Settings) -> Result:
    verdict = with_other_transform(gate.final(outcome.verdict, outcome.size, frames.hints), settings.transform)
    if frames.marks_mislead and verdict.transform and largest_move(verdict.transform, outcome.size) > CHANGED:
        verdict = verdict.noting("camera_marks")
    if verdict.transform and verdict.errors and is_projective(planar_part(verdict.transform)):
        verdict = replace(verdict, errors=verdict.errors.holding())  # What moves by itself shares the drift too.
    if timeline.axis != TIME and verdict.status != "error":
        verdict = verdict.noting("frames_are", axis="Z planes" if timeline.axis == Z else "channels")
    return Result(verdict, outcome.size)
