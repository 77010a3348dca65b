"""Small, square, normalised copies of images: poses are estimated from these alone.

The *base* is the collection's common frame, in network coordinates. A *pose* is an affine matrix from the base to a
thumbnail.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from congeal.collection.features.limits import AngleRange, PoseFamily, PoseLimits
from congeal.geometry.arrays import Mask, Matrix, Size
from congeal.geometry.transform import Transform, fitted_within, mirror
from congeal.geometry.units import Array, disc, in_pixels, pixels_from_units
from congeal.geometry.warp import resize
from congeal.image.masks import usable
from congeal.image.picture import Picture, to_grey

_CLIPPED = 0.002  # The share of pixels at each end of the levels, so that hot pixels do not set the scale.
# A view is sampled from a copy with at least this many pixels to each of its own: fewer blurs it.
_OVERSAMPLING = 1.25
THUMBNAIL_SIDE, QUICK_THUMBNAIL_SIDE = 192, 96
ENCODER_SIDE, SMALL_ENCODER_SIDE = 64, 32
LUMA = (0.299, 0.587, 0.114)


@dataclass(frozen=True)
class Thumbnail:
    """A thumbnail. `planes` (C + 1, S, S) are grey or RGB from 0 to 1, followed by a mask of the usable pixels.

    They show a *crop* of `size` pixels at `origin` in the image, which is usually all of it, perhaps `mirrored`.
    """

    planes: NDArray[np.float32]
    size: Size
    crop_from_units: Transform
    blank: bool
    origin: tuple[float, float] = (0, 0)
    mirrored: bool = False
    _levels: dict[tuple[int, bool], Array] = field(default_factory=dict, init=False, repr=False)

    @property
    def image_from_crop(self) -> Transform:
        shift = Transform.translation(*self.origin)
        return shift @ mirror(self.size) if self.mirrored else shift

    def in_mirror(self) -> Thumbnail:
        """The thumbnail of the crop, mirrored left to right."""
        crop_from_units = mirror(self.size) @ self.crop_from_units @ mirror((1, 1))
        return replace(self, planes=self.planes[..., ::-1], crop_from_units=crop_from_units, mirrored=not self.mirrored)

    def shrunk(self, side: int) -> Thumbnail:
        if side == self.planes.shape[-1]:
            return self
        return replace(self, planes=np.stack([resize(plane, (side, side)) for plane in self.planes]))

    def level(self, side: float, *, colour: bool = False) -> Array:
        """The planes, halved as often as possible while a view of `side` pixels stays sharp. Grey stays grey."""
        step = reduction(own := self.planes.shape[-1], side)
        if (step, colour) not in self._levels:
            planes = self.planes
            if not colour and len(planes) == 4:
                planes = np.stack([np.tensordot(np.array(LUMA, np.float32), planes[:3], 1), planes[3]])
            if step > 1:
                tall = resize(planes.reshape(-1, own), (own // step, len(planes) * own // step))
                planes = tall.reshape(len(planes), own // step, -1)
            self._levels[step, colour] = np.ascontiguousarray(planes)
        return self._levels[step, colour]

    def in_pixels(self, pose: Matrix) -> Transform:
        """The map from the base to the crop's pixels."""
        return self.crop_from_units @ Transform(pose[:2])


def reduction(own: int, side: float) -> int:
    """By what power of two a square of `own` pixels can be reduced for a view of `side` pixels across it."""
    step = 1
    while own / (2 * step) >= _OVERSAMPLING * side:
        step *= 2
    return step


def make_thumbnail(picture: Picture, side: int, *, colour: bool, ignored: Mask | None = None) -> Thumbnail:
    """Shrink a picture into the middle of a square. Pixels that are hidden or ignored have no effect."""
    size = picture.metadata.full_size or picture.size
    width, height = fitted_within(size, side)
    light, seen = picture.light(), usable(picture, ignored)
    if not colour:
        light = to_grey(light)[..., None]
    if seen is None:
        small, share = resize(light, (width, height)).astype(np.float32), np.ones((height, width), np.float32)
    else:
        share = resize(seen.astype(np.float32), (width, height))
        small = _filled(resize((light * seen[..., None]).astype(np.float32), (width, height)), share)
    levels = np.sort(small[::2, ::2], axis=None)
    low, high = levels[int(_CLIPPED * len(levels))], levels[-1 - int(_CLIPPED * len(levels))]
    if low == high:  # The subject is smaller than the clipped share, on a background without noise.
        low, high = small.min(), small.max()
    blank = bool(high - low <= 1e-5 * abs(high))
    small = np.zeros_like(small) if blank else ((small - low) / (high - low)).clip(0, 1)

    left, top = (side - width) // 2, (side - height) // 2
    padded = cv2.copyMakeBorder(small, top, side - height - top, left, side - width - left, cv2.BORDER_REPLICATE)
    planes = np.zeros((small.shape[2] + 1, side, side), np.float32)
    planes[:-1] = np.atleast_3d(padded).transpose(2, 0, 1)
    planes[-1, top : top + height, left : left + width] = share
    return Thumbnail(planes, size, _crop_from_units(size, side), blank)


@lru_cache(maxsize=64)
def _crop_from_units(size: Size, side: int) -> Transform:
    width, height = fitted_within(size, side)
    from_square = Transform.translation(-((side - width) // 2), -((side - height) // 2))
    return Transform.resizing((width, height), size) @ from_square @ pixels_from_units((side, side))


def _filled(weighted: NDArray[np.float32], share: NDArray[np.float32]) -> NDArray[np.float32]:
    """Undo the weighting by `share`, and fill holes smoothly, so that a mask's outline leaves no edge.

    This does not use `filters.filled`, because the PyTorch module must do the same with matrix products.
    """
    filled = np.zeros_like(weighted)
    for sigma in (len(share) / 2, 12, 4, 1.5, 0):
        total, weight = (cv2.GaussianBlur(a, (0, 0), sigma) if sigma else a for a in (weighted, share))
        weight = weight[..., None]
        filled = np.where(weight > 0.01, np.atleast_3d(total) / np.maximum(weight, 0.01), filled)
    return filled


@dataclass(frozen=True)
class Thumbnails:
    """A batch of thumbnails of one size, and the limits on their poses."""

    each: Sequence[Thumbnail]
    limits: PoseLimits = field(default_factory=PoseLimits)

    def __len__(self) -> int:
        return len(self.each)

    def __getitem__(self, which: Array | slice) -> Thumbnails:
        return Thumbnails([self.each[index] for index in np.arange(len(self))[which]], self.limits[which])

    def within(self, limits: PoseLimits) -> Thumbnails:
        return replace(self, limits=limits)

    def upright(self) -> Matrix:
        """An identity pose for each."""
        return np.tile(np.eye(3), (len(self), 1, 1))

    def view(self, poses: Matrix, side: int, reach: float = 1.0, *, colour: bool = False) -> Array:
        """Warp the thumbnails by their poses to planes (N, C + 1, side, side) that show the base out to `reach`."""
        levels = [thumbnail.level(side / reach, colour=colour) for thumbnail in self.each]
        views = np.empty((len(self), 4 if colour else 2, side, side), np.float32)
        matrices = in_pixels(poses * [reach, reach, 1], levels[0].shape[-1], side)
        size, flags = (side, side), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        for planes, matrix, view in zip(levels, matrices, views, strict=True):
            for channel, plane in enumerate(planes[:-1]):
                cv2.warpAffine(plane, matrix, size, view[channel], flags, cv2.BORDER_REPLICATE)
            view[len(planes) - 1 : -1] = view[0]
            cv2.warpAffine(planes[-1], matrix, size, view[-1], flags)
        return views

    def windowed(self, through: Matrix, *, colour: bool) -> Thumbnails:
        """Warped copies that fade to their mean colour outside a disc, so that the image's edge cannot be seen."""
        side = self.each[0].planes.shape[-1]
        views = self.view(through, side, colour=colour)
        for view in views:
            light, window = view[:-1], view[-1:]
            window *= disc(side)
            background = (light * window).sum((1, 2), keepdims=True) / max(window.sum(), np.float32(1e-6))
            light[:] = background + (light - background) * window
        return replace(self, each=[replace(each, planes=view) for each, view in zip(self.each, views, strict=True)])


def limited(
    thumbnails: Sequence[Thumbnail], family: PoseFamily, median_side: float, angles: AngleRange | None
) -> Thumbnails:
    """A batch with its limits. `median_side` is the longer side of the median image, which has a zoom of 1."""
    zooms = np.array([median_side / max(each.size) for each in thumbnails]) if family == "rigid" else None
    return Thumbnails(thumbnails, PoseLimits(family, zooms, angles))
