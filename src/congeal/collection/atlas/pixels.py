"""An atlas for images that look alike pixel by pixel: their mean, as for the frames of a sequence."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np

from congeal.collection.atlas.view import AtlasRegion, Posed
from congeal.collection.estimator import Packed
from congeal.geometry.arrays import Matrix
from congeal.geometry.transform import Transform
from congeal.image.pyramid import Level, Pyramid
from congeal.registration.refine.grid import ControlGrid, Field
from congeal.registration.refine.spline import Stiffness
from congeal.registration.refine.template import Template, learn_template

_PIXELS = 128**2, 768**2
_USUAL = 0.5  # An image must reach this share of the members' R squared.


@dataclass(frozen=True)
class PixelAtlas:
    """An `Atlas` that registers an image's pixels to the mean image."""

    view: AtlasRegion
    template: Template

    tag: ClassVar[str] = "pixels"

    @classmethod
    def learn(
        cls,
        images: Sequence[Callable[[], Posed]],
        extent: Matrix,
        from_base: Transform,
        length: float | None,
        *,
        pinned: bool,
    ) -> PixelAtlas:
        """Learn the images' mean shape, or if `pinned` the first image's shape. `length` is in canvas pixels."""
        view = AtlasRegion.around(extent, from_base, *_PIXELS, 1)
        seen = [_pyramid(view, image()) for image in images]
        members = [(partial(seen.__getitem__, index), np.eye(3)) for index in range(len(seen))]
        length = length and length * view.from_base.zoom / from_base.zoom
        return cls(view, learn_template(seen[0], members, length, pinned=pinned))

    def fit_deformation(self, image: Posed) -> Field | None:
        flat = Field.flat(np.eye(3), self.template.grid)
        field, measured = self.template.fit(_pyramid(self.view, image), flat)
        if measured[-1].r_squared < _USUAL * self.template.r_squared:
            return None
        return field if self.template.deformed else flat

    def pack(self) -> Packed:
        template = self.template
        settings = {"spacing": template.grid.spacing, "stiffness": vars(template.stiffness)}
        settings |= {"bent": template.deformed, "likeness": template.r_squared}
        levels = {str(level.step): np.array([level.plane, level.valid]) for level in template.mean.levels}
        return Packed(self.view.pack() | settings, levels)

    @classmethod
    def unpack(cls, packed: Packed, device: str) -> PixelAtlas:
        (settings, arrays), view = packed, AtlasRegion.unpack(packed.settings)
        mean = Pyramid([Level(arrays[step][0], arrays[step][1], int(step)) for step in sorted(arrays, key=int)])
        template = Template(mean, ControlGrid(view.size, settings["spacing"]), Stiffness(**settings["stiffness"]))
        return cls(view, replace(template, deformed=settings["bent"], r_squared=settings["likeness"]))


def _pyramid(view: AtlasRegion, image: Posed) -> Pyramid:
    picture, shown = view.of(image)
    return Pyramid.of_plane(picture.grey(), None if shown.all() else shown)
