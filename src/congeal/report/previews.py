"""Pictures reduced to 8 bits for a page."""

from __future__ import annotations

import base64
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from congeal.geometry.arrays import Pixels, Size
from congeal.geometry.transform import fitted_within
from congeal.geometry.warp import resize
from congeal.image.picture import Picture

Preview = NDArray[np.uint8]
"""Grey or RGB, (H, W, 1) or (H, W, 3)."""

_SATURATED = 0.2  # Percent at each end of the levels.
_DIM = 96  # An 8-bit picture whose brightest parts are darker than this is stretched too.
_MEDIAN_GREY, _LEAST_GAMMA = 0.25, 0.5  # The gamma lifts the median to this share of white, if it can.
_SAMPLES = 2**14


class Levels(NamedTuple):
    """The values that are shown as black and as white, and the gamma between them."""

    low: float = 0
    high: float = 255
    gamma: float = 1

    @classmethod
    def of(cls, light: Pixels, *, eight_bit: bool) -> Levels:
        values = light.ravel()[:: light.size // _SAMPLES | 1]
        if not (shown := values[values != 0]).size:  # Zero is the usual fill.
            return cls()
        low, median, high = np.percentile(shown, (_SATURATED, 50, 100 - _SATURATED)).tolist()
        if eight_bit and high >= _DIM:
            return cls()
        if shown.size < values.size and low in (1, high):  # Counts of photons, or labels.
            low, median = 0, float(np.median(values))
        share = min(max((median - low) / max(high - low, 1e-30), 1e-3), _MEDIAN_GREY)
        return cls(low, high, max(math.log(_MEDIAN_GREY) / math.log(share), _LEAST_GAMMA))

    def applied(self, light: Pixels) -> Preview:
        if light.dtype.kind == "u" and light.itemsize == 2:
            return _table(self).take(light)
        if self != Levels() or light.dtype != np.uint8:
            shares = ((light.astype(np.float32) - self.low) / max(self.high - self.low, 1e-30)).clip(0, 1)
            light = 255 * (shares if self.gamma == 1 else shares**self.gamma) + 0.5
        return light.astype(np.uint8, copy=False)


@lru_cache(8)
def _table(levels: Levels) -> Preview:
    """What some levels show for each 16-bit value. A sequence's frames share it."""
    return levels.applied(np.arange(2**16, dtype=np.float32))


def reduced(picture: Picture, side: int) -> Pixels:
    """A picture's intensities, on their own scale, reduced to a longer side of at most `side`."""
    return picture.light() if max(picture.size) <= side else resize(picture.light(), fitted_within(picture.size, side))


def levels_of(picture: Picture) -> Levels:
    return Levels.of(picture.light(), eight_bit=picture.pixels.dtype == np.uint8)


def preview(picture: Picture, side: int, levels: Levels | None = None) -> Preview:
    """An 8-bit preview, by default with the picture's own levels. Transparent pixels are grey."""
    light = reduced(picture, side)
    image = (levels or Levels.of(light, eight_bit=picture.pixels.dtype == np.uint8)).applied(light)
    if (visible := picture.visible()) is None:
        return image
    opacity = resize(visible.astype(np.float32), size_of(image))[..., None]
    return (128 + (image.astype(np.float32) - 128) * opacity).astype(np.uint8)


def mean_of(images: Sequence[Pixels]) -> Pixels:
    """The mean of images, centred and scaled to one longer side."""
    side, channels = max(max(size_of(image)) for image in images), max(image.shape[2] for image in images)
    total, weight = np.zeros((side, side, channels), np.float32), np.zeros((side, side, 1), np.float32)
    for image in images:
        width, height = size = fitted_within(size_of(image), side)
        top, left = (side - height) // 2, (side - width) // 2
        total[top : top + height, left : left + width] += resize(image, size)
        weight[top : top + height, left : left + width] += 1
    return (total / weight.clip(min=1e-6))[weight.any(axis=(1, 2))][:, weight.any(axis=(0, 2))]


def in_colour(image: Preview) -> Preview:
    """An RGB copy, to draw on."""
    return np.repeat(image, 3 // image.shape[2], axis=2)


def size_of(image: Pixels) -> Size:
    return image.shape[1], image.shape[0]


def as_jpeg(image: Preview) -> bytes:
    return cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 88])[1].tobytes()


def data_url(image: Preview) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(as_jpeg(image)).decode()
