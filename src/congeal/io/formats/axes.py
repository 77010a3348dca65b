"""From a file's own axes to time, channel and Z. Any other axis, such as the stage position, separates images."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from congeal.errors import ImageError
from congeal.image.lazy import Index, check_counts
from congeal.image.views import full_order

UNNAMED = "IQ"  # tifffile's letters.
_ORDERS = {0: ["YX"], 1: ["TYX", "ZYX", "CYX"], 2: ["TZYX", "TCYX", "ZCYX", "CZYX"], 3: ["TZCYX", "TCZYX"]}


@dataclass(frozen=True)
class Axes:
    """The axes of a file's planes, and the place along the other axes at which one image lies."""

    letters: str  # Neighbouring axes may share a letter. They then count as one.
    shape: tuple[int, ...]
    place: tuple[int, ...]

    @classmethod
    def each(cls, letters: str, shape: Sequence[int]) -> list[Axes]:
        """An `Axes` for each image of a file with these axes. Raises ImageError if they are past the limits."""
        others = [1 if letter in "TCZ" else length for letter, length in zip(letters, shape, strict=True)]
        check_counts(cls(letters, tuple(shape), ()).counts, math.prod(others))
        return [cls(letters, tuple(shape), place) for place in np.ndindex(*others)]

    @property
    def counts(self) -> Index:
        return Index(*(math.prod(self._lengths(letter)) for letter in "TCZ"))

    @property
    def order(self) -> str:
        return full_order(self.letters)

    def coordinates(self, index: Index) -> tuple[int, ...]:
        place = list(self.place)
        for letter, number in zip("TCZ", index, strict=True):
            for axis in reversed(range(len(place))):
                if self.letters[axis] == letter:
                    number, place[axis] = divmod(number, self.shape[axis])
        return tuple(place)

    def _lengths(self, letter: str) -> list[int]:
        return [length for own, length in zip(self.letters, self.shape, strict=True) if own == letter]

    def number(self, index: Index) -> int:
        """The plane's number, counted in the order of the axes."""
        return int(np.ravel_multi_index(self.coordinates(index), self.shape)) if self.shape else 0


def named_axes(letters: str, shape: Sequence[int], given: str | None, guesses: str) -> str:
    """The axes of the planes: as `given` by the user, or else the file's own, with `guesses` for the unnamed ones."""
    long = [place for place, length in enumerate(shape) if length > 1]
    if given is not None:
        outer = given.partition("YX")[0]
        places = long if len(outer) == len(long) else range(len(shape))
        if len(outer) != len(places):
            raise unknown_axes_error(shape, f"the axes {given} do not fit it")
        chosen = dict(zip(places, outer, strict=True))
        return "".join(chosen.get(place, "Q") for place in range(len(shape)))
    unnamed, named = [place for place in long if letters[place] in UNNAMED], {letters[place] for place in long}
    chosen = dict(zip(unnamed, (letter for letter in guesses if letter not in named), strict=False))
    result = [chosen.get(place, "Q" if own in chosen.values() else own) for place, own in enumerate(letters)]
    for place in unnamed[len(chosen) :]:  # With no letter left, it joins the channels or the planes next to it.
        beside = (result[each] for each in long if abs(long.index(each) - long.index(place)) == 1)
        if len(guesses) < 2 or (letter := next((each for each in beside if each in "CZ"), None)) is None:
            raise unknown_axes_error(shape)
        result[place] = letter
    return "".join(result)


def is_z_guessed(own: str, named: str, given: str | None) -> bool:
    """Whether `named_axes` has guessed which of a file's `own` axes is Z."""
    return given is None and any(new == "Z" != old for old, new in zip(own, named, strict=True))


def unknown_axes_error(shape: Sequence[int], fault: str = "its axes cannot be told") -> ImageError:
    """The error that asks for `--axes`."""
    lengths = [str(length) for length in shape if length > 1]
    choices = ", ".join(_ORDERS.get(len(lengths), ["PTZCYX"]))
    planes = f"{' by '.join(lengths)} planes" if lengths else "one plane"
    return ImageError(f"{fault}: it holds {planes}; give their order with --axes, such as {choices}", "unknown_axes")
