"""Marks that the camera adds: bars, rims and captions that every image of a collection has at the same pixels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

from congeal.geometry.arrays import Mask, Size
from congeal.geometry.transform import fitted_within
from congeal.geometry.warp import resize
from congeal.image.masks import usable
from congeal.image.picture import Picture
from congeal.image.pyramid import Pyramid
from congeal.registration.verify.marks import find_marks

MARKS_SAMPLE = 9  # Images that are compared.

_SIDE = 256
_IN_MOST = 0.75  # Of the pairs.


@dataclass(frozen=True)
class CameraMarks:
    """A reduced mask of the marks in images of `size`. It does not apply to images of another size."""

    mask: Mask
    size: Size

    def added_to(self, ignored: Mask | None) -> Mask:
        if ignored is None:
            return self.mask
        scaled = cv2.resize(self.mask.view(np.uint8), ignored.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        return ignored | (scaled > 0)


def hidden_in(picture: Picture, ignored: Mask | None, marks: CameraMarks | None) -> Mask | None:
    """The user's mask, and the camera's marks if the picture has them."""
    applies = marks is not None and marks.size == (picture.metadata.full_size or picture.size)
    return marks.added_to(ignored) if marks is not None and applies else ignored


def reduced(picture: Picture, ignored: Mask | None) -> tuple[Size, Pyramid]:
    """A picture's size, and a reduced copy for `camera_marks`."""
    size, seen = fitted_within(picture.size, min(_SIDE, max(picture.size))), usable(picture, ignored)
    valid = None if seen is None else resize(seen.astype(np.float32), size) > 0.99
    return picture.size, Pyramid.of_plane(resize(picture.grey(), size), valid)


def camera_marks(images: Sequence[tuple[Size, Pyramid]]) -> CameraMarks | None:
    """Find what stays at the same pixels from each image to the next, while the rest changes or moves."""
    if len({size for size, _ in images}) > 1 or len(images) < 3:
        return None
    found = [find_marks(first, second) for (_, first), (_, second) in pairwise(images)]
    # If the rest does not move either, the static area is a part in a jig, and not a mark.
    masks = [marks.mask for marks in found if marks is not None and not (marks.solid or marks.in_place)]
    mask = np.sum(masks, axis=0) >= _IN_MOST * len(found)
    return CameraMarks(mask, images[0][0]) if mask.any() else None
