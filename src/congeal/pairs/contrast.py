"""Images with the light taken out."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Plane = NDArray[Any]
"""One float32 channel, (H, W)."""

# Contrast under this share of the image's typical one fades, instead of being raised with its noise.
_FAINT = 0.3


def blur(plane: Plane, sigma: float) -> Plane:
    """A Gaussian blur. A wide one is made of three box filters, whose cost does not grow with it."""
    if sigma < 3:
        size = 2 * int(3 * sigma + 0.5) + 1
        return cv2.GaussianBlur(plane, (size, size), sigma, borderType=cv2.BORDER_REFLECT)
    size = 2 * round(sigma - 0.5) + 1
    for _ in range(3):
        plane = cv2.blur(plane, (size, size), borderType=cv2.BORDER_REFLECT)
    return plane


def local_mean(plane: Plane, weight: Plane | None, sigma: float) -> Plane:
    """A blur in which each pixel counts by its weight."""
    if weight is None:
        return blur(plane, sigma)
    return blur(plane * weight, sigma) / np.maximum(blur(weight, sigma), np.float32(1e-3))


def flatten(plane: Plane, weight: Plane | None, sigma: float) -> Plane:
    """Local mean 0 and local contrast about 1, over `sigma` pixels; 0 where the weight is."""
    detail = plane - local_mean(plane, weight, sigma)
    energy = np.abs(local_mean(detail * detail, weight, 1.5 * sigma))  # Running sums can round below zero.
    typical = float(np.average(energy[::4, ::4], weights=None if weight is None else weight[::4, ::4] + 1e-9))
    flat = detail / np.sqrt(energy + np.float32(_FAINT**2 * typical + 1e-20))
    return flat if weight is None else flat * weight
