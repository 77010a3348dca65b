"""The cheap check of a frame that differs from a verified one only by a small step and by noise."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from congeal.geometry.transform import Transform
from congeal.registration.error.recent import count_lost
from congeal.registration.problem import Pair
from congeal.registration.refine.matrix import Fit, gap, refine_level
from congeal.registration.verify.gate import Claim, judge
from congeal.verdict import Verdict

STEP = 3  # Pixels that a frame is expected to have moved since the one before.

_AS_WELL = 0.97  # The ratio of two mean correlations, either way.
_AS_SURE = 1.3  # The same for two standard errors.
_FEWEST_LOST = 3  # Cells. Fewer could not form an unmatched region.


@dataclass(frozen=True)
class Steady:
    """A frame that the verifier found clear, and whose error is only noise; and the newest fit since then."""

    verified: Fit
    verdict: Verdict
    newest: Fit

    def followed(self, pair: Pair) -> tuple[Verdict, Steady] | None:
        """Refine a frame on the finest level alone. None unless its cells match as the verified frame's did."""
        before = self.verified
        fit = refine_level(pair.reference, pair.moving, self.newest, pair.family, self.newest.index)
        if not (fit and fit.cells and before.cells) or len(fit.cells.weight) != len(before.cells.weight):
            return None
        if gap(self.newest, fit) > STEP or not 1 / _AS_SURE < fit.uncertainty / before.uncertainty < _AS_SURE:
            return None
        both = (fit.cells.weight != 0) & (before.cells.weight != 0)
        now, then = fit.cells.r_squared[both], before.cells.r_squared[both]
        ratio = float(np.sqrt(now).sum() / (np.sqrt(then).sum() + 1e-12))
        if count_lost(now, then) >= _FEWEST_LOST or not _AS_WELL < ratio < 1 / _AS_WELL:
            return None
        motion, score = Transform(fit.backward).inverse(), min(self.verdict.score * ratio, 1)
        claim = Claim(motion, pair.moving.size, score, overlap=fit.overlap.share, errors=self.verdict.errors)
        return (verdict, replace(self, newest=fit)) if (verdict := judge(claim, pair.hints)).ok else None
