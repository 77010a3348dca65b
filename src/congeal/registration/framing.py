"""The canvas that registered images share: the reference's, the part that all show, or all that any shows."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from congeal.errors import InputError
from congeal.geometry.arrays import Matrix, Size
from congeal.geometry.families import project
from congeal.geometry.mapping import Mapping
from congeal.geometry.transform import Transform, corners, edges
from congeal.geometry.warp import check_size
from congeal.image.lazy import Header
from congeal.image.placement import Placement
from congeal.registration.overlap import clipped, rectangle
from congeal.verdict import Verdict

Canvas = Literal["reference", "common", "union"]

_FURTHEST = 3  # A homography can send a corner to infinity, so a union extends at most this many reference sizes.
_SLACK = 0.02  # Pixels. An estimate of 4.999 should not cost a row.


@dataclass(frozen=True)
class Framing:
    """A canvas, and where the reference lies on it: always a whole number of pixels away."""

    size: Size
    from_reference: Transform

    def placement(self, reference: Header) -> Placement | None:
        """Where the canvas lies, if the reference's place is known."""
        own = reference.metadata.placement
        return own and own.shifted(*self.from_reference.shift)


def frame(canvas: Canvas, size: Size, images: Iterable[tuple[Verdict, Size]], *, tiled: bool = False) -> Framing:
    """The canvas for a reference of `size`, from each image's verdict and size. Only the matrices are used."""
    if canvas == "reference":
        return Framing(size, Transform.identity())
    placed = [(verdict.transform, own) for verdict, own in images if verdict.transform is not None]
    low, high = _common(size, placed) if canvas == "common" else _union(size, placed)
    width, height = (high - low + 1).astype(int).tolist()
    check_size((width, height), tiled=tiled)
    return Framing((width, height), Transform.translation(*(0 - low)))


def _union(size: Size, placed: list[tuple[Mapping, Size]]) -> tuple[Matrix, Matrix]:
    points = np.vstack([corners(size), *(project(transform.matrix, corners(own)) for transform, own in placed)])
    points = points.clip(np.multiply(size, -_FURTHEST), np.multiply(size, _FURTHEST + 1))
    return np.floor(points.min(0) + _SLACK), np.ceil(points.max(0) - _SLACK)


def _common(size: Size, placed: list[tuple[Mapping, Size]]) -> tuple[Matrix, Matrix]:
    """A rectangle inside every image, grown from their overlap's middle until each side touches an edge."""
    # Each edge of each image, as a line in the reference.
    lines = np.vstack(
        [edges(own) @ np.linalg.inv(transform.matrix) for transform, own in [(Transform.identity(), size), *placed]]
    )
    lines /= np.linalg.norm(lines[:, :2], axis=1, keepdims=True)
    lines[:, 2] += _SLACK
    if len(outline := clipped(rectangle(size), lines)) < 3:
        raise InputError("the images have no area in common; use another canvas")
    moments = cv2.moments(outline.astype(np.float32))
    middle = np.array([moments["m10"], moments["m01"]]) / moments["m00"] if moments["m00"] else outline.mean(0)
    half = np.ptp(outline, axis=0) / 2
    half *= ((lines[:, :2] @ middle + lines[:, 2]) / (np.abs(lines[:, :2]) @ half + 1e-12)).min()
    box = np.array([middle - half, middle + half])
    for side, axis in np.ndindex(2, 2):
        room = (lines[:, :2] * np.where(lines[:, :2] > 0, box[0], box[1])).sum(1) + lines[:, 2]
        outward = 2 * side - 1
        facing = lines[:, axis] * outward < -1e-9
        box[side, axis] += outward * (room[facing] / np.abs(lines[facing, axis])).min()
    return np.ceil(box[0]), np.floor(box[1])
