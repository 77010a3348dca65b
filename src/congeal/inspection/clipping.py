"""Where an exposure has cut off the brightest or the darkest tones, so that the pictures cannot be compared."""

from typing import NamedTuple

import cv2
import numpy as np

from congeal.geometry.arrays import Mask
from congeal.image.filters import Plane, blur, sampled

_NEAR_LIMIT = 0.02  # Of the range. JPEG and resampling move a clipped value this much.
_FEWEST = 2e-4  # Of the pixels. Every picture has a brightest few.
_REACH = np.ones((5, 5), np.uint8)  # Smoothing spreads the loss this far.
_EXTREME = 0.15  # Of the pixels, besides the clipped ones: the ranks that count as bright, or as dark,
_BRIGHT = np.array([0.4, 0.9])  # within these shares of the range.


class Clipping(NamedTuple):
    explained: Mask  # One picture is at its limit, and both are so bright, or so dark, that exposure explains it.
    lost: Mask  # The part of that in which one is flat and the other is not. White paper loses nothing.


def find_clipping(before: Plane, after: Plane, compared: Mask) -> Clipping:
    """From two grey planes. A white object on a dark ground is clipped too, but the other is not bright there."""
    seen, (explained, lost) = sampled(compared), np.zeros((2, *compared.shape), bool)
    for sign in 1, -1:
        for own, other in (before, after), (after, before):
            values, others = (sign * sampled(plane)[seen] for plane in (own, other))
            limit = values.max() - _NEAR_LIMIT * np.ptp(values)
            share = float(np.mean(values >= limit))
            piled_up = share > 2 * np.mean((values < limit) & (values >= limit - _NEAR_LIMIT * np.ptp(values)))
            if share < _FEWEST or not piled_up:
                continue
            at_limit, soft = (sign * own >= limit).view(np.uint8), blur(other, 0.8)
            here = cv2.dilate(at_limit, _REACH) > 0
            # However much is clipped, ink on white paper is not bright.
            bright = np.clip(
                np.quantile(others, max(1 - share - _EXTREME, 0)), *(others.min() + _BRIGHT * np.ptp(others))
            )
            here &= (sign * soft >= bright) & (sign * blur(own, 0.8) >= limit - np.ptp(values) / 4)
            explained |= here
            textured = cv2.morphologyEx(soft, cv2.MORPH_GRADIENT, _REACH) > 2 * _NEAR_LIMIT * np.ptp(others)
            lost |= here & textured & (cv2.erode(at_limit, _REACH) > 0)
    return Clipping(explained, lost)
