"""The picture that is judged: a part in its common pose if it has one, cropped, and at the features' resolution."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from congeal.collection.model import Model
from congeal.geometry.arrays import Mask, Size
from congeal.geometry.transform import Transform, global_part
from congeal.geometry.units import Array
from congeal.geometry.warp import coverage, resize, warp
from congeal.image.masks import usable
from congeal.image.picture import Picture, full_scale
from congeal.image.profiles import in_srgb
from congeal.inspection.defects.features import PATCH
from congeal.verdict import BLANK, Verdict

_UNPLACED = "check that the part is in view, of the right kind and the right way up, and inspect it by eye"
_MOST_ZOOM = 3.5  # Past this, a patch holds too few of the input's pixels.
_FEWEST_PATCHES = 4  # Along a side.


class InspectedView(NamedTuple):
    """The pixels to inspect, the transform from the input, and which patches (rows, columns) count."""

    levels: Array  # RGB at full depth, in which 0 is black and 1 is white.
    from_input: Transform
    wanted: Mask


@dataclass(frozen=True)
class Viewer:
    """Aligns and crops pictures for inspection. Without a `pose`, the view is the whole picture."""

    size: Size  # A whole number of patches.
    levels: tuple[float, float]  # Black and white, as shares of the pixels' full scale.
    ignored: Mask | None = None
    pose: Model | None = None
    from_canvas: Transform | None = None
    background: Mask | None = None  # The patches that show mostly a plain background, if there is one.

    @property
    def grid(self) -> tuple[int, int]:
        """The rows and columns of patches."""
        return self.size[1] // PATCH, self.size[0] // PATCH

    @property
    def part(self) -> Mask:
        return np.ones(self.grid, bool) if self.background is None else ~self.background

    def place(self, picture: Picture) -> Verdict:
        """Align the picture with the canvas, or say why that is not possible."""
        if self.pose is None:
            seen = usable(picture, self.ignored)
            levels = picture.grey() if seen is None else picture.grey()[seen]
            return Verdict(1.0, Transform.identity()).noting("no_pose") if levels.size and np.ptp(levels) else BLANK
        (verdict,) = self.pose.verdicts([picture])
        if verdict.code == "ambiguous" and verdict.best_guess is not None:  # Either angle serves to judge it.
            return Verdict(verdict.score, verdict.best_guess).noting("other_angle")
        if verdict.code == "no_match":
            return replace(verdict, reason="it cannot be aligned with the good parts", remedy=_UNPLACED)
        return replace(verdict, notes=())

    def canvas(self, input_size: Size) -> Size:
        return input_size if self.pose is None else self.pose.size

    def from_input(self, placed: Transform, canvas: Size) -> Transform:
        return (Transform.resizing(canvas, self.size) if self.from_canvas is None else self.from_canvas) @ placed

    def view(self, picture: Picture, placed: Verdict) -> InspectedView:
        assert placed.transform is not None
        from_input = self.from_input(global_part(placed.transform), self.canvas(picture.size))
        return InspectedView(self.shown(picture, from_input), from_input, self.wanted(from_input, picture.size))

    def shown(self, picture: Picture, from_input: Transform) -> Array:
        light, (low, high) = in_srgb(picture).light(), full_scale(picture.pixels) * np.array(self.levels, np.float32)
        levels = (warp(light, from_input, self.size, fill="edge")[0] - low) / (high - low)
        levels = np.broadcast_to(levels, (*self.size[::-1], 3)).astype(np.float32, order="C")
        if (seen := usable(picture, self.ignored)) is not None:
            levels[~from_input.warp(seen, self.size, interpolation="nearest", fill="edge")] = 128 / 255
        return levels

    def wanted(self, from_input: Transform, input_size: Size) -> Mask:
        """The patches to inspect: not masked, and inside the input. On a plain background, all of the part counts."""
        wanted = ~self._near(~coverage(input_size, from_input, self.size))
        if self.background is not None:
            wanted |= self.part
        if self.ignored is not None:
            from_mask = from_input @ Transform.resizing((self.ignored.shape[1], len(self.ignored)), input_size)
            wanted &= ~self._near(from_mask.warp(self.ignored, self.size, interpolation="nearest"))
        return wanted

    def _near(self, pixels: Mask) -> Mask:
        """The patches that contain some of these pixels, or are next to them."""
        widened = cv2.dilate(pixels.view(np.uint8), np.ones((2 * PATCH + 1,) * 2, np.uint8))
        return resize(widened.astype(np.float32), self.grid[::-1]) > 0.5


def eight_bit(levels: Array) -> Array:
    return (255 * levels).clip(0, 255).round().astype(np.uint8)


def view_size(extent: Array, resolution: int) -> Size:
    """Whole patches of about the area of a square of `resolution`, in the proportions of `extent` (width, height)."""
    zoom = min(resolution / math.sqrt(extent[0] * extent[1]), _MOST_ZOOM)
    width, height = PATCH * np.maximum(np.round(extent * zoom / PATCH), _FEWEST_PATCHES).astype(int)
    return int(width), int(height)
