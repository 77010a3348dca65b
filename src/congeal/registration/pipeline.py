"""The one pipeline of all front ends: `register` for a pair, `stabilize` for a sequence and `stitch` for tiles.

They take lazy images, whatever their format, and give a verdict for each. All results leave through `gate.final`.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from congeal.errors import ChannelError, ImageError, InputError
from congeal.geometry.arrays import Mask, Matrix, Size
from congeal.geometry.fields import PixelSizes
from congeal.geometry.mapping import is_projective
from congeal.geometry.transform import largest_move
from congeal.geometry.volume import planar_part, z_part
from congeal.geometry.volume_transform import VoxelGrid
from congeal.geometry.warp import MAX_PIXELS
from congeal.image.description import ChannelChoice
from congeal.image.lazy import TIME, Header, Z, reduced_size
from congeal.image.placement import Placement
from congeal.image.pyramid import SMALLEST_SIDE
from congeal.image.views import Timeline
from congeal.image.volume import grid_of
from congeal.parallel import ParallelMap, in_parallel
from congeal.progress import SILENT, Progress
from congeal.registration.framing import Framing, frame
from congeal.registration.mosaic.blending import blended
from congeal.registration.mosaic.stitching import Stitched, stitch
from congeal.registration.mosaic.survey import kind_of, require_one_kind
from congeal.registration.pair.matrix import CHANGED, check_reference
from congeal.registration.sequence.camera import without_camera
from congeal.registration.sequence.frames import Frames
from congeal.registration.sequence.smoothing import smooth_sequence
from congeal.registration.sequence.solver import prepare
from congeal.registration.sequence.steps import within_steps
from congeal.registration.sequence.tracking import Outcome
from congeal.registration.settings import Settings
from congeal.registration.subject import Subject
from congeal.registration.tiles import reducing, refined_on_tiles
from congeal.registration.timelapse import follow_volumes
from congeal.registration.units import Stretch, converted, pixel_sizes, stretches
from congeal.registration.verify import gate
from congeal.registration.verify.reasons import rejection, with_other_transform
from congeal.registration.volume.pair import must_follow_z, output_depth, require_depth, with_depth
from congeal.registration.volume.sequence import Volumes, with_z_drift
from congeal.registration.volume.spatial import register_volumes
from congeal.verdict import Verdict

__all__ = [
    "Result",
    "Stabilized",
    "Stitched",
    "blended",
    "kind_of",
    "output_depth",
    "register",
    "require_one_kind",
    "require_reference",
    "stabilize",
    "stitch",
]  # fmt: skip

_LEAST_OVERVIEW = 256  # To match a large image, a small one is reduced to no fewer pixels than this on a side.


@dataclass(frozen=True)
class Result:
    """What was found for one image or frame."""

    verdict: Verdict
    input_size: Size
    depths: tuple[int, int] | None = None  # The input's Z planes and the output's, for a pair that moves along Z.

    def in_units(self, sizes: PixelSizes | None) -> Result:
        """With the sizes of the pixels, unless the images have shown them to be wrong."""
        if sizes is None or self.verdict.has_note("in_pixels"):
            return self
        return replace(self, verdict=replace(self.verdict, pixel_sizes=sizes))

    def placed(self, framing: Framing) -> Result:
        """The result, with its map leading to a canvas and not to the reference."""
        return replace(self, verdict=self.verdict.then(framing.from_reference))


@dataclass(frozen=True)
class Stabilized:
    """What was found for a sequence. The maps lead to the canvas."""

    results: list[Result]
    framing: Framing
    anchor: int | None  # The frame that stays in place, if any does.
    placement: Placement | None = None  # Of the canvas.


def register(reference: Subject, moving: Subject, settings: Settings, progress: Progress = SILENT) -> Result:
    """Register one image to another, whatever their size and depth, in real units where their files give those.

    Raises ImageError if an image cannot be read, or lacks the channel or the planes that are asked for.
    """
    if not settings.moves_in_space(reference.image.header, moving.image.header):
        if grid_of(reference.image.header).has_other_axes(grid_of(moving.image.header)):
            return Result(rejection("other_axes"), moving.image.header.size)
        return _register_planes(reference, moving, settings, progress)
    verdict, size = _register_in_space(reference, moving, settings), moving.image.header.size
    if not verdict.ok:
        return Result(verdict, size)
    verdict = verdict.without_note("first_time_point").without_note("first_image")
    return Result(verdict.with_notes(moving.image.header.unused()), size)


def _register_in_space(reference: Subject, moving: Subject, settings: Settings, *, trusted: bool = False) -> Verdict:
    transform: Any = "affine" if settings.transform == "homography" else settings.transform
    flat = replace(settings, transform=transform, hints=replace(settings.hints, min_score=None, max_error=None))

    def in_planes() -> Verdict:
        return _register_planes(reference, moving, flat, SILENT).verdict

    verdict = register_volumes(
        reference.volume(), moving.volume(), transform, settings.hints, in_planes, trusted=trusted
    )
    return gate.final(verdict, moving.image.header.size, replace(settings.hints, max_shift=None, max_angle=None))


def _register_planes(reference: Subject, moving: Subject, settings: Settings, progress: Progress) -> Result:
    """Move every plane alike, and perhaps the stack along Z."""
    factors = stretches(reference.image.header, moving.image.header, settings.model)
    sizes = pixel_sizes(reference.image.header, moving.image.header)
    if settings.hints.already_aligned or not any(factors):
        return _register(reference, moving, settings, progress).in_units(sizes)
    subjects = factors[0].subject(reference), factors[1].subject(moving)
    found = _register(*subjects, _stretched_settings(settings, factors[0]), progress)
    result = _unstretched(found, factors, moving.image.header.size, settings)
    if not found.verdict.ok or result.verdict.code == "out_of_range":
        plain = _register(reference, moving, settings, progress)
        return replace(plain, verdict=plain.verdict.noting("in_pixels")) if plain.verdict.ok else result
    return result.in_units(sizes)


def _register(reference: Subject, moving: Subject, settings: Settings, progress: Progress) -> Result:
    """On overviews, then along Z, then on tiles."""
    ours, theirs = reference.image.header, moving.image.header
    if settings.z_drift:
        require_depth(ours, "the reference")
        require_depth(theirs, "the moving image")
    (step, own_step), model = _steps(reference, moving, settings), settings.model
    hints = replace(settings.hints, max_shift=settings.hints.max_shift and settings.hints.max_shift / step)
    verdict = model.reduced(step).fit_pair(reference.overview(step), moving.overview(own_step), hints)
    planes = reference.planes(step), moving.planes(own_step)
    if settings.follows_z(ours, theirs):
        found = with_depth(verdict, *planes, None if hints.already_aligned else model.family)
        verdict = (
            found
            if found.code != "no_depth" or settings.z_drift or must_follow_z(verdict, *planes)
            else verdict.noting("no_z")
        )
    elif verdict.ok and settings.takes_as_volumes(ours, theirs):
        verdict = verdict.noting("thin")
    if (step, own_step) != (1, 1):
        verdict = converted(verdict, reducing(step).inverse(), reducing(own_step))
        if model.deforms or not hints.already_aligned:
            slides = reference.slide(step), moving.slide(own_step)
            verdict = refined_on_tiles(verdict, *slides, model.fit_tiles, model.tiles, model.family, progress)
    if not (verdict := gate.final(verdict, theirs.size, settings.hints)).ok:
        return Result(with_other_transform(verdict, settings.transform), theirs.size)
    depths = (theirs.counts.z, output_depth(ours, theirs)) if z_part(verdict.transform) is not None else None
    return Result(verdict.with_notes(theirs.unused()), theirs.size, depths)


def require_reference(reference: Subject, settings: Settings, name: object) -> None:
    """Refuse a reference to which nothing could be registered, before any work is done. Raises InputError."""
    try:
        if settings.z_drift:
            require_depth(reference.image.header, "it")
        if settings.moves_in_space(reference.image.header, reference.image.header) and not reference.volume().is_blank:
            return  # Its projection may be small, or show nothing.
        overview = reference.overview(reference.step)
    except ImageError as error:
        raise InputError(f"{name}: {error}") from error
    check_reference(overview, name)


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
        stretched = factors[1].timeline(timeline), _stretched_settings(settings, factors[0]), factors[1].mask(ignored)
        with suppress(InputError):  # The attempt in pixels raises it again, if the stretch was not the cause.
            results, anchor = solve(*stretched, reference and factors[0].subject(reference))
        results = [
            each
            if each.verdict.status == "error"
            else _unstretched(each, factors, timeline.frame(index).header.size, settings)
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
    return _register_in_space(reference, frame, settings, trusted=True)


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


def _steps(reference: Subject, moving: Subject, settings: Settings) -> tuple[int, int]:
    """The reduction factor of each image. They are equal unless the transform's zoom can absorb the difference."""
    step, own = reference.step, moving.step
    if settings.model.can_zoom and settings.hints.max_shift is None and max(step, own) > 2 * min(step, own):
        return step, own
    step = max(step, own)
    smaller = min(reference.image.header.size, moving.image.header.size, key=min)
    while step > 1 and min(reduced_size(smaller, step)) < _LEAST_OVERVIEW:
        if not all(each.fits(MAX_PIXELS * (step // 2) ** 2) for each in (reference, moving)):
            break
        step //= 2
    return step, step


def _stretched_settings(settings: Settings, stretch: Stretch) -> Settings:
    """With the lengths in stretched pixels. A limit stays wide enough for both axes, and is checked again later."""
    factor, hints = max(stretch.x, stretch.y), settings.hints
    lengths = {name: getattr(hints, name) and getattr(hints, name) * factor for name in ("max_shift", "max_step")}
    hints = replace(hints, max_error=None, **lengths)
    return replace(settings, hints=hints, stiffness=settings.stiffness and settings.stiffness * factor)


def _unstretched(result: Result, stretches: tuple[Stretch, Stretch], size: Size, settings: Settings) -> Result:
    """A result in the images' own pixels, for a moving image of `size`. An angle holds only in square pixels."""
    verdict = converted(result.verdict, stretches[0].transform.inverse(), stretches[1].transform)
    hints = replace(settings.hints, max_angle=None)
    return replace(result, verdict=gate.final(verdict, size, hints), input_size=size)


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
