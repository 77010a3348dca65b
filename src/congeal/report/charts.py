"""The numbers behind a page's charts. The templates draw them, so they show without a script."""

import math
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from congeal.geometry.arrays import Matrix

_BARS = 36
_POINTS = 600  # A longer line keeps the minimum and maximum of each interval, so that a jump still shows.
_SPAN = 1000  # A chart's width and height in its own units.


@dataclass(frozen=True)
class Histogram:
    title: str
    counts: list[int]
    labels: tuple[str, str, str]  # At the left, in the middle and at the right.
    limited: bool = False  # The right half is over a threshold.


def histogram(title: str, values: Matrix, least_range: float) -> Histogram:
    """Bars over the values' range, which is widened to `least_range` so that noise does not look like spread."""
    low, high = float(values.min()), float(values.max())
    spare = max(least_range - (high - low), 0) / 2
    counts, edges = np.histogram(values, _BARS, (low - spare, high + spare))
    left, middle, right = (f"{edge:z.{0 if high - low > 20 else 2}f}" for edge in edges[:: _BARS // 2])
    return Histogram(title, counts.tolist(), (left, middle, right))


def around_limit(title: str, values: Matrix) -> Histogram:
    """A histogram of values whose threshold is 1. A value of exactly 1 counts as under it."""
    edges = np.linspace(0, 2, _BARS + 1) + 1e-4
    counts = np.histogram(values.clip(edges[0], 2), edges)[0]
    return Histogram(title, counts.tolist(), ("0", "threshold 1", "2 or more"), limited=True)


class Reading(NamedTuple):
    """What a plot says while the pointer is near one step."""

    step: int
    text: str
    marked: bool


@dataclass(frozen=True)
class Plot:
    title: str
    lines: dict[str, str]  # By label: an SVG path.
    marks: list[tuple[float, float]]  # Where each marked interval begins, and its width.
    low: float
    high: float
    ends: tuple[str, str]
    steps: int
    readings: list[Reading]

    @property
    def zero(self) -> float | None:
        """The height of the zero line, from the top."""
        return round(self.high * _SPAN / (self.high - self.low), 1) if self.low <= 0 <= self.high else None


def plot(
    title: str,
    lines: dict[str, Matrix],
    name: Callable[[int], str],
    marked: Sequence[range] = (),
    least_range: float = 1e-3,
    starts: Container[int] = (),
    bounds: tuple[float, float] = (-math.inf, math.inf),
) -> Plot:
    """Plot lines that have a value for each step, which `name` describes. The axis stays within the `bounds`.

    A line has a gap at each NaN, and restarts at `starts`. The `marked` steps were not aligned.
    """
    values = np.array(list(lines.values()))
    low, high, steps = float(np.nanmin(values)), float(np.nanmax(values)), values.shape[1]
    span, width = max(least_range, high - low), _SPAN / steps
    low = max(min((low + high - span) / 2, bounds[1] - span), bounds[0])
    high, edges = low + span, np.linspace(0, steps, min(steps, _POINTS // 2) + 1).round().astype(int).tolist()
    plotted = set[int]()

    def path(y: list[float]) -> str:
        parts, pen = [], "M"
        for first, end in pairwise(edges):
            known = [step for step in range(first, end) if not math.isnan(y[step])]
            pen = "M" if not known or any(step in starts for step in known) else pen
            for step in sorted({pick(known, key=y.__getitem__) for pick in (min, max) if known}):
                # A segment of zero length makes an isolated point visible.
                parts.append(f"{pen}{(step + 0.5) * width:.1f},{(high - y[step]) * _SPAN / span:.0f}h0")
                pen = "L"
                plotted.add(step)
        return "".join(parts)

    def text(step: int) -> str:
        return ", ".join(f"{label} {y[step]:z.4g}".strip() for label, y in lines.items() if not math.isnan(y[step]))

    paths = {label: path(y.tolist()) for label, y in lines.items()}
    marks = {(round(each.start * width), round(len(each) * width, 1)) for each in marked}
    firsts = {step * _POINTS // steps: step for each in marked[::-1] for step in each[::-1]}
    readings = [Reading(step, f"{name(step)}: {text(step)}", marked=False) for step in sorted(plotted)]
    readings += [Reading(step, f"{name(step)}: not aligned", marked=True) for step in firsts.values()]
    return Plot(title, paths, sorted(marks), low, high, (name(0), name(steps - 1)), steps, readings)
