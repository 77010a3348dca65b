"""Between PyAV's frames and pictures."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av
import numpy as np

from congeal.errors import ImageError
from congeal.image.picture import Picture
from congeal.io.formats.damage import decoding

# The allowed containers. FFmpeg inspects the content, and some of its formats list other files or URLs.
_CONTAINERS = "mov,avi,matroska,asf,mpeg,mpegts,mpegvideo,m4v"


@contextmanager
def coding(path: Path) -> Iterator[None]:
    """Convert FFmpeg's errors about the video at `path` into an ImageError."""
    with decoding(path):
        try:
            yield
        except av.FFmpegError as error:
            raise ImageError(f"the video is damaged, cut short or unsupported ({error.strerror})") from error


def open_container(path: Path) -> Any:
    options = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "file"}
    return av.open(f"file:{path.absolute()}", container_options=options, metadata_errors="replace")


def video_stream(container: Any) -> Any:
    if (stream := container.streams.best("video")) is None or stream.codec_context is None:
        raise ImageError("it holds no video that can be decoded")
    return stream


def to_picture(frame: Any) -> Picture:
    """A frame as an upright picture: grey or RGB, in 8 or 16 bits."""
    pixels = np.rot90(frame.to_ndarray(format=_working_format(frame.format)), quarter_turns(frame))
    return Picture(np.ascontiguousarray(np.atleast_3d(pixels)), "grey" if pixels.ndim == 2 else "rgb")


def to_frame(picture: Picture, like: Any, pixel_format: str) -> Any:
    """A picture as a frame, in the orientation and the colour space of the frame `like`."""
    pixels = np.rot90(picture.pixels[..., 0] if picture.colour == "grey" else picture.pixels, -quarter_turns(like))
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), _working_format(like.format))
    space = {} if like.format.is_rgb else {"dst_colorspace": like.colorspace, "dst_color_range": like.color_range}
    return frame.reformat(format=pixel_format, **space)


def quarter_turns(frame: Any) -> int:
    """The number of anticlockwise 90-degree rotations from the stored pixels to the upright ones."""
    return round(frame.rotation / 90) % 4


def _working_format(stored: Any) -> str:
    deep = stored.components[0].bits > 8
    if stored.name.startswith("gray"):
        return "gray16le" if deep else "gray"
    return "rgb48le" if deep else "rgb24"
