"""Separating a part from the plain background around it, in the mean of some aligned examples."""

import cv2
import numpy as np

from congeal.geometry.arrays import Mask
from congeal.geometry.units import Array
from congeal.image.filters import border_of, pieces

SIDE = 256  # The mean image's longer side, in pixels.

# A pixel is plain if its detail is under this many times the border's, bounded by two shares of the part's edges.
_OVER_BORDER, _FAINTEST, _CLEAR = 4, 0.06, 0.2
_SURROUNDING = 0.6  # The share of the border that must be plain for there to be a background.
_GAPS = np.ones((5, 5), np.uint8)


def part_in(mean: Array, core: Mask) -> Mask:
    """A mask of all that is connected to `core` or enclosed by edges. Without a plain background, the whole image."""
    detail = cv2.GaussianBlur(mean, (0, 0), 1) - cv2.GaussianBlur(mean, (0, 0), 2)  # Soft shadows have none.
    slopes = cv2.dilate(np.hypot(*np.gradient(detail, axis=(0, 1))).max(2), _GAPS)
    border = border_of(slopes.shape)
    edges = np.quantile(slopes[core], 0.98)
    plain = slopes <= np.clip(_OVER_BORDER * np.median(slopes[border]), _FAINTEST * edges, _CLEAR * edges)
    if plain[border].mean() < _SURROUNDING:
        return np.ones(slopes.shape, bool)
    things = ~_touching(plain, border)
    return _touching(things, core) if (things & core).any() else np.ones(slopes.shape, bool)


def _touching(mask: Mask, seeds: Mask) -> Mask:
    labels = pieces(mask)
    return np.isin(labels, labels[mask & seeds])
