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
_PLAIN, _COMPARABLE = 0.01, 8  # Ratios of two energies.
_WEAK = 0.05  # Of the information of a good cell. With less, as on smooth shading, a cell measures nothing.
_SOME = 0.25  # Of the cells in a window.
# A region is judged by its likelihood ratio: of nothing matching there, against cells failing as they do elsewhere.
_IF_UNMATCHED = 0.9  # The share of the cells with structure that then disagree.
_LEAST_FAILING, _MOST_FAILING = 0.04, 0.5  # The share that disagrees in any case, and that at which it means nothing.
_EVIDENCE = 12.0  # The least logarithm of that ratio. It takes four cells in a clean pair.
_FEWEST_CELLS = math.ceil(_EVIDENCE / math.log(_IF_UNMATCHED / _LEAST_FAILING))


class Agreement(NamedTuple):
    """For each cell."""

    alike: Mask
    only_ours: Mask  # The reference has structure that the moving image lacks.
    only_theirs: Mask
    lost: Mask  # One image is plain there.
    comparable: Mask  # It has about as much structure as the cells that disagree, or more.

    @classmethod
    def of(cls, readings: Readings) -> "Agreement":
        r_squared, ours, theirs = readings.r_squared, readings.ours, readings.theirs
        alike, unlike = r_squared >= _ALIKE * readings.best_r_squared, r_squared < _UNLIKE * readings.best_r_squared
        terms = np.array([theirs * (1 - r_squared), theirs * r_squared / (ours + 1e-30), theirs])
        noise, squared_gain, usual = np.median(terms[:, alike], axis=1)
        least = max(_OVER_NOISE * noise, _FAINT * usual)
        in_ours, in_theirs = squared_gain * ours > least, theirs > least
        high, failed = np.maximum(squared_gain * ours, theirs), unlike & (in_ours | in_theirs)
        comparable = high > min(least, np.median(high[failed]) / _COMPARABLE if failed.any() else least)
        # Each image is judged by its own contrast too, since two stains or sensors share no gain.
        energies = np.array([ours, theirs])
        floors, usuals = (
            np.sort(energies)[:, len(ours) // 20, None],
            np.median(energies[:, alike], axis=1, keepdims=True),
        )
        plain = energies < np.clip(_OVER_NOISE * floors, _PLAIN * usuals / 10, _PLAIN * usuals * 10)
        rich = energies > np.maximum(floors / _PLAIN, _FAINT * usuals)
        lost = unlike & plain[::-1] & ~plain & (rich | [in_ours, in_theirs])
        return cls(alike, unlike & in_ours | lost[0], unlike & in_theirs | lost[1], lost.any(0), comparable)

    @property
    def unlike(self) -> Mask:
        return self.only_ours | self.only_theirs

    @property
    def is_whole(self) -> bool:
        """Whether too few cells disagree to form a region."""
        return bool(np.count_nonzero(self.unlike) < _FEWEST_CELLS)

    def states(self, readings: Readings, windows: Windows) -> NDArray[np.uint8]:
        """The state of each place, by the vote of the cells in its window."""
        measured = ~self.unlike & (readings.strength > _WEAK * np.quantile(readings.strength[self.alike], 0.75))
        kinds = [np.ones(len(readings)), measured]
        kinds += [] if self.is_whole else [self.alike, self.unlike, self.lost, self.only_ours, self.only_theirs]
        votes = windows.sums(np.array(kinds))
        measured, *others = votes[1:] / np.maximum(votes[0], votes[0].max() / 10)
        state = np.uint8(MEASURED) * (measured > _SOME)
        if self.is_whole:
            return state
        (alike, unlike, lost, ours, theirs), cells = others, windows.grid.to_grid.apply(readings.centres)
        unmatched = self._standing_out(unlike > np.maximum(alike, _SOME), cells, self.unlike, ~self.alike)
        unmatched |= self._standing_out(lost > np.maximum(alike, _SOME), cells, self.lost, self.lost)
        sides = ONLY_IN_REFERENCE * (ours > unlike / 3) + ONLY_IN_INPUT * (theirs > unlike / 3)
        return np.where(unmatched, sides, state).astype(np.uint8)

    def _standing_out(self, suspect: Mask, cells: Matrix, failed: Mask, usual: Mask) -> Mask:
        """The regions of the `suspect` places in which cells have `failed` more often than is `usual` elsewhere.

        Differently stained tissue disagrees all over, so none of it stands out. `cells` are their places on the grid.
        """
        count, labels = cv2.connectedComponents(suspect.view(np.uint8))
        x, y = cells.round().clip(0, np.subtract(suspect.shape[::-1], 1)).astype(int).T
        elsewhere = self.comparable & (labels[y, x] == 0)
        failing = max(np.count_nonzero(usual & elsewhere) / (np.count_nonzero(elsewhere) + 1), _LEAST_FAILING)
        if failing >= _MOST_FAILING:
            return np.zeros_like(suspect)
        ratios = np.where(failed, _IF_UNMATCHED / failing, (1 - _IF_UNMATCHED) / (1 - failing))
        evidence = np.bincount(labels[y, x], np.log(ratios) * (failed | (self.alike & self.comparable)), count)
        return np.isin(labels, np.flatnonzero(evidence > _EVIDENCE)) & suspect
