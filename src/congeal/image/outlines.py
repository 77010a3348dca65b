"""The outlines of regions, and the regions of an error map in which the images do not match."""

import math
from dataclasses import replace

import cv2
import numpy as np

from congeal.geometry.arrays import Size
from congeal.geometry.error_map import ErrorMap
from congeal.image.filters import Plane
from congeal.image.region import Region

_FINER = 8  # A grid is enlarged by this, so that an outline runs between its places and not through them.
_FEW_PLACES = 9  # A region of this size scores 0.75.


def unmatched_regions(errors: ErrorMap, size: Size) -> tuple[Region, ...]:
    """Those on an output of `size`, largest first."""
    if not (unmatched := errors.places().unmatched).any():
        return ()
    count, labels = cv2.connectedComponents(unmatched.view(np.uint8))
    labels, from_grid, regions = labels.repeat(_FINER, 0).repeat(_FINER, 1), errors.to_grid.inverse(), []
    for own in ((labels == label).view(np.uint8) for label in range(1, count)):
        contour = cv2.findContours(own, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0][0]
        corners = (cv2.approxPolyDP(contour, _FINER / 4, closed=True)[:, 0] + 0.5) / _FINER - 0.5
        outline = from_grid.apply(corners).round().clip(0, np.subtract(size, 1)).astype(np.int32)
        pixels = np.count_nonzero(own)
        if area := round(cv2.contourArea(outline) * min(pixels / cv2.contourArea(contour), 1)):
            (left, top), (right, bottom) = outline.min(0).tolist(), (outline.max(0) + 1).tolist()
            score = round(1 - 0.5 / (1 + pixels / (_FEW_PLACES * _FINER**2)), 4)
            points = tuple(map(tuple, outline.tolist()))
            regions.append(Region((left, top, right, bottom), area, round(length_of(outline), 1), score, points))
    regions.sort(key=lambda each: -each.area)
    return tuple(replace(each, id=number, growth=each.area) for number, each in enumerate(regions, 1))


def length_of(outline: Plane) -> float:
    """An outline's length: that of a thin strip with its perimeter and area, or for a rounder shape its diameter."""
    half, area = cv2.arcLength(outline, closed=True) / 2, cv2.contourArea(outline)
    ribbon = (half + math.sqrt(half**2 - 4 * area)) / 2 if half**2 > 4 * area else 0
    return max(ribbon, 2 * cv2.minEnclosingCircle(outline)[1]) + 1
