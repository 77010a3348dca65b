"""The images of an output folder."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from congeal.errors import ImageError
from congeal.geometry.arrays import Mask
from congeal.image.lazy import Image
from congeal.image.moved import Moved, Moves, Resampling, Validity
from congeal.image.picture import Picture
from congeal.image.views import InMemory
from congeal.io.atomic import remove, replacing
from congeal.io.formats.table import OME_ZARR, PNG, Format, Writing
from congeal.io.listing import Source
from congeal.io.results.journal import FLUSHED_BYTES, Checksum
from congeal.io.results.layout import IMAGES, VALID
from congeal.io.sidecars import sidecars_for
from congeal.io.writing import FormatChoice, output_format, output_name, write_images
from congeal.notes import Note
from congeal.progress import SILENT, Progress


@dataclass(frozen=True)
class OutputSettings(Resampling):
    """How aligned images are resampled and stored."""

    format: FormatChoice = "same"
    valid_masks: bool = False
    strip_metadata: bool = False
    keep_location: bool = False


class Written(NamedTuple):
    """The files that were written for one input, by their paths in the output folder."""

    files: dict[str, Checksum]
    output: str | None = None  # The image's name, if that is not the input's.
    notes: Sequence[Note] = ()  # On what the output lacks.


@dataclass(frozen=True)
class ImageWriter:
    """Resamples images and writes them into the output folder `out`."""

    out: Path
    settings: OutputSettings

    def write(
        self, source: Source, images: Sequence[Image], moves: Sequence[Moves], progress: Progress = SILENT
    ) -> Written:
        """Write an input's images, each with its moves, and their masks if those are wanted. Raises ImageError."""
        moved = [Moved(image, own, self.settings, self.out) for image, own in zip(images, moves, strict=True)]
        name, format = self.name_and_format(source.name, moved)
        if name != source.name and os.path.lexists(source.root / name):
            raise ImageError(f"its output would replace that of {name}; rename one of them", "unwritable")
        # A mask has the longer name, so it is written first: if that name is refused, no image is left behind.
        masks = self._write_masks(name, format, moved) if self.settings.valid_masks else {}
        try:
            files, _, notes = self.write_images(f"{IMAGES}/{name}", moved, format, progress)
        except ImageError:
            for each in masks:
                remove(self.out / each)
            raise
        return Written(masks | files, None if name == source.name else name, notes)

    def name_and_format(self, name: str, images: Sequence[Image]) -> tuple[str, Format]:
        """The output's name and format for an input. Raises ImageError if the chosen format cannot hold its images."""
        format = output_format([each.header for each in images], self.settings.format)
        return output_name(name, images[0].header, format, self.settings.format), format

    def write_images(self, name: str, images: Sequence[Image], format: Format, progress: Progress = SILENT) -> Written:
        """Write images as they are, under a path within the folder."""
        settings = self.settings
        labels, lossless = settings.interpolation == "nearest", settings.format != "same"
        how = Writing(labels, settings.strip_metadata, settings.keep_location, lossless, progress=progress)
        return self._write(name, images, format, how)

    def write_mask(self, name: str, mask: Mask) -> dict[str, Checksum]:
        """Write a PNG that is white where the mask is True."""
        return self.write_images(name, [InMemory.of(Picture(mask[..., None] * np.uint8(255)))], PNG).files

    def _write_masks(self, name: str, like: Format, moved: Sequence[Moved]) -> dict[str, Checksum]:
        """A PNG if one plane serves for all, and otherwise a file like the output."""
        masks = [Validity(each) for each in moved]
        header = masks[0].header
        if len(masks) == header.planes == 1 and not (header.pyramidal or header.is_slide or like is OME_ZARR):
            name, format = f"{name}.png", PNG
        else:
            format = like if like.kind == "microscope" else output_format([each.header for each in masks], "tiff")
            name = output_name(name, header, format, "tiff")
        how = Writing(labels=True, compressed=True)
        return self._write(f"{VALID}/{name}", masks, format, how).files

    def _write(self, name: str, images: Sequence[Image], format: Format, how: Writing) -> Written:
        notes: list[Note] = []
        files = write_output(self.out, name, lambda path: notes.extend(write_images(path, images, format, how)))
        for sidecar, content in sidecars_for(name, images[0].header.metadata, format, how).items():
            files |= write_output(self.out, sidecar, partial(Path.write_bytes, data=content))
        return Written(files, notes=notes)


def write_output(out: Path, name: str, write: Callable[[Path], object]) -> dict[str, Checksum]:
    """Have `write` make one file of an output folder, which appears only when it is whole. The journal lists it."""
    try:
        with replacing(out / name, durable=False) as hidden:
            write(hidden)
            return {name: _sealed(hidden)}
    except OSError as error:
        if error.errno != errno.ENAMETOOLONG:
            raise
        raise ImageError("its output's name would be too long; shorten it", "unwritable") from error


def _sealed(path: Path) -> Checksum:
    checksum = Checksum.of(path)
    if checksum.size >= FLUSHED_BYTES and path.is_file():
        with path.open("rb+") as file:
            os.fsync(file)
    return checksum
