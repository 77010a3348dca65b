"""One plane of an image, in memory."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from congeal.geometry.arrays import Colour, Mask, Pixels, Size
from congeal.geometry.mapping import Mapping
from congeal.geometry.resampling import NoData
from congeal.geometry.warp import Fill, Interpolation, cast, resize, warp
from congeal.image.metadata import Metadata


@dataclass(frozen=True)
class Picture:
    """Upright pixels (H, W, C). With `alpha`, the last channel is opacity."""

    pixels: Pixels
    colour: Colour = "grey"
    alpha: bool = False
    metadata: Metadata = field(default_factory=Metadata)

    @property
    def size(self) -> Size:
        return self.pixels.shape[1], self.pixels.shape[0]

    @property
    def nodata(self) -> NoData:
        return NoData(self.metadata.nodata, by_band=self.colour == "channels")

    def sample(self, number: int) -> Picture:
        """One of the channels, with the transparency of the whole."""
        pixels = self.pixels[..., [number, -1] if self.alpha else [number]]
        return Picture(pixels, "grey", self.alpha, Metadata(nodata=self.metadata.nodata))

    def visible(self) -> Mask | None:
        """The pixels that are neither transparent, NaN nor no-data, or None when all are."""
        seen = self.pixels[..., -1] > 0 if self.alpha else None
        if self.pixels.dtype.kind == "f":
            finite = np.asarray(np.isfinite(self.pixels).all(axis=2))
            seen = finite if seen is None else seen & finite
        if (missing := self._missing()) is not None:
            seen = np.asarray(~missing.any(axis=2) & (True if seen is None else seen))
        return None if seen is None or seen.all() else seen

    def light(self) -> Pixels:
        """Grey (H, W, 1) or RGB (H, W, 3) on the pixels' own scale, in a type that OpenCV takes."""
        values = self.pixels[..., :-1] if self.alpha else self.pixels
        if (missing := self._missing()) is not None:
            values = np.where(missing[..., : values.shape[2]], values.dtype.type(0), values)
        if values.dtype not in (np.uint8, np.uint16):
            values = np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)
        if self.colour == "cmyk":
            full = np.float32(full_scale(self.pixels))
            return (full - values[..., :3]) * (1 - values[..., 3:] / full)
        if self.colour == "channels":
            return values.mean(axis=2, dtype=np.float32, keepdims=True)
        return values

    def masked_grey(self) -> NDArray[np.float32]:
        """Brightness (H, W), and NaN where a pixel is not visible."""
        return self.grey() if (seen := self.visible()) is None else np.where(seen, self.grey(), np.float32("nan"))

    def grey(self) -> NDArray[np.float32]:
        """Brightness (H, W) on the pixels' own scale."""
        return to_grey(self.light()).astype(np.float32, copy=False)

    def warped(
        self, mapping: Mapping, size: Size, interpolation: Interpolation = "cubic", fill: Fill = 0
    ) -> tuple[Picture, Mask]:
        """This picture moved onto a canvas for an estimator, and where it is valid. A hole grows by the filter."""
        if (missing := self._missing()) is None:
            pixels, valid = warp(self.pixels, mapping, size, interpolation, fill, alpha=self.alpha)
            return replace(self, pixels=pixels), valid
        moved, valid = warp(self._with_nan(missing), mapping, size, interpolation, fill, alpha=self.alpha)
        return self._without_nan(moved), valid

    def resized(self, size: Size) -> Picture:
        """This picture stretched edge to edge, by averaging if it shrinks. No-data is never blended with data."""
        if (missing := self._missing()) is not None:
            return self._without_nan(resize(self._with_nan(missing), size))
        native = self.pixels if self.pixels.dtype in (np.uint8, np.uint16) else self._as_floats()
        return replace(self, pixels=cast(resize(native, size), self.pixels.dtype))

    def blank(self, fill: float, size: Size | None = None) -> Picture:
        """A picture of the same kind that shows only the fill."""
        shape = (*(size or self.size)[::-1], self.pixels.shape[2])
        return replace(self, pixels=np.full(shape, cast(np.array([fill], float), self.pixels.dtype)[0]))

    def _as_floats(self) -> Pixels:
        return self.pixels.astype(np.result_type(self.pixels, np.float32), copy=False)

    def _with_nan(self, missing: Mask) -> Pixels:
        return np.where(missing, np.nan, self._as_floats())

    def _without_nan(self, values: Pixels) -> Picture:
        pixels = cast(np.where(np.isnan(values), self.metadata.nodata or 0, values), self.pixels.dtype)
        self.nodata.avoid(pixels, ~np.isnan(values))
        return replace(self, pixels=pixels)

    def _missing(self) -> Mask | None:
        """The values that are no-data, or None if there are none."""
        return None if self.metadata.nodata is None else self.nodata.holes(self.pixels, alpha=self.alpha)


def mean_picture(pictures: Iterable[Picture]) -> Picture:
    """The mean brightness, which is NaN where any picture has no data. A single picture stays as it is."""
    first = next(others := iter(pictures))
    total, count = None, 1
    for picture in others:
        total = first.masked_grey().copy() if total is None else total
        total += picture.masked_grey()
        count += 1
    return first if total is None else Picture(total[..., None] / np.float32(count))


def to_grey(light: Pixels) -> Pixels:
    """Brightness (H, W) of grey or RGB pixels."""
    return cv2.cvtColor(light, cv2.COLOR_RGB2GRAY) if light.shape[2] == 3 else light[..., 0]


def full_scale(pixels: Pixels) -> float:
    """The value of full ink or full opacity."""
    return float(np.iinfo(pixels.dtype).max) if pixels.dtype.kind in "iu" else 1.0


def stretched(pixels: Pixels, white: float, new_white: float) -> Pixels:
    """Whole numbers on another scale, in the same type."""
    return pixels if white == new_white else cast(pixels * (new_white / white), pixels.dtype)
