"""The Python call for pairs: `register`."""

from typing import Any

from congeal.api.alignment import Alignment, Rendering
from congeal.api.arguments import check_choices, held
from congeal.geometry.families import TransformChoice
from congeal.geometry.warp import Fill, Interpolation
from congeal.hints import Hints
from congeal.imaging.pyramid import Pyramid
from congeal.io.images.reading import as_mask, as_picture
from congeal.registration.engine import register_images
from congeal.registration.framing import Canvas, frame


def register(
    reference: Any,
    moving: Any,
    *,
    transform: TransformChoice = "homography",
    channel: int | None = None,
    mask: Any = None,
    moving_mask: Any = None,
    canvas: Canvas = "reference",
    interpolation: Interpolation = "cubic",
    fill: Fill = 0,
    max_shift: float | None = None,
    max_angle: float | None = None,
    min_score: float | None = None,
    stiffness: float | None = None,
) -> Alignment:
    """Register one image to another, with no starting guess.

    The images may differ in size, angle, zoom, light and contrast.

    Args:
        reference: The image that stays in place: a path, NumPy array, PIL image or tensor.
        moving: The image that is moved onto it.
        transform: "translation", "rigid", "similarity", "affine", "homography", or "nonrigid" to bend as well.
        channel: The channel to estimate the motion on, from 0. By default all.
        mask: An image that is white where `reference` is to be ignored.
        moving_mask: The same for `moving`.
        canvas: The output's extent: the "reference"'s, the "common" area of both images, or their "union".
        interpolation: "nearest", "linear", "cubic" or "lanczos".
        fill: What lies outside the input: a pixel value, "edge" or "mirror".
        max_shift: The largest shift of the image's centre, in pixels. 0 takes the pair as already aligned.
        max_angle: The largest rotation, in degrees. Answers beyond either limit do not make a pair ambiguous.
        min_score: Reject a match that scores less, from 0 to 1.
        stiffness: For "nonrigid", the length in pixels of the shortest bend to follow. By default from the data.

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
    hints = Hints(max_shift, max_angle, min_score)
    fixed = Pyramid.of(as_picture(reference)[0].channel(channel), None if mask is None else as_mask(mask))
    picture, _ = as_picture(moving := held(moving))
    pyramid = Pyramid.of(picture.channel(channel), None if moving_mask is None else as_mask(moving_mask))
    verdict = register_images(fixed, pyramid, transform, stiffness, hints)
    framing = frame(canvas, fixed.size, [(verdict, picture.size)])
    return Alignment(framing.placed(verdict), Rendering(moving, framing.size, interpolation, fill))
