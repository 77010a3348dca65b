"""EXIF: what can be kept of a file's tags, and what must change when its pixels have moved."""

import struct
from collections.abc import MutableMapping
from numbers import Real
from typing import Any

import numpy as np
from PIL import Image
from PIL.ExifTags import IFD, Base

from congeal.geometry.arrays import Pixels, Size
from congeal.image.metadata import Metadata
from congeal.io.formats.table import Writing

TRANSPOSED, FLIPPED_ACROSS, FLIPPED_DOWN = (5, 6, 7, 8), (2, 3, 6, 7), (3, 4, 7, 8)  # Orientations.
# What Pillow raises for a tag whose type is not the standard's, as some cameras write them.
_WRONG_TYPE = (struct.error, TypeError, ValueError, AttributeError, SyntaxError, LookupError, ArithmeticError)
_SIZES = (Base.ImageWidth, Base.ImageLength), (Base.ExifImageWidth, Base.ExifImageHeight)
_RESOLUTIONS = (Base.XResolution, Base.YResolution), (Base.FocalPlaneXResolution, Base.FocalPlaneYResolution)
_SUBJECT_AREA = 0x9214
# A maker's note holds the serial number in a form of its own.
_PRIVATE = IFD.GPSInfo, Base.BodySerialNumber, Base.LensSerialNumber, Base.CameraSerialNumber, Base.MakerNote


def read_exif(image: Image.Image) -> tuple[bytes | None, int]:
    """The tags that can be written again, without the orientation; and the orientation."""
    try:
        exif = image.getexif()
        orientation = exif.pop(Base.Orientation, 1)
        exif.pop(Base.XMLPacket, None)
    except _WRONG_TYPE:
        return None, 1
    return encoded_soundly(exif), orientation


def encoded_soundly(exif: Image.Exif) -> bytes | None:
    """EXIF tags as bytes, without those that cannot be written. None if there are none."""
    return (_encoded(exif) or _encoded(_sound_tags(exif))) if exif else None


def has_private_tags(encoded: bytes | None) -> bool:
    """Whether EXIF tags hold a GPS position or a serial number."""
    return encoded is not None and any(tag in tags for tags in _directories(_loaded(encoded)) for tag in _PRIVATE)


def upright(pixels: Pixels, orientation: int) -> Pixels:
    """Apply an orientation from 1 to 8, as EXIF and TIFF store it. Any other value changes nothing."""
    pixels = pixels.swapaxes(0, 1) if orientation in TRANSPOSED else pixels
    down, across = (-1 if orientation in flipped else 1 for flipped in (FLIPPED_DOWN, FLIPPED_ACROSS))
    return np.ascontiguousarray(pixels[::down, ::across])


def exif_for(metadata: Metadata, size: Size, how: Writing) -> bytes | None:
    """The EXIF tags, corrected for an output of `size`."""
    if metadata.exif is None or how.stripped:
        return None
    for tags in _directories(exif := _loaded(metadata.exif)):
        for pair in _SIZES:
            tags.update({tag: side for tag, side in zip(pair, size, strict=True) if tag in tags})
        for pair in _RESOLUTIONS:
            if all(isinstance(tags.get(tag), Real) for tag in pair):
                x, y = (float(tags[tag]) for tag in pair)
                if x > 0 and y > 0:
                    tags.update(zip(pair, (round(1 / each, 6) for each in metadata.spacing(1 / x, 1 / y)), strict=True))
        for tag in _SUBJECT_AREA, Base.SubjectLocation, *(() if how.keep_location else _PRIVATE):
            tags.pop(tag, None)
    return _encoded(exif)


def _loaded(encoded: bytes) -> Image.Exif:
    (exif := Image.Exif()).load(encoded)
    return exif


def _directories(exif: Image.Exif) -> list[MutableMapping[int, Any]]:
    return [exif, *([exif.get_ifd(IFD.Exif)] if IFD.Exif in exif else [])]


def _encoded(exif: Image.Exif) -> bytes | None:
    try:
        return exif.tobytes()
    except _WRONG_TYPE:
        return None


def _sound_tags(exif: Image.Exif) -> Image.Exif:
    def is_sound(tag: int, value: Any) -> bool:
        (alone := Image.Exif())[tag] = value
        return _encoded(alone) is not None

    sound = Image.Exif()
    for tag, value in exif.items():
        if tag in (IFD.Exif, IFD.GPSInfo):
            inner = exif.get_ifd(tag).items()
            sound[tag] = {key: each for key, each in inner if key != IFD.Interop and is_sound(tag, {key: each})}
        elif is_sound(tag, value):
            sound[tag] = value
    return sound
