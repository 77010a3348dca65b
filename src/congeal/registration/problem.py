"""Two images in memory that are to be registered."""

from __future__ import annotations

from dataclasses import dataclass, replace

from congeal.geometry.arrays import Mask
from congeal.geometry.families import Family
from congeal.geometry.transform import Transform
from congeal.hints import NO_HINTS, Hints
from congeal.image.pyramid import Pyramid
from congeal.registration.refine.matrix import Fit, gap

SAME = 0.02  # Of the reference's longer side: transforms closer than this are one answer.


@dataclass(frozen=True)
class Pair:
    """Two images, and what is known of the motion between them."""

    reference: Pyramid
    moving: Pyramid
    family: Family
    hints: Hints = NO_HINTS
    simplest: bool = False  # Whether a simpler family may be chosen. All frames of a sequence keep theirs.

    def allows(self, fit: Fit, tolerance: float = 0.5) -> bool:
        return self.hints.allow(Transform(fit.backward).inverse(), self.moving.size, tolerance)

    def without(self, hidden: Mask) -> Pair:
        """This pair, with the `hidden` pixels masked in both images."""
        return replace(self, reference=self.reference.without(hidden), moving=self.moving.without(hidden))

    def same(self, first: Fit, second: Fit) -> bool:
        return gap(first, second) < SAME * max(self.reference.size)
