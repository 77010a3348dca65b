"""Where two aligned images agree, and where one shows structure that the other does not."""

import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from congeal.geometry.arrays import Mask, Matrix
from congeal.geometry.error_map import MEASURED, ONLY_IN_INPUT, ONLY_IN_REFERENCE
from congeal.registration.error.readings import Readings
from congeal.registration.error.windows import Windows

# Shares of the R squared of the best cells. A cell agrees above the first, and disagrees below the second.
_ALIKE, _UNLIKE = 0.6, 0.4
_OVER_NOISE = 6.0  # The energy that counts as structure, over that of the residual in the cells that agree.
_FAINT = 0.02  # Of the energy of those cells. Fainter structure is lost in shadows, highlights and compression.
_SOME = 0.25  # Of the cells in a window.
# A region is judged by its likelihood ratio: of nothing matching there, against cells failing as they do elsewhere.
_IF_UNMATCHED = 0.9  # The share of the cells with structure that then disagree.
_LEAST_FAILING = 0.04  # The share that is expected to disagree in any case.
_EVIDENCE = 12.0  # The least logarithm of that ratio. It takes four cells in a clean pair.
_FEWEST_CELLS = math.ceil(_EVIDENCE / math.log(_IF_UNMATCHED / _LEAST_FAILING))


class Agreement(NamedTuple):
    """For each cell."""

    alike: Mask
    only_ours: Mask  # The reference has structure that the moving image lacks.
    only_theirs: Mask
    structured: Mask

    @classmethod
    def of(cls, readings: Readings) -> "Agreement":
        r_squared, ours, theirs = readings.r_squared, readings.ours, readings.theirs
        alike, unlike = r_squared >= _ALIKE * readings.best_r_squared, r_squared < _UNLIKE * readings.best_r_squared
        terms = np.array([theirs * (1 - r_squared), theirs * r_squared / (ours + 1e-30), theirs])
        noise, squared_gain, usual = np.median(terms[:, alike], axis=1)
        least = max(_OVER_NOISE * noise, _FAINT * usual)
        in_ours, in_theirs = squared_gain * ours > least, theirs > least
        return cls(alike, unlike & in_ours, unlike & in_theirs, in_ours | in_theirs)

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
        votes = windows.sums(np.array([np.ones(len(readings)), measured, self.alike, self.unlike, *self[1:3]]))
        measured, alike, unlike, ours, theirs = votes[1:] / np.maximum(votes[0], votes[0].max() / 10)
        unmatched = np.zeros(alike.shape, bool)
        if not self.is_whole:
            unmatched = self._significant(
                unlike > np.maximum(alike, _SOME), windows.grid.to_grid.apply(readings.centres)
            )
        sides = ONLY_IN_REFERENCE * (ours > unlike / 3) + ONLY_IN_INPUT * (theirs > unlike / 3)
        return np.where(unmatched, sides, MEASURED * (measured > _SOME)).astype(np.uint8)

    def _significant(self, suspect: Mask, cells: Matrix) -> Mask:
        """Those regions of the `suspect` places that stand out. Differently stained tissue disagrees all over."""
        count, labels = cv2.connectedComponents(suspect.view(np.uint8))
        x, y = cells.round().clip(0, np.subtract(suspect.shape[::-1], 1)).astype(int).T
        unlike, agreeing, structured = (
            np.bincount(labels[y, x], each & self.structured, count)
            for each in (self.unlike, self.alike, self.structured)
        )
        failing = np.clip(1 - (agreeing[0] + 1) / (structured[0] + 1), _LEAST_FAILING, _IF_UNMATCHED - 0.1)
        evidence = unlike * np.log(_IF_UNMATCHED / failing) + (structured - unlike) * np.log(
            (1 - _IF_UNMATCHED) / (1 - failing)
        )
        return (evidence > _EVIDENCE)[labels] & suspect
