"""One or more pictures of a part, prepared once, and the search for that part in a scene."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, get_args

import cv2
import numpy as np

from congeal.errors import ImageError, InputError, require_choice
from congeal.geometry.arrays import Mask, Matrix, Size
from congeal.geometry.error_map import ErrorMap
from congeal.geometry.transform import Transform, mirrors
from congeal.hints import Hints
from congeal.image.filters import Plane
from congeal.image.masks import usable
from congeal.image.picture import Picture
from congeal.registration.find.copies import ZOOMS, find_copies
from congeal.registration.find.fitting import PartFamily
from congeal.registration.find.scales import Scales
from congeal.registration.find.shape import Shape
from congeal.registration.find.verify import LEAST_SHARE
from congeal.verdict import BLANK, Verdict

_LONGEST = 8192
_BORDER = 2  # Pixels by which a mask is dilated, so that it includes the part's outline.


class PartView(NamedTuple):
    """A picture of the part, a mask of the part in it, and its transform to the output frame."""

    grey: Plane
    wanted: Mask | None
    to_frame: Transform
    group: int | None = None


@dataclass(frozen=True)
class PreparedPart:
    """A part's shapes, ready to be searched for in many scenes. It is thread-safe."""

    size: Size  # Of the frame.
    shapes: list[Shape]
    frames: list[tuple[Transform, int | None]]  # For each shape: its transform to the frame, and its group.
    family: PartFamily
    hints: Hints

    @classmethod
    def of(cls, views: Sequence[PartView], size: Size, family: PartFamily, hints: Hints) -> PreparedPart:
        require_choice("transform", family, get_args(PartFamily))
        shapes = [Shape.of(view.grey, view.wanted, _radians(hints)) for view in views]
        return cls(size, shapes, [(view.to_frame, view.group) for view in views], family, hints)

    def outline(self, group: int | None = None) -> Matrix:
        """The corners (K, 2) of the part's convex hull, in the frame."""
        number = [own for _, own in self.frames].index(group)
        return self.frames[number][0].apply(self.shapes[number].outline)

    def find(self, scene: Picture) -> list[Verdict]:
        """A verdict for each copy, best first, or one that rejects the scene. Raises ImageError if it is too small."""
        self._require_room(scene.size)
        if np.ptp(grey := scene.grey()) == 0:
            return [BLANK]
        verdicts = []
        for copy in find_copies(self.shapes, Scales(grey, scene.visible()), self.family, _radians(self.hints)):
            to_frame, group = self.frames[copy.shape]
            transform = to_frame @ Transform(copy.scene_from_part).inverse()
            found = Verdict(copy.score, transform, symmetry=copy.symmetry, group=group, mirrored=mirrors(transform))
            found = replace(found, errors=ErrorMap.uniform(copy.error * to_frame.zoom))
            verdicts.append(self.hints.scored(found if copy.score >= LEAST_SHARE else found.noting("weak_copy")))
        return [each for each in verdicts if each.ok] or verdicts[:1] or [self._none()]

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


def views_of(picture: Picture, ignored: Mask | None) -> list[PartView]:
    """One view of the part, or two if its background is transparent: on a bright background and on a dark one."""
    if max(picture.size) > _LONGEST:
        raise InputError(f"the part's picture is past the limit of {_LONGEST:,} pixels a side; crop or shrink it")
    grey, visible, wanted = picture.grey(), picture.visible(), usable(picture, ignored)
    if wanted is not None:
        if not wanted.any():
            raise InputError("the part is blank: all of its picture is transparent or masked")
        wanted = cv2.dilate(wanted.view(np.uint8), np.ones((2 * _BORDER + 1,) * 2, np.uint8)) > 0
    if visible is None:
        return [PartView(grey, wanted, Transform.identity())]
    opacity = picture.pixels[..., -1] / picture.pixels[..., -1].max() if picture.alpha else visible
    low, high = np.quantile(grey[visible], [0.02, 0.98])
    contrast = (high - low) / 2 + 0.1 * abs(high) or 1.0
    composites = (background + (grey - background) * opacity for background in (high + contrast, low - contrast))
    return [PartView(each.astype(np.float32), wanted, Transform.identity()) for each in composites]


def _radians(hints: Hints) -> float:
    return math.pi if hints.max_angle is None else math.radians(hints.max_angle)
