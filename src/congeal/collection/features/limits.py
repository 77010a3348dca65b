"""Constraints on a pose that are known before it is estimated."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from congeal.geometry.arrays import Mask, Matrix
from congeal.geometry.units import Array, angle_of, invert, similarity, zoom_of

PoseFamily = Literal["rigid", "similarity", "affine"]

# Without bounds, a difficult image can raise its score by shrinking to a dot.
ZOOM_LIMIT = 2.3
STRETCH_LIMIT = 0.3


class AngleRange(NamedTuple):
    """The angles that a pose may have, in radians: up to `most` on either side of `middle`."""

    middle: float
    most: float

    def allow(self, angles: Matrix, tolerance: float = 0.0) -> Mask:
        return np.cos(angles - self.middle) >= math.cos(min(self.most + tolerance, math.pi)) - 1e-6


@dataclass(frozen=True)
class PoseLimits:
    """The poses that a batch of images may have."""

    family: PoseFamily = "similarity"
    zooms: Matrix | None = None  # (N,), for rigid poses: the zoom that undoes the shrinking to a thumbnail.
    angles: AngleRange | None = None

    def __getitem__(self, which: Array | slice) -> PoseLimits:
        return self if self.zooms is None else replace(self, zooms=self.zooms[which])

    def without_stretch(self) -> PoseLimits:
        """These limits with the affine family reduced to similarity, for a step that cannot estimate stretch."""
        return replace(self, family="similarity") if self.family == "affine" else self

    def nearest(self, poses: Matrix) -> Matrix:
        """The nearest poses (N, 3, 3) that belong to the family, and whose zoom, shift and stretch are in bounds."""
        zoom = zoom_of(poses).clip(1 / ZOOM_LIMIT, ZOOM_LIMIT) if self.zooms is None else self.zooms
        nearest = similarity(angle_of(poses), zoom, poses[:, :2, 2].clip(-1, 1))
        if self.family != "affine":
            return nearest
        identity = np.eye(3)
        stretch = invert(nearest_similarity(poses)) @ poses - identity
        amount = np.linalg.norm(stretch, axis=(1, 2), keepdims=True) / 2**0.5
        return nearest @ (identity + stretch * (STRETCH_LIMIT / amount.clip(min=1e-9)).clip(max=1))


def nearest_similarity(poses: Matrix) -> Matrix:
    """Poses (N, 3, 3) without their stretch and shear."""
    return similarity(angle_of(poses), zoom_of(poses), poses[:, :2, 2])


def nearest_equivalent(poses: Matrix, symmetry: float | None) -> Matrix:
    """Among the poses that are equivalent for a symmetric subject, the one with the smallest rotation."""
    if symmetry is None:
        return poses
    angles, step = angle_of(poses), math.radians(symmetry)
    return poses @ similarity(-(angles / step).round() * step if step else -angles)
