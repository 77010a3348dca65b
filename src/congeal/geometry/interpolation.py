"""Reading an image between its pixels. Every cubic interpolation in congeal uses the kernel that is defined here.

That kernel is OpenCV's (Keys, with a = -0.75), with its position error removed. By itself, OpenCV's kernel reads a
smooth image up to 0.05 pixels from the place that was asked for.
"""

import math
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from congeal.geometry.arrays import Mask, Matrix, Pixels, Size
from congeal.geometry.mapping import Grid, Mapping, as_shift, is_affine, is_projective

EDGE_ONLY = -1
"""A border mode for a caller that fills the outside itself: the edge is repeated only as far as the kernel reaches."""

_PADDING, _MOST_TO_PAD = 3, 2**25  # Pixels, and bytes. A larger image's copy would cost more memory than it saves time.
_KEYS = -0.75
_POSITION_ERROR = 0.0476  # Pixels. The error is nearly a sine of the position, with this amplitude.
_STRIP_PIXELS = 2**15  # So that a sampling grid stays in the cache. With several threads, strips are longer.


def interpolate(
    image: Pixels, mapping: Mapping, size: Size, method: int, border: int, inside: Mask | None = None
) -> Pixels:
    """An image of up to four channels on a canvas of `size`, by OpenCV's interpolation `method` and `border` mode.

    For a deformation, whose grid is slow to compute, `inside` can be filled with where the canvas shows the image.
    """
    affine = is_affine(mapping)
    padded = border == EDGE_ONLY and method == cv2.INTER_CUBIC and affine and image.nbytes <= _MOST_TO_PAD
    border = cv2.BORDER_REPLICATE if border == EDGE_ONLY else border
    if method == cv2.INTER_CUBIC and (shift := as_shift(mapping)) is not None:
        return _shifted(image, shift, size, border)
    if method != cv2.INTER_CUBIC and affine:
        return cv2.warpAffine(image, mapping.matrix[:2], size, flags=method, borderMode=border)
    if method != cv2.INTER_CUBIC and is_projective(mapping):
        return cv2.warpPerspective(image, mapping.matrix, size, flags=method, borderMode=border)
    if padded:  # OpenCV repeats the edge twice as slowly as it interpolates, and skips a constant border.
        image, border = (
            cv2.copyMakeBorder(image, _PADDING, _PADDING, _PADDING, _PADDING, cv2.BORDER_REPLICATE),
            cv2.BORDER_CONSTANT,
        )
    (width, height), image = size, np.ascontiguousarray(image)
    moved = np.empty((height, width, *image.shape[2:]), image.dtype)
    step = max(_STRIP_PIXELS * min(cv2.getNumThreads(), 4) ** 2 // width, 1)
    if affine:
        down, across = _corrected_affine_grid(np.linalg.inv(mapping.matrix), size, _PADDING * padded)
    ones = np.ones(image.shape[:2] if inside is not None else (1, 1), np.uint8)
    for top in range(0, height, step):
        strip = moved[top : top + step]
        if affine:
            x, y = down[:, top : top + step] @ across
            cv2.remap(image, x, y, method, strip, border)
        else:
            grid = mapping.sampling_grid(np.arange(width), np.arange(top, top + len(strip)))
            strip[:] = remap(image, grid, method, border).reshape(strip.shape)
            if inside is not None:
                inside[top : top + step] = remap(ones, grid, cv2.INTER_NEAREST, cv2.BORDER_CONSTANT)
    return moved


def remap(image: Pixels, grid: Grid, method: int = cv2.INTER_CUBIC, border: int = cv2.BORDER_REPLICATE) -> Pixels:
    """An image's values at the places of a grid."""
    return cv2.remap(image, *for_opencv(grid, method), method, borderMode=border)


def for_opencv(grid: Grid, method: int) -> Grid:
    """The grid to give to `cv2.remap`."""
    return (_corrected(grid[0]), _corrected(grid[1])) if method == cv2.INTER_CUBIC else grid


def _corrected(positions: NDArray[Any]) -> NDArray[Any]:
    """The positions to ask OpenCV's cubic kernel for, so that it reads at the given ones."""
    error = positions * (2 * math.pi)
    np.sin(error, out=error)
    error *= _POSITION_ERROR
    return np.subtract(positions, error, out=error)


def _corrected_affine_grid(backward: NDArray[Any], size: Size, offset: int) -> tuple[Pixels, Pixels]:
    """The corrected sampling positions of an affine map, as two factors (2, H, 4) and (2, 4, W).

    A position is a sum of two terms, so its sine is a sum of two products.
    """
    columns, rows = map(np.arange, size)
    across, down = backward[:2, :1] * columns + (backward[:2, 2:] + offset), backward[:2, 1:2] * rows
    left, right = np.ones((2, len(rows), 4), np.float32), np.ones((2, 4, len(columns)), np.float32)
    left[..., 0], right[:, 1] = down, across
    down, across = ((2 * math.pi * (each - np.floor(each))).astype(np.float32) for each in (down, across))
    left[..., 2], left[..., 3] = -_POSITION_ERROR * np.sin(down), -_POSITION_ERROR * np.cos(down)
    right[:, 2], right[:, 3] = np.cos(across), np.sin(across)
    return left, right


def _shifted(image: Pixels, shift: Matrix, size: Size, border: int) -> Pixels:
    """Cubic interpolation of a pure shift, as two short filters and a whole-pixel move. It is several times as fast."""
    whole = np.round(shift)
    offsets = _corrected(whole - shift)
    anchor = np.where(offsets < 0, 2, 1)
    across, down = _kernel(np.abs(np.arange(4) - (anchor + offsets)[:, None]))
    between = cv2.sepFilter2D(image, -1, across, down, anchor=anchor.tolist(), borderType=border)
    return cv2.warpAffine(between, np.c_[np.eye(2), whole], size, flags=cv2.INTER_NEAREST, borderMode=border)


def cubic_weights(fraction: float | Matrix) -> Matrix:
    """The weights (..., 4) of four samples in a row, for a place `fraction` of the way from the second to the third."""
    return _kernel(np.abs(np.arange(-1, 3) - _corrected(np.array(fraction, np.float64)[..., None])))


def _kernel(gaps: Matrix) -> Matrix:
    near, far = ((_KEYS + 2) * gaps - (_KEYS + 3)) * gaps**2 + 1, _KEYS * (gaps - 1) * (gaps - 2) ** 2
    return np.where(gaps < 1, near, far)
