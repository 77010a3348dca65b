"""Choosing the inspected view from good examples: their common pose if any, the crop, and the intensity range."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from congeal.collection.fitting import Guides, fit_model
from congeal.collection.model import Model
from congeal.errors import AlignmentError
from congeal.geometry.arrays import Mask
from congeal.geometry.transform import Transform, corners, fitted_within, global_part
from congeal.geometry.units import Array
from congeal.geometry.warp import resize
from congeal.image.filters import sampled
from congeal.image.picture import Picture, full_scale
from congeal.inspection.defects import background
from congeal.inspection.defects.features import PATCH
from congeal.inspection.defects.settings import LearningSettings
from congeal.inspection.defects.view import Viewer, eight_bit, view_size
from congeal.parallel import in_parallel
from congeal.progress import Progress, without_notices
from congeal.verdict import Verdict

_RIGID_SCORE = 0.8  # The median score above which alignment is reliable. Parts with natural variation score less.
_PLACED = 0.75  # The share of the examples that must be aligned.
_FEW_UNPLACED = 0.02
_THUMBNAIL, _ALIKE = 48, 0.8  # Pixels, and a correlation.
_AVERAGED = 16
_MARGIN = 0.03  # Of the part's length.
_WORTH_ROTATING = 0.75  # The crop is rotated if that reduces its area to this share.
_CLIPPED = 0.001


class Framing(NamedTuple):
    viewer: Viewer
    placed: list[Verdict]  # For each example.


def frame(
    count: int,
    load: Callable[[int], Picture],
    settings: LearningSettings,
    ignored: Mask | None,
    progress: Progress,
    *,
    aligned: bool,
) -> Framing:
    """Choose the view, and align each example unless they are `aligned`. All `count` examples must be readable."""
    some = range(min(count, _AVERAGED))
    sizes, levels = zip(*in_parallel(lambda index: _size_and_levels(load(index)), some), strict=True)
    whole = Viewer(view_size(np.median(sizes, axis=0), settings.resolution), _display_range(np.array(levels)), ignored)
    if not aligned and (pose := _pose(count, load, settings, ignored, progress)) is not None:
        posed = replace(whole, pose=pose)
        placed = list(in_parallel(lambda index: posed.place(load(index)), range(count)))
        good = [(index, global_part(each.transform)) for index, each in enumerate(placed) if each.transform]
        # If several good parts have no pose, later ones would be rejected. Parts that lie alike need none.
        needed = count - len(good) <= max(1, _FEW_UNPLACED * count) or not _lie_alike(whole, load, some)
        if needed and len(good) >= _PLACED * count and np.median([each.score for each in placed]) >= _RIGID_SCORE:
            return Framing(_cropped(posed, good[:_AVERAGED], load, settings), placed)
    placed = list(in_parallel(lambda index: whole.place(load(index)), range(count)))
    return Framing(whole, placed)


def _lie_alike(whole: Viewer, load: Callable[[int], Picture], indices: range) -> bool:
    """Whether the pictures resemble their mean as they are, as those do that were cropped before."""
    size = fitted_within(whole.size, _THUMBNAIL)
    planes = np.array(list(in_parallel(lambda index: resize(load(index).grey(), size).ravel(), indices)))
    planes = (planes - planes.mean(1, keepdims=True)) / (planes.std(1, keepdims=True) + 1e-30)
    return bool(np.median(np.corrcoef(planes.mean(0), planes)[0, 1:]) >= _ALIKE)


def _pose(
    count: int, load: Callable[[int], Picture], settings: LearningSettings, ignored: Mask | None, progress: Progress
) -> Model | None:
    try:
        with without_notices():  # Its notices are advice for `align`, and do not apply here.
            return fit_model(count, load, settings.for_pose(), Guides(ignored=ignored), progress)
    except AlignmentError:
        return None


def _cropped(
    viewer: Viewer,
    averaged: Sequence[tuple[int, Transform]],
    load: Callable[[int], Picture],
    settings: LearningSettings,
) -> Viewer:
    assert viewer.pose is not None
    canvas, (group,) = viewer.pose.size, viewer.pose.groups
    size = fitted_within(canvas, background.SIDE)
    to_small = Transform.resizing(canvas, size)
    small = replace(viewer, size=size)
    views = in_parallel(lambda each: eight_bit(small.shown(load(each[0]), to_small @ each[1])), averaged)
    subject = (to_small @ group.canvas.from_base).apply(group.estimator.extent()).round().astype(np.int32)
    core = cv2.fillConvexPoly(np.zeros(size[::-1], np.uint8), cv2.convexHull(subject), 1) > 0
    part = background.part_in(np.array(list(views), np.float32).mean(0), core)

    low, high, rotation = _box(part | core)
    viewed = view_size((high - low) / to_small.zoom, settings.resolution)
    zoom = np.divide(viewed, high - low)
    from_small = Transform(np.c_[np.diag(zoom), -0.5 - zoom * low]) @ rotation
    shown = from_small.warp(part, viewed, interpolation="nearest", fill="edge")
    on_background = shown.reshape(viewed[1] // PATCH, PATCH, -1, PATCH).mean(axis=(1, 3)) < 0.5
    return replace(
        viewer,
        size=viewed,
        from_canvas=from_small @ to_small,
        background=on_background if on_background.any() else None,
    )


def _box(part: Mask) -> tuple[Array, Array, Transform]:
    """Two corners of a box around the part, and a rotation that is applied first if it makes the box smaller."""
    hull = cv2.convexHull(cv2.findNonZero(part.view(np.uint8)))[:, 0]
    _, sides, angle = cv2.minAreaRect(hull)
    slanted = np.prod(sides) < _WORTH_ROTATING * np.prod(np.ptp(hull, axis=0))
    rotation = Transform.similarity(-((angle + 45) % 90 - 45) if slanted else 0)
    outline, whole = rotation.apply(hull), rotation.apply(corners(part.shape[::-1]))
    margin = _MARGIN * np.ptp(outline, axis=0).max()
    return (
        np.maximum(outline.min(0) - margin, whole.min(0)),
        np.minimum(outline.max(0) + margin, whole.max(0)),
        rotation,
    )


def _size_and_levels(picture: Picture) -> tuple[tuple[int, int], Array]:
    return picture.size, np.quantile(sampled(picture.grey()), [_CLIPPED, 1 - _CLIPPED]) / full_scale(picture.pixels)


def _display_range(levels: Array) -> tuple[float, float]:
    """The intensities to map to black and white: the full scale if half is used, else the used range with a margin."""
    low, high = float(levels.min()), float(levels.max())
    if low >= 0 and high <= 1 and high - low >= 0.5:
        return 0.0, 1.0
    room = (high - low) / 4 or 1.0
    return (max(low - room, 0.0) if low >= 0 else low - room), high + room
