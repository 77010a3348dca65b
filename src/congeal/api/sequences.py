"""The Python call for sequences: `stabilize`."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from congeal.api.alignment import Alignment, Rendering
from congeal.api.arguments import check_choices, held_frames, is_chunked, open_held
from congeal.api.axes import image_axes
from congeal.errors import InputError
from congeal.geometry.families import TransformChoice
from congeal.geometry.warp import Fill, Interpolation
from congeal.hints import Hints
from congeal.image.views import PictureSeries
from congeal.image.picture import Picture
from congeal.image.depth import Volume
from congeal.io.formats.pillow import as_mask
from congeal.parallel import in_parallel
from congeal.progress import CallbackProgress, ProgressCallback
from congeal.registration.engine import frame_family, register_frames
from congeal.registration.framing import Canvas, frame
from congeal.registration.sequence.frames import Frames
from congeal.registration.sequence.solver import prepare
from congeal.registration.volume.sequence import Volumes, along_z


def stabilize(
    frames: str | os.PathLike[str] | Iterable[Any],
    *,
    transform: TransformChoice = "translation",
    reference_frame: int | None = None,
    channel: int | str | None = None,
    mask: Any = None,
    canvas: Canvas = "reference",
    interpolation: Interpolation = "cubic",
    fill: Fill = 0,
    reference: Any = None,
    max_shift: float | None = None,
    max_angle: float | None = None,
    min_score: float | None = None,
    stiffness: float | None = None,
    axes: str | None = None,
    z_drift: bool = False,
    progress: ProgressCallback | None = None,
) -> list[Alignment]:
    """Register every frame of a sequence to one reference, to remove drift and shake.

    An image is resampled only when it is asked for. Frames in memory are copied. Files, memory maps and Datasets are
    not: they are read again then, and must not change in between. Nor are Dask, Zarr and HDF5 arrays, whose results
    also keep no image, so that a loop over them needs the memory of one frame.

    Args:
        frames: An array or tensor whose first axis is time, any iterable of images, or a folder.
        transform: "translation", "rigid", "similarity", "affine", "homography", or "nonrigid" to bend as well.
        reference_frame: The frame that stays in place, from 0. By default the first good one.
        channel: The channel to estimate the motion on: its number from 0, or its name in a file. By default all.
        mask: An image that is white where every frame is to be ignored.
        canvas: The output's extent: the "reference"'s, the "common" area of all frames, or their "union".
        interpolation: "nearest", "linear", "cubic" or "lanczos".
        fill: What lies outside the input: a pixel value, "edge" or "mirror".
        reference: An image to register to in place of a frame, such as another day's mean.
        max_shift: The largest shift between a frame and the reference, in pixels.
        max_angle: The largest rotation, in degrees.
        min_score: Reject a frame that scores less, from 0 to 1.
        stiffness: For "nonrigid", the length in pixels of the shortest bend to follow. By default from the data.
        axes: The axes of the array, such as "TZYX" or "TCZYX". S stands for RGB. The images are then NumPy arrays.
        z_drift: Also remove the drift along Z from a time-lapse of Z stacks.
        progress: Called with the name of the current task, the steps done and the most steps that there will be.
            An exception that it raises cancels the call.

    Returns:
        One result for each frame, in order. A frame that cannot be registered is rejected.

    Raises:
        InputError: No frame is usable, or an argument is wrong.

    Examples:
        >>> frames = [data.camera()[100:300, left : left + 200] for left in (100, 103, 108)]
        >>> [round(result.transform.shift[0]) for result in congeal.stabilize(frames)]
        [0, 3, 8]
    """
    check_choices(transform, stiffness, canvas, interpolation, fill)
    hints = Hints(max_shift, max_angle, min_score)
    if isinstance(frames, str | os.PathLike) and Path(frames).is_file():
        raise InputError(f"{frames} is a file; give tifffile.imread or tifffile.memmap of it, or use the command")
    axes, items, listener = image_axes(axes, after="T"), held_frames(frames), CallbackProgress(progress)
    ignored = None if mask is None else as_mask(mask)

    def read(index: int) -> Picture:
        return open_held(items[index], axes)[0]

    prepared = Frames(len(items), lambda index: read(index).channel(channel), ignored, frame_family(transform), hints)
    image = None if reference is None else _reference(reference, axes)
    given = None if image is None else prepared.reference(image, channel)
    sequence = prepare(prepared, reference_frame, given, listener)
    stack = None if image is None else partial(_volume, image, channel)
    volumes = Volumes(sequence.frames, lambda index: _volume(read(index), channel), sequence.anchor, stack)
    if z_drift:
        volumes.require_depth()
    outcomes = register_frames(sequence, transform, stiffness, listener)
    outcomes = along_z(outcomes, volumes, listener, in_parallel, corrected=z_drift)
    framing = frame(canvas, sequence.first.size, [(each.verdict, each.size) for each in outcomes])
    kept = not is_chunked(frames)
    return [
        Alignment(framing.placed(each.verdict), Rendering(item, framing.size, interpolation, fill, axes, kept=kept))
        for item, each in zip(items, outcomes, strict=True)
    ]


def _reference(image: Any, axes: str | None) -> Picture:
    """It has a frame's axes, or is a single plane."""
    return open_held(image, None if getattr(image, "ndim", 0) == 2 else axes)[0]


def _volume(picture: Picture, channel: int | str | None) -> Volume:
    series = PictureSeries(picture)
    return series.volume(channel if series.header.counts.channel * series.header.samples > 1 else None)
