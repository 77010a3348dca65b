"""The numbers behind a page's charts. The templates draw them as SVG."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_BARS = 36
_POINTS = 600  # A longer line keeps the extremes of each stretch, so that a jump still shows.
WIDTH, HEIGHT = 900, 160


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


@dataclass(frozen=True)
class Plot:
    title: str
    lines: dict[str, str]  # By label: SVG points within WIDTH and HEIGHT.
    low: float
    high: float
    first: float
    last: float


def plot(
    title: str, x: NDArray[np.float64], lines: dict[str, NDArray[np.float64]], last: float, first: float = 0
) -> Plot:
    """Lines over one x, which runs from `first` to `last`."""
    low, high = min(float(y.min()) for y in lines.values()), max(float(y.max()) for y in lines.values())
    low, high = (low - 0.5, high + 0.5) if high - low < 1e-6 else (low, high)

    def points(y: NDArray[np.float64]) -> str:
        stretches = np.array_split(np.arange(len(y)), min(len(y), _POINTS // 2))
        kept = np.unique([(part[y[part].argmin()], part[y[part].argmax()]) for part in stretches])
        across, down = (x[kept] - first) * WIDTH / max(last - first, 1), (high - y[kept]) * HEIGHT / (high - low)
        return " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(across, down, strict=True))

    return Plot(title, {label: points(y) for label, y in lines.items()}, low, high, first, last)
