"""Detecting clipped highlights and shadows, where two pictures cannot be compared."""

from typing import NamedTuple

import cv2
import numpy as np

from congeal.geometry.arrays import Mask
from congeal.image.filters import Plane, blur, sampled

_NEAR_LIMIT = 0.02  # Of the range. JPEG and resampling move a clipped value this much.
_FEWEST = 2e-4  # Of the pixels. Every picture has a few at its maximum, even without clipping.
_REACH = np.ones((5, 5), np.uint8)  # Smoothing spreads the effect of clipping this far.
_EXTREME = 0.15  # The share of the pixels, besides the clipped ones, that count as bright or as dark.
_BRIGHT = np.array([0.4, 0.9])  # Bounds on the resulting threshold, as shares of the range.


class Clipping(NamedTuple):
    explained: Mask  # One picture is clipped, and both are so bright or so dark that exposure explains it.
    lost: Mask  # The part of `explained` where only one picture is flat. This excludes white paper.


def find_clipping(before: Plane, after: Plane, compared: Mask) -> Clipping:
    """Find clipping in two grey planes. A new white object is not counted, since the other plane is dark there."""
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
