"""Moving an image for its user to measure. This adds to `warp` what an estimator has no need of.

The total light is kept, a hole in the data keeps its size, and no measured value turns into the no-data value.
"""

from typing import NamedTuple

import numpy as np

from congeal.geometry.arrays import Mask, Pixels, Size
from congeal.geometry.counts import as_counts, is_sparse
from congeal.geometry.mapping import Mapping
from congeal.geometry.warp import Fill, Interpolation, cast, fill_outside, warp


class NoData(NamedTuple):
    """The value that marks a pixel without a measurement. NaN always does."""

    value: float | None = None
    by_band: bool = False  # Each channel has holes of its own. Otherwise a single 0 in an RGB pixel is a colour.

    def holes(self, pixels: Pixels, *, alpha: bool = False) -> Mask | None:
        """Where `pixels` have no measurement, in their shape. None if that is nowhere."""
        holes = ~np.isfinite(pixels) if pixels.dtype.kind == "f" else None
        if self.value is not None:
            with np.errstate(over="ignore"):
                marked = pixels == self.value
            if alpha or not self.by_band:
                marked[:] = marked[..., : pixels.shape[2] - alpha].all(axis=2, keepdims=True)
            holes = marked if holes is None else holes | marked
        return holes if holes is not None and holes.any() else None

    def avoid(self, moved: Pixels, measured: Mask) -> None:
        """In place, move measured values that have landed on the no-data value by one step."""
        if self.value is None or moved.dtype.kind not in "iu":
            return
        if (limits := np.iinfo(moved.dtype)).min <= self.value <= limits.max:
            moved[(moved == self.value) & measured] = self.value + (1 if self.value < limits.max else -1)


ONLY_NAN = NoData()


def lowest_fill(pixels: Pixels) -> float:
    """The automatic fill of an image without a no-data value: 0, or its lowest value if that is negative."""
    return float(pixels.min(initial=0, where=np.isfinite(pixels))) if pixels.dtype.kind in "if" else 0.0


def resample(
    pixels: Pixels,
    output_from_input: Mapping,
    size: Size,
    interpolation: Interpolation,
    fill: Fill,
    *,
    alpha: bool = False,
    nodata: NoData = ONLY_NAN,
) -> tuple[Pixels, Mask]:
    """Resample `pixels` once, keeping their type. Also returns where the output shows a measurement."""
    fill = lowest_fill(pixels) if fill == "auto" else fill
    holes, sparse = nodata.holes(pixels, alpha=alpha), not alpha and interpolation != "nearest" and is_sparse(pixels)
    if holes is None and not sparse:
        moved, valid = warp(pixels, output_from_input, size, interpolation, fill, alpha=alpha)
        if interpolation != "nearest" and nodata.value is not None:
            nodata.avoid(moved[..., : moved.shape[2] - alpha], valid[..., None] | isinstance(fill, str))
        return moved, valid
    values = pixels.astype(np.result_type(pixels, np.float32))
    if holes is None:
        blended, valid = warp(values, output_from_input, size, interpolation, fill if isinstance(fill, str) else 0)
        moved = as_counts(blended, pixels)
        nodata.avoid(moved, np.array(True))
        return fill_outside(moved, valid, fill), valid
    moved, valid = warp(pixels, output_from_input, size, "nearest", fill, alpha=alpha)
    outside = fill if isinstance(fill, str) else 1
    measured = ~warp(holes, output_from_input, size, "nearest", outside)[0]
    if interpolation != "nearest":
        blended = _around_holes(values, holes, output_from_input, size, interpolation, outside, alpha=alpha)
        blended[~measured] = 0
        if pixels.dtype.kind in "iu":
            blended = as_counts(blended, pixels)
        np.copyto(moved, cast(blended, pixels.dtype), where=measured)
        nodata.avoid(moved[..., : moved.shape[2] - alpha], measured[..., : moved.shape[2] - alpha])
    return moved, valid & measured.all(axis=2)


def _around_holes(
    values: Pixels, holes: Mask, mapping: Mapping, size: Size, interpolation: Interpolation, fill: Fill, *, alpha: bool
) -> Pixels:
    """Interpolate without the holes. Where the filter would reach into one, the measured neighbours are averaged."""
    sharp, _ = warp(np.where(holes, np.nan, values), mapping, size, interpolation, fill, alpha=alpha)
    total, _ = warp(np.where(holes, 0, values), mapping, size, "linear", fill)
    weight, _ = warp((~holes).astype(values.dtype), mapping, size, "linear", fill)
    reached = np.isnan(sharp).any(axis=2, keepdims=True) if alpha else np.isnan(sharp)
    return np.where(reached, total / np.maximum(weight, 1e-6), sharp)
