"""The `Atlas` protocol, and the region of the common frame that an atlas covers."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from congeal.collection.estimator import Packed, Settings
from congeal.geometry.arrays import Mask, Matrix, Size
from congeal.geometry.transform import Transform, centre
from congeal.geometry.warp import warp
from congeal.image.picture import Picture
from congeal.registration.refine.grid import Field

_MARGIN = 1.2  # Around the subject's usual extent, for the parts that stick out of it.


class Posed(NamedTuple):
    """A picture, which of its pixels are usable, and the map from it to the base."""

    picture: Picture
    usable: Mask | None
    to_base: Transform


@dataclass(frozen=True)
class AtlasRegion:
    """The region around the subject that an atlas covers: its size in pixels, and its transform from the base."""

    size: Size
    from_base: Transform

    @classmethod
    def around(
        cls, extent: Matrix, canvas_from_base: Transform, least: float, most: float, multiple: int
    ) -> AtlasRegion:
        """A region around `extent` at the canvas's angle and scale, rescaled to have `least` to `most` pixels."""
        points = canvas_from_base.apply(extent)
        low, high = points.min(0), points.max(0)
        sides = _MARGIN * np.maximum(high - low, (high - low).max() / 4)
        zoom = math.sqrt(min(max(sides.prod(), least), most) / sides.prod())
        width, height = (np.round(sides * zoom / multiple).astype(int) * multiple).tolist()
        middle = (low + high) / 2
        return cls(
            (width, height), Transform.similarity(0, zoom, centre((width, height)) - middle, middle) @ canvas_from_base
        )

    def of(self, image: Posed) -> tuple[Picture, Mask]:
        """Warp an image to this region. Also returns a mask of the usable pixels."""
        to_view = self.from_base @ image.to_base
        light, shown = warp(image.picture.light(), to_view, self.size, "cubic", "edge")
        if image.usable is not None:
            shown &= to_view.warp(image.usable, self.size, interpolation="nearest")
        return Picture(light, "rgb" if light.shape[2] == 3 else "grey"), shown

    def pack(self) -> Settings:
        return {"size": self.size, "from_base": self.from_base.matrix.tolist()}

    @classmethod
    def unpack(cls, settings: Settings) -> AtlasRegion:
        return cls(tuple(settings["size"]), Transform(settings["from_base"]))


class Atlas(Protocol):
    """One group's common shape. `storage.py` lists the implementations."""

    tag: ClassVar[str]  # Names the type in a model file, and its module.

    @property
    def view(self) -> AtlasRegion: ...

    def fit_deformation(self, image: Posed) -> Field | None:
        """The deformation within `view`, or None if the deformed image matches worse than the collection's own do."""

    def pack(self) -> Packed: ...

    @classmethod
    def unpack(cls, packed: Packed, device: str) -> Atlas: ...
