"""Storing interpolated values as whole numbers without changing their sum.

Where much of an image is zero, as in photon counting, plain conversion is biased. Clipping a cubic filter's undershoot
adds light, and rounding removes a single photon that was spread over four pixels.
"""

import cv2
import numpy as np

from congeal.geometry.arrays import Pixels
from congeal.geometry.warp import cast, highest_value

_SPARSE = 0.1  # With a smaller share of zeros, the noise is as large as a step, and the errors of rounding cancel.
_TOLERANCE = 0.001  # Of the sum. A smaller bias is left, since removing it adds noise of one step.
_GOLDEN = (5**0.5 - 1) / 2  # The fractional parts of its multiples are spread most evenly.
_TILE = 8  # A large blob is gone through in tiles of this side, so that an error is not carried far.
_NEIGHBOURS = 7, 7  # An undershoot lies within this window of the pixel that caused it, for every filter.


def is_sparse(pixels: Pixels) -> bool:
    """Whether an image holds whole numbers of which many are zero."""
    step = max(min(pixels.shape[:2]) // 64, 1)
    sample = pixels[::step, ::step]
    return pixels.dtype.kind in "iu" and int(np.count_nonzero(sample)) <= (1 - _SPARSE) * sample.size


def as_counts(values: Pixels, source: Pixels) -> Pixels:
    """Floats (H, W, C) in the type, the sign and the bit depth of their `source`. Each channel keeps its sum."""
    bottom, top = 0 if source.min() >= 0 else float(np.iinfo(source.dtype).min), float(highest_value(source))
    counts = values.clip(bottom, top).round()
    for channel in range(values.shape[2]):
        plane = values[..., channel]
        if _is_biased(counts[..., channel], total := plane.sum(dtype=np.float64)):
            plane = plane + _repayment(plane - bottom) - _repayment(top - plane)
            plane = plane.clip(bottom, top)
            rounded = plane.round()
            counts[..., channel] = _rounded_with_carry(plane) if _is_biased(rounded, total) else rounded
    return cast(counts, source.dtype)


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
    """Round each value up or down, and carry the error on within its own blob. A single photon stays one, in its place.

    Each blob starts with another error, so that no direction is favoured.
    """
    counts = np.floor(values)
    fractions = values - counts
    _, blobs = cv2.connectedComponents((fractions > 0).view(np.uint8))
    places = np.flatnonzero(blobs)
    rows, columns = np.divmod(places, values.shape[1])
    across = np.where(rows // _TILE % 2, -1, 1) * (columns // _TILE)  # To and fro, so that no step is long.
    places = places[np.lexsort((across, rows // _TILE, blobs.flat[places]))]
    own, shares = blobs.flat[places], fractions.flat[places].astype(np.float64)
    before = np.cumsum(shares) - shares
    before += own * _GOLDEN % 1 - before[np.searchsorted(own, own)]
    counts.flat[places] += np.floor(before + shares) - np.floor(before)
    return counts
