"""Nikon's ND2, through the nd2 package."""

from __future__ import annotations

import threading
import weakref
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import nd2
import numpy as np

from congeal.geometry.arrays import Pixels
from congeal.image.description import Calibration, Channel, Description, Objective
from congeal.image.lazy import Box, Header, Image, Index
from congeal.image.metadata import Metadata
from congeal.image.placement import Placement
from congeal.io.formats.axes import Axes
from congeal.io.formats.damage import decoding
from congeal.io.formats.table import Reading
from congeal.io.formats.units import micrometres, seconds

_JULIAN_1970 = 2_440_587.5


class _Frames:
    """An open file. Each of its frames holds all channels of one plane."""

    def __init__(self, path: Path) -> None:
        self.path, self.file, self.lock = path, nd2.ND2File(path), threading.Lock()
        weakref.finalize(self, self.file.close)


class Nd2Image(Image):
    def __init__(self, frames: _Frames, axes: Axes) -> None:
        self._frames, self._axes, file = frames, axes, frames.file
        sizes = file.sizes
        counts, size = axes.counts._replace(channel=sizes.get("C", 1)), (sizes.get("X", 1), sizes.get("Y", 1))
        description, placement = _described(file, axes)
        metadata = Metadata("ND2", placement=placement).holding("vendor settings")
        metadata = metadata.holding(
            "ROIs and binary layers", present=not file.is_legacy and (file.rois or file.binary_data)
        )
        self.header = Header.of_scan(counts, (size,), file.dtype, sizes.get("S", 1), description, metadata)

    def read(self, index: Index, box: Box, level: int = 0) -> Pixels:
        header = self.header
        with decoding(self._frames.path), self._frames.lock:
            frame = self._frames.file.read_frame(self._axes.number(index))
            plane = frame.reshape(header.counts.channel, *header.size[::-1], header.samples)[index.channel]
            return np.array(plane[box.slices][..., ::-1])  # Colours are stored blue first.


def open_nd2(path: Path, how: Reading) -> list[Image]:
    frames = _Frames(path)
    loops = {letter: length for letter, length in frames.file.sizes.items() if letter not in "CYXS"}
    return [Nd2Image(frames, each) for each in Axes.each("".join(loops), list(loops.values()))]


def _described(file: Any, axes: Axes) -> tuple[Description, Placement | None]:
    """The oldest files, which are compressed with JPEG 2000, tell little."""
    loops = {loop.type: loop.parameters for loop in file.experiment}
    name = loops["XYPosLoop"].points[axes.place[axes.letters.index("P")]].name if "P" in axes.letters else None
    timing = loops.get("TimeLoop") or next(iter(getattr(loops.get("NETimeLoop"), "periods", ())), None)
    interval = None if timing is None else seconds(timing.periodMs or timing.periodDiff.avg, "ms")
    if file.is_legacy or not (listed := file.metadata.channels):
        sizes = (micrometres(size) if size != 1 else None for size in file.voxel_size())
        return Description(name or "", (), Calibration._make([*sizes, interval])), None
    frames = [file.frame_metadata(axes.number(Index(time))).channels[0] for time in range(axes.counts.time)]
    times = tuple(each.time.relativeTimeMs / 1000 for each in frames)
    times = times if len(times) > 1 and (np.diff(times) > 0).all() else ()
    known, optics = listed[0].volume.axesCalibrated, listed[0].microscope
    x, y, z = (micrometres(size) if each else None for size, each in zip(file.voxel_size(), known, strict=True))
    description = Description(
        name or "",
        tuple(_channel(each.channel) for each in listed),
        Calibration(x, y, z, seconds(np.median(np.diff(times))) if times else interval),
        times,
        file.attributes.bitsPerComponentSignificant,
        _date(frames[0].time.absoluteJulianDayNumber),
        Objective(optics.objectiveName or "", optics.objectiveMagnification, optics.objectiveNumericalAperture),
    )
    stage = frames[0].position.stagePositionUm
    return description, Placement.on_stage(stage.x, stage.y, stage.z, (x, y))


def _channel(channel: Any) -> Channel:
    return Channel(channel.name, tuple(channel.color[:3]), channel.excitationLambdaNm, channel.emissionLambdaNm)


def _date(julian_day: float) -> datetime | None:
    days = julian_day - _JULIAN_1970
    return datetime.fromtimestamp(days * 86_400, UTC) if 0 < days < 100_000 else None
