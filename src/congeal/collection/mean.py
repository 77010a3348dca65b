"""A group's mean image, by which `find` looks for its subject in a scene."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from congeal.collection.estimator import Packed
from congeal.geometry.arrays import Mask
from congeal.geometry.transform import Transform
from congeal.geometry.warp import warp
from congeal.image.filters import Plane


class Placed(NamedTuple):
    """An image's brightness, which of its pixels are valid, and where the base lies in it."""

    grey: Plane
    valid: Mask | None
    from_base: Transform


@dataclass(frozen=True)
class MeanImage:
    """A mean image, the region that matters in it, and its transform from the base. NaN where few inputs cover it."""

    levels: Plane
    region: Mask
    from_base: Transform

    @classmethod
    def of(cls, images: Iterable[Placed], region: Mask, from_base: Transform) -> MeanImage:
        """Average the aligned images, each normalised to mean 0 and standard deviation 1."""
        size, count = (region.shape[1], region.shape[0]), 0
        total, counts = np.zeros((2, *region.shape), np.float32)
        for image in images:
            grey = image.grey if image.valid is None else np.where(image.valid, image.grey, np.float32(np.nan))
            warped, shown = warp(grey[..., None], from_base @ image.from_base.inverse(), size)
            mean, spread = (value.item() for value in cv2.meanStdDev(warped, mask=(shown & region).view(np.uint8)))
            total += np.where(shown, (warped[..., 0] - mean) / max(spread, 1e-6 * abs(mean), 1e-30), 0)
            counts += shown
            count += 1
        levels = np.where(2 * counts > count, total / np.maximum(counts, 1), np.nan)
        return cls(levels.clip(-1e4, 1e4).astype(np.float16), region, from_base)

    @property
    def shown(self) -> Mask:
        return np.isfinite(self.levels)

    def pack(self) -> Packed:
        arrays = {"levels": self.levels, "region": np.packbits(self.region, axis=1)}
        return Packed({"from_base": self.from_base.matrix.tolist()}, arrays)

    @classmethod
    def unpack(cls, packed: Packed) -> MeanImage:
        settings, arrays = packed
        region = np.unpackbits(arrays["region"], axis=1, count=arrays["levels"].shape[1]).astype(bool)
        return cls(arrays["levels"], region, Transform(settings["from_base"]))
