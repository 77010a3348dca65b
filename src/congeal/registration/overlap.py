"""What two images share under a matrix.

A *backward* matrix takes a point of the reference to the moving image, both at full resolution.
"""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from congeal.geometry.arrays import Matrix, Size
from congeal.geometry.families import local_zooms, project
from congeal.geometry.transform import edges

_MOST_ZOOM = 12
_MOST_TILT = 12  # The ratio of the largest local zoom to the smallest.


@dataclass(frozen=True)
class Overlap:
    """The part of the reference that the moving image shows too, in the reference's pixels."""

    points: Matrix  # Spread over it, its outline's corners first.
    middle: Matrix
    extent: Matrix  # (width, height)
    area: float
    zoom: float  # How many of the moving image's pixels one of the reference's spans.
    share: float  # Of the smaller image.


def overlap_of(reference: Size, moving: Size, backward: Matrix) -> Overlap | None:
    """The overlap under a backward matrix. None if there is none, or if the matrix is degenerate."""
    if not np.isfinite(backward).all():
        return None
    outline = clipped(rectangle(reference), edges(moving) @ backward)
    if len(outline) < 3:
        return None
    zooms = local_zooms(backward, outline).tolist()
    area, seen = (cv2.contourArea(corners.astype(np.float32)) for corners in (outline, project(backward, outline)))
    if area < 100 or not max(1 / _MOST_ZOOM, max(zooms) / _MOST_TILT) < min(zooms) <= max(zooms) < _MOST_ZOOM:
        return None
    middle = outline.sum(0) / len(outline)
    share = max(area / (reference[0] * reference[1]), seen / (moving[0] * moving[1]))
    points = np.concatenate([outline, (outline + middle) / 2])
    return Overlap(points, middle, outline.max(0) - outline.min(0), area, (seen / area) ** 0.5, share)


def rectangle(size: Size) -> list[tuple[float, float]]:
    """The centres of an image's corner pixels."""
    return [(0, 0), (size[0] - 1, 0), (size[0] - 1, size[1] - 1), (0, size[1] - 1)]


def clipped(outline: list[tuple[float, float]], lines: Matrix) -> Matrix:
    """The corners (N, 2) of the part of a convex outline in which line . (x, y, 1) >= 0 for every line."""
    for a, b, c in lines.tolist():
        heights, kept = [a * x + b * y + c for x, y in outline], []
        for here, (x, y) in enumerate(outline):
            if (heights[here] >= 0) != (heights[here - 1] >= 0):
                back, (last_x, last_y) = heights[here] / (heights[here] - heights[here - 1]), outline[here - 1]
                kept.append((x + back * (last_x - x), y + back * (last_y - y)))
            if heights[here] >= 0:
                kept.append((x, y))
        outline = kept
    return np.array(outline, np.float64)
