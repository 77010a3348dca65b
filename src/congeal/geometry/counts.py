"""Storing interpolated values as whole numbers without changing their sum.

Where much of an image is zero, as in photon counting, plain conversion is biased. Clipping a cubic filter's undershoot
adds light, and rounding removes a single photon that was spread over four pixels.
"""

from typing import Any

import cv2
import numpy as np

from congeal.geometry.arrays import Pixels
from congeal.geometry.warp import cast

_SPARSE = 0.1  # With a smaller share of zeros, the noise is as large as a step, and the errors of rounding cancel.
_TOLERANCE = 0.001  # Of the sum. A smaller bias is left, since removing it adds noise of one step.
_NEIGHBOURS = 7, 7  # An undershoot lies within this window of the pixel that caused it, for every filter.


def is_sparse(pixels: Pixels) -> bool:
    """Whether an image holds whole numbers of which many are zero."""
    step = max(min(pixels.shape[:2]) // 64, 1)
    sample = pixels[::step, ::step]
    return pixels.dtype.kind in "iu" and int(np.count_nonzero(sample)) <= (1 - _SPARSE) * sample.size


def as_counts(values: Pixels, dtype: np.dtype[Any], top: float) -> Pixels:
    """Floats (H, W, C) in an integer type and at most `top`. Each channel keeps its sum."""
    bottom = float(np.iinfo(dtype).min)
    counts = values.clip(bottom, top).round()
    for channel in range(values.shape[2]):
        plane = values[..., channel]
        if _is_biased(counts[..., channel], total := plane.sum(dtype=np.float64)):
            plane = plane + _repayment(plane - bottom) - _repayment(top - plane)
            plane = plane.clip(bottom, top)
            rounded = plane.round()
            counts[..., channel] = _rounded_with_carry(plane) if _is_biased(rounded, total) else rounded
    return cast(counts, dtype)


def _is_biased(counts: Pixels, total: float) -> bool:
    return abs(counts.sum(dtype=np.float64) - total) > _TOLERANCE * abs(total)


def _repayment(values: Pixels) -> Pixels:
    """What to add so that no value is negative and the sum stays. Neighbours give in proportion to their values."""
    lacking, spare = np.maximum(-values, 0), np.maximum(values, 0)
    if not lacking.any():
        return lacking
    share = lacking / np.maximum(_window_sum(spare), np.maximum(lacking, 1e-6))
    return lacking - spare * np.minimum(_window_sum(share), 1)


def _window_sum(values: Pixels) -> Pixels:
    return cv2.boxFilter(values, -1, _NEIGHBOURS, normalize=False, borderType=cv2.BORDER_CONSTANT)


def _rounded_with_carry(values: Pixels) -> Pixels:
    """Round each value up or down, and carry the error on to the next. Whole numbers stay as they are."""
    whole = np.floor(values)
    running = np.cumsum(values - whole, dtype=np.float64).round()
    return whole + np.diff(running, prepend=0).reshape(values.shape)
