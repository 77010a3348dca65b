"""Writing a video again: the same codec, time stamps and rotation, with the sound copied as it is."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import av
import numpy as np

from congeal.errors import ImageError
from congeal.geometry.arrays import Size
from congeal.image.lazy import Image, Index
from congeal.io.formats.table import Writing
from congeal.io.formats.video_coding import open_container, quarter_turns, to_frame, video_stream
from congeal.parallel import in_parallel, workers_for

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


def write_video(path: Path, images: Sequence[Image], how: Writing) -> None:
    """Write an image that came from a video, with that video's settings and sound."""
    (image,), original = images, images[0].header.metadata.native
    how.progress.begin("Writing the video", image.header.counts.time)
    with open_container(original) as pictures, open_container(original) as sound:
        try:
            with av.open(f"file:{path}", "w", _MUXERS[original.suffix.lower()]) as output:
                _transcode(image, pictures, sound, output, how)
        except (av.FFmpegError, ValueError) as error:
            if isinstance(error, OSError | ImageError):
                raise
            message = f"it cannot be written in its own format ({error}); convert it to MP4"
            raise ImageError(message, "unwritable") from error


def _transcode(image: Image, pictures: Any, sound: Any, output: Any, how: Writing) -> None:
    first, times = next(pictures.decode(video := video_stream(pictures))), image.times
    assert times is not None
    stream = _stream_like(video, first, output, image.header.size)
    copies = {each.index: output.add_stream_from_template(each) for each in sound.streams.audio}
    packets = (each for each in (sound.demux(*sound.streams.audio) if copies else ()) if each.size)
    if not how.stripped:
        output.metadata.update(pictures.metadata)
    pixel_format, time_base = stream.pix_fmt, stream.codec_context.time_base

    def made(number: int) -> Any:
        frame = to_frame(image.plane(Index(number)), first, pixel_format)
        frame.pts, frame.time_base = round(times[number] / time_base), time_base
        return frame

    frames, sounded = in_parallel(made, range(len(times)), workers_for(image.header.size)), -np.inf
    for frame, time in chain(zip(frames, times, strict=True), [(None, np.inf)]):
        output.mux(stream.encode(frame))
        while sounded <= time and (packet := next(packets, None)) is not None:
            sounded = sounded if packet.dts is None else float(packet.dts * packet.time_base)
            packet.stream = copies[packet.stream.index]
            output.mux(packet)
        how.progress.advance(frame is not None)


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
