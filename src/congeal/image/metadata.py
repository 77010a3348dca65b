"""What a file holds besides its pixels, kept true while the pixels are moved."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from congeal.geometry.arrays import Size
from congeal.geometry.mapping import Mapping
from congeal.image.description import Description

_SAME_SPACING = 0.001  # A smaller change of the pixel size is within the error of a registration, and is not recorded.


class Resolution(NamedTuple):
    """Pixels per unit along x and y."""

    x: float
    y: float
    unit: int = 2  # As in TIFF: 2 for an inch, 3 for a centimetre, and 1 for none or one that the description names.


@dataclass(frozen=True)
class TiffLayout:
    """How a TIFF's pages are arranged, and what it says about them."""

    axes: str = ""  # Of the pages, such as "ZC". They are outside each page's own Y, X and samples.
    shape: tuple[int, ...] = ()
    dialect: str = "plain"  # Or "imagej", "ome", or "shaped" for tifffile's own.
    descriptions: tuple[bytes, ...] = ()  # As stored. One for each page if they differ, and otherwise the first.
    extras: dict[str, Any] = field(default_factory=dict)  # ImageJ's labels and LUTs, or the keys of a shaped file.
    order: tuple[int, ...] = ()  # The pages' numbers in the order of the file, if that is not 0, 1, 2.
    photometric: int = 1
    colormap: Any = None
    description: Description = field(default_factory=Description)


@dataclass(frozen=True)
class Metadata:
    """What a file holds besides the pixels that were read."""

    format: str = "PNG"  # Pillow's name for it.
    icc: bytes | None = None
    exif: bytes | None = None  # Without its orientation, which reading has applied.
    pages: int = 1  # Over 1 if only the first was read.
    palette: bytes | None = None  # RGB triples, when the pixels are indices into them.
    nodata: float | None = None  # The value that marks pixels without a measurement, as in GDAL.
    full_size: Size | None = None  # The file's own, when it was decoded smaller.
    resolution: Resolution | None = None  # The file's own. `spacing` gives what has become of it.
    maximum: int | None = None  # The value of white in a PGM or PPM.
    labels: bool = False  # The values are those stored. Otherwise `maximum` has been stretched to the type's own.
    inverted: bool = False  # The file stores white as zero, and reading has reversed that.
    tiff: TiffLayout | None = None
    stripped: bool = False  # Write no EXIF and no descriptions, apart from the axes and the calibration.
    steps: tuple[tuple[float, float], ...] = ((1.0, 0.0), (0.0, 1.0))  # One pixel right and down, in the file's pixels.

    def spacing(self, x: float, y: float) -> tuple[float, float]:
        """The width and height that a pixel has now, if in the file they were `x` and `y`."""
        lengths = (math.hypot(right * x, down * y) for right, down in self.steps)
        across, down = (next((old for old in (x, y) if abs(new - old) <= _SAME_SPACING * old), new) for new in lengths)
        return across, down

    def current_resolution(self) -> Resolution | None:
        if (stored := self.resolution) is None:
            return None
        width, height = self.spacing(1 / stored.x, 1 / stored.y)
        return Resolution(round(1 / width, 9), round(1 / height, 9), stored.unit)

    def transposed(self) -> Metadata:
        return replace(self, steps=self.steps[::-1])

    def moved(self, mapping: Mapping, size: Size) -> Metadata:
        """After a warp onto a canvas of `size`. A homography's pixel size is that at the canvas's centre."""
        if self.resolution is None and self.exif is None and self.tiff is None:
            return self
        centre, *neighbours = mapping.inverse().apply(np.divide(size, 2) + np.array([[0, 0], [1, 0], [0, 1]]))
        return replace(self, steps=tuple(map(tuple, ((neighbours - centre) @ self.steps).tolist())))
