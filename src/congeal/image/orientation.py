"""A description of an image that does not depend on its sensor: the direction of its edges, without their sign.

It is the first harmonic of CFOG's channels (Ye and others, 2019), and can be rotated exactly.
"""

import cv2
import numpy as np

from congeal.image.filters import Plane, blur, sampled

_POOLING = 1.0  # Sigmas, in pixels.
_NORMALISING = 2.0
_TREND = 8.0  # A direction that a whole area shares does not locate it.
_FAINT = 0.3  # Of the mean gradient. Fainter edges are not raised to full strength.
_INSIDE = np.ones((3, 3), np.uint8)


def orientations(plane: Plane, valid: Plane | None = None) -> Plane:
    """Two planes (2, H, W): the cosine and sine of twice each edge's angle, times its local share of the gradient."""
    dx, dy = (cv2.Scharr(plane, -1, *order, borderType=cv2.BORDER_REPLICATE) for order in ((1, 0), (0, 1)))
    inside = np.float32(1) if valid is None else cv2.erode((valid > 0.9).view(np.uint8), _INSIDE).astype(np.float32)
    dx, dy = dx * inside, dy * inside
    length = cv2.magnitude(dx, dy) + np.float32(1e-12)
    scale = blur(length, _NORMALISING) + np.float32(_FAINT * sampled(length).mean() / max(np.mean(inside), 1e-3))
    doubled = (blur(each / length, _POOLING) / scale for each in (dx * dx - dy * dy, 2 * dx * dy))
    return np.array([(each - blur(each, _TREND)) * inside for each in doubled])
