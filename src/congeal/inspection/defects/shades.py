"""Brightness, colour and contrast, at the image's full depth. DINOv2 was trained to ignore the first two.

The detectors here take the examples' shades (N, rows, columns, 4), and give distances (rows, columns).
"""

import cv2
import numpy as np

from congeal.geometry.units import Array
from congeal.image.filters import blur
from congeal.inspection.defects.features import PATCH
from congeal.inspection.defects.limit import widening_for

_DARK = 0.05  # Of white. It is added to each value, so that noise in the dark has no colour.
_FINEST = 1e-5  # Of white.
# The least standard deviation of each measure. Light drifts by this much even if the examples do not show it.
_TOLERANCES = np.array([0.06, 0.012, 0.012, 0.25], np.float32)
_SLACK = 0.03  # Of the patches. Parts differ in size, and so in the ranks of their patches.
_AREA = 2.0  # Patches: the sigma of an area with another shade.
_AROUND = np.ones((3, 3), np.uint8)


def shades_of(levels: Array) -> Array:
    """For each patch (rows, columns, 4) of RGB levels: log brightness, two colour differences, and log contrast."""
    rows, columns = (side // PATCH for side in levels.shape[:2])
    red, green, blue = cv2.split(cv2.resize(levels, (columns, rows), interpolation=cv2.INTER_AREA).clip(0) + _DARK)
    total, grey = red + green + blue, levels.mean(2)
    detail = np.abs(blur(grey, 1.2) - blur(grey, 4)).reshape(rows, PATCH, columns, PATCH).max((1, 3))
    return np.dstack(
        [np.log(total), (red - green) / total, (red + green - 2 * blue) / (2 * total), np.log(detail + _FINEST)]
    )


class ShadeInPlace:
    """How many standard deviations each patch is from the good ones at its place, by the worst of its measures."""

    def __init__(self, examples: Array) -> None:
        self._low, self._high, self._spread = _usual(
            np.array([cv2.erode(each, _AROUND) for each in examples]),
            np.array([cv2.dilate(each, _AROUND) for each in examples]),
        )

    def distances(self, shades: Array) -> Array:
        distances = _outside(shades, self._low, self._high, self._spread)
        distances[..., 3] *= shades[..., 3] > self._high[..., 3]  # Less contrast is a matter of focus.
        return distances.max(2)


class ShadeByRank:
    """The same for brightness and colour, against the good patches of the same rank. That needs no pose."""

    def __init__(self, examples: Array) -> None:
        ranked = np.sort(examples.reshape(len(examples), -1, 4), axis=1)
        ranks, slack = np.arange(ranked.shape[1]), round(_SLACK * ranked.shape[1])
        self._usual = _usual(*(ranked.take(ranks + step, axis=1, mode="clip") for step in (-slack, slack)))

    def distances(self, shades: Array) -> Array:
        order = np.argsort(flat := shades.reshape(-1, 4), axis=0)
        distances = np.empty_like(flat)
        np.put_along_axis(distances, order, _outside(np.take_along_axis(flat, order, 0), *self._usual), 0)
        return blur(distances[:, :3].max(1).reshape(shades.shape[:2]), _AREA)


def _usual(lows: Array, highs: Array) -> tuple[Array, Array, Array]:
    """The mean bounds over the examples, and their standard deviation."""
    spread = widening_for(len(lows)) * np.maximum(lows.std(0), highs.std(0))
    return lows.mean(0), highs.mean(0), np.hypot(spread, _TOLERANCES)


def _outside(values: Array, low: Array, high: Array, spread: Array) -> Array:
    return np.maximum(np.maximum(low - values, values - high), 0) / spread
