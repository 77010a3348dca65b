"""Nikon's ND2, through the nd2 package."""

from __future__ import annotations

import threading
import weakref
from pathlib import Path
from typing import Any

import nd2
import numpy as np

from congeal.geometry.arrays import Pixels
from congeal.image.description import Calibration, Channel, Description
from congeal.image.lazy import Box, Header, Image, Index
from congeal.image.metadata import Metadata
from congeal.io.formats.axes import Axes
from congeal.io.formats.damage import decoding
from congeal.io.formats.table import Reading
from congeal.io.formats.units import micrometres, seconds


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
        description = _description(file, axes)
        self.header = Header.of_scan(counts, (size,), file.dtype, sizes.get("S", 1), description, Metadata("ND2"))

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


def _description(file: Any, axes: Axes) -> Description:
    listed, loops = file.metadata.channels or [], {loop.type: loop.parameters for loop in file.experiment}
    channels = (Channel(each.channel.name, tuple(each.channel.color[:3])) for each in listed)
    known = listed[0].volume.axesCalibrated if listed else (False,) * 3
    sizes = (micrometres(size) if each else None for size, each in zip(file.voxel_size(), known, strict=True))
    timing = loops.get("TimeLoop") or next(iter(getattr(loops.get("NETimeLoop"), "periods", ())), None)
    interval = None if timing is None else seconds(timing.periodMs or timing.periodDiff.avg, "ms")
    name = loops["XYPosLoop"].points[axes.place[axes.letters.index("P")]].name if "P" in axes.letters else None
    return Description(name or "", tuple(channels), Calibration._make([*sizes, interval]))
