"""One picture into JPEG, PNG, WebP, BMP or PNM."""

import io
import math
import struct
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from congeal.errors import ImageError
from congeal.geometry.arrays import to_pil
from congeal.geometry.warp import cast
from congeal.image.lazy import Box, Header, Image, Index
from congeal.image.metadata import Resolution
from congeal.image.picture import Picture, full_scale, stretched
from congeal.io.formats.exif import exif_for
from congeal.io.formats.png_chunks import XMP_KEY, Chunk, PngExtras, with_chunks
from congeal.io.formats.privacy import redacted
from congeal.io.formats.table import Writing
from congeal.io.formats.xmp import xmp_for

_OPTIONS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 95, "subsampling": 0},
    "PNG": {"compress_level": 1},  # Several times as fast as the default, for files a tenth larger.
    "WEBP": {"lossless": True, "quality": 0, "method": 0, "exact": True},
}
_UNITS_AN_INCH = {2: 1.0, 3: 2.54}
_MOST_DPI = {"JPEG": 2**16, "PNG": 5e7, "BMP": 5e7}
_LONGEST_SIDES = {"WEBP": 16_383, "JPEG": 65_500}
_JPEG_SEGMENT_BYTES = 65_500


def _write(kind: str, path: Path, images: Sequence[Image], how: Writing) -> list[str]:
    (image,), metadata = images, images[0].header.metadata
    _check_fits(image.header, kind)
    picture, xmp = image.picture(image.read(Index(), Box(0, 0, *image.header.size))), xmp_for(metadata, how)
    too_long = kind == "JPEG" and len(xmp or b"") > _JPEG_SEGMENT_BYTES
    try:
        content = _encode(picture, kind, _dpi(image.header, kind), None if too_long else xmp, how)
    except ImageError:
        raise
    except (ValueError, TypeError, SyntaxError, struct.error) as error:
        raise ImageError(f"it cannot be written as {kind} ({error}); try --strip-metadata", "unwritable") from error
    path.write_bytes(content)
    unscaled = image.header.description.calibration.x and _dpi(image.header, kind) is None
    return ["XMP"] * too_long + ["pixel size"] * bool(unscaled)


write_png, write_jpeg, write_webp, write_bmp, write_pnm = (
    partial(_write, kind) for kind in ("PNG", "JPEG", "WEBP", "BMP", "PPM")
)


def _encode(picture: Picture, kind: str, dpi: tuple[float, float] | None, xmp: bytes | None, how: Writing) -> bytes:
    if picture.colour == "cmyk" and kind != "JPEG":
        rgb = cast(picture.light(), picture.pixels.dtype)
        picture = Picture(rgb, "rgb", metadata=replace(picture.metadata, icc=None))
    if kind == "PPM":
        return _encode_pnm(picture)
    metadata = picture.metadata
    extras = {"icc_profile": metadata.icc, "exif": exif_for(metadata, picture.size, how), "dpi": dpi}
    if kind == "PNG":
        chunks = metadata.native.chunks(how) if isinstance(metadata.native, PngExtras) else []
        chunks += [Chunk.of_text(XMP_KEY, xmp)] if xmp else []
        deep = picture.pixels.dtype == np.uint16
        return with_chunks(_encode_deep_png(picture, **extras) if deep else _saved(picture, kind, extras), chunks)
    if kind == metadata.format == "JPEG" and metadata.native and not how.stripped:
        extras["comment"] = metadata.native if how.keep_location else redacted(metadata.native)
    return _saved(picture, kind, extras | {"xmp": xmp})


def _saved(picture: Picture, kind: str, extras: dict[str, Any]) -> bytes:
    buffer, image = io.BytesIO(), to_pil(picture.pixels, picture.colour)
    if picture.metadata.palette and kind in ("PNG", "BMP"):
        image.putpalette(picture.metadata.palette)
    image.save(buffer, kind, **_OPTIONS.get(kind, {}), **{key: value for key, value in extras.items() if value})
    return buffer.getvalue()


def _check_fits(header: Header, kind: str) -> None:
    """Refuse a format that would drop depth or channels."""
    if header.dtype not in ((np.uint8, np.uint16) if kind in ("PNG", "PPM") else (np.uint8,)):
        what = f"{header.dtype} pixels"
    elif header.colour == "channels":
        what = f"{header.samples} separate channels or planes"
    elif header.alpha and kind == "JPEG":
        what = "transparency"
    elif max(header.size) > _LONGEST_SIDES.get(kind, math.inf):
        what = f"more than {_LONGEST_SIDES[kind]:,} pixels a side"
    else:
        return
    raise ImageError(f"{kind} cannot hold {what}; use --format tiff", "unwritable")


def _dpi(header: Header, kind: str) -> tuple[float, float] | None:
    resolution, (x, y, *_) = header.metadata.current_resolution(), header.description.calibration
    if x and y:
        resolution = Resolution(1e4 / x, 1e4 / y, 3)
    if resolution is None or (units := _UNITS_AN_INCH.get(resolution.unit)) is None:
        return None
    dpi = resolution.x * units, resolution.y * units
    return dpi if min(dpi) >= 1 and max(dpi) < _MOST_DPI.get(kind, 0) else None


def _encode_pnm(picture: Picture) -> bytes:
    """Encode a PNM with the input's own maximum value, which neither Pillow nor OpenCV can write."""
    pixels, (width, height) = picture.pixels, picture.size
    maximum = picture.metadata.maximum or 255
    if picture.metadata.labels:
        maximum = max(maximum, int(pixels.max()))  # The fill may be a new label.
    else:
        pixels = stretched(pixels, full_scale(pixels), maximum)
    header = f"P{6 if picture.colour == 'rgb' else 5}\n{width} {height}\n{maximum}\n"
    return header.encode() + pixels.astype(">u2" if maximum > 255 else "u1").tobytes()


def _encode_deep_png(picture: Picture, icc_profile: Any, exif: Any, dpi: Any) -> bytes:
    """Pillow cannot write 16-bit colour, and imagecodecs writes no metadata: add the chunks here."""
    import imagecodecs

    chunks = [Chunk(b"iCCP", b"ICC\0\0" + zlib.compress(icc_profile))] if icc_profile else []
    chunks += [Chunk(b"eXIf", exif.removeprefix(b"Exif\0\0"))] if exif else []
    chunks += [Chunk(b"pHYs", struct.pack(">IIB", *(round(each / 0.0254) for each in dpi), 1))] if dpi else []
    pixels = picture.pixels[..., 0] if picture.pixels.shape[2] == 1 else picture.pixels
    return with_chunks(bytes(imagecodecs.png_encode(np.ascontiguousarray(pixels), level=1)), chunks)
