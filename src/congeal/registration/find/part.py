"""One or more pictures of a part, prepared once, and the search for that part in a scene."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from numbers import Integral
from typing import NamedTuple, get_args

import cv2
import numpy as np

from congeal.errors import ImageError, InputError, require_choice
from congeal.geometry.arrays import Mask, Matrix, Size
from congeal.geometry.error_map import ErrorMap
from congeal.geometry.place import NearMiss, position_of, turn_of
from congeal.geometry.transform import Transform, global_part, mirrors
from congeal.geometry.units import Array
from congeal.hints import Hints
from congeal.image.filters import Plane
from congeal.image.masks import usable
from congeal.image.picture import Picture
from congeal.notes import Note
from congeal.registration.find.copies import Match, find_matches
from congeal.registration.find.fitting import PartFamily
from congeal.registration.find.poses import ZOOMS, PoseFinder
from congeal.registration.find.scales import Scales
from congeal.registration.find.shape import Shape
from congeal.registration.find.silhouette import hue_axis, silhouette
from congeal.registration.find.verify import CLEAR_SHARE, LEAST_SHARE, REASONS
from congeal.verdict import BLANK, Verdict

_LONGEST = 8192
_NOTED_STRETCH = 0.02
_BORDER = 2  # Pixels by which a mask is dilated, so that it includes the part's outline.


class PartView(NamedTuple):
    """A picture of the part, a mask of the part in it, and its transform to the output frame."""

    grey: Plane
    wanted: Mask | None
    to_frame: Transform
    group: int | None = None
    hue: Array | None = None  # The weights of R, G and B that made `grey`, if it does not show brightness.


class PartViews(NamedTuple):
    """All pictures of a part, and the size of the frame that they lead to."""

    views: list[PartView]
    size: Size


class Found(NamedTuple):
    """What a scene holds."""

    verdicts: list[Verdict]  # One for each copy, best first, or one that rejects the scene.
    near_misses: tuple[NearMiss, ...] = ()


@dataclass(frozen=True)
class PreparedPart:
    """A part's shapes, ready to be searched for in many scenes. It is thread-safe."""

    size: Size  # Of the frame.
    shapes: list[Shape]
    frames: list[tuple[Transform, int | None]]  # For each shape: its transform to the frame, and its group.
    hues: list[Array | None]
    family: PartFamily
    hints: Hints

    @classmethod
    def of(cls, views: Sequence[PartView], size: Size, family: PartFamily, hints: Hints) -> PreparedPart:
        require_choice("transform", family, get_args(PartFamily))
        shapes, used = list[Shape](), list[PartView]()
        for view in views[::-1]:  # The view of the hue is the last. If it is clear, the brightness need not be.
            optional = view.hue is not None or any(each.hue is not None for each in used)
            with suppress(InputError) if optional else nullcontext():
                shape = Shape.of(view.grey, view.wanted, _radians(hints))
                if view.hue is None or shape.is_convex:  # A hue without an outline shows only a shadow or a fringe.
                    shapes, used = [shape, *shapes], [view, *used]
        return cls(
            size, shapes, [(view.to_frame, view.group) for view in used], [view.hue for view in used], family, hints
        )

    def outline(self, group: int | None = None) -> Matrix:
        """The corners (K, 2) of the part's convex hull, in the frame."""
        number = self._clearest(group)
        return self.frames[number][0].apply(self.shapes[number].outline)

    def find(self, scene: Picture) -> Found:
        """Raises ImageError if the scene is too small."""
        self._require_room(scene.size)
        if np.ptp(grey := scene.grey()) == 0:
            return Found([BLANK])
        visible, light = scene.visible(), scene.light()
        brightness, angle = Scales(grey, visible), _radians(self.hints)
        finders = [
            PoseFinder(shape, brightness if hue is None else Scales(_mixed(light, hue), visible), self.family, angle)
            for shape, hue in zip(self.shapes, self.hues, strict=True)
            if hue is None or light.shape[2] == 3  # The shape that needs colour comes last.
        ]
        matches = find_matches(finders) if finders else []
        by_hue = [self.hues[each.finder] is not None for each in matches if not each.flaw and each.score >= CLEAR_SHARE]
        if 2 * sum(by_hue) > len(by_hue):  # Then what only the brightness shows may be a shadow, so it must be clear.
            matches = [each if self.hues[each.finder] is not None else _unless_unclear(each) for each in matches]
        verdicts = list(map(self._verdict, matches))
        limited = [each for each in verdicts if not each.ok and each.code not in REASONS]
        copies = [each for each in verdicts if each.ok]
        return Found(copies or limited[:1] or [self._none()], tuple(self._misses(verdicts)))

    def _verdict(self, match: Match) -> Verdict:
        to_frame, group = self.frames[match.finder]
        transform = to_frame @ Transform(match.scene_from_part).inverse()
        if match.flaw is not None:
            return Verdict.rejected(match.flaw, REASONS[match.flaw], "check it by eye", match.score, transform)
        symmetry, errors = self.shapes[self._clearest(group)].symmetry, ErrorMap.uniform(match.error * to_frame.zoom)
        found = Verdict(
            match.score, transform, symmetry=symmetry, group=group, mirrored=mirrors(transform), errors=errors
        )
        notes = {
            "weak_copy": match.score < LEAST_SHARE,
            "resized": match.stretch > _NOTED_STRETCH,
            "other_angle": match.tied and symmetry is None,
        }
        return self.hints.scored(found.with_notes(Note(code) for code, holds in notes.items() if holds))

    def _misses(self, verdicts: Sequence[Verdict]) -> Iterator[NearMiss]:
        for each in verdicts:
            if (guess := each.best_guess) is not None:
                place = position_of(guess, self.size), turn_of(guess)
                yield NearMiss(*place, round(each.score, 4), str(each.code), str(each.reason), global_part(guess))

    def _clearest(self, group: int | None) -> int:
        """The shape that stands for a group. One that shows the hue has no shadow in it."""
        numbers = [number for number, (_, own) in enumerate(self.frames) if own == group]
        return max(numbers, key=lambda number: self.hues[number] is not None)

    def _none(self) -> Verdict:
        remedies = ["crop the part's picture to what every copy shows"]
        remedies += ["for a part at another zoom, add --transform similarity"] * (self.family == "rigid")
        remedies += ["raise --max-angle"] * (self.hints.max_angle is not None)
        return Verdict.rejected("not_found", "it holds no copy of the part", "; ".join(remedies))

    def _require_room(self, size: Size) -> None:
        zoom = ZOOMS[0] if self.family == "similarity" else 1
        extents = [sorted(cv2.minAreaRect(shape.outline.astype(np.float32))[1]) for shape in self.shapes]
        if all(zoom * width > min(size) or zoom * length > math.hypot(*size) for width, length in extents):
            remedy = "give the part first, and then the scenes"
            raise ImageError(
                f"the part, of {extents[0][1]:.0f}x{extents[0][0]:.0f} pixels, is larger than this scene of "
                f"{size[0]}x{size[1]}; {remedy}",
                "part_too_large",
            )


def check_count(expected: int | None) -> None:
    if expected is not None and not (isinstance(expected, Integral) and expected >= 0):
        raise InputError(f"the expected number of copies must be a whole number, 0 or more, not {expected!r}")


def views_of(picture: Picture, ignored: Mask | None) -> list[PartView]:
    """One view of the part, or two if its background is transparent: on a bright background and on a dark one."""
    if max(picture.size) > _LONGEST:
        raise InputError(f"the part's picture is past the limit of {_LONGEST:,} pixels a side; crop or shrink it")
    grey, visible, wanted = picture.grey(), picture.visible(), usable(picture, ignored)
    if wanted is not None:
        if not wanted.any():
            raise InputError("the part is blank: all of its picture is transparent or masked")
        wanted = cv2.dilate(wanted.view(np.uint8), np.ones((2 * _BORDER + 1,) * 2, np.uint8)) > 0
    if wanted is None:
        return _isolated(grey, picture.light())
    if visible is None:
        return [PartView(grey, wanted, Transform.identity())]
    opacity = picture.pixels[..., -1] / picture.pixels[..., -1].max() if picture.alpha else visible
    low, high = np.quantile(grey[visible], [0.02, 0.98])
    contrast = (high - low) / 2 + 0.1 * abs(high) or 1.0
    composites = (background + (grey - background) * opacity for background in (high + contrast, low - contrast))
    return [PartView(each.astype(np.float32), wanted, Transform.identity()) for each in composites]


def _isolated(grey: Plane, light: Array) -> list[PartView]:
    """The part without its surroundings: by its brightness, and by its hue, which shows no shadow."""
    views = [PartView(grey, silhouette(light), Transform.identity())]
    if light.shape[2] == 3 and (hue := hue_axis(light)) is not None:
        plane = _mixed(light, hue)
        if (part := silhouette(plane)) is not None:
            views.append(PartView(plane, part, Transform.identity(), hue=hue))
    return views


def _unless_unclear(match: Match) -> Match:
    return match if match.flaw or match.score >= CLEAR_SHARE else match._replace(flaw="few_edges")


def _mixed(light: Array, weights: Array) -> Plane:
    return cv2.transform(light.astype(np.float32), weights[None])


def _radians(hints: Hints) -> float:
    return math.pi if hints.max_angle is None else math.radians(hints.max_angle)
