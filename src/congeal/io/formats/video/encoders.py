"""The encoder for an output: its input's own, or else one that holds the same pixels."""

import struct
from fractions import Fraction
from typing import Any

import av
import numpy as np

from congeal.errors import ImageError
from congeal.geometry.arrays import Size
from congeal.io.formats.video.coding import PixelKind, quarter_turns

_FINE = {"qmin": "2", "qmax": "2"}
_X264 = {"crf": "16", "preset": "veryfast"}
# The options at which each encoder loses little or nothing. Those that are not listed are lossless.
_OPTIONS = {
    "libx264": _X264,
    "libx264rgb": _X264,
    "libx265": _X264 | {"x265-params": "log-level=none"},
    "libvpx-vp9": {"crf": "20", "b": "0", "cpu-used": "5", "row-mt": "1"},
    "jpeg2000": {"pred": "dwt53"},
    "prores_ks": {"qscale": "2"},
    **dict.fromkeys(("mpeg4", "mjpeg", "mpeg1video", "mpeg2video", "wmv2"), _FINE),
}
_LOSSLESS = "rawvideo", "ffv1", "huffyuv", "ffvhuff", "png", "utvideo", "magicyuv", "qtrle", "tiff", "v210"
_BY_CODEC = {"h264": ("libx264", "libx264rgb"), "hevc": ("libx265",), "prores": ("prores_ks",)}
_BY_CODEC |= dict.fromkeys(("vp8", "vp9", "av1"), ("libvpx-vp9",))
_STAND_INS = "libx264", "ffv1", "png", "libx265", "libvpx-vp9", "jpeg2000"
_FIXED_RATE, _FINEST_CLOCK = ("mpeg1video", "mpeg2video"), Fraction(1, 60_000)  # MPEG-4's clock has 16 bits.
_COPIED = "color_range", "colorspace", "color_primaries", "color_trc"


def add_stream_like(video: Any, first: Any, output: Any, size: Size) -> tuple[Any, list[str]]:
    """A stream for upright frames of `size` that are like `first`, and the names of what it cannot hold."""
    encoder, pixel_format = _choice(video.codec_context.codec, first.format, output)
    options, lost, rate = dict(_OPTIONS.get(encoder, {})), [], video.guessed_rate or video.average_rate or 25
    if encoder.startswith("libx264") and video.profile == "High 4:4:4 Predictive":  # The only one that may be lossless.
        options["crf"] = "0"
    if (light := _hdr_levels(first)) and encoder == "libx265":
        options["x265-params"] += light
    elif light:
        lost.append("HDR mastering levels")
    if PixelKind.of(av.VideoFormat(pixel_format)).bits < _needed(video.codec_context.codec, first.format).bits:
        lost.append("bit depth")
    in_stream = encoder.startswith(("libx26", "mpeg", "mjpeg"))  # PyAV cannot pass it on to Matroska's own header.
    if video.sample_aspect_ratio not in (None, 1) and output.format.name in ("matroska", "webm") and not in_stream:
        lost.append("pixel aspect ratio")
    stream = output.add_stream(encoder, rate, options)
    stream.width, stream.height = size[::-1] if quarter_turns(first) % 2 else size
    stream.pix_fmt, context = pixel_format, stream.codec_context
    context.time_base = 1 / Fraction(rate) if encoder in _FIXED_RATE else video.time_base
    if encoder == "mpeg4" and context.time_base.denominator > _FINEST_CLOCK.denominator:
        context.time_base = _FINEST_CLOCK
    for name in _COPIED:
        setattr(context, name, getattr(first, name))
    if video.sample_aspect_ratio:
        context.sample_aspect_ratio = video.sample_aspect_ratio
    if encoder == "libx265":
        context.codec_tag = "hvc1"  # Apple's players take no other.
    if (matrix := first.side_data.get("DISPLAYMATRIX")) is not None:
        stream.set_display_matrix(np.frombuffer(bytes(matrix), np.int32).tolist())
    return stream, lost


def _needed(codec: Any, stored: Any) -> PixelKind:
    """ProRes is decoded with 12 bits, and its encoder takes 10."""
    kind = PixelKind.of(stored)
    return kind._replace(bits=min(kind.bits, 10)) if codec.canonical_name == "prores" else kind


def _choice(codec: Any, stored: Any, output: Any) -> tuple[str, str]:
    """The encoder and the pixel format that lose least. Of equals, the input's own come first."""
    name, wanted = codec.canonical_name, _needed(codec, stored)
    own = _BY_CODEC.get(name, (name,) if name in (*_OPTIONS, *_LOSSLESS) else ())
    stand_ins = sorted(_STAND_INS, key=lambda each: not codec.lossy and each not in _LOSSLESS)
    usable = [each for each in stand_ins if av.Codec(each, "w").canonical_name in output.supported_codecs]

    def cost(choice: tuple[str, str]) -> tuple[object, ...]:
        encoder, offered = choice[0], av.VideoFormat(choice[1])
        kind = PixelKind.of(offered)
        shortfall = [max(need - has, 0) for need, has in zip(wanted, kind, strict=True)]
        converted = kind.colour and offered.is_rgb != (stored.is_rgb or stored.has_palette)
        return *shortfall, converted, [*own, *usable].index(encoder), offered.name != stored.name, sum(kind)

    fallback = "bgr24" if stored.has_palette else stored.name
    choices = [
        (encoder, each)
        for encoder in (*own, *usable)
        for each in [each.name for each in av.Codec(encoder, "w").video_formats or () if not each.has_palette]
        or [fallback]
    ]
    if not choices or (wanted.alpha and cost(min(choices, key=cost))[0]):
        raise ImageError("no encoder for its container can hold its frames; use --format tiff", "unwritable")
    return min(choices, key=cost)


def _hdr_levels(frame: Any) -> str:
    """The mastering display and the light levels of HDR10, as parameters of x265."""
    text = ""
    if (display := frame.side_data.get("MASTERING_DISPLAY_METADATA")) is not None:
        ratios = np.frombuffer(bytes(display), np.int32, 20).reshape(10, 2)
        values = (ratios[:, 0] / np.maximum(ratios[:, 1], 1) * ([50_000] * 8 + [10_000] * 2)).round().astype(int)
        red, green, blue, white, (low, high) = values.reshape(5, 2).tolist()
        text += ":master-display=G({},{})B({},{})R({},{})WP({},{})L({},{})".format(
            *green, *blue, *red, *white, high, low
        )
    if (levels := frame.side_data.get("CONTENT_LIGHT_LEVEL")) is not None:
        text += ":max-cll={},{}".format(*struct.unpack_from("II", bytes(levels)))
    return text
