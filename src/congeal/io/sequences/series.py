"""A sequence in a microscope's file, an OME-Zarr, or a TIFF with a pyramid or with several positions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from congeal.geometry.arrays import Matrix
from congeal.geometry.mapping import Moves
from congeal.geometry.warp import check_size
from congeal.image.description import ChannelChoice
from congeal.image.picture import Picture
from congeal.image.series import Series
from congeal.image.volume import Volume
from congeal.io.listing import Source
from congeal.io.microscopy.formats import ImageFile
from congeal.io.microscopy.writing import output_name, write_series
from congeal.io.results.images import ImageWriter, Written
from congeal.io.sequences.frames import FrameSink, FrameSource
from congeal.progress import Progress

_TIME, _CHANNEL, _Z = range(3)  # Places in an `Index`.


@dataclass(frozen=True)
class SeriesSource:
    """A `FrameSource`."""

    file: Source
    opened: ImageFile
    number: int
    channel: ChannelChoice

    @property
    def files(self) -> Sequence[Source]:
        return [self.file]

    @property
    def times(self) -> Matrix | None:
        interval = self._series.header.description.calibration.interval
        return None if interval is None else interval * np.arange(len(self), dtype=np.float64)

    @property
    def stand_in(self) -> str | None:
        """What its frames are, if they are no time points."""
        return {_Z: "Z planes", _CHANNEL: "channels"}.get(_frame_axis(self._series))

    def __len__(self) -> int:
        return self._series.header.counts[_frame_axis(self._series)]

    def read(self, index: int) -> Picture:
        series = self._series
        if (axis := _frame_axis(series)) == _CHANNEL:
            return series.look(index)
        return series.look(self.channel, z=index) if axis == _Z else series.look(self.channel, time=index)

    def volume(self, index: int) -> Volume:
        if _frame_axis(self._series) == _TIME:
            return self._series.volume(self.channel, time=index)
        return Volume(1, lambda _: self.read(index))

    def sink(self, writer: ImageWriter) -> SeriesSink:
        output_name(writer, self.file)
        return SeriesSink(self.opened, writer)

    @property
    def _series(self) -> Series:
        return self.opened.series[self.number]


@dataclass(frozen=True)
class SeriesSink(FrameSink):
    opened: ImageFile
    writer: ImageWriter

    def write(self, file: Source, moves: Sequence[Moves], progress: Progress) -> Written:
        series = self.opened.series
        return write_series(self.writer, file, series, moves, list(map(_frame_axis, series)), progress)


def open_series(file: Source, channel: ChannelChoice, axes: str | None, *, labels: bool) -> list[FrameSource]:
    opened = ImageFile(file.path, axes, labels, lazily=True)
    for series in opened.series:
        check_size(series.header.size)
    return [SeriesSource(file, opened, number, channel) for number in range(len(opened.series))]


def _frame_axis(series: Series) -> int:
    """Without time points, the frames are the Z planes, as in serial sections, or else the channels."""
    return next((axis for axis in (_TIME, _Z, _CHANNEL) if series.header.counts[axis] > 1), _TIME)
