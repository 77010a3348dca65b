"""A video's frames in any order, through PyAV. They are upright, as a player shows them."""

from __future__ import annotations

import threading
import weakref
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from congeal.errors import ImageError, InputError
from congeal.geometry.arrays import Matrix
from congeal.geometry.warp import check_size
from congeal.image.description import ChannelChoice
from congeal.image.picture import Picture
from congeal.image.volume import Volume
from congeal.io.images.damage import CUT_SHORT
from congeal.io.listing import Source
from congeal.io.results.images import ImageWriter
from congeal.io.sequences.video_coding import coding, open_container, to_picture, video_stream
from congeal.io.sequences.video_writing import VideoSink

_MOST_IDLE = 4  # Decoders that keep their place.
_SLACK = 0.5  # Seconds by which the streams may end before the file says that they do.


@dataclass(frozen=True)
class _Timeline:
    """What one pass through the file found. Containers' own counts of frames are often wrong."""

    times: Matrix
    stamps: list[int]  # In the stream's time base. Empty if they do not tell the frames apart,
    keyframes: list[int]  # and then the only place to start decoding from is the first frame.


@dataclass(frozen=True)
class VideoSource:
    """A `FrameSource`."""

    file: Source
    timeline: _Timeline
    channel: ChannelChoice

    @property
    def files(self) -> Sequence[Source]:
        return [self.file]

    @property
    def times(self) -> Matrix:
        return self.timeline.times

    def __len__(self) -> int:
        return len(self.times)

    def read(self, index: int) -> Picture:
        with coding(self.file.path):
            return self._decoders.picture(index).channel(self.channel)

    def volume(self, index: int) -> Volume:
        return Volume(1, lambda _: self.read(index))

    def sink(self, writer: ImageWriter) -> VideoSink:
        settings = writer.settings
        if settings.format != "same" or settings.valid_masks:
            raise InputError("a video stays a video, so it takes no --format and no --valid-masks")
        return VideoSink(writer, self.times)

    @cached_property
    def _decoders(self) -> _Decoders:
        return _Decoders(self.file.path, self.timeline)

    def __reduce__(self) -> tuple[Any, ...]:
        return VideoSource, (self.file, self.timeline, self.channel)


def open_video(file: Source, channel: ChannelChoice) -> VideoSource:
    with coding(file.path), open_container(file.path) as container:
        return VideoSource(file, _timeline(container), channel)


def _timeline(container: Any) -> _Timeline:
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
        return _Timeline(np.arange(len(stamps)) / rate, [], [0])
    return _Timeline(np.array(stamps) * float(stream.time_base), stamps, keyframes)


class _Decoder:
    """Goes forward through the frames. `place` is the number of the next one."""

    def __init__(self, path: Path, timeline: _Timeline, keyframe: int) -> None:
        container = open_container(path)
        weakref.finalize(self, container.close)
        stream = video_stream(container)
        if keyframe:
            container.seek(timeline.stamps[keyframe], stream=stream)
        self._frames: Iterator[Any] = container.decode(stream)
        self._stamps, self.place = timeline.stamps, keyframe

    def frame(self, index: int) -> Any | None:
        """None if it lies past that frame, as it may after a seek in a file without an index."""
        for frame in self._frames:
            self.place = bisect_right(self._stamps, frame.pts) if self._stamps else self.place + 1
            if self.place > index:
                return frame if self.place == index + 1 else None
        return None


class _Decoders:
    """Each frame is taken from the decoder that is nearest before it, so frames in a row are decoded once."""

    def __init__(self, path: Path, timeline: _Timeline) -> None:
        self._path, self._timeline, self._lock = path, timeline, threading.Lock()
        self._idle: list[_Decoder] = []

    def picture(self, index: int) -> Picture:
        keyframes = self._timeline.keyframes
        earlier = keyframes[: bisect_right(keyframes, index)]
        with self._lock:
            ready = (each for each in self._idle if earlier[-1] <= each.place <= index)
            if decoder := max(ready, key=lambda each: each.place, default=None):
                self._idle.remove(decoder)
        for keyframe in (*earlier[:-3:-1], 0):
            decoder = decoder or _Decoder(self._path, self._timeline, keyframe)
            if (frame := decoder.frame(index)) is not None:
                picture = to_picture(frame)
                with self._lock:
                    self._idle = [decoder, *self._idle][:_MOST_IDLE]
                return picture
            decoder = None
        raise ImageError("the video has changed since it was opened")
