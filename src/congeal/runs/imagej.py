"""The coordinates of ImageJ's tables, which are in the measured image's unit and count from its origin."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from congeal.errors import ImageError, InputError
from congeal.geometry.arrays import Matrix
from congeal.geometry.transform import Transform
from congeal.image.lazy import Header, Image
from congeal.image.moved import Moved, Moves, Resampling
from congeal.io.formats.tiff.layout import TiffLayout
from congeal.io.reading import open_images
from congeal.io.results.layout import IMAGES
from congeal.io.results.records import Record
from congeal.runs.earlier import EarlierRun

_REMEDY = "to give pixels, name the columns x, y and frame, with frames counted from 0"


class ImageJUnits:
    """The maps from the pixels of a run's images to the numbers that ImageJ gives for them."""

    def __init__(self, run: Path, earlier: EarlierRun, *, clicked: bool) -> None:
        self._run, self._earlier, self._clicked = run, earlier, clicked
        self._opened: dict[Path, list[Image]] = {}

    def of_input(self, record: Record) -> Transform:
        return self._from_pixels(self._input(record).header)

    def of_output(self, record: Record) -> Transform:
        """If the run wrote no image, this is for the one that it would have written."""
        with suppress(ImageError):
            return self._from_pixels(self._open(self._run / IMAGES / (record.output or record.file), record).header)
        assert record.size is not None
        return self._from_pixels(Moved(self._input(record), Moves([record.mapping], record.size), Resampling()).header)

    def _input(self, record: Record) -> Image:
        path = self._earlier.path_of(record)
        try:
            return self._open(path, record)
        except ImageError as error:
            raise InputError(
                f"the table is ImageJ's, and its unit must be read from {path}: {error}; {_REMEDY}"
            ) from error

    def _open(self, path: Path, record: Record) -> Image:
        if path not in self._opened:
            self._opened = dict(
                [*list(self._opened.items())[-1:], (path, open_images(path))]
            )  # An input and its output.
        return self._opened[path][record.series or 0]

    def _from_pixels(self, header: Header) -> Transform:
        """ImageJ opens a TIFF in the TIFF's own unit, and Bio-Formats a microscope's file in micrometres."""
        metadata, (x, y, *_) = header.metadata, header.description.calibration
        dialect = metadata.native.dialect if isinstance(metadata.native, TiffLayout) else None
        step, origin, resolution = np.ones(2), np.zeros(2), metadata.current_resolution()
        if metadata.format == "TIFF" and dialect != "ome":
            if resolution is not None and (dialect == "imagej" or (resolution.unit != 1 and resolution.x != 72)):
                in_micrometres = dialect == "imagej" and b"unit=um" in b"".join(metadata.native.descriptions)
                step = (1e4 if in_micrometres and resolution.unit == 3 else 1) / np.array(resolution[:2])
            if dialect == "imagej" and metadata.placement is not None and metadata.placement.is_on_stage:
                origin = Transform(metadata.placement.matrix).inverse().apply([0, 0]) + 0.5
        elif x:
            step = np.array([x, y or x])
        return Transform(np.c_[np.diag(step), step * (0.5 * (not self._clicked) - origin)])


def require_inside(pixels: Matrix, record: Record, path: Path) -> None:
    """Refuse points that ImageJ cannot have measured on an image, as happens if its scale was removed first."""
    assert record.input_size is not None
    if ((pixels < -1) | (pixels > record.input_size)).any():
        raise InputError(
            f"{path} is ImageJ's, and in the unit of {record.file} some of its points lie outside that image; {_REMEDY}"
        )
