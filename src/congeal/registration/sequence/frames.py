"""A sequence's frames, prepared for registration, with what belongs to the camera taken out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from congeal.errors import ImageError
from congeal.geometry.arrays import Mask
from congeal.geometry.families import Family
from congeal.hints import Hints
from congeal.image.filters import Plane
from congeal.image.masks import usable
from congeal.image.picture import Picture
from congeal.image.pyramid import Pyramid


@dataclass(frozen=True)
class Frames:
    """Reads one frame at a time. It can be sent to a process if `read` can."""

    count: int
    read: Callable[[int], Picture]  # May raise ImageError.
    ignored: Mask | None
    family: Family
    hints: Hints
    marks: Mask | None = None  # The camera's own, at the frames' size.
    marks_mislead: bool = False  # Whether frames that are matched with their marks get another answer.
    pattern: Plane | None = None  # The sensor's fixed-pattern noise, in the frames' own units.

    def __call__(self, index: int) -> Pyramid:
        return self.prepared(self.read(index))

    def prepared(self, picture: Picture) -> Pyramid:
        grey, valid = picture.grey(), usable(picture, self.ignored)
        if self.pattern is not None and self.pattern.shape == grey.shape:
            grey = grey - self.pattern
        return self.without_marks(Pyramid.of_plane(grey, valid))

    def without_marks(self, image: Pyramid) -> Pyramid:
        return image if self.marks is None or self.marks.shape != image.size[::-1] else image.without(self.marks)

    def usable(self, index: int) -> Pyramid | None:
        """The frame, or None if it is unreadable or blank."""
        try:
            frame = self(index)
        except ImageError:
            return None
        return None if frame.uniform else frame

    def most_between(self, first: int, second: int) -> float | None:
        """The largest shift between two frames that the user's limits allow. They may be off in opposite directions."""
        limits = (self.hints.max_shift, 2), (self.hints.max_step, abs(second - first))
        return min((limit * times for limit, times in limits if limit is not None), default=None)

    def spread(self, most: int) -> list[int]:
        """Frames at even steps from the first to the last."""
        return np.unique(np.linspace(0, self.count - 1, most).round().astype(int)).tolist()

    def nearest(self, index: int, most: int) -> list[int]:
        """The frames after `index`, and if they are too few, those before it."""
        return [*range(index + 1, self.count)[:most], *range(index - 1, -1, -1)[:most]][:most]
