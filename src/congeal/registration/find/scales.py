"""An image pyramid with a level at every half octave. Each level is made when it is first needed."""

from __future__ import annotations

import math
import threading
from typing import NamedTuple

import cv2
import numpy as np

from congeal.geometry.arrays import Mask, Matrix, Size
from congeal.geometry.transform import Transform
from congeal.image.filters import Plane, blur, filled

_SMOOTHING = 0.9  # Pixels. Enough that an edge's direction does not depend on the pixel grid.


class Scale(NamedTuple):
    """A smoothed plane, and the matrix that takes the full image's pixels to its own."""

    plane: Plane
    from_full: Matrix


def step_of(level: float) -> float:
    """The width of one pixel of a level, in pixels of the full image."""
    return 2 ** (level / 2)


def level_for(step: float) -> int:
    return max(round(2 * math.log2(max(step, 1e-9))), 0)


class Scales:
    """An image pyramid in half octaves. It is thread-safe."""

    def __init__(self, grey: Plane, valid: Mask | None = None) -> None:
        self.size: Size = grey.shape[1], grey.shape[0]
        self._octaves = [grey if valid is None else filled(grey, valid.astype(np.float32))]
        self._scales: dict[float, Scale] = {}
        self._lock = threading.Lock()

    def at(self, level: float) -> Scale:
        with self._lock:
            if level not in self._scales:
                self._scales[level] = self._made(level)
            return self._scales[level]

    def _made(self, level: float) -> Scale:
        octave = max(math.floor(level / 2), 0)
        while len(self._octaves) <= octave:
            self._octaves.append(cv2.pyrDown(self._octaves[-1]))
        plane, from_full = self._octaves[octave], np.diag([0.5**octave, 0.5**octave, 1])
        if (step := step_of(level - 2 * octave)) == 1:
            return Scale(blur(plane, _SMOOTHING), from_full)
        height, width = plane.shape
        size = max(round(width / step), 1), max(round(height / step), 1)
        resized = cv2.resize(blur(plane, _SMOOTHING * max(step, 1)), size, interpolation=cv2.INTER_LINEAR)
        return Scale(resized, Transform.resizing((width, height), size).matrix @ from_full)
