"""Where a copy of a part lies in its scene, as a robot or a gauge needs it."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import Any

from congeal.errors import InputError
from congeal.geometry.arrays import Size
from congeal.geometry.mapping import Mapping
from congeal.geometry.transform import Transform, centre, global_part

Point = tuple[float, float]


def position_of(mapping: Mapping, size: Size) -> Point:
    """Where the middle of a part's picture of `size` lies in the scene, given the map from the scene to the picture."""
    x, y = global_part(mapping).inverse().apply(centre(size)).tolist()
    return x, y


def turn_of(mapping: Mapping) -> float:
    """The part's clockwise angle in the scene, in degrees."""
    return global_part(mapping).inverse().angle


def check_pixel_size(size: float | None) -> None:
    if size is not None and not (isinstance(size, Real) and 1e-30 <= size <= 1e30):
        raise InputError(f"the pixel size must be a number from 1e-30 to 1e30, not {size}")


def in_units(position: Point, pixel_size: float | None) -> Point | None:
    return None if pixel_size is None else (position[0] * pixel_size, position[1] * pixel_size)


@dataclass(frozen=True)
class NearMiss:
    """Something that resembles the part, and was not counted as a copy.

    Examples:
        >>> photo = data.camera()
        >>> (miss,) = congeal.find(photo[100:200, 200:330], photo, max_error=0).near_misses
        >>> miss.code, round(miss.position[0], 1)
        ('imprecise', 264.5)
    """

    position: Point
    """Where the middle of the part's picture would lie in the scene, as (x, y)."""
    turn: float
    """Its clockwise angle there, in degrees."""
    score: float
    """The share of the part's edges that it shows."""
    code: str
    """A stable word for why it was not counted."""
    reason: str
    """The same, for people."""
    best_guess: Transform
    """The map from the scene to the part's picture."""


def miss_to_json(miss: NearMiss) -> dict[str, Any]:
    return vars(miss) | {"best_guess": miss.best_guess.matrix.tolist()}


def miss_from_json(data: dict[str, Any]) -> NearMiss:
    (x, y), guess = data["position"], Transform(data["best_guess"])
    return NearMiss((x, y), data["turn"], data["score"], data["code"], data["reason"], guess)
