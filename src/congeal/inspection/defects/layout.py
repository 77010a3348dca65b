"""What a model knows of pictures that hold several parts: the part, and how many copies a good picture has."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from congeal.collection.estimator import Packed
from congeal.geometry.arrays import Size
from congeal.geometry.transform import Transform
from congeal.hints import Hints
from congeal.registration.find.fitting import PartFamily
from congeal.registration.find.part import PartView, PreparedPart

_ARRAYS = "grey", "wanted", "hue"


@dataclass(frozen=True)
class Layout:
    """The arguments of a `PreparedPart`, which can be stored."""

    views: list[PartView]
    size: Size
    family: PartFamily
    max_angle: float | None
    copies: int | None = None  # If all good pictures hold as many.

    @cached_property
    def part(self) -> PreparedPart:
        return PreparedPart.of(self.views, self.size, self.family, Hints(max_angle=self.max_angle))

    def packed(self) -> Packed:
        views = [{"to_frame": each.to_frame.matrix.tolist(), "group": each.group} for each in self.views]
        settings: dict[str, Any] = {name: getattr(self, name) for name in ("size", "family", "max_angle", "copies")}
        arrays = {f"{k}.{name}": getattr(each, name) for k, each in enumerate(self.views) for name in _ARRAYS}
        return Packed(settings | {"views": views}, {name: each for name, each in arrays.items() if each is not None})

    @classmethod
    def unpacked(cls, packed: Packed) -> Layout:
        settings, arrays = packed
        views = [
            PartView(
                arrays[f"{k}.grey"],
                arrays.get(f"{k}.wanted"),
                Transform(each["to_frame"]),
                each["group"],
                arrays.get(f"{k}.hue"),
            )
            for k, each in enumerate(settings["views"])
        ]
        return cls(views, tuple(settings["size"]), settings["family"], settings["max_angle"], settings["copies"])
