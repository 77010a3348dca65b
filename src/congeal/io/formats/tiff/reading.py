"""The one TIFF reader, for single images, stacks, pyramids and files with several stage positions."""

from __future__ import annotations

import math
import re
import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import tifffile

from congeal.errors import ImageError
from congeal.geometry.arrays import Pixels, Size
from congeal.geometry.warp import MAX_PIXELS, check_size
from congeal.image.lazy import Box, Header, Image, Index, check_values
from congeal.io.formats.axes import Axes, is_z_guessed, named_axes
from congeal.io.formats.damage import CUT_SHORT, decoding
from congeal.io.formats.exif import FLIPPED_ACROSS, FLIPPED_DOWN, TRANSPOSED, upright
from congeal.io.formats.ome import OmeImage, describe_ome, is_specimen, ome_placement, own_pages
from congeal.io.formats.table import Reading, format_of
from congeal.io.formats.tiff.checks import is_one_plane_of_a_stack, is_part, require_all_pages, require_sound_header
from congeal.io.formats.tiff.description import describe, imagej_placement, vendor_pixel_size
from congeal.io.formats.tiff.layout import TiffLayout, read_layout, with_layout, without_stack
from congeal.io.formats.tiff.pixels import interpret, metadata_of, with_mask
from congeal.io.formats.tiff.segments import SegmentReader


class _Level(NamedTuple):
    pages: Sequence[Any]
    keyframe: Any
    offset: int | None = None  # Of all its pixels, if they lie in one piece. Past 4 GB, ImageJ lists only one page.
    mask: Any = None  # A page that is 0 where there is no data, as GDAL stores with JPEG compression.


class _Pages(NamedTuple):
    """The pages that make up one series of a file."""

    levels: list[_Level]
    axes: str
    shape: tuple[int, ...]
    ome: OmeImage | None = None


class TiffImage(Image):
    def __init__(
        self, path: Path, reader: SegmentReader, levels: list[_Level], axes: Axes, header: Header, *, labels: bool
    ) -> None:
        self.header, self._path, self._reader, self._levels, self._axes = header, path, reader, levels, axes
        self._labels, self._orientation = labels, _orientation(levels[0].keyframe)
        self._last: tuple[Any, Any] = None, None  # An image is often read twice: to be registered and to be moved.

    def read(self, index: Index, box: Box, level: int = 0) -> Pixels:
        if (last := self._last)[0] == (index, box, level):
            return last[1]
        (pages, key, offset, mask), number = self._levels[level], self._axes.number(index)
        stored = _stored_box(box, self.header.sizes[level], self._orientation)
        with decoding(self._path):
            if offset is None:
                with self._reader.lock:
                    page = pages[number]
                pixels = self._reader.read(page, stored)
            else:
                pixels = self._reader.read_raw(key, offset + number * key.nbytes, stored)
            picture = interpret(pixels, key, labels=self._labels)
            if mask is not None:
                picture = with_mask(picture, self._reader.read(mask, stored))
            pixels = upright(picture.pixels, self._orientation)
        if self.header.planes == 1 and not self.header.is_slide:
            self._last = (index, box, level), pixels
        return pixels


def open_tiff(path: Path, how: Reading) -> list[Image]:
    with ExitStack() as opened:
        file = opened.enter_context(_open(path))
        check_size((file.pages.first.imagewidth, file.pages.first.imagelength), tiled=True)
        require_sound_header(file)
        if file.is_shaped and len(file.series) > 1:  # Saved a page at a time, each as a series of its own.
            file = opened.enter_context(_open(path, is_shaped=False))
        alone = not is_part(file) and is_one_plane_of_a_stack(file)
        found = [_Pages([_Level(file.pages, file.pages.first)], "", ())] if alone else _series(file)
        layout = read_layout(file, found[0].levels[0].pages, labels=how.labels)
        layout, reader = without_stack(layout) if alone else layout, SegmentReader(file)
        images: list[Image] = []
        for pages in found:
            header = _header(file, pages, format_of(path).name, several=len(found) > 1, labels=how.labels)
            for axes, own in _positions(file, pages, header, layout, how):
                images.append(TiffImage(path, reader, pages.levels, axes, own, labels=how.labels))
        weakref.finalize(reader, opened.pop_all().close)
    return images


def _open(path: Path, **flags: Any) -> Any:
    """Other files that OME-XML names are not opened. Micro-Manager's files are read by their OME-XML."""
    return tifffile.TiffFile(path, _multifile=False, is_mmstack=False, **flags)


def _series(file: Any) -> list[_Pages]:
    """The series that show a specimen. One file of a larger dataset may hold none whole, and then gives its pages."""
    part, count = is_part(file), len(file.pages) if file.is_ome else 0
    document = ElementTree.fromstring(file.ome_metadata) if file.is_ome else None
    if not part and (document is None or file.series[0].kind != "ome"):
        return [_pages_of(file, file.series[0], None if document is None else OmeImage(document, None))]
    assert document is not None
    if part and (own := [each for image in document.iterfind("{*}Image") if (each := _own(file, document, image))]):
        return own
    if (count > 1 or not part) and (specimens := _specimens(file, document)):
        return [_pages_of(file, *each) for each in specimens]
    if not part:
        raise ImageError(CUT_SHORT)
    return [_Pages([_Level(file.pages, file.pages.first)], "I", (count,), OmeImage(document, None))]


def _own(file: Any, document: ElementTree.Element, image: ElementTree.Element) -> _Pages | None:
    """An image of a dataset, if this file holds all of it, as Micro-Manager's holds one stage position."""
    if not is_specimen(image.get("Name", "")) or (numbers := own_pages(image, file.filename)) is None:
        return None
    if max(numbers.values()) >= len(file.pages):
        raise ImageError(CUT_SHORT)
    pages = [file.pages.get(numbers[place]) for place in sorted(numbers)]
    if pages[0].subifds:
        return None
    return _Pages([_Level(pages, pages[0])], "TCZ", tuple(last + 1 for last in max(numbers)), OmeImage(document, image))


def _specimens(file: Any, document: ElementTree.Element) -> list[tuple[Any, OmeImage | None]]:
    """The series of an OME-TIFF that show a specimen and lie wholly in this file, each with its part of the XML."""
    images, whole = document.findall("{*}Image"), [each for each in file.series if None not in list(each.pages)]
    if len(images) != len(file.series):  # tifffile leaves out those that lie in other files.
        names = {each.name for each in file.series}
        images = [image for image in images if image.get("Name") in names]
    if len(whole) < len(file.series) and not is_part(file):
        return []
    described = [OmeImage(document, image) for image in images] if len(images) == len(file.series) else []
    pairs = [(each, image) for each, image in zip_longest(file.series, described) if each in whole]
    return [(each, image) for each, image in pairs if is_specimen(each.name)] or pairs


def _pages_of(file: Any, series: Any, ome: OmeImage | None) -> _Pages:
    require_all_pages(file, series)
    key, count = series.keyframe, series.size // series.keyframe.size
    lengths = len(series.shape) - len(key.shape), *range(len(series.shape))  # An axis of length 1 may be anywhere.
    outer = next(length for length in lengths if math.prod(series.shape[:length]) == count)
    levels = [_Level(each, each.keyframe, each.dataoffset) for each in series.levels[: None if key.is_tiled else 1]]
    if count == 1 and any(each.keyframe.is_mask for each in file.series):
        masks = {page.shape: page for page in file.pages if page.aspage().is_mask}
        levels = [
            each._replace(mask=masks.get((each.keyframe.imagelength, each.keyframe.imagewidth))) for each in levels
        ]
        levels = [each for each in levels if (each.mask is None) == (levels[0].mask is None)]
    return _Pages(levels, series.axes[:outer], series.shape[:outer], ome)


def _header(file: Any, pages: _Pages, format: str, *, several: bool, labels: bool) -> Header:
    """A series' header, without the axes. Raises ImageError if the pages are past the limits."""
    key, transposed = pages.levels[0].keyframe, _orientation(pages.levels[0].keyframe) in TRANSPOSED
    sizes = tuple((each.keyframe.imagewidth, each.keyframe.imagelength) for each in pages.levels)
    check_size(sizes[0], tiled=True)
    check_values(min(math.prod(sizes[0]), MAX_PIXELS) * key.samplesperpixel)
    if key.imagedepth > 1 or key.dtype is None or key.dtype.kind not in "buif":
        raise ImageError(
            f"its pages must be flat and hold real numbers, and they hold {key.dtype} of shape {key.shape}"
        )
    if not key.is_final and math.prod(key.chunks[:2]) > MAX_PIXELS:
        raise ImageError("it is compressed in pieces that are too large to be read; save it in tiles", "too_large")
    element = None if pages.ome is None else pages.ome.described
    description = describe(file, pages.levels[0].pages) if element is None else describe_ome(element)
    pixel = interpret(np.zeros((1, 1, key.samplesperpixel), key.dtype), key, labels=labels)
    header, metadata = Header.of(pixel), metadata_of(key, labels=labels)
    if pages.levels[0].mask is not None:
        header, metadata = Header.of(with_mask(pixel, np.ones((1, 1, 1)))), replace(metadata, lossy=False)
    on_stage = imagej_placement(file, description.calibration) if element is None else ome_placement(element)
    metadata = replace(metadata, placement=None if _orientation(key) != 1 else metadata.placement or on_stage)
    if element is None and not file.is_imagej and vendor_pixel_size(file):
        metadata = replace(metadata, resolution=None)
    header = replace(header, sizes=sizes, description=description, metadata=metadata)
    if transposed:
        x, y, *_ = calibration = description.calibration
        description = replace(description, calibration=calibration._replace(x=y, y=x))
        sizes = tuple((height, width) for width, height in sizes)
        header = replace(header, sizes=sizes, description=description, metadata=header.metadata.transposed())
    scanned = several or format == "slide" or file.is_svs
    pyramidal = len(sizes) > 1 or file.is_svs or (scanned and header.is_large)
    alone = scanned or pages.ome or len(file.pages) == 1
    images = 1 if alone else sum(not each.keyframe.is_mask for each in file.series)
    in_parts = pages.ome is not None and pages.ome.element is None and is_part(file)
    metadata = replace(header.metadata, format=format, images=images, spans_files=in_parts)
    return replace(header, metadata=metadata, pyramidal=pyramidal)


def _positions(file: Any, pages: _Pages, header: Header, layout: TiffLayout, how: Reading) -> list[tuple[Axes, Header]]:
    """The axes and the whole header of each image of a series. It has several if one of its axes is not T, C or Z."""
    own = re.sub("[^TCZ]", "Q", pages.axes)  # Only `--axes` can say that one of a series' axes is the stage position.
    letters = named_axes(own, pages.shape, how.axes, how.unnamed)
    places, ome = Axes.each(letters, pages.shape), pages.ome
    named = pages.axes if how.axes is None else letters
    if ome is not None and any(
        old != new and n > 1 for old, new, n in zip(pages.axes, letters, pages.shape, strict=True)
    ):
        ome = ome._replace(renamed=True)
    layout = replace(layout, axes=named, meaning=letters, lengths=pages.shape, ome=ome if len(places) == 1 else None)
    header = replace(
        header, metadata=with_layout(header.metadata, layout, file), guessed_z=is_z_guessed(own, letters, how.axes)
    )
    return [(each, replace(header, counts=each.counts, order=each.order)) for each in places]


def _orientation(page: Any) -> int:
    return page.tags.valueof("Orientation", 1)


def _stored_box(box: Box, size: Size, orientation: int) -> Box:
    """Where a box of the upright image of `size` lies in the stored one."""
    left, top, right, bottom = box
    if orientation in FLIPPED_ACROSS:
        left, right = size[0] - right, size[0] - left
    if orientation in FLIPPED_DOWN:
        top, bottom = size[1] - bottom, size[1] - top
    return Box(top, left, bottom, right) if orientation in TRANSPOSED else Box(left, top, right, bottom)
