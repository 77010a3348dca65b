"""The one pipeline, for the command, Python and napari: `register` for a pair and `stabilize` for a sequence.

Both take lazy images, whatever their format, and give a `Result` for each. All results leave through `gate.final`.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from congeal.errors import ChannelError, ImageError, InputError
from congeal.geometry.arrays import Mask, Matrix, Size
from congeal.geometry.transform import largest_move
from congeal.geometry.warp import MAX_PIXELS
from congeal.image.description import ChannelChoice
from congeal.image.lazy import TIME, Z, reduced_size
from congeal.image.views import Timeline
from congeal.notes import Note
from congeal.parallel import ParallelMap, in_parallel
from congeal.progress import SILENT, Progress
from congeal.registration.framing import Framing, frame
from congeal.registration.pair.matrix import CHANGED, check_reference
from congeal.registration.sequence.camera import without_camera
from congeal.registration.sequence.frames import Frames
from congeal.registration.sequence.smoothing import smooth_sequence
from congeal.registration.sequence.solver import prepare
from congeal.registration.sequence.tracking import Outcome
from congeal.registration.settings import Settings
from congeal.registration.subject import Subject
from congeal.registration.tiles import reducing, refined_on_tiles
from congeal.registration.verify import gate
from congeal.registration.volume.pair import output_depth, require_depth, with_depth, with_z_note
from congeal.registration.volume.sequence import Volumes, with_z_drift, with_z_notes
from congeal.verdict import Verdict

_LEAST_OVERVIEW = 256  # To match a large image, a small one is reduced to no fewer pixels than this on a side.


@dataclass(frozen=True)
class Result:
    """What was found for one image or frame."""

    verdict: Verdict
    input_size: Size
    depths: tuple[int, int] | None = None  # The input's Z planes and the output's, for a pair that moves along Z.

    def placed(self, framing: Framing) -> Result:
        """The result, with its map leading to a canvas and not to the reference."""
        return replace(self, verdict=self.verdict.then(framing.from_reference))


@dataclass(frozen=True)
class Stabilized:
    """What was found for a sequence. The maps lead to the canvas."""

    results: list[Result]
    framing: Framing
    anchor: int | None  # The frame that stays in place, if any does.


def register(reference: Subject, moving: Subject, settings: Settings, progress: Progress = SILENT) -> Result:
    """Register one image to another, whatever their size and depth: on overviews, then along Z, then on tiles.

    Raises ImageError if an image cannot be read, or lacks the channel or the planes that are asked for.
    """
    ours, theirs = reference.image.header, moving.image.header
    if settings.z_drift:
        require_depth(ours, "the reference")
        require_depth(theirs, "the moving image")
    (step, own_step), model = _steps(reference, moving, settings), settings.model
    hints = replace(settings.hints, max_shift=settings.hints.max_shift and settings.hints.max_shift / step)
    verdict = model.reduced(step).fit_pair(reference.overview(step), moving.overview(own_step), hints)
    planes = reference.planes(step), moving.planes(own_step)
    if settings.z_drift:
        verdict = with_depth(verdict, *planes, None if hints.already_aligned else model.family)
    else:
        verdict = with_z_note(verdict, *planes)
    if (step, own_step) != (1, 1):
        verdict = _in_full_pixels(verdict, step, own_step)
        if model.deforms or not hints.already_aligned:
            slides = reference.slide(step), moving.slide(own_step)
            verdict = refined_on_tiles(verdict, *slides, model.fit_tiles, model.tiles, progress)
    if not (verdict := gate.final(verdict, theirs.size, settings.hints)).ok:
        return Result(verdict, theirs.size)
    depths = (theirs.counts.z, output_depth(ours, theirs)) if settings.z_drift else None
    return Result(verdict.with_notes(theirs.unused()), theirs.size, depths)


def require_reference(reference: Subject, settings: Settings, name: object) -> None:
    """Refuse a reference to which nothing could be registered, before any work is done. Raises InputError."""
    try:
        if settings.z_drift:
            require_depth(reference.image.header, "it")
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
    model, hints = settings.model, settings.hints
    frames = Frames(timeline.count, partial(timeline.projection, channel), ignored, model.family, hints)
    if timeline.count < (2 if reference is None else 1):
        raise InputError("a sequence needs at least 2 frames; to register one image to another, give both")
    _require_channel(frames)
    frames = frames if hints.already_aligned else without_camera(frames)
    if settings.smooth is not None:
        if reference is not None:
            raise InputError("--smooth follows the camera, so it takes no reference")
        outcomes = smooth_sequence(frames, _times(timeline, settings), settings.smooth, progress, parallel_map)
        anchor, size = None, next(each.size for each in outcomes if each.verdict.status != "error")
    else:
        given = reference and reference.as_reference_for_frames()
        sequence = prepare(frames, settings.reference_frame, given.overview(1) if given else None, progress)
        anchor, size = sequence.anchor, sequence.first.size
        volumes = Volumes(frames, timeline, channel, anchor, given.planes if given else None)
        if settings.z_drift:
            volumes.require_depth()
        outcomes = model.fit_sequence(sequence, progress, parallel_map)
        if settings.z_drift:
            outcomes = with_z_drift(outcomes, volumes, progress, parallel_map)
        else:
            outcomes = with_z_notes(outcomes, volumes)
    results = [_frame_result(each, frames, timeline) for each in outcomes]
    framing = frame(settings.canvas, size, [(each.verdict, each.input_size) for each in results])
    return Stabilized([each.placed(framing) for each in results], framing, anchor)


def _steps(reference: Subject, moving: Subject, settings: Settings) -> tuple[int, int]:
    """The reduction factor of each image. They are equal unless the transform's zoom can absorb the difference."""
    step, own = reference.step, moving.step
    can_zoom = settings.model.deforms or settings.model.family not in ("translation", "rigid")
    if can_zoom and settings.hints.max_shift is None and max(step, own) > 2 * min(step, own):
        return step, own
    step = max(step, own)
    smaller = min(reference.image.header.size, moving.image.header.size, key=min)
    while step > 1 and min(reduced_size(smaller, step)) < _LEAST_OVERVIEW:
        if not all(each.fits(MAX_PIXELS * (step // 2) ** 2) for each in (reference, moving)):
            break
        step //= 2
    return step, step


def _in_full_pixels(verdict: Verdict, step: int, own_step: int) -> Verdict:
    """Convert a verdict on overviews, which are reduced by those steps, to the images' full pixels."""
    back, forth = reducing(step).inverse(), reducing(own_step)
    mapping, guess = (each and back @ each @ forth for each in (verdict.transform, verdict.best_guess))
    notes = (
        Note(note.code, {"motion": note.values["motion"].scaled(step)}) if note.code == "other_motion" else note
        for note in verdict.notes
    )
    return replace(verdict, transform=mapping, best_guess=guess, notes=tuple(notes))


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


def _frame_result(outcome: Outcome, frames: Frames, timeline: Timeline) -> Result:
    verdict = gate.final(outcome.verdict, outcome.size, frames.hints)
    if frames.marks_mislead and verdict.transform and largest_move(verdict.transform, outcome.size) > CHANGED:
        verdict = verdict.noting("camera_marks")
    if timeline.axis != TIME and verdict.status != "error":
        verdict = verdict.noting("frames_are", axis="Z planes" if timeline.axis == Z else "channels")
    return Result(verdict, outcome.size)
