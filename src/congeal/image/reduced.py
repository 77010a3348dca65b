"""Planes that describe an image at any small scale, and not only at those of its pyramid."""

from __future__ import annotations

from typing import NamedTuple

from congeal.geometry.arrays import Size
from congeal.geometry.transform import Transform
from congeal.geometry.warp import resize
from congeal.image.filters import Plane
from congeal.image.pyramid import Pyramid


class Reduced(NamedTuple):
    planes: Plane  # (N, H, W)
    valid: Plane | None
    from_full: Transform

    @classmethod
    def of(cls, pyramid: Pyramid, scale: float) -> Reduced:
        """The image itself, as one plane."""
        level = pyramid.levels[pyramid.index_for(0.5 / scale)]
        width, height = (max(round(length * level.step * scale), 8) for length in level.size)
        valid = None if level.valid is None else resize(level.valid, (width, height))
        from_full = Transform.resizing(level.size, (width, height)) @ Transform(level.from_full)
        return cls(resize(level.plane, (width, height))[None], valid, from_full)

    @property
    def size(self) -> Size:
        return self.planes.shape[2], self.planes.shape[1]
