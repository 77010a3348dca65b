"""The Python calls for pairs and sequences: `register` and `stabilize`."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, get_args

from congeal.alignment import Alignment, Rendering
from congeal.errors import InputError, require_choice
from congeal.files.listing import list_images
from congeal.files.masks import as_mask
from congeal.files.picture import Picture
from congeal.files.reading import as_picture
from congeal.geometry.arrays import Pixels
from congeal.geometry.families import Family
from congeal.geometry.warp import Fill, Interpolation, check_resampling
from congeal.pairs.framing import Canvas, frame
from congeal.pairs.pyramid import Pyramid
from congeal.pairs.registration import register_pair
from congeal.pairs.sequence import stabilise
from congeal.progress import SILENT


def register(
    reference: Any,
    moving: Any,
    *,
    transform: Family = "homography",
    channel: int | None = None,
    mask: Any = None,
    moving_mask: Any = None,
    canvas: Canvas = "reference",
    interpolation: Interpolation = "cubic",
    fill: Fill = 0,
) -> Alignment:
    """Lay `moving` on `reference`. Each is a path, array, PIL image or tensor, of any size.

    A pair that cannot be registered comes back rejected, with a reason.

    Args:
        transform: "translation", "rigid", "similarity", "affine" or "homography".
        channel: the channel, from 0, to estimate on. By default all.
        mask: an image that is white where the reference is to be ignored; `moving_mask` likewise.
        canvas: the "reference"'s own, the "common" area of both, or their "union".
        fill: what lies outside the moving image: a value, "edge" or "mirror".
    """
    _check(transform, canvas, interpolation, fill)
    fixed = Pyramid.of(as_picture(reference)[0].channel(channel), None if mask is None else as_mask(mask))
    picture, rewrap = as_picture(moving)
    verdict = register_pair(
        fixed, Pyramid.of(picture.channel(channel), None if moving_mask is None else as_mask(moving_mask)), transform
    )
    framing = frame(canvas, fixed.size, [(verdict, picture.size)])
    return Alignment(framing.placed(verdict), Rendering(lambda: (picture, rewrap), framing.size, interpolation, fill))


def stabilize(
    frames: str | os.PathLike[str] | Iterable[Any],
    *,
    transform: Family = "translation",
    reference_frame: int | None = None,
    channel: int | None = None,
    mask: Any = None,
    canvas: Canvas = "reference",
    interpolation: Interpolation = "cubic",
    fill: Fill = 0,
) -> list[Alignment]:
    """Hold a sequence still: an array or tensor of frames, any iterable of images, or a folder of them.

    Gives one result for each frame. Images are resampled when asked for, so paths and memory-mapped
    arrays are never all in memory.

    Args:
        reference_frame: the frame, from 0, that stays where it is. By default the first good one.
        channel: the channel, from 0, to estimate the motion on. By default all.
        mask: an image that is white where every frame is to be ignored, such as a time stamp.
    """
    _check(transform, canvas, interpolation, fill)
    items: Any = frames
    if isinstance(frames, str | os.PathLike):
        if Path(frames).is_file():
            raise InputError(f"{frames} is a file; give tifffile.imread or tifffile.memmap of it, or use the command")
        items = [source.path for source in list_images(Path(frames))]
    elif not (hasattr(frames, "__getitem__") and hasattr(frames, "__len__")):
        items = list(frames)
    ignored = None if mask is None else as_mask(mask)

    def reopen(index: int) -> tuple[Picture, Callable[[Pixels], Any]]:
        return as_picture(items[index])

    outcomes, anchor = stabilise(
        len(items),
        lambda index: Pyramid.of(reopen(index)[0].channel(channel), ignored),
        transform,
        reference_frame,
        SILENT,
    )
    framing = frame(canvas, outcomes[anchor].size, [(each.verdict, each.size) for each in outcomes])
    return [
        Alignment(framing.placed(outcome.verdict), Rendering(partial(reopen, index), framing.size, interpolation, fill))
        for index, outcome in enumerate(outcomes)
    ]


def _check(transform: Family, canvas: Canvas, interpolation: Interpolation, fill: Fill) -> None:
    require_choice("transform", transform, get_args(Family))
    require_choice("canvas", canvas, get_args(Canvas))
    check_resampling(interpolation, fill)
