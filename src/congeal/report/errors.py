"""A run's errors in words, and a record's on its picture."""

from dataclasses import replace

import cv2
import numpy as np

from congeal.geometry.error_map import ErrorMap
from congeal.geometry.transform import Transform, global_part
from congeal.image.picture import Picture
from congeal.io.results.records import Record
from congeal.report.previews import Levels
from congeal.report.scenes import FAINTEST_TINT, FULL_TINT, Layer, LazyPicture, Scene, Shape

_FAINTEST, _FULL = 0.5, 8.0  # Pixels of error.
_ENLARGED = 8
LEGEND = (
    f"Red shows where the error may be over {_FAINTEST:g} px, and is strongest from {_FULL:g} px. "
    "An outline marks a part that does not match."
)


def with_errors(scene: Scene | None, record: Record) -> Scene | None:
    """A scene that is tinted by the record's error, and has its unmatched regions outlined."""
    if scene is None or record.errors is None:
        return scene
    shapes = [
        Shape(np.array(each.outline, float), str(each.id), f"does not match · area {each.area:,} px²")
        for each in record.unmatched
    ]
    return replace(scene, shapes=shapes, tint=_tint(record, record.errors))


def _tint(record: Record, errors: ErrorMap) -> Layer | None:
    """None if the error is too small to be shown anywhere."""
    if (error := errors.places().error).max() <= _FAINTEST:
        return None
    assert record.mapping and record.input_size and record.size
    if error.size == 1:
        errors = replace(errors, to_grid=Transform.resizing(record.size, (1, 1)))
    size = (_ENLARGED * error.shape[1], _ENLARGED * error.shape[0])
    to_canvas = errors.to_grid.inverse() @ Transform.resizing(size, (error.shape[1], error.shape[0]))
    from_input, shown = to_canvas.inverse() @ global_part(record.mapping), record.input_size

    def read(_: int) -> Picture:
        shares = np.log2(np.maximum(error, 1e-3) / _FAINTEST) / np.log2(_FULL / _FAINTEST)
        grey = cv2.resize((FAINTEST_TINT + (FULL_TINT - FAINTEST_TINT) * shares).clip(0, FULL_TINT), size)
        x, y = from_input.sampling_grid(np.arange(size[0]), np.arange(size[1]))
        inside = (x > -1) & (x < shown[0]) & (y > -1) & (y < shown[1])
        return Picture((grey * inside).astype(np.uint8)[..., None])

    key = "error", record.file, record.series, record.frame
    return Layer(LazyPicture(key, read, levels=Levels()), size, to_canvas)
