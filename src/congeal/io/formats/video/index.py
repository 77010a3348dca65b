"""One pass through a video, which finds its frames and any damage. Containers' own counts are often wrong."""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from congeal.errors import ImageError
from congeal.geometry.arrays import Matrix
from congeal.geometry.warp import check_size
from congeal.image.lazy import Index, check_counts
from congeal.io.formats.damage import CUT_SHORT
from congeal.io.formats.privacy import is_private
from congeal.io.formats.video.coding import decoder_for, video_stream

_SLACK = 0.5  # Seconds by which the streams may end before the file says that they do.
_FRAMING_BYTES = 256  # More than Matroska puts between two packets.
_REMEDY = "copy it again, or keep the frames that are left with ffmpeg -i VIDEO frames/%05d.png"


@dataclass(frozen=True)
class VideoIndex:
    times: Matrix
    stamps: list[int]  # In the stream's time base. Empty if they do not tell the frames apart,
    keyframes: list[int]  # and then the only place to start decoding from is the first frame.
    private_streams: frozenset[int]  # Subtitles that give a position, as a drone's do.


def index_of(container: Any) -> VideoIndex:
    """Raises ImageError if the video was cut short, or has lost frames or parts of them."""
    stream = video_stream(container)
    check_size((stream.width, stream.height))
    check_counts(Index(stream.frames, 1, 1))
    stamps: list[int] = []
    decoder, keyframes, sizes, private, survey = decoder_for(stream), [0], set(), set(), _Survey(container, stream)
    for packet in container.demux():
        survey.add(packet)
        if packet.stream.type == "subtitle" and is_private(bytes(packet).decode("latin-1")):
            private.add(packet.stream.index)
        for frame in decoder.decode(packet) if packet.stream is stream else ():
            if stamps and (frame.is_corrupt or packet.is_corrupt):
                raise ImageError(f"the video is damaged or cut short at frame {len(stamps)}; {_REMEDY}")
            keyframes += [len(stamps)] if frame.key_frame and stamps else []
            stamps.append(frame.pts)
            sizes.add((frame.width, frame.height))
    rate = float(stream.guessed_rate or stream.average_rate or 25)
    if not stamps or survey.ends_early(rate):
        raise ImageError(CUT_SHORT)
    check_counts(Index(len(stamps), 1, 1))
    if len(sizes) > 1:
        raise ImageError("its frames change in size; convert it to one size first")
    timed = None not in stamps and all(first < second for first, second in pairwise(stamps))
    times = np.array(stamps) * float(stream.time_base) if timed else np.arange(len(stamps)) / rate
    if survey.has_hole(times):
        raise ImageError(f"the video is damaged, and frames in its middle are missing; {_REMEDY}")
    return VideoIndex(times, stamps if timed else [], keyframes if timed else [0], frozenset(private))


class _Survey:
    """What the packets show of damage. A demuxer skips what it cannot read, and raises no error."""

    def __init__(self, container: Any, stream: Any) -> None:
        self._container, self._stream, self._formats = container, stream, set(container.format.name.split(","))
        self._listed = len(stream.index_entries) if self._formats & {"avi", "mov"} else 0
        self._end, self._packets, self._bytes = 0.0, 0, Counter[int]()  # The last is by the place in the file.

    def add(self, packet: Any) -> None:
        if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
            self._end = max(self._end, float((stamp + (packet.duration or 0)) * packet.time_base))
        self._packets += bool(packet.size) and packet.stream is self._stream
        if self._formats & {"matroska", "asf"} and packet.size and packet.pos is not None:
            self._bytes[packet.pos] += packet.size

    def ends_early(self, rate: float) -> bool:
        """AVI's duration is estimated from the file's size. Other formats may count frames that an edit list hides."""
        frames = self._stream.frames if "avi" in self._formats else 0
        promised = max((self._container.duration or 0) / 1e6, frames / float(self._stream.average_rate or rate))
        return self._end + max(_SLACK, 2 / rate) < promised

    def has_hole(self, times: Matrix) -> bool:
        """A pause is a hole only if bytes were skipped too, since many cameras vary their rate."""
        steps = np.diff(times)
        pauses = len(steps) > 1 and steps.max() > 1.5 * np.median(steps)
        return self._packets < self._listed or bool(pauses and self._skips_bytes())

    def _skips_bytes(self) -> bool:
        if len(self._bytes) < 2:
            return False
        places, sizes = np.array(sorted(self._bytes.items())).T
        # ASF gives the place of the block in which a packet begins, and its blocks have one size.
        framing = 1.5 * np.gcd.reduce(np.diff(places)) if "asf" in self._formats else _FRAMING_BYTES
        return bool((np.diff(places) - sizes[:-1]).max() > framing)
