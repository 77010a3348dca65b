"""Changes that are too faint for any single pixel: paint, solder, a patch, or a hairline crack.

Light changes an area's brightness, and leaves its lines and edges where they are. So this counts the short lines, in
any direction, that one picture has and the other lacks, and adds what changed in hue.
"""

from functools import cache

import cv2
import numpy as np

from congeal.image.filters import Plane, blur, broad_mean, enlarged, sampled
from congeal.inspection.noise import quantile_by_texture

_WIDTH, _LENGTH = 1.0, 3.0  # The sigmas of a line, at half size.
_DIRECTIONS = 8
_SLACK = np.ones((3, 3), np.uint8)  # At half size, a line that both show may be misaligned by half a pixel.
_SHARED = 0.3  # Of a line that the other picture has there. Light and focus change a line's contrast by this much.
_JAGGED = 0.02  # Of the contrast of an edge that both show. A step of one pixel in it looks like so strong a line.
_STRONGEST = 8.0  # In units of noise. One sharp spot is no texture.
_POOLING = 1.5  # A sigma, at half size.
_HUE = 3, 20  # Sigmas, in pixels.
_USUAL_HUE = 1.39  # The median of a chi-squared variable with two degrees of freedom.
_HUE_SHARE, _STRONGEST_HUE = 0.1, 16  # Hue alone thus barely makes a region: mixed light changes it too.
_INSIDE = np.ones((7, 7), np.uint8)


def texture_change(expected: Plane, seen: Plane, weight: Plane, steady: Plane, least: float) -> Plane:
    """The local strength of the unshared lines in two planes of equal lighting, over its usual value there."""
    size = max(seen.shape[1] // 2, 1), max(seen.shape[0] // 2, 1)
    ours, theirs, inside, usual = (
        cv2.resize(each, size, interpolation=cv2.INTER_AREA) for each in (expected, seen, weight, steady)
    )
    inside = cv2.erode((inside > 0.99).view(np.uint8), _INSIDE, borderValue=(0,))
    if not (sample := sampled(usual * inside) > 0.99).any():
        return np.zeros_like(seen)
    strongest, busy = np.zeros_like(ours), np.zeros((2, *ours.shape), np.float32)
    jagged = _JAGGED * np.minimum(*(cv2.morphologyEx(each, cv2.MORPH_GRADIENT, _INSIDE) for each in (ours, theirs)))
    for kernel in _kernels():
        lines = [cv2.filter2D(each, -1, kernel) for each in (ours, theirs)]
        busy += np.abs(lines)
        noise = np.hypot(np.median(np.abs(sampled(lines[0]) - sampled(lines[1]))[sample]) / 0.6745, least)
        noise = np.hypot(np.float32(noise), jagged)
        for own, other in lines, lines[::-1]:
            nearby = (np.maximum(cv2.dilate(other, _SLACK), 0) + np.maximum(other, 0)) / 2
            spread = np.hypot(_SHARED * cv2.dilate(np.abs(other), _SLACK), noise)
            np.maximum(strongest, (own - nearby) / spread, out=strongest)
    energy = blur(np.square(np.minimum(strongest * inside, _STRONGEST)), _POOLING)
    usual = quantile_by_texture(energy, np.minimum(*(blur(each, 2 * _POOLING) for each in busy)), sample, 0.5)
    return enlarged(np.sqrt(energy / np.maximum(usual, max(np.median(sampled(energy)[sample]), 1))), seen)


def hue_change(difference: Plane, weight: Plane, steady: Plane, least: float) -> Plane:
    """The energy of a difference in one colour, over its usual value. Wider ones than `_HUE` may be coloured light."""
    narrow, wide = (broad_mean(difference * weight, sigma) for sigma in _HUE)
    band = enlarged(narrow, difference) - enlarged(wide, difference)
    noise = np.hypot(np.median(np.abs(sampled(band))[sampled(steady) > 0]) / 0.6745, least)
    return np.square(band / np.float32(noise)) * weight


def with_hue(texture: Plane, hue: Plane) -> Plane:
    """Add the sum of two colours' `hue_change` to a `texture_change`."""
    capped = np.minimum(hue / np.float32(_USUAL_HUE), _STRONGEST_HUE)
    return np.sqrt((1 - _HUE_SHARE) * np.square(texture) + _HUE_SHARE * capped)


@cache
def _kernels() -> list[Plane]:
    """The second derivative of a Gaussian across a dark line, which is averaged along it."""
    reach, kernels = round(3 * _LENGTH), []
    y, x = np.mgrid[-reach : reach + 1, -reach : reach + 1]
    for angle in np.arange(_DIRECTIONS) * np.pi / _DIRECTIONS:
        along = np.square((x * np.cos(angle) + y * np.sin(angle)) / _LENGTH)
        across = np.square((y * np.cos(angle) - x * np.sin(angle)) / _WIDTH)
        window = np.exp(-(along + across) / 2)
        kernel = window * (across - np.average(across, weights=window))
        kernels.append((2 * kernel / np.abs(kernel).sum()).astype(np.float32))
    return kernels
