"""The Python calls for the copies of a part: `find` and `Part`."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from congeal.api.alignment import Alignment
from congeal.api.arguments import held
from congeal.api.rendering import Rendering
from congeal.collection.finding import prepared_part
from congeal.errors import InputError
from congeal.geometry.arrays import Size
from congeal.geometry.place import NearMiss, Point, check_pixel_size, in_units, position_of, turn_of
from congeal.geometry.warp import Fill, Interpolation
from congeal.hints import Hints
from congeal.image.moved import Resampling
from congeal.io.arrays import as_mask, as_picture
from congeal.registration.find.fitting import PartFamily
from congeal.registration.find.part import check_count


class Part:
    """A part that is prepared once, to be found in many scenes. Threads may share one.

    Args:
        image: A picture of the part, as a path, NumPy array, PIL image or tensor; or an `Aligner` or its model file.
        transform: "rigid" finds it at any angle, and "similarity" also at half to twice its size.
        mask: An image that is white where the part's picture is to be ignored.
        max_angle: The largest rotation of a copy, in degrees.
        min_score: Leave out the copies that score less, from 0 to 1.
        max_error: Leave out the copies whose `error_px` is over this many pixels.

    Raises:
        InputError: The part cannot be read or has no clear edges, or an argument is wrong.

    Examples:
        >>> congeal.Part(data.coins()[160:230, 70:135])
        <Part rigid, 65x70>
    """

    def __init__(
        self,
        image: Any,
        *,
        transform: PartFamily = "rigid",
        mask: Any = None,
        max_angle: float | None = None,
        min_score: float | None = None,
        max_error: float | None = None,
    ) -> None:
        ignored, hints = None if mask is None else as_mask(mask), Hints(None, max_angle, min_score, max_error)
        self._part, _ = prepared_part(part_source(image), ignored, transform, hints)

    @property
    def size(self) -> Size:
        """The (width, height) of the part's picture, or of the model's canvas. Each cut-out has that size."""
        return self._part.size

    def __repr__(self) -> str:
        return f"<Part {self._part.family}, {self.size[0]}x{self.size[1]}>"


def part_source(image: Any) -> Any:
    """A part as a path, an aligner's model, or a picture."""
    if isinstance(image, str | os.PathLike):
        return Path(image)
    return image._model if hasattr(image, "_model") else as_picture(image)


@dataclass(frozen=True, eq=False, repr=False)
class Copy(Alignment):
    """One copy of a part: an `Alignment` from the scene to the part's picture, and its place in the scene.

    Examples:
        >>> photo = data.camera()
        >>> (copy,) = congeal.find(photo[100:201, 200:331], photo, pixel_size=2)
        >>> np.round([*copy.position, copy.turn, *copy.real_position]).astype(int).tolist()
        [265, 150, 0, 530, 300]
    """

    _pixel_size: float | None = None

    @property
    def position(self) -> Point:
        """Where the middle of the part's picture lies in the scene, as (x, y) in pixels."""
        return position_of(self._mapping, self._rendering.size)

    @property
    def turn(self) -> float:
        """The copy's clockwise angle in the scene, from -180 to 180 degrees."""
        return turn_of(self._mapping)

    @property
    def real_position(self) -> Point | None:
        """The position times the `pixel_size`, or None if none was given."""
        return in_units(self.position, self._pixel_size)


class Copies(list[Copy]):
    """The list of a scene's copies, best first.

    Examples:
        >>> photo = data.camera()
        >>> copies = congeal.find(photo[100:200, 200:330], photo, expect=2)
        >>> len(copies), copies.passed
        (1, False)
    """

    near_misses: tuple[NearMiss, ...] = ()
    """What resembles the part and was not counted, best first."""
    passed: bool | None = None
    """Whether there are as many copies as `expect` said, or None if it was not given."""


def find(
    part: Any,
    scene: Any,
    *,
    transform: PartFamily | None = None,
    mask: Any = None,
    max_angle: float | None = None,
    min_score: float | None = None,
    interpolation: Interpolation = "cubic",
    fill: Fill = "auto",
    max_error: float | None = None,
    expect: int | None = None,
    pixel_size: float | None = None,
) -> Copies:
    """Find every copy of a part in a scene, at any angle, by shape-based matching (Steger, 2001).

    Copies may touch or cross, and differ by a tenth in size. The light may differ too.

    Args:
        part: A `Part`, or anything that one is made from. A `Part` holds the search's options itself.
        scene: A path, NumPy array, PIL image or tensor.
        transform: "rigid", which is the default, or "similarity" for copies of half to twice the size.
        mask: An image that is white where the part's picture is to be ignored.
        max_angle: The largest rotation of a copy, in degrees.
        min_score: Leave out the copies that score less, from 0 to 1.
        interpolation: "nearest", "linear", "cubic" or "lanczos".
        fill: What lies outside the scene: a pixel value, "edge" or "mirror". "auto" is 0, or the lowest value of an
            image that has negative values.
        max_error: Leave out the copies whose `error_px` is over this many pixels.
        expect: The number of copies that the scene should hold, for the result's `passed`.
        pixel_size: The width of one of the scene's pixels, in any unit, for each copy's `real_position`.

    Returns:
        One result for each copy, best first, and none for a scene without one. Its `transform` takes the scene to the
        part's picture, and its `image` is the cut-out.

    Raises:
        InputError: An image cannot be read, the part has no clear edges or is larger than the scene, or an argument is
            wrong.

    Examples:
        >>> photo = data.camera()
        >>> (copy,) = congeal.find(photo[100:200, 200:330], np.rot90(photo))
        >>> round(copy.turn), copy.image.shape
        (-90, (100, 130))
    """
    check_count(expect)
    check_pixel_size(pixel_size)
    resampling = Resampling(interpolation, fill)
    limits = {"max_angle": max_angle, "min_score": min_score, "max_error": max_error}
    if not isinstance(part, Part):
        part = Part(part, transform=transform or "rigid", mask=mask, **limits)
    elif any(each is not None for each in (transform, mask, *limits.values())):
        raise InputError("a Part is prepared already; give transform, mask and the limits to congeal.Part")
    rendering = Rendering.of(given := held(scene), part.size, resampling)
    found = part._part.find(given.picture())
    copies = Copies(Copy(verdict, rendering, None, pixel_size) for verdict in found.verdicts if verdict.ok)
    copies.near_misses, copies.passed = found.near_misses, None if expect is None else len(copies) == expect
    return copies
