"""The size and a picture of a record's deformation."""

from functools import lru_cache

import cv2
import numpy as np

from congeal.errors import ImageError
from congeal.geometry.arrays import Pixels, Size
from congeal.geometry.fields import displacement
from congeal.geometry.transform import Transform, fitted_within, global_part
from congeal.geometry.volume import planar_part
from congeal.io.results.records import Record
from congeal.report.previews import Preview, in_colour, size_of

_LINES, _POINTS = 16, 120  # Along the longer side, and along a line.
_VISIBLE = 0.01  # Of the longer side. A smaller deformation is drawn enlarged.
_ENLARGEMENTS = (1, 3, 10, 30, 100)
_COLOUR = (255, 210, 0)
_SUBPIXEL_BITS = 4


def deformed_grid(record: Record, image: Preview) -> tuple[Preview, str] | None:
    """Draw the output's grid on a preview of the input, and describe the deformation. None without its field file."""
    assert record.mapping and record.size and record.input_size
    if (displacements := _displacements(record)) is None:
        return None
    small, matrix = fitted_within(record.size, _POINTS), global_part(record.mapping)
    to_small, lengths = _to_small(record.size), _lengths(record, displacements)
    usual, largest = float(np.median(lengths)), float(lengths.max())
    times = next((each for each in _ENLARGEMENTS if largest * each >= _VISIBLE * max(record.size)), 1)
    points = np.indices(small[::-1])[::-1].transpose(1, 2, 0) + times * displacements
    on_preview = Transform.resizing(record.input_size, size_of(image)) @ matrix.inverse() @ to_small.inverse()
    placed = (on_preview.apply(points).clip(-1e4, 1e4) * 2**_SUBPIXEL_BITS).round().astype(np.int32)
    step = _POINTS // _LINES
    lines = [np.ascontiguousarray(line) for each in (placed, placed.swapaxes(0, 1)) for line in each[step // 2 :: step]]
    drawn = cv2.polylines(in_colour(image), lines, False, _COLOUR, 1, cv2.LINE_AA, _SUBPIXEL_BITS)
    enlarged = f", drawn {times} times as large" * (times > 1)
    return np.asarray(drawn, np.uint8), f"Typically {usual:.2f} px, and up to {largest:.2f} px{enlarged}"


def largest_deformation(record: Record) -> float | None:
    """The furthest that a record's field moves any place, in output pixels. None without its field file."""
    return None if (displacements := _displacements(record)) is None else float(_lengths(record, displacements).max())


def _displacements(record: Record) -> Pixels | None:
    """What the field adds to the matrix, on a reduced copy of the output whose outermost pixels lie on its edges."""
    assert record.mapping and record.size
    to_small = _to_small(record.size)
    rest = to_small @ planar_part(record.mapping) @ global_part(record.mapping).inverse() @ to_small.inverse()
    try:
        return displacement(rest, fitted_within(record.size, _POINTS))
    except ImageError:
        return None


def _lengths(record: Record, displacements: Pixels) -> Pixels:
    assert record.size
    across, down, _ = np.diag(_to_small(record.size).matrix).tolist()
    return cv2.magnitude(displacements[..., 0] / across, displacements[..., 1] / down)


@lru_cache(8)
def _to_small(size: Size) -> Transform:
    scales = np.maximum(np.subtract(fitted_within(size, _POINTS), 1), 1) / np.maximum(np.subtract(size, 1), 1)
    return Transform(np.diag([*scales, 1]))
