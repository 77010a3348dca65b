"""The numbers behind a page's charts. The templates draw them as SVG."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_BARS = 36


@dataclass(frozen=True)
class Histogram:
    title: str
    counts: list[int]
    edges: list[float]
    digits: int  # That the edges' labels need.


def histogram(title: str, values: NDArray[np.float64], least_range: float) -> Histogram:
    """Bars over the values' range, which is widened to `least_range` so that noise does not look like spread."""
    low, high = float(values.min()), float(values.max())
    spare = max(least_range - (high - low), 0) / 2
    counts, edges = np.histogram(values, _BARS, (low - spare, high + spare))
    return Histogram(title, counts.tolist(), edges.tolist(), 0 if high - low > 20 else 2)
