"""Templates, and the refinement of poses against them."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from congeal.collection.features.base import Features
from congeal.collection.features.limits import PoseLimits
from congeal.collection.features.thumbnails import Thumbnails
from congeal.collection.template.matching import Linearised, match
from congeal.geometry.arrays import Matrix
from congeal.geometry.units import Array, distance, invert, similarity

Prepared = TypeVar("Prepared")

_BATCH = 32


@dataclass(frozen=True)
class FeatureView:
    """How feature maps are computed from the base: the features, the side in pixels, and the radius covered."""

    features: Features
    side: int
    reach: float = 1.0

    def extract(self, thumbnails: Thumbnails, poses: Matrix) -> Array:
        """The maps of the images, aligned by their poses."""
        batches = (slice(start, start + _BATCH) for start in range(0, len(poses), _BATCH))
        colour = self.features.colour
        views = (thumbnails[some].view(poses[some], self.side, self.reach, colour=colour) for some in batches)
        return np.concatenate([self.features.describe(batch) for batch in views])

    def change(self, poses: Matrix, others: Matrix) -> Matrix:
        """The matrices that map the views at `others` to those at `poses`, in the view's own units."""
        return similarity(0.0, 1 / self.reach) @ invert(poses) @ others @ similarity(0.0, self.reach)

    def converged(self, poses: Matrix, others: Matrix) -> Array:
        """Which poses (N,) are so near the others that a further iteration is not worth its time."""
        return distance(self.change(poses, others), np.eye(3)) * self.side / 2 < self.features.converged


@dataclass(frozen=True)
class Template:
    """Mean maps (1, D + 1, h, w) in one view."""

    view: FeatureView
    maps: Array
    _prepared: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    def prepared(self, prepare: Callable[..., Prepared], *arguments: Hashable) -> Prepared:
        """Call `prepare(maps, *arguments)`, and cache the result."""
        if (key := (prepare, arguments)) not in self._prepared:
            self._prepared[key] = prepare(self.maps, *arguments)
        return self._prepared[key]

    def improve(self, maps: Array, poses: Matrix, limits: PoseLimits) -> Matrix:
        """Better poses for images whose `maps` were extracted at `poses`, by two Gauss-Newton steps.

        The second works on warped maps, which are much cheaper than new ones, but less exact.
        """
        linearised, base_from_view = self.prepared(Linearised.of, limits.family), similarity(0.0, self.view.reach)
        view_from_base = invert(base_from_view)
        better = limits.nearest(poses @ base_from_view @ linearised.step(maps) @ view_from_base)
        moved = self.view.features.moved(maps, self.view.change(poses, better))
        return limits.nearest(better @ base_from_view @ linearised.step(moved) @ view_from_base)

    def refine(self, thumbnails: Thumbnails, poses: Matrix, scored_by: Array | None = None) -> tuple[Matrix, Array]:
        """Refined poses, and their scores before the last step, against this template or one for each image."""
        poses, scores, moving = poses.copy(), np.zeros(len(poses)), np.arange(len(poses))
        for _ in range(self.view.features.iterations):
            some, before = thumbnails[moving], poses[moving]
            maps = self.view.extract(some, before)
            scores[moving] = match(maps, self.maps if scored_by is None else scored_by[moving])
            poses[moving] = self.improve(maps, before, some.limits)
            if not len(moving := moving[~self.view.converged(before, poses[moving])]):
                break
        return poses, scores
