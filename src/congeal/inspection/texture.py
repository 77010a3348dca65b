"""Changes that are too faint for any single pixel: paint, solder, a patch, or a hairline crack.

Light changes an area's brightness, and leaves its lines and edges where they are. So this counts the short lines, in
any direction, that one picture has and the other lacks.
"""

from functools import cache

import cv2
import numpy as np

from congeal.image.filters import Plane, blur, enlarged, sampled

_WIDTH, _LENGTH = 1.0, 3.0  # The sigmas of a line, at half size.
_DIRECTIONS = 8
_SLACK = np.ones((3, 3), np.uint8)  # At half size, a line that both show may be misaligned by half a pixel.
_SHARED = 0.3  # Of a line that the other picture has there. Light and focus change a line's contrast by this much.
_JAGGED = 0.02  # Of the contrast of an edge that both show. A step of one pixel in it looks like so strong a line.
_STRONGEST = 8.0  # In units of noise. One sharp spot is no texture.
_POOLING = 1.5  # A sigma, at half size.
_INSIDE = np.ones((7, 7), np.uint8)


def texture_change(expected: Plane, seen: Plane, weight: Plane, steady: Plane, least: float) -> Plane:
    """The local strength of the unshared lines in two planes of equal lighting, over its usual value in the pair."""
    size = max(seen.shape[1] // 2, 1), max(seen.shape[0] // 2, 1)
    ours, theirs, inside, usual = (
        cv2.resize(each, size, interpolation=cv2.INTER_AREA) for each in (expected, seen, weight, steady)
    )
    inside = cv2.erode((inside > 0.99).view(np.uint8), _INSIDE, borderValue=(0,))
    if not (sample := sampled(usual * inside) > 0.99).any():
        return np.zeros_like(seen)
    strongest = np.zeros_like(ours)
    jagged = _JAGGED * np.minimum(*(cv2.morphologyEx(each, cv2.MORPH_GRADIENT, _INSIDE) for each in (ours, theirs)))
    for kernel in _kernels():
        lines = [cv2.filter2D(each, -1, kernel) for each in (ours, theirs)]
        noise = np.hypot(np.median(np.abs(sampled(lines[0]) - sampled(lines[1]))[sample]) / 0.6745, least)
        noise = np.hypot(np.float32(noise), jagged)
        for own, other in lines, lines[::-1]:
            nearby = (np.maximum(cv2.dilate(other, _SLACK), 0) + np.maximum(other, 0)) / 2
            spread = np.hypot(_SHARED * cv2.dilate(np.abs(other), _SLACK), noise)
            np.maximum(strongest, (own - nearby) / spread, out=strongest)
    energy = blur(np.square(np.minimum(strongest * inside, _STRONGEST)), _POOLING)
    return enlarged(np.sqrt(energy / max(np.median(sampled(energy)[sample]), 1)), seen)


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
