"""The frame that aligned images share. Congealing leaves it undetermined, so it is chosen from the inputs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from congeal.collection.features.limits import PoseFamily
from congeal.geometry.arrays import Matrix, Size
from congeal.geometry.transform import Transform, centre, mirror, mirrors
from congeal.geometry.warp import check_size

_SHARED_ORIENTATION = 0.6  # If the inputs' mean direction vector is longer than this, they share an orientation.
_ELONGATED = 1.6  # A subject this many times as long as wide is aligned with the canvas's long side.
_MARGIN = 1.06


@dataclass(frozen=True)
class Canvas:
    """An output's size, and where the collection's base lies on it."""

    size: Size
    from_base: Transform

    def resized(self, size: Size | None, family: PoseFamily) -> Canvas:
        """This canvas at another size. Rigid poses are for measuring, so their canvas is cropped or padded instead."""
        if size is None:
            return self
        check_size(size)
        zoom = 1.0 if family == "rigid" else min(size[0] / self.size[0], size[1] / self.size[1])
        middle = centre(self.size)
        return Canvas(size, Transform.similarity(0, zoom, centre(size) - middle, middle) @ self.from_base)

    def padded(self, size: Size) -> Canvas:
        """This canvas, centred in a larger one."""
        return Canvas(size, Transform.translation(*centre(size) - centre(self.size)) @ self.from_base)

    def from_image(self, image_from_base: Transform, family: PoseFamily) -> Transform:
        """The transform that aligns an image, exactly within its family."""
        found = self.from_base @ image_from_base.inverse()
        if family == "affine":
            return found
        subject = np.asarray(image_from_base.shift)
        zoom = 1.0 if family == "rigid" else found.zoom
        to_subject = Transform.translation(*-subject)
        # A canvas that is pinned to a mirrored reference mirrors.
        to_subject = mirror((1, 1)) @ to_subject if mirrors(self.from_base) else to_subject
        return Transform.similarity(found.angle, zoom, self.from_base.shift) @ to_subject


def pinned(images_from_base: Sequence[Transform], sizes: Sequence[Size], outline: Matrix, *, oriented: bool) -> Canvas:
    """A canvas at the median input's size and scale, widened to hold the `outline` (N, 2) in the base.

    If the inputs share an orientation, or `oriented` is set, they keep their mean angle and position. Otherwise the
    subject is centred, with its long axis along the canvas's long side.
    """
    size = np.median(sizes, axis=0)
    angles = np.array([pose.angle for pose in images_from_base])
    direction = np.exp(1j * np.radians(angles)).mean()
    unrotated = [(Transform.similarity(-pose.angle) @ pose).matrix[:2, :2] for pose in images_from_base]
    shape = Transform(np.c_[np.median(unrotated, axis=0), [0, 0]])
    subject = shape.apply(outline)
    if oriented or abs(direction) > _SHARED_ORIENTATION:
        angle = math.degrees(np.angle(direction))
        places = [pose.shift - centre(own) for pose, own in zip(images_from_base, sizes, strict=True)]
        offset = np.mean(places, axis=0)
    else:
        angle = _lengthwise(subject, upright=size[1] > size[0], otherwise=angles[0])
        rotated = Transform.similarity(angle).apply(subject)
        offset = -(rotated.min(0) + rotated.max(0)) / 2
    placed = Transform.similarity(angle, shift=offset)
    needed = 2 * _MARGIN * np.abs(placed.apply(subject)).max(0)
    # Inputs with one orientation already frame the subject, and a margin would only add an empty border.
    width, height = size if abs(direction) > 0.95 and (needed < 1.2 * size).all() else np.maximum(size, needed)
    whole = round(width), round(height)
    return Canvas(whole, Transform.translation(*centre(whole)) @ placed @ shape)


def _lengthwise(points: Matrix, *, upright: bool, otherwise: float) -> float:
    """The rotation in degrees that makes a long subject horizontal or upright, with its heavier end first."""
    if len(points) < 3:
        return otherwise
    spreads, axes = np.linalg.eigh(np.cov(points.T))
    if spreads[1] < _ELONGATED**2 * spreads[0]:
        return otherwise
    axis = axes[:, 1] * math.copysign(1, (((points - points.mean(0)) @ axes[:, 1]) ** 3).sum())
    return 90 * upright - math.degrees(math.atan2(axis[1], axis[0]))
