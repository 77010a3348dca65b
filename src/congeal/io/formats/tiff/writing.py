"""The one TIFF writer. An image keeps the dialect of the file that it came from.

Pages are not compressed, so that every program opens them. A pyramid's are, and its levels are SubIFDs, as the
OME-TIFF specification asks.
"""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from congeal.geometry.arrays import Pixels
from congeal.image.lazy import Header, Image
from congeal.image.metadata import Metadata, Resolution
from congeal.io.formats.exif import exif_for
from congeal.io.formats.ome_xml import ome_xml
from congeal.io.formats.table import Writing
from congeal.io.formats.tiff.exif import append_directories, exif_tags
from congeal.io.formats.tiff.geo import placement_tags
from congeal.io.formats.tiff.layout import TiffLayout, extras_for, first_description, has_imagej_counts
from congeal.io.formats.tiff.tags import GDAL_NODATA, SOFTWARE, XMP, corrected
from congeal.io.formats.tiling import Tile, Tiling
from congeal.io.formats.xmp import xmp_for
from congeal.parallel import worker_count

_PHOTOMETRIC = {"grey": "minisblack", "channels": "minisblack", "rgb": "rgb", "cmyk": "separated"}
_CLASSIC_BYTES = 2**32 - 2**25
_BUFFER_BYTES = 2**25  # Of the tiles that wait to be compressed.
_JPEG_QUALITY = 90
_COLOR_MAP = 320  # A TIFF tag.


def write_tiff(path: Path, images: Sequence[Image], how: Writing) -> list[str]:
    """Write one image that has no pyramid."""
    (image,), layout = images, _layout_of(images[0].header)
    if layout.dialect == "ome":
        return write_ome_tiff(path, images, how)
    header, imagej = image.header, layout.dialect == "imagej"
    extras = extras_for(layout, how)
    if imagej and not has_imagej_counts(layout, header):
        header, layout = replace(header, order="TZC"), replace(layout, axes="TZC", meaning="TZC")
        extras.pop("Labels", None)  # There is one for each page, and the pages are no longer the same.
    description, big = first_description(layout, header, how), _bytes(header) > _CLASSIC_BYTES
    shape, axes = _page_shape(header, layout, header.size)
    options = _options(Tiling(header), layout, how)
    options.update(shape=(*layout.shape(header), *shape), dtype=header.dtype)
    # tifffile's ImageJ mode takes fewer kinds of pixel than ImageJ does, so it is used only where it is needed.
    by_tifffile = imagej and (big or not description)
    if by_tifffile or layout.dialect == "shaped":
        options["metadata"] = extras | {"axes": (layout.meaning if imagej else layout.axes) + axes}
    elif imagej:
        options["extratags"] += tifffile.imagej_metadata_tag(extras, "<")
    how.progress.begin("Writing the TIFF", header.planes)
    with (
        warnings.catch_warnings(action="ignore"),  # That ImageJ's form of a large file is not strict TIFF.
        tifffile.TiffWriter(path, bigtiff=big and not imagej, byteorder="<", imagej=by_tifffile, ome=False) as writer,
        Tiling(header).levels(image, path.parent, how) as (tiles,),
    ):
        pages = _stored(tiles, Tiling(header), layout)
        if len(layout.descriptions) == header.planes > 1 and not how.stripped:
            options["shape"] = shape
            for page, text in zip(pages, layout.descriptions, strict=True):
                writer.write(page, description=corrected(text, header.metadata, how) or None, **options)
                options["extratags"] = []
        else:
            writer.write(pages, description=None if by_tifffile else description or None, **options)
        if by_tifffile and description:
            writer.overwrite_description(description)  # type: ignore[arg-type]  # As bytes, to keep a "µ".
    return _finished(path, header, how)


def write_ome_tiff(path: Path, images: Sequence[Image], how: Writing) -> list[str]:
    """Write any number of images, each with a pyramid if it has one or is a slide."""
    headers, tilings = [each.header for each in images], [Tiling(each.header) for each in images]
    layouts, tiled = list(map(_layout_of, headers)), any(each.has_pyramid for each in tilings)
    planar = not tiled and layouts[0].planar
    xml: bytes | None = ome_xml(headers, [each.ome for each in layouts], how, planar=planar)
    how.progress.begin("Writing the OME-TIFF", sum(each.steps for each in tilings))
    big = tiled or sum(map(_bytes, headers)) + len(xml or b"") > _CLASSIC_BYTES
    with tifffile.TiffWriter(path, bigtiff=big, byteorder="<", ome=False) as writer:
        for image, tiling, layout in zip(
            images, tilings, (replace(each, planar=planar) for each in layouts), strict=True
        ):
            with tiling.levels(image, path.parent, how) as levels:
                for number, (size, tiles) in enumerate(zip(tiling.sizes, levels, strict=True)):
                    options = _options(tiling, layout, how, 2**number)
                    options["extratags"] = options["extratags"] if xml else _level_tags(image.header.metadata)
                    options |= {"subfiletype": 1} if number else {"subifds": len(levels) - 1 or None}
                    shape, pages = _page_shape(image.header, layout, size)[0], _stored(tiles, tiling, layout)
                    writer.write(
                        pages, shape=(image.header.planes, *shape), dtype=image.header.dtype, description=xml, **options
                    )
                    xml = None
    return _finished(path, headers[0], how)


def _finished(path: Path, header: Header, how: Writing) -> list[str]:
    """Add what tifffile cannot write, and name what is lost."""
    append_directories(path, exif_for(header.metadata, header.size, how))
    return ["vendor tags"] * _layout_of(header).tags.lose_calibration(header.metadata)


def _layout_of(header: Header) -> TiffLayout:
    """An image that came from no TIFF names its axes in ImageJ's way where it can, and otherwise in tifffile's."""
    if isinstance(header.metadata.native, TiffLayout):
        return header.metadata.native
    axes = "".join(letter for letter in header.order if header.counts["TCZ".index(letter)] > 1)
    imagej = header.samples == 1 and header.dtype in (np.uint8, np.uint16, np.float32)
    return TiffLayout("plain" if not axes else "imagej" if imagej else "shaped", axes, axes)


def _bytes(header: Header) -> int:
    """An upper bound on the image's bytes in the file, with each page's tags."""
    return header.planes * (math.prod(header.size) * header.samples * header.dtype.itemsize + 512)


def _page_shape(header: Header, layout: TiffLayout, size: tuple[int, int]) -> tuple[tuple[int, ...], str]:
    if header.samples == 1:
        return size[::-1], "YX"
    return ((header.samples, *size[::-1]), "SYX") if layout.planar else ((*size[::-1], header.samples), "YXS")


def _stored(tiles: Iterator[Tile], tiling: Tiling, layout: TiffLayout) -> Iterator[Pixels]:
    """The tiles as TIFF stores them. Partial ones are padded with their edge, which prevents JPEG ringing."""
    for _, box, pixels in tiles:
        if tiling.has_pyramid and box.size != (tiling.side, tiling.side):
            pixels = np.pad(pixels, [(0, tiling.side - box.size[1]), (0, tiling.side - box.size[0]), (0, 0)], "edge")
        pixels = ~pixels if tiling.header.metadata.inverted else pixels
        yield pixels[..., 0] if pixels.shape[2] == 1 else np.moveaxis(pixels, 2, 0) if layout.planar else pixels


def _options(tiling: Tiling, layout: TiffLayout, how: Writing, step: int = 1) -> dict[str, Any]:
    """The tifffile options for the level that is reduced `step` times."""
    header, metadata = tiling.header, tiling.header.metadata
    options: dict[str, Any] = {
        "metadata": None,
        "photometric": "miniswhite" if layout.inverted else _PHOTOMETRIC[header.colour],
        "planarconfig": None if header.samples == 1 else "separate" if layout.planar else "contig",
        "iccprofile": metadata.icc if step == 1 else None,
        "extratags": _tags(header, layout, how),
        "compression": "zlib" if how.compressed else None,
    }
    if layout.dialect == "plain" and metadata.format == "TIFF":  # Readers tell some instruments' files by it.
        options["software"] = next(
            (tag.value for tag in layout.tags.written(metadata, how) if tag.code == SOFTWARE), None
        )
    has_palette = layout.colormap is not None and layout.colormap.shape == (3, 256**header.dtype.itemsize)
    if has_palette and header.samples == 1 and not layout.inverted:
        options |= {"photometric": "palette", "colormap": layout.colormap}
    elif layout.dialect == "imagej" and layout.colormap is not None:  # It has 256 colours, however deep the pixels.
        options["extratags"].append((_COLOR_MAP, "H", layout.colormap.size, layout.colormap.ravel(), False))
    if header.alpha:
        others = header.samples - 2 if header.colour == "channels" else 0
        options["extrasamples"] = ["unspecified"] * others + ["unassalpha"]
    if resolution := _resolution(header, layout):
        options |= {"resolution": (resolution.x / step, resolution.y / step), "resolutionunit": resolution.unit}
    if not tiling.has_pyramid:
        return options
    options |= {"tile": (tiling.side, tiling.side), "maxworkers": worker_count(), "buffersize": _BUFFER_BYTES}
    if metadata.lossy and not (how.labels or how.lossless):
        return options | {"compression": "jpeg", "compressionargs": {"level": _JPEG_QUALITY}}
    return options | {"compression": "zlib", "compressionargs": {"level": 1}, "predictor": header.dtype.kind in "iu"}


def _resolution(header: Header, layout: TiffLayout) -> Resolution | None:
    """The input's own, unless that has no unit and the calibration is known. ImageJ names its unit elsewhere."""
    own, (x, y, *_) = header.metadata.current_resolution(), header.description.calibration
    if header.metadata.regridded and x and y and layout.dialect == "imagej" and not Tiling(header).has_pyramid:
        return Resolution(1 / x, 1 / y, 1)
    kept = own is not None and (own.unit != 1 or (layout.dialect == "imagej" and not Tiling(header).has_pyramid))
    if kept or not (x and y) or not 1e-5 < min(x, y) <= max(x, y) < 1e10:  # A tag holds a ratio of 32-bit numbers.
        return own
    return Resolution(1e4 / x, 1e4 / y, 3)


def _tags(header: Header, layout: TiffLayout, how: Writing) -> list[Any]:
    """The further tags of a file's first page."""
    metadata = header.metadata
    tags = [
        *_level_tags(metadata),
        *placement_tags(metadata.placement),
        *exif_tags(exif_for(metadata, header.size, how)),
    ]
    if xmp := xmp_for(metadata, how):
        tags.append((XMP, "B", len(xmp), xmp, True))
    taken = {SOFTWARE, *(tag[0] for tag in tags)}
    return tags + [(*tag, True) for tag in layout.tags.written(metadata, how) if tag.code not in taken]


def _level_tags(metadata: Metadata) -> list[Any]:
    """The further tags of each level of each image."""
    return [] if metadata.nodata is None else [(GDAL_NODATA, "s", 0, f"{metadata.nodata:.17g}".encode(), True)]
