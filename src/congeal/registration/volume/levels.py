"""A volume at several scales, in the real coordinates in which two volumes are matched."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial

import cv2
import numpy as np

from congeal.geometry.arrays import Mask, Matrix, Pixels
from congeal.geometry.volume_transform import affine, inverted, moved_points
from congeal.geometry.voxels import Sampler, blurred, resizing, shrunk
from congeal.image.volume import around_holes, reduced_shape

SIGMA = 0.7  # Of a level's size: the Gaussian against noise and aliasing.


@dataclass(frozen=True, eq=False)
class Level:
    """Voxels (Z, H, W), which are NaN where there is no data, and the 4x4 matrix from them to real coordinates."""

    voxels: Pixels
    to_real: Matrix

    @property
    def shape(self) -> Matrix:
        """Along x, y and z."""
        return np.array(self.voxels.shape[::-1])

    @cached_property
    def spacing(self) -> Matrix:
        return np.linalg.norm(self.to_real[:3, :3], axis=0)

    @cached_property
    def from_real(self) -> Matrix:
        return inverted(self.to_real)

    @cached_property
    def sampler(self) -> Sampler:
        return Sampler(self.voxels)

    @property
    def middle(self) -> Matrix:
        return moved_points(self.to_real, (self.shape - 1) / 2)

    @property
    def extent(self) -> Matrix:
        """Its real length along each of its own axes."""
        return self.shape * self.spacing

    def reduced(self, size: float) -> Level:
        """With voxels of about `size`, where they are smaller."""
        shape = reduced_shape(self.shape.tolist(), self.spacing, size)
        voxels = around_holes(partial(shrunk, shape=shape), self.voxels)
        return Level(voxels, self.to_real @ resizing(shape, self.shape))

    def cropped(self, low: Matrix, high: Matrix) -> Level:
        """Its voxels from `low` up to `high`, each (x, y, z)."""
        low, high = (np.clip(each, 0, self.shape).round().astype(int) for each in (low, high))
        voxels = np.ascontiguousarray(self.voxels[tuple(map(slice, low[::-1], high[::-1]))])
        return Level(voxels, self.to_real @ affine(np.eye(3), target=low))

    def smoothed(self, size: float) -> Level:
        return Level(around_holes(partial(blurred, sigmas=SIGMA * size / self.spacing), self.voxels), self.to_real)

    def patches(self, centres: Matrix, offsets: Matrix, *, cubic: bool = False) -> tuple[Pixels, Mask]:
        """The values (N, P) at real `offsets` (P, 3) from real `centres` (N, 3), and which patches lie inside."""
        middles, steps = moved_points(self.from_real, centres), offsets @ self.from_real[:3, :3].T
        reach = np.abs(steps).max(0)
        inside = ((middles >= reach - 0.25) & (middles <= self.shape - 0.75 - reach)).all(1)
        if not inside.any():
            return np.zeros((0, len(offsets)), np.float32), inside
        starts = self._placed(middles)[inside].astype(np.float32)
        points = [starts[:, axis, None] + steps[:, axis].astype(np.float32) for axis in range(3)]
        return self.sampler.at(points, cv2.INTER_CUBIC if cubic else cv2.INTER_LINEAR), inside

    def _placed(self, middles: Matrix) -> Matrix:
        """Where in `voxels` those voxel coordinates are held."""
        return middles


@dataclass(frozen=True, eq=False)
class Boxes(Level):
    """A volume at full resolution, of which only one small box for each patch is held. They are stacked along Z."""

    origins: Matrix
    whole: tuple[int, int, int]

    @property
    def shape(self) -> Matrix:
        return np.array(self.whole)

    def _placed(self, middles: Matrix) -> Matrix:
        return middles - self.origins + np.arange(len(middles))[:, None] * [0, 0, len(self.voxels) // len(middles)]


def standardised(voxels: Pixels) -> tuple[float, float]:
    """The offset and the factor that give a volume a mean of 0 and a variance of 1, where float32 is most exact."""
    values = (values := voxels.ravel()[:: voxels.size // 2**16 | 1])[np.isfinite(values)].astype(np.float64)
    return (float(values.mean()), 1 / (float(values.std()) or 1)) if len(values) else (0.0, 1.0)


def content(level: Level, *, strongest: bool = False) -> Level:
    """The level without the margins that show nothing, such as the air around a specimen, or only faint structure."""
    energy = sum(np.square(each) for each in np.nan_to_num(np.gradient(level.voxels)))
    energy = np.maximum(energy - 4 * np.quantile(energy, 0.2), 0) ** (1.5 if strongest else 0.5) + 1e-12
    ends = []
    for others in (0, 1), (0, 2), (1, 2):
        shares = np.cumsum(profile := energy.sum(others, dtype=np.float64)) / profile.sum()
        low, high = np.searchsorted(shares, [0.005, 0.995]).tolist()
        ends.append((low - 2, high + 3))
    return level.cropped(*np.transpose(ends))
