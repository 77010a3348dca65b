"""Pictures and stacks into uncompressed TIFF, which every program opens."""

import io
import math
import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import ExifTags, Image
from tifffile import PHOTOMETRIC

from congeal.geometry.arrays import Colour, Pixels
from congeal.image.metadata import Metadata, TiffLayout
from congeal.image.picture import Picture
from congeal.io.images.tiff import GDAL_NODATA, TEXT_TAGS
from congeal.io.images.tiff_layout import description_for, first_page_of

_PHOTOMETRIC = {"grey": "minisblack", "channels": "minisblack", "rgb": "rgb", "cmyk": "separated"}
_COLOURS: dict[int, Colour] = {
    PHOTOMETRIC.RGB: "rgb",
    PHOTOMETRIC.SEPARATED: "cmyk",
    PHOTOMETRIC.MINISBLACK: "channels",
}
_CLASSIC_BYTES = 2**32 - 2**25


def encode_tiff(picture: Picture) -> bytes:
    """With the pages and the descriptions of the file that it came from, if all of that was read."""
    layout = picture.metadata.tiff or TiffLayout()
    if picture.metadata.pages > 1:
        layout = first_page_of(layout)
    described = layout.dialect == "ome" or (layout.dialect == "plain" and any(layout.descriptions))
    if picture.colour == "channels" and not (picture.alpha or layout.axes or described):
        # As planes, which ImageJ shows as channels.
        dialect = "imagej" if picture.pixels.dtype in (np.uint8, np.uint16, np.float32) else "shaped"
        layout = replace(layout, axes="C", shape=picture.pixels.shape[2:], dialect=dialect, descriptions=())
    metadata, pages = replace(picture.metadata, tiff=layout), [picture]
    if math.prod(layout.shape) > 1:
        planes = np.dsplit(picture.pixels, math.prod(layout.shape))
        samples = planes[0].shape[2]
        colour = "grey" if samples == 1 else _COLOURS.get(layout.photometric, "channels" if samples != 3 else "rgb")
        pages = [
            Picture(planes[number], colour, colour == "rgb" and samples == 4)
            for number in layout.order or range(len(planes))
        ]
    write_tiff(buffer := io.BytesIO(), iter(pages), metadata)
    return buffer.getvalue()


def write_tiff(target: Path | io.BytesIO, pages: Iterator[Picture], metadata: Metadata) -> None:
    """Write pages, given in the order of the file, with the layout and the tags of `metadata`."""
    first, layout = next(pages), metadata.tiff or TiffLayout()
    planes = (_stored(page.pixels, inverted=metadata.inverted) for page in chain([first], pages))
    samples = first.pixels.shape[2:] if first.pixels.shape[2] > 1 else ()
    shape = (*layout.shape, *first.pixels.shape[:2], *samples)
    options, description = (
        _options(first, metadata, layout),
        description_for(metadata, first.size, interleaved=bool(samples)),
    )
    extras = {key: value for key, value in layout.extras.items() if not metadata.stripped or key in ("LUTs", "Ranges")}
    axes, big = layout.axes + "YX" + "S" * len(samples), math.prod(shape) * first.pixels.itemsize > _CLASSIC_BYTES
    # tifffile's ImageJ mode takes fewer kinds of pixel than ImageJ does, so it is used only where it is needed.
    imagej = layout.dialect == "imagej" and (big or not description)
    if imagej or layout.dialect == "shaped":
        options["metadata"] = extras | {"axes": axes.replace("I", "Z") if imagej else axes}
    elif layout.dialect == "imagej":
        options["extratags"] += tifffile.imagej_metadata_tag(extras, "<")
    with (
        warnings.catch_warnings(action="ignore"),  # That ImageJ's form of a large file is not strict TIFF.
        tifffile.TiffWriter(target, bigtiff=big and not imagej, byteorder="<", imagej=imagej, ome=False) as writer,
    ):
        if len(layout.descriptions) > 1 and not metadata.stripped:
            for plane, text in zip(planes, layout.descriptions, strict=True):
                writer.write(plane, description=text or None, **options)
            return
        own = None if imagej else description or None
        writer.write(planes, shape=shape, dtype=first.pixels.dtype, description=own, **options)
        if imagej and description:
            writer.overwrite_description(description)  # type: ignore[arg-type]  # As bytes, to keep a "µ".


def _stored(pixels: Pixels, *, inverted: bool) -> Pixels:
    pixels = ~pixels if inverted else pixels
    return pixels[..., 0] if pixels.shape[2] == 1 else pixels


def _options(page: Picture, metadata: Metadata, layout: TiffLayout) -> dict[str, Any]:
    samples = page.pixels.shape[2]
    options: dict[str, Any] = {
        "metadata": None,
        "photometric": _PHOTOMETRIC[page.colour],
        "planarconfig": "contig" if samples > 1 else None,
        "iccprofile": metadata.icc,
        "extratags": _tags(metadata),
    }
    if layout.photometric == PHOTOMETRIC.MINISWHITE:
        options["photometric"] = "miniswhite"
    elif layout.colormap is not None and samples == 1 and layout.colormap.shape == (3, 256**page.pixels.itemsize):
        options |= {"photometric": "palette", "colormap": layout.colormap}
    if page.alpha:
        options["extrasamples"] = ["unspecified"] * (samples - 2 if page.colour == "channels" else 0) + ["unassalpha"]
    if resolution := metadata.current_resolution():
        options |= {"resolution": (resolution.x, resolution.y), "resolutionunit": resolution.unit}
    return options


def _tags(metadata: Metadata) -> list[Any]:
    """The camera, the capture time and the no-data value."""
    exif = Image.Exif()
    exif.load(b"" if metadata.stripped else metadata.exif or b"")
    texts: dict[int, object] = {tag: exif[tag] for tag in TEXT_TAGS if tag in exif}
    if taken := exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal):
        texts[ExifTags.Base.DateTime] = taken
    if metadata.nodata is not None:
        texts[GDAL_NODATA] = f"{metadata.nodata:.17g}"
    return [(int(tag), "s", 0, str(text).encode(), True) for tag, text in texts.items()]
