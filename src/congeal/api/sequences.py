"""The Python call for sequences: `stabilize`."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from congeal.api.alignment import Alignment, Rendering
from congeal.api.arguments import check_choices, held_frames, open_held
from congeal.errors import InputError
from congeal.geometry.families import TransformChoice
from congeal.geometry.warp import Fill, Interpolation
from congeal.hints import Hints
from congeal.imaging.picture import Picture
from congeal.io.images.reading import as_mask, as_picture
from congeal.progress import CallbackProgress, ProgressCallback
from congeal.registration.engine import frame_family, register_frames
from congeal.registration.framing import Canvas, frame
from congeal.registration.sequence.frames import Frames
from congeal.registration.sequence.solver import prepare


def stabilize(
    frames: str | os.PathLike[str] | Iterable[Any],
    *,
    transform: TransformChoice = "translation",
    reference_frame: int | None = None,
    channel: int | None = None,
    mask: Any = None,
    canvas: Canvas = "reference",
    interpolation: Interpolation = "cubic",
    fill: Fill = 0,
    reference: Any = None,
    max_shift: float | None = None,
    max_angle: float | None = None,
    min_score: float | None = None,
    stiffness: float | None = None,
    progress: ProgressCallback | None = None,
) -> list[Alignment]:
    """Register every frame of a sequence to one reference, to remove drift and shake.

    An image is resampled only when it is asked for. Frames in memory are copied. Files, memory maps and Datasets are
    not: they are read again then, and must not change in between.

    Args:
        frames: An array or tensor whose first axis is time, any iterable of images, or a folder.
        transform: "translation", "rigid", "similarity", "affine", "homography", or "nonrigid" to bend as well.
        reference_frame: The frame that stays in place, from 0. By default the first good one.
        channel: The channel to estimate the motion on, from 0. By default all.
        mask: An image that is white where every frame is to be ignored.
        canvas: The output's extent: the "reference"'s, the "common" area of all frames, or their "union".
        interpolation: "nearest", "linear", "cubic" or "lanczos".
        fill: What lies outside the input: a pixel value, "edge" or "mirror".
        reference: An image to register to in place of a frame, such as another day's mean.
        max_shift: The largest shift between a frame and the reference, in pixels.
        max_angle: The largest rotation, in degrees.
        min_score: Reject a frame that scores less, from 0 to 1.
        stiffness: For "nonrigid", the length in pixels of the shortest bend to follow. By default from the data.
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
    items, listener = held_frames(frames), CallbackProgress(progress)
    ignored = None if mask is None else as_mask(mask)

    def read(index: int) -> Picture:
        return open_held(items[index])[0].channel(channel)

    prepared = Frames(len(items), read, ignored, frame_family(transform), hints)
    given = None if reference is None else prepared.reference(as_picture(reference)[0], channel)
    sequence = prepare(prepared, reference_frame, given, listener)
    outcomes = register_frames(sequence, transform, stiffness, listener)
    framing = frame(canvas, sequence.first.size, [(each.verdict, each.size) for each in outcomes])
    return [
        Alignment(framing.placed(outcome.verdict), Rendering(item, framing.size, interpolation, fill))
        for item, outcome in zip(items, outcomes, strict=True)
    ]
