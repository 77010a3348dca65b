"""Correlation at every shift, and the proposal that it makes."""

import cv2
import numpy as np

from congeal.geometry.warp import Matrix
from congeal.pairs.contrast import Plane, flatten
from congeal.pairs.pyramid import Pyramid

_SIDE = 256
_STANDS_OUT = 5.5  # In standard deviations of the whole surface.


def correlate(first: Plane, first_valid: Plane, second: Plane, second_valid: Plane, least_overlap: float) -> Plane:
    """The normalised correlation of first(p + shift) with second(p), at [shift_y, shift_x] modulo its shape.

    Both are zero where not valid. Shifts that share under `least_overlap` of the most shared get 0.
    """
    spare = 1 - least_overlap  # Shifts further than this wrap around, but share too little to count.
    shape = _padded_shape(first, second, spare)

    def across(a: Plane, b: Plane) -> Plane:
        return _across(_spectrum(a, shape), _spectrum(b, shape))

    shared = across(first_valid, second_valid)
    energy = across(first * first, second_valid) * across(first_valid, second * second)
    enough = (shared > least_overlap * shared.max()) & (energy > 0.02 * energy.max())
    return across(first, second) * enough / np.sqrt(np.abs(energy) + 1e-20)


def propose_shift(reference: Pyramid, moving: Pyramid) -> tuple[Matrix, int] | None:
    """A backward shift and the size of its pixels, if one stands out in the correlation of flattened contrast."""
    index = min(
        max(reference.index_within(_SIDE), moving.index_within(_SIDE)),
        len(reference.levels) - 1,
        len(moving.levels) - 1,
    )
    shape = _padded_shape(reference.levels[index].plane, moving.levels[index].plane, 0.7)
    surface = np.abs(_across(*(image.described(_flat_spectrum, index, shape) for image in (moving, reference))))
    _, height, _, place = cv2.minMaxLoc(surface)
    if height < _STANDS_OUT * np.sqrt(np.mean(surface**2)):
        return None
    # A place past the moving image's own size has wrapped around, and stands for a negative shift.
    step, own, sizes = reference.levels[index].step, moving.levels[index].size, np.array(shape[::-1])
    x, y = np.where(np.array(place) < (sizes + own - reference.levels[index].size) / 2, place, place - sizes) * step
    return np.array([[1.0, 0, x], [0, 1, y], [0, 0, 1]]), step


def _flat_spectrum(pyramid: Pyramid, index: int, shape: tuple[int, int]) -> Plane:
    level = pyramid.levels[index]
    return _spectrum(flatten(level.plane, level.valid, 3), shape)


def _padded_shape(first: Plane, second: Plane, spare: float) -> tuple[int, int]:
    rows, columns = np.maximum(first.shape, second.shape) + spare * np.minimum(first.shape, second.shape)
    return cv2.getOptimalDFTSize(int(rows)), cv2.getOptimalDFTSize(int(columns))


def _spectrum(plane: Plane, shape: tuple[int, int]) -> Plane:
    padded = cv2.copyMakeBorder(plane, 0, shape[0] - len(plane), 0, shape[1] - plane.shape[1], cv2.BORDER_CONSTANT)
    return cv2.dft(padded)


def _across(first: Plane, second: Plane) -> Plane:
    return cv2.idft(cv2.mulSpectrums(first, second, 0, conjB=True), flags=cv2.DFT_REAL_OUTPUT | cv2.DFT_SCALE)
