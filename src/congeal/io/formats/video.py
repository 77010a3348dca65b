"""A video's frames in any order, through PyAV. They are upright, as a player shows them."""

from __future__ import annotations

import threading
import weakref
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from congeal.errors import ImageError
from congeal.geometry.arrays import Matrix, Pixels
from congeal.geometry.warp import check_size
from congeal.image.description import Calibration, Description
from congeal.image.lazy import Box, Header, Image, Index
from congeal.image.metadata import Metadata
from congeal.io.formats.damage import CUT_SHORT
from congeal.io.formats.table import Reading
from congeal.io.formats.video_coding import coding, open_container, to_picture, video_stream
from congeal.parallel import worker_count

_MOST_DECODERS = 4  # Kept open, or one for each worker if that is more.
_SLACK = 0.5  # Seconds by which the streams may end before the file says that they do.


@dataclass(frozen=True)
class _Index:
    """What one pass through the file found. Containers' own counts of frames are often wrong."""

    times: Matrix
    stamps: list[int]  # In the stream's time base. Empty if they do not tell the frames apart,
    keyframes: list[int]  # and then the only place to start decoding from is the first frame.


class VideoImage(Image):
    """Its time points are the video's frames."""

    def __init__(self, path: Path, index: _Index) -> None:
        self._path, self._index, self._decoders = path, index, _Decoders(path, index)
        self.reopen = partial(VideoImage, path, index)  # Without another pass through the file.
        steps = np.diff(index.times)
        self.header = replace(
            Header.of(to_picture(self._decoders.frame(0))),
            counts=Index(len(index.times), 1, 1),
            description=Description(calibration=Calibration(interval=float(np.median(steps)) if len(steps) else None)),
            metadata=Metadata("video", path),
        )

    @property
    def times(self) -> Matrix:
        return self._index.times

    def read(self, index: Index, box: Box, level: int = 0) -> Pixels:
        with coding(self._path):
            return to_picture(self._decoders.frame(index.time)).pixels[box.slices]


def open_video(path: Path, how: Reading) -> list[Image]:
    with coding(path), open_container(path) as container:
        return [VideoImage(path.absolute(), _index_of(container))]


def _index_of(container: Any) -> _Index:
    stamps: list[int] = []
    stream, keyframes, sizes, end = video_stream(container), [0], set(), 0.0
    check_size((stream.width, stream.height))
    for packet in container.demux():
        if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
            end = max(end, float((stamp + (packet.duration or 0)) * packet.time_base))
        for frame in packet.decode() if packet.stream is stream else ():
            keyframes += [len(stamps)] if frame.key_frame and stamps else []
            stamps.append(frame.pts)
            sizes.add((frame.width, frame.height))
    rate = float(stream.guessed_rate or stream.average_rate or 25)
    promised = max((container.duration or 0) / 1e6, stream.frames / float(stream.average_rate or rate))
    if not stamps or end + max(_SLACK, 2 / rate) < promised:
        raise ImageError(CUT_SHORT)
    if len(sizes) > 1:
        raise ImageError("its frames change in size; convert it to one size first")
    if None in stamps or any(first >= second for first, second in pairwise(stamps)):
        return _Index(np.arange(len(stamps)) / rate, [], [0])
    return _Index(np.array(stamps) * float(stream.time_base), stamps, keyframes)


class _Decoder:
    """Goes forward through the frames, and keeps the last few for threads that ask a little out of order."""

    def __init__(self, path: Path, index: _Index, keyframe: int) -> None:
        container = open_container(path)
        weakref.finalize(self, container.close)
        stream = video_stream(container)
        if keyframe:
            container.seek(index.stamps[keyframe], stream=stream)
        self._frames: Iterator[Any] = container.decode(stream)
        self._recent: deque[tuple[int, Any]] = deque(maxlen=worker_count())
        self._stamps, self._last, self._lock = index.stamps, keyframe - 1, threading.Lock()
        self.asked = keyframe  # The latest frame that it was asked for.

    def frame(self, number: int) -> Any | None:
        """Decode a frame. None if the decoder is past it, as it may be after a seek in a file without an index."""
        with self._lock:
            while self._last < number and (frame := next(self._frames, None)) is not None:
                self._last = bisect_right(self._stamps, frame.pts) - 1 if self._stamps else self._last + 1
                self._recent.append((self._last, frame))
            return dict(self._recent).get(number)


class _Decoders:
    """Each frame is taken from the decoder that is nearest before it, so frames in a row are decoded once."""

    def __init__(self, path: Path, index: _Index) -> None:
        self._path, self._index, self._lock = path, index, threading.Lock()
        self._open: list[_Decoder] = []

    def frame(self, number: int) -> Any:
        earlier = self._index.keyframes[: bisect_right(self._index.keyframes, number)]
        with self._lock:
            near = (each for each in self._open if earlier[-1] - 1 <= each.asked < number + worker_count())
            if decoder := max(near, key=lambda each: each.asked, default=None):
                self._use(decoder, number)
        if decoder and (frame := decoder.frame(number)) is not None:
            return frame
        for keyframe in (*earlier[:-3:-1], 0):
            if (frame := (decoder := _Decoder(self._path, self._index, keyframe)).frame(number)) is not None:
                with self._lock:
                    self._use(decoder, number)
                return frame
        raise ImageError("the video has changed since it was opened")

    def _use(self, decoder: _Decoder, number: int) -> None:
        decoder.asked = max(decoder.asked, number)
        others = (each for each in self._open if each is not decoder)
        self._open = [decoder, *others][: max(_MOST_DECODERS, worker_count())]
