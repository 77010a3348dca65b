"""Between PyAV's frames and pictures."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import Interpolation

from congeal.errors import ImageError
from congeal.image.picture import Picture
from congeal.io.formats.damage import decoding

# The allowed containers. FFmpeg inspects the content, and some of its formats list other files or URLs.
_CONTAINERS = "mov,avi,matroska,asf,mpeg,mpegts,mpegvideo,m4v"
_WITH_ALPHA = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
_EXACTLY = (
    Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
)  # Else it darkens by a step.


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


def decoder_for(stream: Any) -> Any:
    """A stream's decoder. FFmpeg's own for VP8 and VP9 ignore transparency."""
    has_alpha = {key.lower(): value for key, value in stream.metadata.items()}.get("alpha_mode") == "1"
    name = _WITH_ALPHA.get(stream.codec_context.name) if has_alpha else None
    return stream.codec_context if name is None else av.CodecContext.create(name, "r")


def decoded(container: Any, stream: Any) -> Iterator[Any]:
    """A stream's frames, from where the container stands."""
    decoder = decoder_for(stream)
    return (frame for packet in container.demux(stream) for frame in decoder.decode(packet))


def to_picture(frame: Any) -> Picture:
    """A frame as an upright picture: grey or RGB, with any transparency, in 8 or 16 bits."""
    converted = frame.reformat(format=_working_format(frame.format), interpolation=_EXACTLY)
    pixels = np.atleast_3d(np.rot90(converted.to_ndarray(), quarter_turns(frame)))
    return Picture(np.ascontiguousarray(pixels), "grey" if pixels.shape[2] == 1 else "rgb", pixels.shape[2] == 4)


def to_frame(picture: Picture, like: Any) -> Any:
    """A picture as a frame, in the orientation of the frame `like`."""
    pixels = np.rot90(picture.pixels[..., 0] if picture.colour == "grey" else picture.pixels, -quarter_turns(like))
    return av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), _working_format(like.format))


def in_format(frame: Any, pixel_format: str, like: Any) -> Any:
    """A frame in a pixel format, and in the colour space of the frame `like`."""
    space = {} if like.format.is_rgb else {"dst_colorspace": like.colorspace, "dst_color_range": like.color_range}
    return (
        frame
        if frame.format.name == pixel_format
        else frame.reformat(format=pixel_format, interpolation=_EXACTLY, **space)
    )


def quarter_turns(frame: Any) -> int:
    """The number of anticlockwise 90-degree rotations from the stored pixels to the upright ones."""
    return round(frame.rotation / 90) % 4


class PixelKind(NamedTuple):
    """What a pixel format can hold."""

    alpha: bool
    colour: bool
    bits: int
    chroma: int  # The samples of colour for 16 pixels.

    @classmethod
    def of(cls, pixel_format: Any) -> "PixelKind":
        parts, square = pixel_format.components, av.VideoFormat(pixel_format.name, 4, 4)
        colour = len(parts) > 2 or pixel_format.has_palette
        chroma = square.chroma_width() * square.chroma_height() * colour
        return cls(len(parts) in (2, 4) and not pixel_format.has_palette, colour, max(parts[0].bits, 8), chroma)


def _working_format(stored: Any) -> str:
    alpha, colour, bits, _ = PixelKind.of(stored)
    shallow, deep = ("rgba", "rgba64le") if alpha else ("rgb24", "rgb48le") if colour else ("gray", "gray16le")
    return deep if bits > 8 else shallow
