"""Background subtraction for a fixed camera. Without it, the background would outweigh a small subject."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from congeal.collection.features.thumbnails import Thumbnail, make_thumbnail
from congeal.errors import AlignmentError, ImageError
from congeal.geometry.arrays import Mask, Size
from congeal.geometry.transform import Transform, fitted_within
from congeal.geometry.warp import resize
from congeal.image.masks import usable
from congeal.image.picture import Picture

Grey = NDArray[np.float32]

FRAME_SIDE = 1024  # Frames are reduced to at most this many pixels along the longer side.
BACKGROUND_FRAMES = 48  # For the median, which shows the background wherever the subject is in under half of them.

_MARGIN = 1.35  # A crop's half-width, in units of the subject's median radius.
_SUBJECT = 0.3  # The subject is what differs from the background by this share of its peak.
_DARK = 0.2  # Of the mean brightness. Under it, a contrast would be mostly noise.
_LIGHT_SAMPLE = 5  # The light is fitted to every fifth row and column.


@dataclass(frozen=True)
class Background:
    """What a fixed camera sees when the subject is not there."""

    median: Grey  # At most FRAME_SIDE pixels wide.
    size: Size  # Of the camera's frames.
    crop: int  # The side of the square that is cut around the subject, in the median's pixels.

    @classmethod
    def of(cls, frames: Sequence[Grey], size: Size, ignored: Mask | None) -> Background:
        """Estimate the background from frames that `frame_of` prepared."""
        background = cls(np.median(frames, axis=0), size, 0)
        seen = usable(Picture(background.median[..., None]), ignored)
        reaches = [reach for frame in frames if (reach := _subject(background._difference(frame, seen))[1])]
        if 2 * len(reaches) < len(frames):
            raise AlignmentError("nothing moves in most of these frames; leave out --fixed-camera")
        return replace(background, crop=max(16, round(2 * _MARGIN * float(np.median(reaches)))))

    def thumbnail(self, picture: Picture, side: int, *, colour: bool, ignored: Mask | None) -> Thumbnail:
        """A thumbnail of the picture's difference from the background, around the subject."""
        frame = frame_of(picture, self.size)
        seen = usable(picture, ignored)
        seen = None if seen is None else resize(seen.astype(np.float32), frame.shape[::-1]) > 0.99
        difference = self._difference(frame, seen)
        left, top = np.round(_subject(difference)[0] - (self.crop - 1) / 2)
        from_crop = Transform.translation(left, top)
        crop = from_crop.inverse().warp(difference, (self.crop, self.crop), interpolation="nearest")
        thumbnail = make_thumbnail(Picture(crop[..., None]), side, colour=colour)
        image_from_crop = Transform.resizing(frame.shape[::-1], self.size) @ from_crop
        x, y = image_from_crop.apply((-0.5, -0.5)) + 0.5
        crop_from_units = Transform.translation(-x, -y) @ image_from_crop @ thumbnail.crop_from_units
        extent = round(self.crop * image_from_crop.zoom)
        return replace(thumbnail, size=(extent, extent), crop_from_units=crop_from_units, origin=(x, y))

    def _difference(self, frame: Grey, seen: Mask | None) -> Grey:
        """The frame minus the background, after a robust fit of the background's gain and offset."""
        background_levels, levels = (each[::_LIGHT_SAMPLE, ::_LIGHT_SAMPLE].ravel() for each in (self.median, frame))
        known = np.stack([background_levels, np.ones_like(background_levels)], axis=1)
        residuals = (
            np.zeros_like(background_levels) if seen is None else 1.0 - seen[::_LIGHT_SAMPLE, ::_LIGHT_SAMPLE].ravel()
        )
        for _ in range(3):
            agreeing = residuals <= np.quantile(residuals, 0.7)
            light = np.linalg.lstsq(known[agreeing], levels[agreeing])[0]
            residuals = np.abs(known @ light - levels)
        lit = light[0] * self.median + light[1]
        # Use relative contrast, or a dark subject would fade wherever the background is dark too.
        difference = (frame - lit) / (np.abs(frame) + np.abs(lit) + _DARK)
        difference[np.abs(difference) < 1e-4] = 0  # Rounding error, which normalisation would amplify.
        return difference if seen is None else difference * seen


def frame_of(picture: Picture, size: Size) -> Grey:
    """A frame's brightness, at a mean of 1, reduced to at most FRAME_SIDE pixels."""
    if (own := picture.metadata.full_size or picture.size) != size:
        raise ImageError(
            f"it is {own[0]}x{own[1]}, and the fixed camera's frames are {size[0]}x{size[1]}", "size_mismatch"
        )
    frame = resize(picture.grey(), fitted_within(size, min(FRAME_SIDE, max(size))))
    return (frame / max(np.abs(frame).mean(), 1e-30)).astype(np.float32, copy=False)


def _subject(difference: Grey) -> tuple[NDArray[np.float64], float]:
    """The centre and radius of the strongest blob in a difference image. The radius is 0 if there is none."""
    strength = cv2.GaussianBlur(np.abs(difference), (0, 0), max(difference.shape) / 250)
    floor = float(np.median(strength[::_LIGHT_SAMPLE, ::_LIGHT_SAMPLE]))
    blobs = strength > floor + _SUBJECT * (strength.max() - floor)
    if not blobs.any():
        return np.zeros(2), 0.0
    labels = cv2.connectedComponents(blobs.view(np.uint8))[1][blobs]
    points = np.argwhere(blobs)[labels == np.bincount(labels, strength[blobs] ** 2).argmax(), ::-1]
    return points.mean(0), float(np.linalg.norm(points - points.mean(0), axis=1).max())
