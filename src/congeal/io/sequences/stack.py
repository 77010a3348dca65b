"""Multi-page, ImageJ and OME TIFF, read a page at a time."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import tifffile

from congeal.errors import ImageError
from congeal.geometry.arrays import Size
from congeal.image.description import ChannelChoice, channel_index
from congeal.image.picture import Picture
from congeal.image.volume import mean_picture
from congeal.io.images.damage import decoding
from congeal.io.images.reading import upright
from congeal.io.images.tiff import interpret, metadata_of, open_tiff_file, orientation_of
from congeal.io.images.tiff_layout import is_part, read_layout
from congeal.io.microscopy.axes import UNNAMED, unknown_axes_error

# Programs often label a time-lapse's only axis as depth or channel, so time is the first of these present.
_TIME_AXES = "TIQZC"


class Stack:
    """An open TIFF as time points, each of one or more pages. Threads may share it."""

    def __init__(self, path: Path, file: tifffile.TiffFile, *, labels: bool) -> None:
        if is_part(file) or len(file.series) > 1:
            raise ImageError(
                "it holds several separate images of unequal size, or spans several files; "
                "save the one sequence as a file of its own"
            )
        self.path, self._file, self._series, self._lock = path, file, file.series[0], threading.Lock()
        self._page = self._series.keyframe
        self._layout, self.labels = read_layout(file, all_pages=True), labels
        self._axes, self._shape = self._layout.axes, self._layout.shape
        metadata = metadata_of(self._page, self._layout, labels=labels)
        self._page_metadata = replace(metadata, tiff=None)
        self._orientation = orientation_of(self._page)
        time = next((self._axes.index(axis) for axis in _TIME_AXES if axis in self._axes), 0)
        numbers = np.arange(math.prod(self._shape)).reshape(self._shape or 1)
        self._pages_by_time = np.moveaxis(numbers, time, 0)
        self._axes_in_time = self._axes[:time] + self._axes[time + 1 :]
        self._times = np.indices(numbers.shape)[time].ravel()
        self.depth = self._shape[self._axes.index("Z")] if "Z" in self._axes_in_time else 1
        self.calibration = self._layout.description.calibration
        first = self.page(0)
        self.size: Size = first.size
        self.metadata = replace(first.metadata, tiff=metadata.tiff)

    def __len__(self) -> int:
        return len(self._pages_by_time)

    def page(self, number: int) -> Picture:
        with decoding(self.path), self._lock:
            if (offset := self._series.dataoffset) is None:
                stored = self._series.asarray(key=number).reshape(self._page.shape)
            else:  # Past 4 GB, ImageJ lists only the first page and lays the rest after it.
                self._file.filehandle.seek(offset + number * self._page.nbytes)
                dtype = self._file.byteorder + np.dtype(self._page.dtype).char
                stored = self._file.filehandle.read_array(dtype, self._page.size).reshape(self._page.shape)
            picture = interpret(stored, self._page, labels=self.labels)
        return upright(replace(picture, metadata=self._page_metadata), self._orientation)

    def frame(self, time: int, channel: ChannelChoice = None, z: int | None = None) -> Picture:
        """A time point to look at: one channel or all, and one plane or all, averaged."""
        numbers, axes = self._pages_by_time[time], self._axes_in_time
        if z is not None and "Z" in axes:
            numbers, axes = numbers.take(z, axes.index("Z")), axes.replace("Z", "")
        if channel is not None and "C" in axes:
            names = self._layout.description.names(numbers.shape[axes.index("C")])
            numbers, channel = numbers.take(channel_index(channel, names), axes.index("C")), None
        return mean_picture(self.page(int(number)).channel(channel) for number in np.ravel(numbers))

    def column(self, number: int) -> tuple[list[int], int]:
        """The pages of the Z stack that a page belongs to, and its place among them."""
        if "Z" not in self._axes_in_time:
            return [number], 0
        axis = self._axes.index("Z")
        stride = math.prod(self._shape[axis + 1 :])
        z = number // stride % self.depth
        return [number + (other - z) * stride for other in range(self.depth)], z

    def require_named_axes(self) -> None:
        """Raise ImageError if the file does not say whether its time points have Z planes."""
        if any(axis in UNNAMED for axis in self._axes_in_time):
            raise unknown_axes_error(self._shape)

    def pages_in_order(self) -> list[tuple[int, int]]:
        """Each page's number and time point, in the order of the file."""
        return [(number, int(self._times[number])) for number in self._layout.order or range(len(self._times))]


@contextmanager
def open_stack(path: Path, *, labels: bool = False) -> Iterator[Stack]:
    """Raises ImageError, without the file's name, if it is not one readable series of pages."""
    with open_tiff_file(path) as file:
        with decoding(path):
            stack = Stack(path, file, labels=labels)
        yield stack
