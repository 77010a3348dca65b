"""Writing a video again: the same codec, time stamps and rotation, with the sound copied as it is."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import av
import numpy as np

from congeal.errors import ImageError
from congeal.geometry.arrays import Matrix, Size
from congeal.geometry.mapping import Moves
from congeal.io.atomic import replacing
from congeal.io.listing import Source
from congeal.io.results.images import ImageWriter, Written
from congeal.io.results.journal import Checksum
from congeal.io.results.layout import IMAGES
from congeal.io.sequences.frames import FrameSink
from congeal.io.sequences.video_coding import open_container, quarter_turns, to_frame, to_picture, video_stream
from congeal.parallel import in_parallel, workers_for
from congeal.progress import Progress

_MUXERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".avi": "avi", ".mkv": "matroska", ".webm": "webm"}
_MUXERS |= {".wmv": "asf", ".mpg": "vob", ".mpeg": "vob", ".mts": "mpegts"}
_FINE = {"qmin": "2", "qmax": "2"}
_VP9 = "libvpx-vp9", {"crf": "20", "b": "0", "cpu-used": "5", "row-mt": "1"}
# For each input codec, the encoder and the options at which little is lost. Any other codec becomes H.264.
_ENCODERS: dict[str, tuple[str, dict[str, str]]] = {
    "h264": ("libx264", {"crf": "16", "preset": "veryfast"}),
    "hevc": ("libx265", {"crf": "16", "preset": "veryfast", "x265-params": "log-level=none"}),
    **dict.fromkeys(("vp8", "vp9", "av1"), _VP9),
    **{name: (name, _FINE) for name in ("mpeg4", "mjpeg", "mpeg1video", "mpeg2video", "wmv2")},
    **{name: (name, {}) for name in ("rawvideo", "ffv1", "huffyuv", "png", "prores", "utvideo")},
}
_COPIED = ("sample_aspect_ratio", "color_range", "colorspace", "color_primaries", "color_trc")


@dataclass(frozen=True)
class VideoSink(FrameSink):
    writer: ImageWriter
    times: Matrix

    def canvas(self, size: Size) -> Size:
        """Most codecs store colour for two by two pixels."""
        return max(size[0] // 2 * 2, 2), max(size[1] // 2 * 2, 2)

    def write(self, file: Source, moves: Sequence[Moves], progress: Progress) -> Written:
        name, muxer = f"{IMAGES}/{file.name}", _MUXERS[file.path.suffix.lower()]
        progress.begin("Writing the video", len(self.times))
        with replacing(path := self.writer.out / name) as partial, open_container(file.path) as source:
            try:
                with av.open(f"file:{partial}", "w", muxer) as output:
                    self._transcode(source, output, moves[0], progress)
            except (av.FFmpegError, ValueError) as error:
                if isinstance(error, OSError | ImageError):
                    raise
                raise ImageError(
                    f"it cannot be written in its own format ({error}); convert it to MP4", "unwritable"
                ) from error
        return Written({name: Checksum(path.stat().st_size)})

    def _transcode(self, source: Any, output: Any, moves: Moves, progress: Progress) -> None:
        video, waiting = video_stream(source), list[Any]()
        frames = _frames(source, video, waiting)
        first = next(frames)
        stream = _stream_like(video, first, output, moves.size)
        copies = {each.index: output.add_stream_from_template(each) for each in source.streams.audio}
        if not self.writer.settings.strip_metadata:
            output.metadata.update(source.metadata)
        pixel_format, time_base = stream.pix_fmt, stream.codec_context.time_base

        def moved(numbered: tuple[int, Any]) -> Any:
            number, frame = numbered
            placement = moves.placements[number]
            picture, _ = self.writer.moved_frame(to_picture(frame), placement and placement.mapping, moves.size)
            made = to_frame(picture, frame, pixel_format)
            made.pts, made.time_base = round(self.times[number] / time_base), time_base
            return made

        for frame in chain(in_parallel(moved, enumerate(chain([first], frames)), workers_for(moves.size)), [None]):
            output.mux(stream.encode(frame))
            for packet in waiting:
                packet.stream = copies[packet.stream.index]
                output.mux(packet)
            waiting.clear()
            progress.advance(frame is not None)


def _frames(source: Any, video: Any, sound: list[Any]) -> Iterator[Any]:
    """The video's frames. The packets of `sound` that lie between them are added to that list."""
    for packet in source.demux(video, *source.streams.audio):
        if packet.stream is video:
            yield from packet.decode()
        elif packet.size:
            sound.append(packet)


def _stream_like(video: Any, frame: Any, output: Any, size: Size) -> Any:
    encoder, options = _ENCODERS.get(video.codec_context.codec.canonical_name, _ENCODERS["h264"])
    rate = video.guessed_rate or video.average_rate or 25
    stream = output.add_stream(encoder, rate, options)
    stream.width, stream.height = size[::-1] if quarter_turns(frame) % 2 else size
    formats = [each.name for each in stream.codec_context.codec.video_formats or ()]
    own = "bgr24" if frame.format.has_palette else frame.format.name
    stream.pix_fmt = own if own in formats or not formats else formats[0]
    # MPEG's older codecs take only the frame rate as their clock. The others keep the times of a varying rate.
    stream.codec_context.time_base = 1 / rate if options is _FINE else video.time_base
    for name in _COPIED:
        if (value := getattr(video.codec_context, name)) is not None:
            setattr(stream.codec_context, name, value)
    if encoder == "libx265":
        stream.codec_context.codec_tag = "hvc1"  # Apple's players take no other.
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        stream.set_display_matrix(np.frombuffer(bytes(matrix), np.int32).tolist())
    return stream
