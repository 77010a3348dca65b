"""Any mapping as dense arrays, on the output's pixels."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from congeal.geometry.arrays import Size
from congeal.geometry.error_map import MEASURED, ErrorMap
from congeal.geometry.mapping import Mapping

_STRIP_PIXELS = 2**18

PixelSizes = tuple[float, float, float, float]
"""The width and the height of the input's pixels, and then of the output's, in one unit."""


class Strain(NamedTuple):
    """The Green-Lagrange strain of the input against the reference, as float32 arrays (H, W) on the output's pixels.

    It is (FᵀF - I) / 2, where F is the gradient of the map from the reference to the input. A rotation has no strain,
    and a stretch by 1% has about 0.01. All four arrays are NaN where nothing was measured.

    Examples:
        >>> photo = data.camera()
        >>> wider = congeal.Transform([[1.02, 0, 0], [0, 1, 0]]).warp(photo, (512, 512))
        >>> strain = congeal.register(photo, wider, transform="affine").strain
        >>> round(float(np.nanmedian(strain.xx)), 3)
        0.02
    """

    xx: NDArray[np.float32]
    """The normal strain along x."""
    yy: NDArray[np.float32]
    """The normal strain along y."""
    xy: NDArray[np.float32]
    """The shear strain. The engineering shear strain is twice this."""
    error: NDArray[np.float32]
    """A bound on the error of each of the three, which holds 95 times in 100."""


def displacement(mapping: Mapping, size: Size) -> NDArray[np.float32]:
    """(H, W, 2): what to add to an output pixel's (x, y) to reach its place in the input."""
    (width, height), columns = size, np.arange(size[0])
    field, step = np.empty((height, width, 2), np.float32), max(_STRIP_PIXELS // width, 1)
    for top in range(0, height, step):
        rows = np.arange(top, min(top + step, height))
        x, y = mapping.sampling_grid(columns, rows)
        field[rows, :, 0], field[rows, :, 1] = x - columns, y - rows[:, None]
    return field


def jacobian_determinant(field: NDArray[np.float32]) -> NDArray[np.float32]:
    """(H, W): the input's area that each output pixel covers, from a `displacement`."""
    (x_down, x_across), (y_down, y_across) = (np.gradient(field[..., axis]) for axis in (0, 1))
    return np.asarray((1 + x_across) * (1 + y_down) - x_down * y_across)


def strain(mapping: Mapping, input_size: Size, size: Size, errors: ErrorMap, sizes: PixelSizes | None) -> Strain:
    """The strain on an output of `size`, in real units."""
    field, known, (input_x, input_y, x, y) = displacement(mapping, size), errors.dense(size), sizes or (1, 1, 1, 1)
    (x_down, x_across), (y_down, y_across) = (np.gradient(field[..., axis]) for axis in (0, 1))
    a, b = (1 + x_across) * (input_x / x), x_down * (input_x / y)
    c, d = y_across * (input_y / x), (1 + y_down) * (input_y / y)
    xx, yy = a * a + c * c, b * b + d * d
    planes = np.array([(xx - 1) / 2, (yy - 1) / 2, (a * b + c * d) / 2, known.slope * np.maximum(xx, yy)], np.float32)
    measured = known.state & MEASURED > 0
    for axis, places in enumerate(np.indices(size[::-1], sparse=True)[::-1]):
        measured &= np.abs(field[..., axis] + places - (input_size[axis] - 1) / 2) <= input_size[axis] / 2
    planes[:, ~measured] = np.nan
    return Strain(*planes)
