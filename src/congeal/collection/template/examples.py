"""Small copies of a fit's images with their poses, from which an encoder can be trained later."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from congeal.collection.features.thumbnails import QUICK_THUMBNAIL_SIDE, Thumbnails
from congeal.geometry.arrays import Matrix
from congeal.geometry.units import Array, zoom_of


@dataclass(frozen=True)
class Examples:
    """8-bit grey thumbnails (N, S, S), and their poses (N, 3, 3)."""

    images: Array
    poses: Matrix

    @classmethod
    def of(cls, thumbnails: Thumbnails, poses: Matrix) -> Examples:
        grey = np.stack([each.level(QUICK_THUMBNAIL_SIDE / 2)[0] for each in thumbnails.each])
        return cls(np.round(255 * grey).astype(np.uint8), poses)

    @property
    def zooms(self) -> Matrix:
        """The smallest and the largest zoom."""
        zooms = zoom_of(self.poses)
        return np.array([zooms.min(), zooms.max()])
