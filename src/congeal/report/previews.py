"""Small 8-bit pictures for a page."""

import base64
from collections.abc import Iterable, Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from congeal.errors import ImageError
from congeal.geometry.arrays import Mask, Size
from congeal.geometry.mapping import Mapping
from congeal.geometry.transform import Transform, fitted_within
from congeal.geometry.warp import coverage, resize, warp
from congeal.imaging.picture import Picture
from congeal.io.microscopy.formats import read_overview
from congeal.io.results.records import Record
from congeal.parallel import in_parallel

Preview = NDArray[np.uint8]
"""RGB, (H, W, 3)."""

SIDE, CARD_SIDE = 400, 220
_SATURATED = 0.2  # Percent at each end, when levels have to be stretched to 8 bits.


def preview(picture: Picture, side: int = SIDE) -> Preview:
    """Deep and floating-point pixels are stretched to be seen. Transparent ones are grey."""
    size = fitted_within(picture.size, min(side, max(picture.size)))
    small = resize(picture.light(), size).astype(np.float32)
    if picture.pixels.dtype != np.uint8:
        shown = small[::3, ::3][small[::3, ::3] != 0]  # Zero is the usual fill, and says nothing about the levels.
        low, high = np.percentile(shown, (_SATURATED, 100 - _SATURATED)) if shown.size else (0, 1)
        small = np.where(small != 0, (small - low) * (255 / max(high - low, 1e-30)), 0)
    if (visible := picture.visible()) is not None:
        small = 128 + (small - 128) * resize(visible.astype(np.float32), size)[..., None]
    return np.broadcast_to(small.clip(0, 255).round(), (*small.shape[:2], 3)).astype(np.uint8)


def read_previews(paths: Iterable[Path], side: int = SIDE) -> dict[Path, Preview]:
    """Previews of those files that can be read."""

    def read(path: Path) -> tuple[Path, Preview | None]:
        try:
            return path, preview(read_overview(path, side), side)
        except ImageError:
            return path, None

    return {path: image for path, image in in_parallel(read, dict.fromkeys(paths)) if image is not None}


def mean_of(previews: Sequence[Preview], shown: Sequence[Mask] | None = None) -> Preview | None:
    """The mean of previews, centred and scaled to one longer side, each counted only where it is `shown`."""
    if not previews:
        return None
    side = max(max(image.shape[:2]) for image in previews)
    total, weight = np.zeros((side, side, 3), np.float32), np.zeros((side, side, 1), np.float32)
    for index, image in enumerate(previews):
        width, height = size = fitted_within(size_of(image), side)
        top, left = (side - height) // 2, (side - width) // 2
        counts = 1 if shown is None else resize(shown[index].astype(np.float32), size)[..., None]
        total[top : top + height, left : left + width] += resize(image, size) * counts
        weight[top : top + height, left : left + width] += counts
    return (total / weight.clip(min=1e-6))[weight.any(axis=(1, 2))][:, weight.any(axis=(0, 2))].astype(np.uint8)


def laid(image: Preview, record: Record, size: Size) -> Preview:
    """A preview of an ok record's input, moved as a preview of its output, of `size`, would show it."""
    return warp(image, _between_previews(record, size_of(image), size), size, "linear")[0]


def covered(record: Record, size: Size) -> Mask:
    """Where such a preview shows the input and no fill."""
    shown = coverage((SIDE, SIDE), _between_previews(record, (SIDE, SIDE), size), size)
    return cv2.erode(shown.view(np.uint8), np.ones((3, 3), np.uint8)) > 0


def size_of(image: Preview) -> Size:
    return image.shape[1], image.shape[0]


def data_url(image: Preview | None, side: int = SIDE) -> str | None:
    """A JPEG for an `src` attribute."""
    if image is None:
        return None
    if max(image.shape[:2]) > side:
        image = resize(image, fitted_within(size_of(image), side))
    jpeg = cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 85])[1]
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.tobytes()).decode()


def _between_previews(record: Record, source: Size, target: Size) -> Mapping:
    assert record.mapping and record.size and record.input_size
    return Transform.resizing(record.size, target) @ record.mapping @ Transform.resizing(source, record.input_size)
