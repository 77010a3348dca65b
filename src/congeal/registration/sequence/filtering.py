"""Joining each frame's step from its neighbour with its direct match to the reference, by a Kalman smoother.

The state is where each place of a grid on the reference lies in a frame. A step predicts it, and a direct match
corrects it where the frame still resembles the reference. Each correction is passed back to the frames before it
(Rauch, Tung and Striebel, 1965), which solves them jointly. Only the last few are held, so memory does not grow.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from congeal.geometry.arrays import Matrix
from congeal.image.filters import Plane
from congeal.registration.error.bounds import Estimate

_LAG = 32  # Frames. A correction hardly reaches further back.


@dataclass(frozen=True)
class Track:
    """One frame's state."""

    index: int
    points: Matrix  # (rows, columns, 2), in the frame's pixels.
    error: Estimate  # In the reference's.
    score: float
    direct: float = 1.0  # The share of the places that were matched with the reference itself.

    @property
    def squared_error(self) -> Matrix:
        return self.error.variance + np.square(self.error.shifts).sum(2) + 1e-12

    def corrected(self, points: Matrix, moved: Matrix, error: Estimate, trust: Plane) -> Track:
        """With a direct measurement, which lies at `points` and has `moved` that far in the reference's pixels."""
        # A correction that is larger than both errors allow shows that the steps were worse than they seemed.
        predicted = np.maximum(self.squared_error, np.square(moved).sum(2) - error.variance)
        gain = trust * predicted / (predicted + error.variance)
        # The reference's own noise is the same for every frame, so repeated matches do not average it out.
        variance, slope = (
            np.maximum((1 - gain) ** 2 * own + gain**2 * theirs, np.minimum(own, theirs) / 2)
            for own, theirs in ((self.error.variance, error.variance), (self.error.slope, error.slope))
        )
        left = replace(self.error, shifts=self.error.shifts * (1 - gain[..., None]), variance=variance, slope=slope)
        points = self.points + gain[..., None] * (points - self.points)
        return replace(self, points=points, error=left, direct=float(np.mean(trust > 0.5)))


class Smoother:
    """The latest tracks along one direction of a sequence."""

    def __init__(self) -> None:
        self._held: deque[tuple[Track, Track, Matrix]] = deque()  # As filtered, as smoothed, and its smoother's gain.

    def filtered(self, index: int) -> Track | None:
        """A frame's track as it was before any later correction."""
        return next((own for own, *_ in reversed(self._held) if own.index == index), None)

    def add(self, track: Track, predicted: Track | None = None, parent: Track | None = None) -> list[Track]:
        """Take a track that was `predicted` from its `parent`. Gives those that no later one will change."""
        gain = np.zeros(track.points.shape[:2])
        if predicted is not None and parent is not None and parent is self._held[-1][0]:
            gain = np.minimum(parent.squared_error / predicted.squared_error, 1)
            self._pass_back(track.points - predicted.points, gain)
        self._held.append((track, track, gain))
        return [self._held.popleft()[1]] if len(self._held) > _LAG else []

    def rest(self) -> list[Track]:
        return [smoothed for _, smoothed, _ in self._held]

    def _pass_back(self, correction: Matrix, gain: Matrix) -> None:
        """The errors are left as they were filtered, which overstates them a little."""
        for place in reversed(range(len(self._held) if correction.any() else 0)):
            own, smoothed, earlier = self._held[place]
            correction, gain = correction * gain[..., None], earlier
            self._held[place] = own, replace(smoothed, points=smoothed.points + correction), earlier
