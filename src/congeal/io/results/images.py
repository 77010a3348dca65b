"""The images of an output folder."""

from __future__ import annotations

import errno
import os
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from congeal.errors import ImageError
from congeal.geometry.arrays import Mask, Size
from congeal.geometry.mapping import Mapping, as_shift
from congeal.geometry.warp import Fill, Interpolation, check_resampling
from congeal.image.picture import Picture
from congeal.io.atomic import write_whole
from congeal.io.images.writing import Format, encode
from congeal.io.listing import Source
from congeal.io.results.journal import Checksum
from congeal.io.results.layout import IMAGES, VALID
from congeal.io.results.records import Record


@dataclass(frozen=True)
class OutputSettings:
    """How aligned images are drawn and stored."""

    format: Format = "same"
    interpolation: Interpolation = "cubic"
    fill: Fill = 0.0
    valid_masks: bool = False
    strip_metadata: bool = False

    def __post_init__(self) -> None:
        check_resampling(self.interpolation, self.fill)


class Written(NamedTuple):
    """The files that were written for one input, by their paths in the output folder."""

    files: dict[str, Checksum]
    output: str | None = None  # The image's name, if that is not the input's.
    note: str | None = None

    def added_to(self, record: Record) -> Record:
        record = replace(record, output=self.output)
        return record if self.note is None else record.noting(self.note)


@dataclass(frozen=True)
class ImageWriter:
    """Resamples images and writes them into the output folder `out`."""

    out: Path
    settings: OutputSettings

    def moved(self, picture: Picture, mapping: Mapping, size: Size) -> tuple[Picture, Mask]:
        """A picture on the canvas, and where the canvas shows it."""
        return picture.warped(mapping, size, self.settings.interpolation, self.settings.fill)

    def moved_frame(self, picture: Picture, mapping: Mapping | None, size: Size) -> tuple[Picture, Mask]:
        """The same for a sequence. A shift by whole pixels copies them exactly, and None gives a blank frame."""
        fill = self.settings.fill
        if mapping is None:
            return picture.blank(fill, size), np.zeros(size[::-1], bool)
        if (shift := as_shift(mapping)) is not None and not (shift % 1).any():
            return picture.warped(mapping, size, "nearest", fill)
        return self.moved(picture, mapping, size)

    def encode(self, image: Picture, name: str) -> tuple[str, bytes]:
        """The output's name and content for the input `name`."""
        metadata = replace(image.metadata, stripped=self.settings.strip_metadata)
        return encode(replace(image, metadata=metadata), name, self.settings.format)

    def write(self, source: Source, image: Picture, valid: Mask) -> Written:
        """Write an input's aligned image, and its mask if that is wanted. Raises ImageError."""
        name, content = self.encode(image, source.name)
        if name != source.name and os.path.lexists(source.root / name):
            raise ImageError(f"its output would replace that of {name}; rename one of them", "unwritable")
        # The mask has the longer name, so it is written first: if that name is refused, no file is left behind.
        files = self.write_mask(f"{VALID}/{name}.png", valid) if self.settings.valid_masks else {}
        files |= self.write_file(f"{IMAGES}/{name}", content)
        pages = image.metadata.pages
        note = f"only the first of its {pages} pages was used" if pages > 1 else None
        return Written(files, None if name == source.name else name, note)

    def write_mask(self, name: str, mask: Mask) -> dict[str, Checksum]:
        """Write a PNG that is white where the mask is True."""
        return self.write_file(name, encode(Picture(mask[..., None] * np.uint8(255)), name)[1])

    def write_file(self, name: str, content: bytes) -> dict[str, Checksum]:
        return write_output(self.out, name, content)


def write_output(out: Path, name: str, content: bytes) -> dict[str, Checksum]:
    """Write one file of an output folder, for the journal to list."""
    try:
        write_whole(out / name, content, durable=False)  # A flush for each would take longer than all else.
    except OSError as error:
        if error.errno != errno.ENAMETOOLONG:
            raise
        raise ImageError("its output's name would be too long; shorten it", "unwritable") from error
    return {name: Checksum(len(content), zlib.crc32(content))}
