"""The Python call for pairs: `register`."""

from collections.abc import Sized
from typing import Any

from congeal.api.alignment import Alignment
from congeal.api.arguments import array_axes, held, is_path, mask_of, two_channels, with_voxel_size
from congeal.api.rendering import Rendering
from congeal.geometry.families import TransformChoice
from congeal.geometry.warp import Fill, Interpolation
from congeal.hints import Hints, checked_axes
from congeal.image.moved import Resampling
from congeal.io.formats.table import Reading
from congeal.progress import CallbackProgress, ProgressCallback
from congeal.registration import pipeline
from congeal.registration.framing import Canvas, frame
from congeal.registration.settings import Settings
from congeal.registration.subject import Subject


def register(
    reference: Any,
    moving: Any,
    *,
    transform: TransformChoice = "homography",
    channel: int | str | tuple[int | str | None, int | str | None] | None = None,
    mask: Any = None,
    moving_mask: Any = None,
    canvas: Canvas = "reference",
    interpolation: Interpolation = "cubic",
    fill: Fill = "auto",
    max_shift: float | None = None,
    max_angle: float | None = None,
    min_score: float | None = None,
    stiffness: float | None = None,
    axes: str | None = None,
    z_drift: bool = False,
    series: int | None = None,
    progress: ProgressCallback | None = None,
    max_error: float | None = None,
    planar: bool = False,
    voxel_size: Any = None,
) -> Alignment:
    """Register one image to another, with no starting guess.

    The images may differ in size, rotation, scale, lighting and contrast.

    Args:
        reference: The image that stays in place: a NumPy array, PIL image or tensor, or the path of any file that the
            command reads, such as a slide or an OME-Zarr.
        moving: The image that is moved onto it.
        transform: "translation", "rigid", "similarity", "affine", "homography", or "nonrigid" to deform it as well.
        channel: The channel to estimate the motion on: its number from 0, or its name in a file. By default all.
            A tuple gives one for `reference` and one for `moving`.
        mask: An image that is white where `reference` is to be ignored.
        moving_mask: An image that is white where `moving` is to be ignored.
        canvas: The output's extent: the "reference"'s, the "common" area of both images, or their "union".
        interpolation: "nearest", "linear", "cubic" or "lanczos".
        fill: What lies outside the input: a pixel value, "edge" or "mirror". "auto" is 0, or the lowest value of an
            image that has negative values.
        max_shift: The largest shift of the image's centre, in pixels. 0 takes the pair as already aligned.
        max_angle: The largest rotation, in degrees. Answers beyond either limit do not make a pair ambiguous.
        min_score: Reject a match that scores less, from 0 to 1.
        stiffness: For "nonrigid", the length in pixels of the shortest deformation to follow. By default from the data.
        axes: The axes of both arrays, such as "ZYX" or "CZYX". S stands for RGB. The image is then a NumPy array.
            If both images are files, it names their axes, as `--axes` does.
        z_drift: Take an unnamed axis as Z, and reject a pair whose shift along Z cannot be measured. Allow no tilt or
            stretch along Z. Stacks whose Z axis is named are registered in three dimensions by default.
        series: The stage position, from 0, of a file that has several. By default the first.
        progress: Called with the name of the current task, the steps done and the most steps that there will be,
            while the tiles of a slide are matched. An exception that it raises cancels the call.
        max_error: Reject a result whose `error_px` is over this many pixels.
        planar: Keep each plane of a Z stack where it is.
        voxel_size: That of both volumes, as (x, y, z) in micrometres, or a pair of those: one for each. By default
            their files' own. That of an array is otherwise taken as cubic.

    Returns:
        The result. A pair that cannot be registered is rejected, with a reason and a remedy.

    Raises:
        InputError: An image cannot be read, or an argument is wrong.

    Examples:
        >>> photo = data.camera()
        >>> result = congeal.register(photo, photo[30:, 50:], transform="translation")
        >>> [round(pixels, 1) for pixels in result.transform.shift]
        [50.0, 30.0]
    """
    hints = Hints(max_shift, max_angle, min_score, max_error)
    settings = Settings(transform, stiffness, canvas, hints, z_drift, planar=planar)
    resampling, listener, channels = Resampling(interpolation, fill), CallbackProgress(progress), two_channels(channel)
    of_files = is_path(reference) and is_path(moving)
    how = Reading.guessing("Z" if z_drift else "T", checked_axes(axes) if of_files else None, strict=z_drift)
    fixed, given = (held(each, None if of_files else array_axes(axes), how, series) for each in (reference, moving))
    sizes: Any = voxel_size if isinstance(voxel_size, Sized) and len(voxel_size) == 2 else (voxel_size, voxel_size)
    fixed, given = with_voxel_size(fixed, sizes[0]), with_voxel_size(given, sizes[1])
    subjects = Subject(fixed.image, channels[0], mask_of(mask)), Subject(given.image, channels[1], mask_of(moving_mask))
    result, header = pipeline.register(*subjects, settings, listener), fixed.image.header
    framing = frame(canvas, header.size, [(result.verdict, result.input_size)], tiled=header.is_slide)
    depth = None if result.depths is None else result.depths[1]
    rendering = Rendering(
        given, result.input_size, framing.size, resampling, depth, series=series, placement=framing.placement(header)
    )
    return Alignment(result.placed(framing).verdict, rendering)
