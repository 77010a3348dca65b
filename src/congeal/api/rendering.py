"""Drawing a result's image on its canvas: into the caller's kind of array, or into a file."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from congeal.api.arguments import Opener
from congeal.errors import InputError
from congeal.geometry.arrays import Mask, Size
from congeal.geometry.error_map import ErrorMap
from congeal.geometry.mapping import Mapping
from congeal.geometry.warp import MAX_PIXELS
from congeal.image.lazy import Box, Header, Index
from congeal.image.moved import Moved, Moves, Resampling
from congeal.image.placement import Placement
from congeal.io.arrays import Given
from congeal.io.atomic import replacing, write_whole
from congeal.io.formats.table import MRC, NIFTI, OME_TIFF, PACKED_NIFTI, Format, Writing, format_named
from congeal.io.sidecars import sidecars_for
from congeal.io.writing import FormatChoice, output_format, write_images
from congeal.progress import log

_CHOICES: dict[str, FormatChoice] = {"TIFF": "tiff", "OME-Zarr": "zarr", "PNG": "png", "JPEG": "jpeg", "WEBP": "webp"}
_AS_NAMED = NIFTI, PACKED_NIFTI, MRC


@dataclass(frozen=True)
class Rendering:
    source: Given | Opener  # A copy that the caller cannot change, or a way to read the image.
    input_size: Size
    size: Size
    resampling: Resampling = field(default_factory=Resampling)
    depth: int | None = None  # The output's planes, if they need not be the input's.
    kept: bool = True  # Whether the result keeps its image once it is drawn.
    series: int | None = None  # The stage position that was chosen, which further files are read at too.
    placement: Placement | None = None  # Of the canvas.

    @classmethod
    def of(cls, given: Given, size: Size, resampling: Resampling | None = None) -> Rendering:
        return cls(given, given.image.header.size, size, resampling or Resampling())

    @property
    def dense_size(self) -> Size:
        """The output's size. Raises InputError if an array of that size would be past the limit."""
        if math.prod(self.size) > MAX_PIXELS:
            raise InputError("the output is too large for an array; use error_at() for its points")
        return self.size

    def drawn(self, mapping: Mapping, errors: ErrorMap | None = None) -> tuple[Any, Mask]:
        """The moved image, and where all of its planes show the input and match. A tilted one has a mask for each."""
        if math.prod(self.size) > MAX_PIXELS:
            raise InputError("the aligned image is too large to be held in memory; write it to a file with save()")
        given, moved = self._moved(mapping, errors)
        header, whole = moved.header, Box(0, 0, *self.size)
        array = np.empty((*header.counts, *self.size[::-1], header.samples), header.dtype)
        valid = moved.matched(Index(), whole)
        valid = np.repeat(valid[None], header.counts.z, axis=0) if moved.leaves_planes else valid
        for index in header.indices():
            array[index], shown = moved.resampled(index, whole)
            if moved.leaves_planes:
                valid[index.z] &= shown
            elif moved.shows_plane(index):
                valid &= shown
        return given.restored(array), valid

    def save(self, mapping: Mapping, path: Path, *, keep_location: bool) -> None:
        _, moved = self._moved(mapping)
        format = format_for(path, moved.header)
        how = Writing(labels=self.resampling.interpolation == "nearest", keep_location=keep_location)
        with replacing(path) as partial:
            notes = write_images(partial, [moved], format, how)
        for name, content in sidecars_for(path.name, moved.header.metadata, format, how).items():
            write_whole(path.with_name(name), content)
        for note in notes:
            log.warning("For %s, %s.", path.name, note)

    def _moved(self, mapping: Mapping, errors: ErrorMap | None = None) -> tuple[Given, Moved]:
        given = self.source if isinstance(self.source, Given) else self.source()
        depth = self.depth if given.image.header.counts.z > 1 else None
        moves = Moves([mapping], self.size, depth, placement=self.placement, errors=[errors])
        return given, Moved(given.image, moves, self.resampling)


def format_for(path: Path, header: Header) -> Format:
    """The format in which an image is saved under that name. Raises InputError if the name will not do."""
    if (named := format_named(path.name)) is None or not (named.name in _CHOICES or named in _AS_NAMED):
        raise InputError(
            f"name the file with .tif, .ome.tif, .zarr, .nii, .mrc, .png, .jpg or .webp, and not {path.name}"
        )
    if path.is_dir():
        raise InputError(f"{path} is an existing folder; remove it, or choose another name")
    format = OME_TIFF if ".ome.tif" in path.name.lower() else named
    return output_format([header], _CHOICES[format.name]) if format.name in _CHOICES else format
