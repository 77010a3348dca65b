"""The series of a TIFF: whole slides, pyramids, and files with several stage positions."""

from __future__ import annotations

import math
import weakref
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC

from congeal.errors import ImageError
from congeal.geometry.arrays import Pixels
from congeal.geometry.warp import MAX_PIXELS, check_size, is_within_limits
from congeal.image.series import Box, Header, Index, Series
from congeal.io.images.damage import CUT_SHORT, decoding
from congeal.io.images.tiff import GDAL_NODATA, orientation_of
from congeal.io.images.tiff_description import describe, describe_ome, ome_images
from congeal.io.images.tiff_layout import is_cut_short, is_part, require_sound_header
from congeal.io.microscopy.axes import Axes, named_axes
from congeal.io.microscopy.ome_xml import OmeImage
from congeal.io.microscopy.segments import SegmentReader

_JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG)
_LOSSY = (*_JPEG, COMPRESSION.APERIO_JP2000_RGB, COMPRESSION.APERIO_JP2000_YCBC)
# A scanner's photos of the glass. The label may show a patient's name.
_NOT_SPECIMENS = {"label", "label image", "macro", "macro image", "overview", "thumbnail"}


class TiffSeries(Series):
    def __init__(self, path: Path, reader: SegmentReader, series: Any, axes: Axes, header: Header) -> None:
        self.header, self._path, self._reader, self._levels, self._axes = header, path, reader, series.levels, axes

    def read(self, index: Index, box: Box, level: int = 0) -> Pixels:
        series, number = self._levels[level], self._axes.number(index)
        key = series.keyframe
        # Samples that are no colours are channels, along the last of the axes.
        number, sample = divmod(number, key.samplesperpixel // self.header.samples)
        with decoding(self._path):
            with self._reader.lock:
                offset = series.dataoffset  # Past 4 GB, ImageJ lists only the first page and lays the rest after it.
                page = series[number] if offset is None else None
            if offset is None:
                pixels = self._reader.read(page, box)
            else:
                pixels = self._reader.read_raw(key, offset + number * key.nbytes, box)
        return pixels[..., sample : sample + self.header.samples]


def needs_tiles(path: Path) -> bool:
    """Whether a TIFF is a slide or holds several positions, so that it cannot be read as one picture or one stack."""
    with suppress(ImageError), decoding(path), _open(path) as file:
        page = file.pages.first
        if not _is_supported(page):
            return False
        if not is_within_limits((page.imagewidth, page.imagelength)):
            return True
        require_sound_header(file)
        if is_part(file):
            return len(file.pages) > 1 and bool(_specimens(file))
        return (page.is_tiled and file.series[0].is_pyramidal) or len(_specimens(file)) > 1
    return False


def open_tiff_series(path: Path, axes: str | None) -> list[Series]:
    file = _open(path)
    weakref.finalize(reader := SegmentReader(file), file.close)
    check_size((file.pages.first.imagewidth, file.pages.first.imagelength), tiled=True)
    require_sound_header(file)
    if not (specimens := _specimens(file)):
        raise ImageError(CUT_SHORT if not is_part(file) else "its planes lie in several files; save them as one")
    opened: list[Series] = []
    for series, image in specimens:
        header, key = _header(file, series), series.keyframe
        outer = [place for place, letter in enumerate(series.axes) if letter not in "YXS"]
        shape = [series.shape[place] for place in outer]
        letters = named_axes("".join(series.axes[place] for place in outer), shape, axes)
        as_stored = letters == "".join(series.axes[place] for place in outer)
        if key.samplesperpixel > header.samples:
            letters, shape, as_stored = letters.replace("C", "P") + "C", [*shape, key.samplesperpixel], False
        description = describe(file, series) if image is None else describe_ome(image.element)
        places = Axes.each(letters, shape)
        origin = image if as_stored and len(places) == 1 else None
        for each in places:
            own = replace(header, counts=each.counts, description=description, origin=origin)
            opened.append(TiffSeries(path, reader, series, each, own))
    return opened


def _open(path: Path) -> tifffile.TiffFile:
    """Other files that OME-XML names are not opened. Micro-Manager's files are read by their OME-XML."""
    flags: dict[str, Any] = {"is_mmstack": False}
    file = tifffile.TiffFile(path, _multifile=False, **flags)
    file.filehandle.set_lock(True)
    return file


def _specimens(file: Any) -> list[tuple[Any, OmeImage | None]]:
    """The series that show a specimen and lie wholly in this file, each with its OME-XML if it has any."""
    if file.series[0].kind != "ome":
        return [(file.series[0], None)]
    root, images = ome_images(file)
    whole = [each for each in file.series if all(page is not None for page in each.pages)]
    if len(images) != len(file.series):  # tifffile leaves out those that lie in other files.
        names = {each.name for each in file.series}
        images = [image for image in images if image.get("Name") in names]
    if len(whole) < len(file.series) and not is_part(file):
        return []
    described = [OmeImage(root, image) for image in images] if len(images) == len(file.series) else []
    pairs = zip_longest(file.series, described)
    return [(each, image) for each, image in pairs if each in whole and each.name.casefold() not in _NOT_SPECIMENS]


def _is_supported(page: Any) -> bool:
    """Other kinds of pixel need the conversions of `read_picture`."""
    colours = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, *([PHOTOMETRIC.YCBCR] if page.compression in _JPEG else []))
    measured = page.photometric in colours or (
        page.photometric == PHOTOMETRIC.PALETTE and (page.is_ome or page.is_imagej)
    )
    plain = orientation_of(page) == 1 and GDAL_NODATA not in page.tags and page.imagedepth == 1
    return bool(measured and plain and np.min(page.bitspersample) >= 8 and page.dtype.kind in "uif")


def _header(file: Any, series: Any) -> Header:
    """Without the axes. Raises ImageError if the series is past the limits, or its file was cut short."""
    key, last = series.keyframe, [level.pages[-1] for level in series.levels]
    if not _is_supported(key):
        raise ImageError("only upright grey or RGB pixels with no no-data value are read in tiles; convert it")
    sizes = tuple((level.keyframe.imagewidth, level.keyframe.imagelength) for level in series.levels)
    check_size(sizes[0], tiled=True)
    if not key.is_final and math.prod(key.chunks[:2]) > MAX_PIXELS:
        raise ImageError("it is compressed in pieces that are too large to be read; save it in tiles", "too_large")
    ends = (max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) for page in last)
    if max(ends) > file.filehandle.size or is_cut_short(file, series.size // key.size):
        raise ImageError(CUT_SHORT)
    samples = key.samplesperpixel if key.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR) else 1
    lossy = key.compression in _LOSSY and key.dtype == np.uint8 and samples < 4
    pyramidal = len(sizes) > 1 or file.is_svs
    return Header(Index(), sizes, key.dtype, samples, icc=key.iccprofile, lossy=lossy, pyramidal=pyramidal)
