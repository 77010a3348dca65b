"""One picture into JPEG, PNG, WebP, BMP or PNM."""

import io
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
from congeal.image.lazy import Image, Index
from congeal.image.picture import Picture, full_scale, stretched
from congeal.io.formats.exif import exif_for
from congeal.io.formats.table import Writing

_OPTIONS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 95, "subsampling": 0},
    "PNG": {"compress_level": 1},  # Several times as fast as the default, for files a tenth larger.
    "WEBP": {"lossless": True, "quality": 0, "method": 0, "exact": True},
}
_UNITS_AN_INCH = {2: 1.0, 3: 2.54}
_MOST_DPI = {"JPEG": 2**16, "PNG": 5e7, "BMP": 5e7}
_WEBP_MAX_SIDE = 16_383
_PNG_HEADER_BYTES = 33


def _write(kind: str, path: Path, images: Sequence[Image], how: Writing) -> None:
    picture = images[0].plane(Index())
    picture = replace(picture, metadata=replace(picture.metadata, exif=None)) if how.stripped else picture
    try:
        content = _encode(picture, kind)
    except ImageError:
        raise
    except (ValueError, TypeError, SyntaxError, struct.error) as error:
        raise ImageError(f"it cannot be written as {kind} ({error}); try --strip-metadata", "unwritable") from error
    path.write_bytes(content)


write_png, write_jpeg, write_webp, write_bmp, write_pnm = (
    partial(_write, kind) for kind in ("PNG", "JPEG", "WEBP", "BMP", "PPM")
)


def _encode(picture: Picture, kind: str) -> bytes:
    _check_fits(picture, kind)
    if picture.colour == "cmyk" and kind != "JPEG":
        rgb = cast(picture.light(), picture.pixels.dtype)
        picture = Picture(rgb, "rgb", metadata=replace(picture.metadata, icc=None))
    if kind == "PPM":
        return _encode_pnm(picture)
    if picture.pixels.dtype == np.uint16:
        return _encode_deep_png(picture)
    extras = {
        "icc_profile": picture.metadata.icc,
        "exif": exif_for(picture.metadata, picture.size),
        "dpi": _dpi(picture, kind),
    }
    buffer = io.BytesIO()
    image = to_pil(picture.pixels, picture.colour)
    if picture.metadata.palette and kind in ("PNG", "BMP"):
        image.putpalette(picture.metadata.palette)
    image.save(buffer, kind, **_OPTIONS.get(kind, {}), **{key: value for key, value in extras.items() if value})
    return buffer.getvalue()


def _check_fits(picture: Picture, kind: str) -> None:
    """Refuse a format that would drop depth or channels."""
    depths = (np.uint8, np.uint16) if kind in ("PNG", "PPM") else (np.uint8,)
    if picture.pixels.dtype not in depths:
        what = f"{picture.pixels.dtype} pixels"
    elif picture.colour == "channels":
        what = f"{picture.pixels.shape[2]} separate channels or planes"
    elif picture.alpha and kind == "JPEG":
        what = "transparency"
    elif kind == "WEBP" and max(picture.size) > _WEBP_MAX_SIDE:
        what = f"more than {_WEBP_MAX_SIDE:,} pixels a side"
    else:
        return
    raise ImageError(f"{kind} cannot hold {what}; use --format tiff", "unwritable")


def _dpi(picture: Picture, kind: str) -> tuple[float, float] | None:
    resolution = picture.metadata.current_resolution()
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


def _encode_deep_png(picture: Picture) -> bytes:
    """Pillow cannot write 16-bit colour, and imagecodecs writes no metadata: add the chunks here."""
    import imagecodecs

    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    icc, exif = picture.metadata.icc, exif_for(picture.metadata, picture.size)
    chunks = chunk(b"iCCP", b"ICC\0\0" + zlib.compress(icc)) if icc else b""
    chunks += chunk(b"eXIf", exif.removeprefix(b"Exif\0\0")) if exif else b""
    if dpi := _dpi(picture, "PNG"):
        chunks += chunk(b"pHYs", struct.pack(">IIB", *(round(each / 0.0254) for each in dpi), 1))
    pixels = picture.pixels[..., 0] if picture.pixels.shape[2] == 1 else picture.pixels
    png = bytes(imagecodecs.png_encode(np.ascontiguousarray(pixels), level=1))
    return png[:_PNG_HEADER_BYTES] + chunks + png[_PNG_HEADER_BYTES:]
