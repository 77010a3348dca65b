"""How a sequence moved, as plots and in words."""

import math
from bisect import bisect
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from congeal.geometry.arrays import Matrix
from congeal.report.answer import stretches
from congeal.report.charts import Plot, plot
from congeal.report.summary import Summary

_ANY, _POSITIVE = (-math.inf, math.inf), (0, math.inf)
# Each with the least range that its axis shows, so that noise does not look like motion, and with the axis's bounds.
_OTHER_PLOTS = (
    ("Largest deformation, pixels", "deformation", 0.5, _POSITIVE),
    ("Drift along Z, planes", "shift_z", 1, _ANY),
    ("Error, pixels", "error", 0.05, _POSITIVE),
    ("Angle applied, degrees", "angle", 0.5, _ANY),
    ("Zoom applied", "zoom", 0.01, _POSITIVE),
    ("Score", "score", 0.1, (0, 1)),
)


class Motion:
    """Of one or more series of `counts` frames. Each has an anchor that stays in place, or None."""

    def __init__(
        self, summary: Summary, counts: Sequence[int], anchors: Sequence[int | None], *, smoothed: bool
    ) -> None:
        self._summary, self._smoothed = summary, smoothed
        self._unanchored = None in anchors
        self._starts = [0, *accumulate(counts)][:-1]
        shifts = np.split(np.c_[summary.line("shift_x"), summary.line("shift_y")], self._starts[1:])
        self._drift = np.vstack(
            [self._origin(each, anchor) - each for each, anchor in zip(shifts, anchors, strict=True)]
        )

    def plots(self) -> list[Plot]:
        """The first shows where the scene lies in each input frame, which is the opposite of the applied shift."""
        if not (summary := self._summary).counts["ok"]:
            return []
        title = "Shake that was removed, pixels" if self._smoothed else "Drift of the scene, pixels"
        plots = [(title, dict(zip(("right", "down"), self._drift.T.round(2), strict=True)), 2.0, _ANY)]
        plots += [
            (title, {"": summary.line(key) * (-1 if key == "shift_z" else 1)}, least, bounds)
            for title, key, least, bounds in _OTHER_PLOTS
            if np.ptp(summary.values(key)) > 1e-9
        ]
        failed, starts = stretches(summary.problem_places), set(self._starts)
        return [plot(title, lines, self._name, failed, least, starts, bounds) for title, lines, least, bounds in plots]

    def in_words(self) -> str:
        if not self._summary.counts["ok"]:
            return ""
        lengths = np.hypot(*self._drift.T)
        most = int(np.nanargmax(lengths))
        largest = f"up to {lengths[most]:.1f} px, in {self._name(most)}"
        if self._smoothed:
            typical = math.sqrt(np.nanmean(np.square(lengths)))
            return f"Smoothing removed {typical:.1f} px of shake (RMS), and {largest}."
        ways = [
            f"{abs(shift):.1f} px {words[int(shift > 0)]}"
            for shift, words in zip(self._drift[most], (("left", "right"), ("up", "down")), strict=True)
            if abs(shift) >= 0.05
        ]
        text = f"The scene drifted by {largest}: {' and '.join(ways)}." if ways else "The scene did not drift."
        text += " The drift counts from the first aligned frame." * self._unanchored
        along_z = np.abs(self._summary.values("shift_z")).max()
        return text + f" Along Z, it drifted by up to {along_z:.1f} planes." * self._summary.moves_along_z

    def _origin(self, shifts: Matrix, anchor: int | None) -> Matrix:
        """The shift that stands for no drift. It is not zero if the canvas is not the reference's."""
        if not len(known := shifts[~np.isnan(shifts[:, 0])]):
            return np.zeros(2)
        if self._smoothed:
            return np.median(known, axis=0)
        return known[0] if anchor is None or np.isnan(shifts[anchor, 0]) else shifts[anchor]

    def _name(self, step: int) -> str:
        series = bisect(self._starts, step) - 1
        return f"series {series}, " * (len(self._starts) > 1) + f"frame {step - self._starts[series]}"
