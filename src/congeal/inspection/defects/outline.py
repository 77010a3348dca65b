"""A piece that is missing from a part with no pose. Each of its patches looks good, and only its outline does not."""

import cv2
import numpy as np

from congeal.geometry.arrays import Mask
from congeal.geometry.units import Array
from congeal.image.filters import border_of, filled_hull, pieces

_AVERAGED = 16  # Examples.
_ROUNDS = 5
_PLAIN = 0.98  # The share of the border that must be background for there to be an outline.
_FINER = 4  # Samples along a patch's side.
_CRUMB = 0.1  # Of the largest piece.


class Notches:
    """How deep the background reaches into a part's convex hull, in patches. Examples are (N, rows, columns, D)."""

    def __init__(self, examples: Array) -> None:
        examples = examples[:_AVERAGED].astype(np.float32)
        border = border_of(examples.shape[1:3])
        inside = np.broadcast_to(~border, examples.shape[:3])
        for _ in range(_ROUNDS):  # Two-means, which starts from the border and the rest.
            part, background = examples[inside].mean(0), examples[~inside].mean(0)
            self._middle, self._axis = (part + background) / 2, part - background
            inside = (examples - self._middle) @ self._axis > 0
            if inside.all() or not inside.any():
                break
        if inside[:, border].mean() > 1 - _PLAIN:
            self._axis = np.zeros_like(self._axis)

    def depths(self, patches: Array) -> Array:
        """A map (rows, columns) for one part's features (rows, columns, D). It is 0 without a plain background."""
        sides = (patches - self._middle) @ self._axis
        labels = pieces(cv2.resize(sides, None, fx=_FINER, fy=_FINER, interpolation=cv2.INTER_CUBIC) > 0)
        if not (areas := np.bincount(labels.ravel())[1:]).size:
            return np.zeros_like(sides)
        depths = _depths_in_hull(np.r_[False, areas >= _CRUMB * areas.max()][labels])
        return depths.reshape(len(sides), _FINER, -1, _FINER).max((1, 3)) / _FINER


def _depths_in_hull(part: Mask) -> Array:
    """Each pixel's distance from the outline of the hull, if it is connected to the outside. Holes do not count."""
    padded = np.pad(part, 1)
    outside = (labels := pieces(~padded)) == labels[0, 0]
    return (cv2.distanceTransform(filled_hull(padded), cv2.DIST_L2, 3) * outside)[1:-1, 1:-1]
