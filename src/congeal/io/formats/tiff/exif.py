"""A TIFF's EXIF and GPS directories. tifffile cannot write them, so they are appended to the finished file."""

import os
import struct
from pathlib import Path
from typing import Any

import tifffile
from PIL import Image
from PIL.ExifTags import IFD, Base
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from congeal.io.formats.exif import encoded_soundly

_TEXTS = Base.Make, Base.Model, Base.DateTime, Base.Artist, Base.Copyright
_DIRECTORIES = IFD.Exif, IFD.GPSInfo


def read_exif(page: Any) -> bytes | None:
    """A page's EXIF tags, in the form that the other formats store them."""
    exif, file = Image.Exif(), page.parent
    exif.update({tag: text for tag in _TEXTS if isinstance(text := page.tags.valueof(tag), str)})
    for group in _DIRECTORIES:
        if group in page.tags and isinstance(page.tags.valueof(group), dict) and not file.is_sis:  # It has other uses.
            directory = _directory(group, file.byteorder, big=file.is_bigtiff)
            file.filehandle.seek(page.tags[group].valueoffset)
            directory.load(file.filehandle)
            exif[group] = {tag: value for tag, value in directory.items() if tag != IFD.Interop}
    return encoded_soundly(exif)


def exif_tags(encoded: bytes | None) -> list[Any]:
    """The tags for tifffile to write. Each directory gets a placeholder, whose code is one less than its own."""
    (exif := Image.Exif()).load(encoded or b"")
    texts = [(int(tag), "s", 0, str(exif[tag]).encode(), True) for tag in _TEXTS if tag in exif]
    return [*texts, *((group - 1, "I", 1, 0, True) for group in _DIRECTORIES if exif.get_ifd(group))]


def append_directories(path: Path, encoded: bytes | None) -> None:
    """Write the directories at the end of a file, and point the placeholders to them."""
    (exif := Image.Exif()).load(encoded or b"")
    if not (groups := [group for group in _DIRECTORIES if exif.get_ifd(group)]):
        return
    with tifffile.TiffFile(path) as tiff:
        big, entries = tiff.is_bigtiff, {group: tiff.pages.first.tags[group - 1].offset for group in groups}
    with path.open("rb+") as file:
        for group, entry in entries.items():
            directory = _directory(group, "<", big=big)
            directory.update({tag: value for tag, value in exif.get_ifd(group).items() if tag != IFD.Interop})
            file.write(bytes(file.seek(0, os.SEEK_END) % 2))
            if (start := file.tell()) < 2**32 - len(encoded or b"") or big:
                file.write(directory.tobytes(start))
                file.seek(entry)
                file.write(
                    struct.pack("<HHQQ", group, 16, 1, start) if big else struct.pack("<HHII", group, 4, 1, start)
                )


def _directory(group: int, order: str, *, big: bool) -> ImageFileDirectory_v2:
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}H", 43 if big else 42)
    return ImageFileDirectory_v2(start + bytes(12 if big else 4), group=group)
