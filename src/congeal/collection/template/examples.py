"""The poses of a fit's sample, and small copies of images from which an encoder can be trained."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from congeal.collection.features.thumbnails import QUICK_THUMBNAIL_SIDE, Thumbnail
from congeal.geometry.arrays import Matrix
from congeal.geometry.units import Array, zoom_of


@dataclass(frozen=True)
class Examples:
    """Poses (N, 3, 3), and their images as 8-bit grey thumbnails (N, S, S). A model file holds only the poses."""

    poses: Matrix
    images: Array | None = None

    @classmethod
    def of(cls, thumbnails: Sequence[Thumbnail], poses: Matrix) -> Examples:
        grey = np.stack([each.level(QUICK_THUMBNAIL_SIDE / 2)[0] for each in thumbnails])
        return cls(poses, np.round(255 * grey).astype(np.uint8))

    @property
    def zooms(self) -> Matrix:
        """The smallest and the largest zoom."""
        zooms = zoom_of(self.poses)
        return np.array([zooms.min(), zooms.max()])
