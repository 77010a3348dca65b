"""Writing a video again: the same codec, time stamps and rotation, with its other streams copied as they are."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import av

from congeal.errors import ImageError
from congeal.image.lazy import Image, Index
from congeal.io.formats.table import Writing
from congeal.io.formats.video.coding import decoded, in_format, open_container, to_frame, video_stream
from congeal.io.formats.video.encoders import add_stream_like
from congeal.io.formats.video.streams import Copier, copy_tags
from congeal.io.formats.video.yuv import Yuv
from congeal.parallel import in_parallel, workers_for

_MUXERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".avi": "avi", ".mkv": "matroska", ".webm": "webm"}
_MUXERS |= {".wmv": "asf", ".mpg": "vob", ".mpeg": "vob", ".mts": "mpegts"}


def write_video(path: Path, images: Sequence[Image], how: Writing) -> list[str]:
    """Write an image that came from a video, with that video's settings and other streams."""
    (image,), original = images, images[0].header.metadata.native
    how.progress.begin("Writing the video", image.header.counts.time)
    with open_container(original.path) as pictures, open_container(original.path) as others:
        # Without this flag, MP4 and MOV take only the tags that FFmpeg knows, and none of Apple's or Android's.
        options = {"movflags": "use_metadata_tags"} if any("." in key for key in pictures.metadata) else {}
        try:
            with av.open(
                f"file:{path}", "w", _MUXERS[original.path.suffix.lower()], container_options=options
            ) as output:
                return _transcode(image, pictures, others, output, how)
        except (av.FFmpegError, ValueError) as error:
            if isinstance(error, OSError | ImageError):
                raise
            message = f"it cannot be written in its own format ({error}); use --format tiff, or convert it to MP4"
            raise ImageError(message, "unwritable") from error


def _transcode(image: Image, pictures: Any, others: Any, output: Any, how: Writing) -> list[str]:
    first, times = next(decoded(pictures, video := video_stream(pictures))), image.header.description.times
    stream, lost = add_stream_like(video, first, output, image.header.size)
    copier = Copier(others, output, image.header.metadata.native, how)
    copy_tags(pictures, output, how)
    copy_tags(video, stream, how)
    stream.disposition = video.disposition
    output.set_chapters([] if how.stripped else pictures.chapters())
    yuv, planes, pixel_format, time_base = (
        Yuv.of(first),
        image.companions,
        stream.pix_fmt,
        stream.codec_context.time_base,
    )

    def made(number: int) -> Any:
        if yuv is None:
            return in_format(to_frame(image.plane(Index(number)), first), pixel_format, first)
        frame = yuv.frame({name: each.image.plane(Index(number)).pixels for name, each in planes.items()})
        return in_format(frame, pixel_format, first)

    stamp = -math.inf
    for frame, time in zip(in_parallel(made, range(len(times)), workers_for(image.header.size)), times, strict=True):
        stamp = max(round(time / time_base), stamp + 1)  # A coarse clock must still tell the frames apart.
        frame.pts, frame.time_base = stamp, time_base
        output.mux(stream.encode(frame))
        copier.copy_until(time)
        how.progress.advance()
    output.mux(stream.encode(None))
    copier.copy_until(math.inf)
    return lost + copier.lost
