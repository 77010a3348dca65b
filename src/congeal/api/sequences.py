"""The Python call for sequences: `stabilize`."""

import os
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from congeal.api.alignment import Alignment
from congeal.api.arguments import (
    Opener,
    array_axes,
    frame_openers,
    held,
    is_chunked,
    is_path,
    mask_of,
    position_in,
    two_channels,
    with_voxel_size,
)
from congeal.api.rendering import Rendering
from congeal.geometry.families import TransformChoice
from congeal.geometry.warp import Fill, Interpolation
from congeal.hints import Hints, checked_axes
from congeal.image.moved import Resampling
from congeal.image.views import Timeline
from congeal.io.arrays import Given, naming
from congeal.io.formats.table import Reading
from congeal.io.listing import is_folder, list_images
from congeal.io.reading import timelines_of
from congeal.progress import CallbackProgress, ProgressCallback
from congeal.registration import pipeline
from congeal.registration.framing import Canvas
from congeal.registration.settings import Settings
from congeal.registration.subject import Subject


def stabilize(
    frames: str | os.PathLike[str] | Iterable[Any],
    *,
    transform: TransformChoice = "translation",
    reference_frame: int | None = None,
    channel: int | str | tuple[int | str | None, int | str | None] | None = None,
    mask: Any = None,
    canvas: Canvas = "reference",
    interpolation: Interpolation = "cubic",
    fill: Fill = "auto",
    reference: Any = None,
    max_shift: float | None = None,
    max_angle: float | None = None,
    min_score: float | None = None,
    stiffness: float | None = None,
    axes: str | None = None,
    z_drift: bool = False,
    progress: ProgressCallback | None = None,
    smooth: float | None = None,
    frame_rate: float | None = None,
    series: int | None = None,
    moving_mask: Any = None,
    max_error: float | None = None,
    max_step: float | None = None,
    planar: bool = False,
    voxel_size: Any = None,
) -> list[Alignment]:
    """Register every frame of a sequence to one reference, to remove drift and shake.

    An image is resampled only when it is asked for. Frames in memory are copied. Files, memory maps and Datasets are
    not: they are read again then, and must not change in between. The results for a sequence in one file, or in a
    Dask, Zarr or HDF5 array, do not keep their images, so that a loop over them needs the memory of one frame.

    Args:
        frames: An array or tensor whose first axis is time, any iterable of images, a folder, or any file that the
            command reads as a sequence: a multi-page TIFF, a video, an OME-Zarr, or an ND2 or CZI file.
        transform: "translation", "rigid", "similarity", "affine", "homography", or "nonrigid" to deform as well.
        reference_frame: The frame that stays in place, from 0. By default the first good one.
        channel: The channel to estimate the motion on: its number from 0, or its name in a file. By default all.
            A tuple gives one for `reference` and one for the frames.
        mask: An image that is white where every frame is to be ignored.
        canvas: The output's extent: the "reference"'s, the "common" area of all frames, or their "union".
        interpolation: "nearest", "linear", "cubic" or "lanczos".
        fill: What lies outside the input: a pixel value, "edge" or "mirror". "auto" is 0, or the lowest value of an
            image that has negative values.
        reference: An image to register to in place of a frame, such as another day's mean.
        max_shift: The largest shift between a frame and the reference, in pixels.
        max_angle: The largest rotation, in degrees.
        min_score: Reject a frame that scores less, from 0 to 1.
        stiffness: For "nonrigid", the length in pixels of the shortest deformation to follow. By default from the data.
        axes: The axes of the array, or of a file that does not name them, such as "TZYX" or "TCZYX". S stands for
            RGB. The images are then NumPy arrays.
        z_drift: Take an unnamed axis as Z, and reject frames whose shift along Z cannot be measured. Allow no tilt or
            stretch along Z. Stacks whose Z axis is named are registered in three dimensions by default.
        progress: Called with the name of the current task, the steps done and the most steps that there will be.
            An exception that it raises cancels the call.
        smooth: Remove only the motion that is quicker than this many seconds: shake, and not a pan.
        frame_rate: For `smooth`, the frames in a second. By default the file's own.
        series: The stage position, from 0, of a file that has several. By default the first.
        moving_mask: What to ignore in the frames, if `mask` is to apply to `reference` alone.
        max_error: Reject a frame whose `error_px` is over this many pixels.
        max_step: The most that the specimen moves from one frame to the next, in pixels.
        planar: Keep each plane of a Z stack where it is.
        voxel_size: That of the volumes, as (x, y, z) in micrometres. By default their files' own, or else cubic.

    Returns:
        One result for each frame, in order. A frame that cannot be registered is rejected. One that cannot be read
        is not ok either, and has the code "unreadable".

    Raises:
        InputError: No frame is usable, or an argument is wrong.

    Examples:
        >>> frames = [data.camera()[100:300, left : left + 200] for left in (100, 103, 108)]
        >>> [round(result.transform.shift[0]) for result in congeal.stabilize(frames)]
        [0, 3, 8]
    """
    hints, resampling = Hints(max_shift, max_angle, min_score, max_error, max_step), Resampling(interpolation, fill)
    settings = Settings(transform, stiffness, canvas, hints, z_drift, reference_frame, smooth, frame_rate, planar)
    listener, channels, ignored = CallbackProgress(progress), two_channels(channel), mask_of(mask)
    one_file = is_path(frames) and not is_folder(Path(frames))
    if is_path(frames) and one_file:
        image = position_in(Path(frames), Reading.guessing("T", checked_axes(axes), strict=z_drift), series)
        with naming(frames):
            (timeline,) = timelines_of([image])
        openers: list[Opener] = [partial(_frame_of, timeline, index) for index in range(timeline.count)]
        axes = None if axes is None else str(checked_axes(axes)).replace("T", "").replace("P", "")
    else:
        items: Any = frames
        if is_path(frames):
            items = [each.path for each in list_images(Path(frames), microscopy="alone")]
        axes = array_axes(axes, after="T")
        openers = frame_openers(items, axes, Reading.guessing("Z", axes, strict=z_drift))
        timeline = Timeline(len(openers), lambda index: openers[index]().image)
    if voxel_size is not None:
        openers = [partial(_sized, each, voxel_size) for each in openers]
        timeline = replace(timeline, frame=lambda index: openers[index]().image)
    subject = None
    if reference is not None:  # It has a frame's axes, or is a single plane.
        how = Reading.guessing("Z" if z_drift else "T", None, strict=z_drift)
        image = with_voxel_size(
            held(reference, None if getattr(reference, "ndim", 0) == 2 else axes, how, series), voxel_size
        ).image
        subject = Subject(image, channels[0], ignored)
    ignored = ignored if moving_mask is None else mask_of(moving_mask)
    found = pipeline.stabilize(timeline, settings, channels[1], ignored, subject, listener)
    kept = not (one_file or is_chunked(frames))
    rendering = partial(Rendering, size=found.framing.size, resampling=resampling, kept=kept, placement=found.placement)
    return [
        Alignment(result.verdict, rendering(opener, result.input_size), found.anchor)
        for opener, result in zip(openers, found.results, strict=True)
    ]


def _frame_of(timeline: Timeline, index: int) -> Given:
    return Given.of_file(timeline.frame(index))


def _sized(opener: Opener, voxel_size: Any) -> Given:
    return with_voxel_size(opener(), voxel_size)
