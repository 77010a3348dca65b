"""Cross-correlation at every shift, and the shifts that it proposes."""

from collections.abc import Iterator

import cv2
import numpy as np

from congeal.geometry.arrays import Matrix
from congeal.image.filters import Plane, flatten
from congeal.image.pyramid import Pyramid

_STANDS_OUT = 5.5  # In standard deviations of the whole surface.
_PEAK_RADIUS = 4
_MOST_PEAKS = 400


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


def peaks(surface: Plane, least: float, apart: int) -> list[tuple[float, tuple[int, int]]]:
    """The heights and shifts (x, y) of the local maxima over `least` and more than `apart` from zero, best first."""
    middle = np.array(surface.shape) // 2
    centred = np.roll(surface, middle, axis=(0, 1))
    # A ridge has no maxima of its own, so the slope down from the centre must not hide it.
    centred[tuple(slice(max(each - apart, 0), each + apart + 1) for each in middle)] = 0
    rows, columns = np.nonzero((centred > least) & (centred >= cv2.dilate(centred, np.ones((apart, apart), np.uint8))))
    order = np.argsort(-centred[rows, columns], kind="stable")[:_MOST_PEAKS]
    return [
        (float(centred[y, x]), (x - middle[1], y - middle[0])) for y, x in zip(rows[order], columns[order], strict=True)
    ]


def propose_shifts(
    reference: Pyramid, moving: Pyramid, side: int, max_shift: float | None
) -> Iterator[tuple[Matrix, int]]:
    """Backward shifts that stand out in the correlation of flattened contrast, and the size of their pixels.

    The search uses levels of at most `side` pixels. The second shift may be the background's. With
    `max_shift`, the best one within it comes first.
    """
    index = min(
        max(reference.index_within(side), moving.index_within(side)),
        len(reference.levels) - 1,
        len(moving.levels) - 1,
    )
    ours, theirs = reference.levels[index], moving.levels[index]
    shape = _padded_shape(ours.plane, theirs.plane, 0.7)
    surface = np.abs(_across(*(image.cached(_flat_spectrum, index, shape) for image in (moving, reference))))
    least = _STANDS_OUT * np.sqrt(np.mean(surface**2))
    # A place past the moving image's own size has wrapped around, and stands for a negative shift.
    across, down = (
        np.where(np.arange(length) < (length + own - other) / 2, np.arange(length), np.arange(length) - length)
        for length, own, other in zip(shape[::-1], theirs.size, ours.size, strict=True)
    )

    def best(heights: Plane) -> tuple[float, Matrix]:
        _, height, _, (x, y) = cv2.minMaxLoc(heights)
        surface[np.ix_(abs(down - down[y]) <= _PEAK_RADIUS, abs(across - across[x]) <= _PEAK_RADIUS)] = 0
        return height, np.array([[1.0, 0, across[x] * ours.step], [0, 1, down[y] * ours.step], [0, 0, 1]])

    if max_shift is not None:
        yield best(surface * (np.hypot(across, down[:, None]) <= max_shift / ours.step + 1))[1], ours.step
    for _ in range(2):
        height, backward = best(surface)
        if height >= least:
            yield backward, ours.step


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
