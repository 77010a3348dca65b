"""A video's frames in any order, through PyAV. They are upright, as a player shows them."""

from __future__ import annotations

import threading
import weakref
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from congeal.errors import ImageError
from congeal.geometry.arrays import Pixels
from congeal.image.description import Calibration, Description
from congeal.image.lazy import Box, Companion, Header, Image, Index
from congeal.image.picture import Picture
from congeal.io.formats.table import Reading
from congeal.io.formats.video.coding import coding, decoded, open_container, to_picture, video_stream
from congeal.io.formats.video.index import VideoIndex, index_of
from congeal.io.formats.video.streams import Original, describe
from congeal.io.formats.video.yuv import LUMA, Yuv
from congeal.parallel import worker_count

_MOST_DECODERS = 4  # Kept open, or one for each worker if that is more.


class VideoImage(Image):
    """Its time points are the video's frames."""

    def __init__(self, path: Path, index: VideoIndex) -> None:
        self._path, self._frame = path, lru_cache(2 * worker_count())(_Decoders(path, index).frame)
        self.reopen = partial(VideoImage, path, index)  # Without another pass through the file.
        first, steps = self._frame(0), np.diff(index.times)
        calibration = Calibration(interval=float(np.median(steps)) if len(steps) else None)
        with open_container(path) as container:
            metadata = describe(container, first, Original(path, index.private_streams))
        self.header = replace(
            Header.of(to_picture(first)),
            counts=Index(len(index.times), 1, 1),
            description=Description(calibration=calibration, times=tuple(index.times.tolist())),
            metadata=metadata,
        )

    @cached_property
    def companions(self) -> dict[str, Companion]:
        """The planes as they are stored, unless that is as grey or RGB."""
        if (yuv := Yuv.of(self._frame(0))) is None:
            return {}
        planes = {
            name: _Plane(self._path, self._frame, partial(yuv.plane, name=name), self.header.counts)
            for name in yuv.names
        }
        return {name: Companion(each, shares_fill=name == LUMA) for name, each in planes.items()}

    def read(self, index: Index, box: Box, level: int = 0) -> Pixels:
        with coding(self._path):
            return to_picture(self._frame(index.time)).pixels[box.slices]


class _Plane(Image):
    def __init__(self, path: Path, frame: Callable[[int], Any], plane: Callable[[Any], Pixels], counts: Index) -> None:
        self._path, self._frame, self._plane = path, frame, plane
        self.header = replace(Header.of(Picture(plane(frame(0)), "channels")), counts=counts)

    def read(self, index: Index, box: Box, level: int = 0) -> Pixels:
        with coding(self._path):
            return self._plane(self._frame(index.time))[box.slices]


def open_video(path: Path, how: Reading) -> list[Image]:
    with coding(path), open_container(path) as container:
        return [VideoImage(path.absolute(), index_of(container))]


class _Decoder:
    """Goes forward through the frames, and keeps the last few for threads that ask a little out of order."""

    def __init__(self, path: Path, index: VideoIndex, keyframe: int) -> None:
        container = open_container(path)
        weakref.finalize(self, container.close)
        stream = video_stream(container)
        if keyframe:
            if stream.format is not None and stream.format.has_palette:
                next(decoded(container, stream))  # Only the first packet brings the palette.
            container.seek(index.stamps[keyframe], stream=stream)
        self._frames: Iterator[Any] = decoded(container, stream)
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

    def __init__(self, path: Path, index: VideoIndex) -> None:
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
