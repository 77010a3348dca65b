"""Filters on grey planes: blurs, local contrast normalisation, and the filling of holes."""

from typing import Any

import cv2
import numpy as np
from numpy.polynomial.legendre import legvander
from numpy.typing import NDArray

Plane = NDArray[Any]
"""One float32 channel, (H, W)."""

# Contrast under this share of the image's typical one is not normalised, since that would amplify noise.
_FAINT = 0.3
_SAMPLES = 200_000
_SHADING_DEGREE = 6  # Enough for the glow of a miniature microscope, and far too smooth for a specimen.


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


def without_shading(plane: Plane, weight: Plane | None) -> Plane:
    """Subtract a polynomial fitted to the valid pixels. Unlike a blur, it follows vignetting up to their edge."""
    down, across = (legvander(np.linspace(-1, 1, n, dtype=np.float32), _SHADING_DEGREE) for n in plane.shape)
    rows, columns = (slice(None, None, max(n // 48, 1)) for n in plane.shape)
    valid = np.ones(plane[rows, columns].shape, bool) if weight is None else weight[rows, columns] > 0.99
    (y, x), (i, j) = np.nonzero(valid), np.nonzero(np.tri(_SHADING_DEGREE + 1)[::-1])
    terms = (down[rows][y][:, i] * across[columns][x][:, j]).astype(np.float64)
    coefficients = np.zeros((_SHADING_DEGREE + 1,) * 2, np.float32)
    coefficients[i, j] = np.linalg.solve(terms.T @ terms + 1e-4 * np.eye(len(i)), terms.T @ plane[rows, columns][valid])
    return plane - down @ coefficients @ across.T


def filled(plane: Plane, weight: Plane) -> Plane:
    """Pixels of weight 0 continued from those of weight 1, smoothly at every scale (push-pull interpolation)."""
    if min(plane.shape) < 2 or not weight.any():
        return np.full_like(plane, np.average(plane, weights=weight) if weight.any() else 0)
    if weight.min() >= 1:
        return plane
    known = np.where(weight > 0, plane, np.float32(0)) * weight
    coarse_weight = cv2.pyrDown(weight)
    coarse = filled(cv2.pyrDown(known) / np.maximum(coarse_weight, 1e-12), np.minimum(4 * coarse_weight, 1))
    return known + (1 - weight) * cv2.pyrUp(coarse, dstsize=plane.shape[::-1])


def flatten(plane: Plane, weight: Plane | None, sigma: float) -> Plane:
    """Normalise to local mean 0 and local contrast about 1, over `sigma` pixels. It is 0 where the weight is 0."""
    detail = plane - local_mean(plane, weight, sigma)
    energy = np.abs(local_mean(detail * detail, weight, 1.5 * sigma))  # Running sums can round below zero.
    typical = float(np.average(energy[::4, ::4], weights=None if weight is None else weight[::4, ::4] + 1e-9))
    flat = detail / np.sqrt(energy + np.float32(_FAINT**2 * typical + 1e-20))
    return flat if weight is None else flat * weight


def pieces(mask: NDArray[np.bool_]) -> NDArray[np.int32]:
    """A number from 1 for each connected piece of a mask, and 0 outside it."""
    return np.asarray(cv2.connectedComponents(mask.view(np.uint8), connectivity=4)[1], np.int32)


def border_of(shape: tuple[int, ...]) -> NDArray[np.bool_]:
    """A mask of the outermost rows and columns."""
    border = np.ones(shape, bool)
    border[1:-1, 1:-1] = False
    return border


def filled_hull(mask: NDArray[np.bool_]) -> NDArray[np.uint8]:
    """1 inside the convex hull of a mask that is not empty, and 0 outside it."""
    hull = np.zeros(mask.shape, np.uint8)
    cv2.fillConvexPoly(hull, cv2.convexHull(cv2.findNonZero(mask.view(np.uint8))), 1)
    return hull


def sampled(plane: Plane) -> Plane:
    """Evenly spread pixels, enough for a statistic. The stride is odd, so that it cannot follow JPEG's blocks."""
    stride = int(np.sqrt(plane.size / _SAMPLES)) | 1
    return plane[::stride, ::stride]


def broad_mean(plane: Plane, sigma: float) -> Plane:
    """A wide blur, at the reduced size that is enough to hold it. `enlarged` brings it back."""
    step = max(1.0, sigma / 2.5)
    size = max(1, round(plane.shape[1] / step)), max(1, round(plane.shape[0] / step))
    return blur(cv2.resize(plane, size, interpolation=cv2.INTER_AREA), sigma / step)


def enlarged(small: Plane, like: Plane) -> Plane:
    return cv2.resize(small, like.shape[::-1], interpolation=cv2.INTER_LINEAR)
