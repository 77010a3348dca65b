"""The Python call for pairs: `register`."""

from typing import Any

from congeal.api.alignment import Alignment, Rendering
from congeal.api.arguments import check_choices, held, open_held
from congeal.api.axes import image_axes
from congeal.geometry.families import TransformChoice
from congeal.geometry.warp import Fill, Interpolation
from congeal.hints import Hints
from congeal.image.views import PictureSeries
from congeal.io.formats.pillow import as_mask
from congeal.progress import SILENT
from congeal.registration.framing import Canvas, frame
from congeal.registration.series import Matching, View, output_depth
from congeal.registration.volume.sequence import require_depth


def register(
    reference: Any,
    moving: Any,
    *,
    transform: TransformChoice = "homography",
    channel: int | str | None = None,
    mask: Any = None,
    moving_mask: Any = None,
    canvas: Canvas = "reference",
    interpolation: Interpolation = "cubic",
    fill: Fill = 0,
    max_shift: float | None = None,
    max_angle: float | None = None,
    min_score: float | None = None,
    stiffness: float | None = None,
    axes: str | None = None,
    z_drift: bool = False,
) -> Alignment:
    """Register one image to another, with no starting guess.

    The images may differ in size, angle, zoom, light and contrast.

    Args:
        reference: The image that stays in place: a path, NumPy array, PIL image or tensor.
        moving: The image that is moved onto it.
        transform: "translation", "rigid", "similarity", "affine", "homography", or "nonrigid" to bend as well.
        channel: The channel to estimate the motion on: its number from 0, or its name in a file. By default all.
        mask: An image that is white where `reference` is to be ignored.
        moving_mask: The same for `moving`.
        canvas: The output's extent: the "reference"'s, the "common" area of both images, or their "union".
        interpolation: "nearest", "linear", "cubic" or "lanczos".
        fill: What lies outside the input: a pixel value, "edge" or "mirror".
        max_shift: The largest shift of the image's centre, in pixels. 0 takes the pair as already aligned.
        max_angle: The largest rotation, in degrees. Answers beyond either limit do not make a pair ambiguous.
        min_score: Reject a match that scores less, from 0 to 1.
        stiffness: For "nonrigid", the length in pixels of the shortest bend to follow. By default from the data.
        axes: The axes of both arrays, such as "ZYX" or "CZYX". S stands for RGB. The image is then a NumPy array.
        z_drift: Also lay one Z stack on the other along Z. The result spans the reference's depth.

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
    check_choices(transform, stiffness, canvas, interpolation, fill)
    matching, axes = Matching(transform, stiffness, Hints(max_shift, max_angle, min_score), z_drift), image_axes(axes)
    fixed, view = _view(reference, axes, channel, mask), _view(moving := held(moving), axes, channel, moving_mask)
    if z_drift:
        require_depth(fixed.series.volume(None), "the reference")
        require_depth(view.series.volume(None), "the moving image")
    verdict = matching.register(fixed, fixed.overview(1), view, SILENT)
    framing = frame(canvas, fixed.series.header.size, [(verdict, view.series.header.size)])
    depth = output_depth(fixed.series, view.series) if z_drift else None
    return Alignment(framing.placed(verdict), Rendering(moving, framing.size, interpolation, fill, axes, depth))


def _view(image: Any, axes: str | None, channel: int | str | None, mask: Any) -> View:
    return View(PictureSeries(open_held(image, axes)[0]), channel, None if mask is None else as_mask(mask))
