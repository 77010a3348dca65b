"""What a file holds besides its pixels, kept up to date when the pixels are moved."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from congeal.geometry.arrays import Size
from congeal.geometry.mapping import Mapping
from congeal.image.placement import Placement

SAME_SPACING = 0.001  # A smaller change of the pixel size is within the error of a registration, and is not recorded.


class Resolution(NamedTuple):
    """Pixels per unit along x and y."""

    x: float
    y: float
    unit: int = 2  # As in TIFF: 2 for an inch, 3 for a centimetre, and 1 for none or one that the description names.


class Extra(NamedTuple):
    """Something in a file that only some formats of output keep, or none. The run names it if it is lost."""

    name: str
    kept_by: tuple[str, ...] = ()


@dataclass(frozen=True)
class Metadata:
    """What a file holds besides its pixels, their axes and their calibration."""

    format: str = "PNG"  # Its name in `io/formats/table.py`.
    native: Any = None  # Whatever else the format's reader passes on to the writer of the same format.
    icc: bytes | None = None
    exif: bytes | None = None  # Without its orientation, which reading has applied.
    images: int = 1  # Over 1 if the file holds further images that were not read.
    spans_files: bool = False  # The file holds only some planes of an image, and other files hold the rest.
    palette: bytes | None = None  # RGB triples, when the pixels are indices into them.
    nodata: float | None = None  # The value that marks pixels without a measurement, as in GDAL.
    full_size: Size | None = None  # The file's own size, when it was decoded smaller.
    resolution: Resolution | None = None  # The file's own. `current_resolution` gives what has become of it.
    maximum: int | None = None  # The value of white in a PGM or PPM. Reading has stretched it to the type's own.
    labels: bool = False  # The values are labels: they are those stored, and are never blended.
    inverted: bool = False  # The file stores white as zero, and reading has reversed that.
    lossy: bool = False  # The tiles of a slide are stored with JPEG or the like.
    xmp: bytes | None = None
    placement: Placement | None = None
    aspect: float | None = None  # A pixel's height over its width, from a file that gives no size for it.
    gdal_xml: bytes | None = None  # GDAL's sidecar file, with the bands' names and value scales.
    extras: tuple[Extra, ...] = ()
    private: bool = False  # It holds a GPS position or a serial number.
    regridded: bool = False  # It has another volume's voxel size. Only its description's calibration is true.
    steps: tuple[tuple[float, float], ...] = ((1.0, 0.0), (0.0, 1.0))  # One pixel right and down, in the file's pixels.

    def spacing(self, x: float, y: float) -> tuple[float, float]:
        """The width and height that a pixel has now, if in the file they were `x` and `y`."""
        lengths = (math.hypot(right * x, down * y) for right, down in self.steps)
        across, down = (next((old for old in (x, y) if abs(new - old) <= SAME_SPACING * old), new) for new in lengths)
        return across, down

    def current_resolution(self) -> Resolution | None:
        if (stored := self.resolution) is None:
            return None
        width, height = self.spacing(1 / stored.x, 1 / stored.y)
        return Resolution(round(1 / width, 9), round(1 / height, 9), stored.unit)

    @property
    def is_rescaled(self) -> bool:
        """Whether a pixel's size has changed since the file was read."""
        return self.spacing(1, 1) != (1, 1)

    def holding(self, name: str, *kept_by: str, present: object = True) -> Metadata:
        """With one more extra, if it is `present`."""
        return replace(self, extras=(*self.extras, Extra(name, kept_by))) if present else self

    def transposed(self) -> Metadata:
        return replace(self, steps=self.steps[::-1])

    def moved(self, mapping: Mapping, size: Size) -> Metadata:
        """After a warp onto a canvas of `size`. A homography's pixel size is that at the canvas's centre."""
        centre, *neighbours = mapping.inverse().apply(np.divide(size, 2) + np.array([[0, 0], [1, 0], [0, 1]]))
        return replace(self, steps=tuple(map(tuple, ((neighbours - centre) @ self.steps).tolist())))
