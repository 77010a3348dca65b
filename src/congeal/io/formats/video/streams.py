"""What a video's file holds besides the frames that are moved: other streams, tags and chapters."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import av

from congeal.image.metadata import Metadata
from congeal.io.formats.privacy import public
from congeal.io.formats.table import Writing
from congeal.io.formats.video.coding import quarter_turns, video_stream

_COPIED = {"audio": "audio", "video": "further video streams", "subtitle": "subtitles", "attachment": "attachments"}
_DYNAMIC_HDR = {"DYNAMIC_HDR_PLUS", "DOVI_RPU_BUFFER", "DOVI_METADATA", "DYNAMIC_HDR_VIVID"}
_HDR_TRANSFERS = 16, 18  # PQ and HLG.
_STALE_TAGS = ("encoder", "duration", "bps", "number_of_", "_statistics", "vendor_id")  # By their beginnings.


class Original(NamedTuple):
    """The file that a video is read from. Its writer copies from it."""

    path: Path
    private_streams: frozenset[int]


def describe(container: Any, first: Any, original: Original) -> Metadata:
    """A video's metadata. `first` is its first frame."""
    video, sides = video_stream(container), {kind.name for kind in first.side_data}
    others = [each for each in container.streams if each is not video]
    tags = [dict(each.metadata) for each in (container, *container.streams)]
    width = float(video.sample_aspect_ratio or 1)
    metadata = Metadata(
        "video",
        original,
        aspect=width if quarter_turns(first) % 2 else 1 / width,
        private=bool(original.private_streams) or public(tags) != tags,
    )
    for kind, name in _COPIED.items():
        metadata = metadata.holding(name, "video", present=any(each.type == kind for each in others))
    data = [each for each in others if each.type not in _COPIED and "timecode" not in each.metadata]
    metadata = metadata.holding("data streams", present=len(data) > bool(container.chapters()))  # MP4 stores them so.
    metadata = metadata.holding("time code", "video", present=any("timecode" in map(str.lower, each) for each in tags))
    metadata = metadata.holding("HDR coding", "video", present=first.color_trc in _HDR_TRANSFERS)
    metadata = metadata.holding("closed captions", present="A53_CC" in sides)
    return metadata.holding("dynamic HDR metadata", present=sides & _DYNAMIC_HDR)


def copy_tags(source: Any, target: Any, how: Writing) -> None:
    """From one container or stream to another. A time code says when a frame was taken, and is always kept."""
    tags = {key: value for key, value in source.metadata.items() if not key.lower().startswith(_STALE_TAGS)}
    tags = {key: value for key, value in tags.items() if not how.stripped or key.lower() in ("timecode", "language")}
    target.metadata.update(tags if how.keep_location else public(tags))


class Copier:
    """Copies the other streams' packets into an output, in step with the frames."""

    def __init__(self, source: Any, output: Any, original: Original, how: Writing) -> None:
        self._output, self._copies, self._time = output, {}, -math.inf
        self.lost: list[str] = []
        video, hidden = video_stream(source), () if how.keep_location else original.private_streams
        for stream in source.streams:
            if stream is video or stream.type not in _COPIED or stream.index in hidden:
                continue
            try:
                self._copies[stream.index] = copy = output.add_stream_from_template(stream, opaque=True)
            except (av.FFmpegError, ValueError):
                self.lost.append(_COPIED[stream.type])
                continue
            copy.disposition = stream.disposition
            copy_tags(stream, copy, how)
        wanted = [source.streams[index] for index in self._copies if source.streams[index].type != "attachment"]
        self._packets: Iterator[Any] = (each for each in (source.demux(*wanted) if wanted else ()) if each.size)

    def copy_until(self, time: float) -> None:
        while self._time <= time and (packet := next(self._packets, None)) is not None:
            self._time = self._time if packet.dts is None else float(packet.dts * packet.time_base)
            packet.stream = self._copies[packet.stream.index]
            self._output.mux(packet)
