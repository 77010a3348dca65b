"""The interface of a kind of feature.

*Maps* are float32 arrays (N, D + 1, h, w). The first D channels are features, which are zero where the image is not
valid. The last channel is the valid share of each cell.
"""

import math
from abc import ABC, abstractmethod

import numpy as np

from congeal.collection.features.thumbnails import Thumbnails
from congeal.geometry.arrays import Matrix
from congeal.geometry.units import Array, angle_of, sample, similarity
from congeal.progress import Progress

DINOV2 = "dinov2"  # The name of the features in `dino.py`, which imports PyTorch.


class Features(ABC):
    """A way to compute feature maps from images, with the sizes that suit it."""

    name: str
    colour: bool
    rotations: int  # How many rotated copies of an image a search needs. `steer` covers the angles between them.
    coarse_side: int  # The width of a view for the search, in pixels.
    fine_side: int  # The width of a view for refinement.
    iterations: int  # How often refinement warps the image and computes its features again, at most.
    converged: float  # Refinement ends once an iteration moves a pose by fewer pixels of a view than this.
    chance: float  # Most unrelated photos score less than this, even after congealing.

    @abstractmethod
    def describe(self, views: Array) -> Array:
        """Compute the feature maps of views (N, C + 1, S, S)."""

    def steer(self, maps: Array, angles: Matrix) -> Array:
        """Change the features' values, in place, as a rotation of the image by `angles` radians would."""
        return maps

    def moved(self, maps: Array, through: Matrix, side: int | None = None) -> Array:
        """Warp N maps, or a single one, by matrices (N, 3, 3). This approximates the maps of the warped images."""
        maps = np.broadcast_to(maps, (len(through), *maps.shape[1:]))
        return self.steer(sample(maps, through, side), angle_of(through))

    @property
    def rotation_matrices(self) -> Matrix:
        """The poses (rotations, 3, 3) of the rotated copies."""
        return similarity(np.arange(self.rotations) * (2 * math.pi / self.rotations))

    def rotated_copies(self, thumbnails: Thumbnails, progress: Progress) -> Array:
        """Coarse maps (N, rotations, D + 1, h, w) of rotated copies. It advances `progress` by `rotations`."""
        copies = []
        for rotation in self.rotation_matrices:
            views = thumbnails.view(rotation @ thumbnails.upright(), self.coarse_side, colour=self.colour)
            copies.append(self.describe(views))
            progress.advance()
        return np.stack(copies, axis=1)
