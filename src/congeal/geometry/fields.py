"""Any mapping as dense arrays, on the output's pixels."""

import numpy as np
from numpy.typing import NDArray

from congeal.geometry.arrays import Size
from congeal.geometry.mapping import Mapping

_STRIP_PIXELS = 2**18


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
