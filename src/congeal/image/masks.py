"""Masks of what to ignore."""

import cv2
import numpy as np

from congeal.errors import ImageError
from congeal.geometry.arrays import Mask, Size
from congeal.image.picture import Picture

# How far a mask's proportions may be from an image's, for the rounding of a resized copy.
_SHAPE_TOLERANCE = 0.02


def has_proportions(mask: Mask, size: Size) -> bool:
    """Whether a mask can be scaled to an image of `size`."""
    return bool(abs(np.log(size[0] * mask.shape[0] / (size[1] * mask.shape[1]))) <= _SHAPE_TOLERANCE)


def usable(picture: Picture, ignored: Mask | None) -> Mask | None:
    """The pixels that are visible and not ignored, or None when all are. The mask is scaled to fit."""
    visible = picture.visible()
    if ignored is None:
        return visible
    (width, height), (mask_height, mask_width) = picture.size, ignored.shape
    if not has_proportions(ignored, picture.size):
        raise ImageError(
            f"the image is {width}x{height}, and the {mask_width}x{mask_height} mask has other proportions",
            "mask_mismatch",
        )
    scaled = cv2.resize(ignored.astype(np.uint8), picture.size, interpolation=cv2.INTER_NEAREST_EXACT)
    return scaled == 0 if visible is None else visible & (scaled == 0)
