"""Real units. A rigid motion is rigid in the specimen, so images are matched on square pixels of one size."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np

from congeal.geometry.arrays import Mask, Size
from congeal.geometry.fields import PixelSizes
from congeal.geometry.transform import Transform, stretching
from congeal.image.lazy import Header, Image
from congeal.image.moved import Moved, Moves, Resampling
from congeal.image.views import Timeline
from congeal.notes import Note
from congeal.registration.models import TransformModel
from congeal.registration.subject import Subject
from congeal.verdict import Verdict

_NEGLIGIBLE = 0.05  # Pixels, at the far edge of an image.
_MOST_GROWTH = 4  # Of the number of pixels. Past that, the finer axis is reduced too.
_MOST_STRETCH = 20  # More is not the shape of a pixel: one axis is time, as in a kymograph, or has the wrong unit.


@dataclass(frozen=True)
class Stretch:
    """The factors that take an image to the pixels in which it is matched."""

    x: float = 1.0
    y: float = 1.0

    def __bool__(self) -> bool:
        return (self.x, self.y) != (1, 1)

    @property
    def transform(self) -> Transform:
        return stretching(self.x, self.y)

    def size(self, size: Size) -> Size:
        return max(math.floor(size[0] * self.x + 1e-6), 1), max(math.floor(size[1] * self.y + 1e-6), 1)

    def image(self, image: Image) -> Image:
        moves = Moves([self.transform], self.size(image.header.size))
        return Moved(image, moves, Resampling("cubic", "edge")) if self else image

    def mask(self, ignored: Mask | None) -> Mask | None:
        if ignored is None or not self:
            return ignored
        size = self.size((ignored.shape[1], ignored.shape[0]))
        return cv2.resize(ignored.astype(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT) > 0

    def subject(self, subject: Subject) -> Subject:
        return (
            replace(subject, image=self.image(subject.image), ignored=self.mask(subject.ignored)) if self else subject
        )

    def timeline(self, timeline: Timeline) -> Timeline:
        return replace(timeline, frame=partial(_stretched_frame, self, timeline.frame)) if self else timeline


def stretches(reference: Header, moving: Header, model: TransformModel) -> tuple[Stretch, Stretch]:
    """The stretch of each image. Pixels are brought to one size only for a transform that cannot zoom."""
    shapes = np.array([reference.pixel_shape, moving.pixel_shape])
    calibrated = _share_a_unit(reference, moving)
    if model.can_zoom or not calibrated:
        shapes /= shapes.min(axis=1, keepdims=True)
    if not np.isfinite(shapes).all() or shapes.max() > _MOST_STRETCH * shapes.min():
        return Stretch(), Stretch()
    pixel = shapes[0]  # A shift is one in any pixels, so they need not be square.
    if model.can_turn:
        pixel = np.full(2, max(shapes[0].min(), math.sqrt(shapes[0].prod() / _MOST_GROWTH)))
    elif not calibrated:
        return Stretch(), Stretch()
    first, second = (
        Stretch(*np.where(np.abs(factors - 1) * header.size < _NEGLIGIBLE, 1, factors).tolist())
        for header, factors in zip((reference, moving), shapes / pixel, strict=True)
    )
    return first, second


def pixel_sizes(reference: Header, moving: Header) -> PixelSizes | None:
    """In units of the reference's narrower side. None if all pixels are squares of one size."""
    shapes = np.array([moving.pixel_shape, reference.pixel_shape])
    shapes /= shapes[1].min() if _share_a_unit(reference, moving) else shapes.min(axis=1, keepdims=True)
    if not np.isfinite(shapes).all() or np.allclose(shapes, 1) or shapes.max() > _MOST_STRETCH * shapes.min():
        return None
    input_x, input_y, x, y = shapes.round(9).ravel().tolist()
    return input_x, input_y, x, y


def converted(verdict: Verdict, reference_from_matched: Transform, matched_from_moving: Transform) -> Verdict:
    """A verdict on stretched or reduced images, in the pixels of the images themselves."""
    mapping, guess = (
        each and reference_from_matched @ each @ matched_from_moving for each in (verdict.transform, verdict.best_guess)
    )
    x, y = np.diag(reference_from_matched.matrix)[:2]
    notes = (
        Note(note.code, {"motion": note.values["motion"].scaled(x, y)}) if note.code == "other_motion" else note
        for note in verdict.notes
    )
    errors = verdict.errors and verdict.errors.carried(reference_from_matched)
    return replace(verdict, transform=mapping, best_guess=guess, errors=errors, notes=tuple(notes))


def _share_a_unit(*headers: Header) -> bool:
    """Whether both are calibrated, or lie on one map."""
    if all(each.description.calibration.x for each in headers):
        return True
    first, second = (each.metadata.placement and each.metadata.placement.system for each in headers)
    return bool(first and second and first.name and first.name == second.name)


def _stretched_frame(stretch: Stretch, frame: Callable[[int], Image], index: int) -> Image:
    return stretch.image(frame(index))
