"""Where two aligned images agree, and where one shows structure that the other does not."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from congeal.geometry.arrays import Mask
from congeal.geometry.error_map import MEASURED, ONLY_IN_INPUT, ONLY_IN_REFERENCE
from congeal.registration.error.readings import Readings
from congeal.registration.error.windows import Windows

# Shares of the R squared of the best cells. A cell agrees above the first, and disagrees below the second.
_ALIKE, _UNLIKE = 0.6, 0.4
_OVER_NOISE = 6.0  # The energy that counts as structure, over that of the residual in the cells that agree.
_FAINT = 0.02  # Of the energy of those cells. Fainter structure is lost in shadows, highlights and compression.
_SOME = 0.25  # Of the cells in a window.
_FEWEST_CELLS = 5  # A smaller region has matching cells all around it, and is not reported.


class Agreement(NamedTuple):
    """For each cell."""

    alike: Mask
    only_ours: Mask  # The reference has structure that the moving image lacks.
    only_theirs: Mask

    @classmethod
    def of(cls, readings: Readings) -> "Agreement":
        r_squared, ours, theirs = readings.r_squared, readings.ours, readings.theirs
        alike, unlike = r_squared >= _ALIKE * readings.best_r_squared, r_squared < _UNLIKE * readings.best_r_squared
        terms = np.array([theirs * (1 - r_squared), theirs * r_squared / (ours + 1e-30), theirs])
        noise, squared_gain, usual = np.median(terms[:, alike], axis=1)
        least = max(_OVER_NOISE * noise, _FAINT * usual)
        return cls(alike, unlike & (squared_gain * ours > least), unlike & (theirs > least))

    @property
    def unlike(self) -> Mask:
        return self.only_ours | self.only_theirs

    @property
    def is_whole(self) -> bool:
        """Whether too few cells disagree to form a region."""
        return bool(np.count_nonzero(self.unlike) < _FEWEST_CELLS)

    def states(self, readings: Readings, windows: Windows) -> NDArray[np.uint8]:
        """The state of each place, by the vote of the cells in its window."""
        measured = self.alike | (~self.unlike & (readings.strength > np.median(readings.strength[self.alike]) / 10))
        votes = windows.sums(np.array([np.ones(len(readings)), measured, self.alike, self.unlike, *self[1:]]))
        measured, alike, unlike, ours, theirs = votes[1:] / np.maximum(votes[0], votes[0].max() / 10)
        unmatched = np.zeros(alike.shape, bool)
        if not self.is_whole:
            count, labels = cv2.connectedComponents((unlike > np.maximum(alike, _SOME)).view(np.uint8))
            cells = np.bincount(labels.ravel(), (unlike * votes[0]).ravel(), count)
            large = cells * windows.grid.spacing**2 / (2 * np.pi * windows.sigma**2) >= _FEWEST_CELLS * 0.7
            unmatched = large[labels] & (labels > 0)
        sides = ONLY_IN_REFERENCE * (ours > unlike / 3) + ONLY_IN_INPUT * (theirs > unlike / 3)
        return np.where(unmatched, sides, MEASURED * (measured > _SOME)).astype(np.uint8)
