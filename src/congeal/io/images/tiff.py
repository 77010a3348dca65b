"""TIFF files into pictures, through tifffile."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import tifffile
from PIL import ExifTags, Image
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from congeal.errors import ImageError
from congeal.geometry.arrays import Colour, Pixels, unwrap
from congeal.geometry.warp import MAX_PIXELS, cast, check_size
from congeal.image.metadata import Metadata, Resolution, TiffLayout
from congeal.image.picture import Picture, full_scale
from congeal.io.images.damage import decoding
from congeal.io.images.tiff_layout import layout_of_part, read_layout, require_sound_header

TEXT_TAGS = (ExifTags.Base.Make, ExifTags.Base.Model, ExifTags.Base.DateTime)
GDAL_NODATA = 42113

_MOST_VALUES = 4 * MAX_PIXELS  # Of all channels and planes.
_JPEG = (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG)


@contextmanager
def open_tiff_file(path: Path) -> Iterator[tifffile.TiffFile]:
    """Raises ImageError if the header is damaged or past the limits."""
    with ExitStack() as opened:
        with decoding(path):
            file = opened.enter_context(tifffile.TiffFile(path))
            page = file.pages.first
            check_size((page.imagewidth, page.imagelength))
            _check_values(math.prod(page.shape))
            require_sound_header(file)
            if file.is_shaped and len(file.series) > 1:  # Saved a page at a time, each as a series of its own.
                flags: dict[str, Any] = {"is_shaped": False}
                file = opened.enter_context(tifffile.TiffFile(path, **flags))
        yield file


def read_tiff(path: Path, *, labels: bool, all_pages: bool) -> tuple[Picture, int]:
    """The image as it is stored, and its orientation. Its pages are channels if they are all read."""
    with open_tiff_file(path) as file:
        page, own = file.pages.first, layout_of_part(file)
        layout = own or read_layout(file, all_pages=all_pages)
        count, images = math.prod(layout.shape), 1 if own else len(file.series)
        whole = images == 1 and (all_pages or set(layout.axes) <= set("ZC"))
        if count > 1 and (whole or layout.axes == "C"):
            _check_values(count * math.prod(page.shape))
            stored = file.asarray(key=range(count)) if own else file.series[0].asarray()
            planes = [interpret(each, page, labels=labels).pixels for each in stored.reshape(count, *page.shape)]
            picture, pages = Picture(np.dstack(planes), "channels"), images
        else:
            picture, pages = interpret(page.asarray(), page, labels=labels), max(len(file.pages), count)
        metadata = replace(metadata_of(page, layout, labels=labels), pages=pages)
        return replace(picture, metadata=metadata), orientation_of(page)


def metadata_of(page: Any, layout: TiffLayout, *, labels: bool) -> Metadata:
    x, y = page.resolution if "XResolution" in page.tags else (0, 0)
    return Metadata(
        "TIFF",
        page.iccprofile,
        _exif(page),
        nodata=_nodata(page),
        resolution=Resolution(x, y, int(page.resolutionunit)) if 0 < x < math.inf and 0 < y < math.inf else None,
        inverted=_is_inverted(page, labels=labels),
        tiff=replace(layout, colormap=page.colormap) if labels else layout,
    )


def orientation_of(page: Any) -> int:
    return page.tags.valueof("Orientation", 1)


def interpret(stored: Pixels, page: Any, *, labels: bool) -> Picture:
    """What the samples of `page` mean, as grey, RGB or CMYK with straight alpha. `labels` stay as they are."""
    pixels = unwrap(np.moveaxis(stored, 0, -1) if page.axes == "SYX" else stored).pixels
    # ImageJ's or OME's palette is only a way to show measurements, which must stay as they are.
    if page.photometric == PHOTOMETRIC.PALETTE and not (labels or page.is_imagej or page.is_ome):
        palette = page.colormap >> 8 if page.colormap.max() > 255 else page.colormap
        return Picture(palette.T.astype(np.uint8)[pixels[..., 0].astype(np.intp)], "rgb")
    if page.bitspersample < 8 and not (labels and page.bitspersample > 1):
        pixels = pixels.astype(np.uint8) * np.uint8(255 // (2**page.bitspersample - 1))
    colour: Colour = "rgb"
    alpha = bool(page.extrasamples) and page.extrasamples[-1] != EXTRASAMPLE.UNSPECIFIED
    if _is_inverted(page, labels=labels):
        pixels = cast(full_scale(pixels) - pixels, pixels.dtype)
    if page.photometric == PHOTOMETRIC.SEPARATED:
        colour = "cmyk"
    elif page.photometric == PHOTOMETRIC.CIELAB:  # TIFF's a and b are signed; OpenCV's are offset.
        pixels = cv2.cvtColor(pixels + np.array([0, 128, 128], np.uint8), cv2.COLOR_Lab2RGB)
    elif page.photometric == PHOTOMETRIC.YCBCR and page.compression not in _JPEG:
        pixels = cv2.cvtColor(pixels[..., [0, 2, 1]], cv2.COLOR_YCrCb2RGB)
    elif page.photometric not in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR) or pixels.shape[2] - alpha != 3:
        colour = "grey" if pixels.shape[2] - alpha == 1 else "channels"
    if alpha and page.extrasamples[-1] == EXTRASAMPLE.ASSOCALPHA:
        opacity = pixels[..., -1:]
        straight = pixels[..., :-1] * (full_scale(pixels) / np.where(opacity > 0, opacity, 1))
        pixels = np.dstack([cast(straight, pixels.dtype), opacity])
    return Picture(pixels, colour, alpha)


def _is_inverted(page: Any, *, labels: bool) -> bool:
    """Only unsigned integers have a value for black that can be reversed exactly."""
    return page.photometric == PHOTOMETRIC.MINISWHITE and page.dtype.kind in "ub" and not labels


def _check_values(count: int) -> None:
    if count > _MOST_VALUES:
        limit = f"{_MOST_VALUES // 10**6:,} million"
        raise ImageError(f"its channels and planes hold {count:,} values, past the limit of {limit}", "too_large")


def _nodata(page: Any) -> float | None:
    """From the tag's own text: `page.nodata` is 0 for a value that the pixels' type cannot hold."""
    return float(page.tags.valueof(GDAL_NODATA).replace(",", ".")) if GDAL_NODATA in page.tags else None


def _exif(page: Any) -> bytes | None:
    """The camera and the capture time, in the form that the other formats store them."""
    tags = {tag: page.tags.valueof(tag) for tag in TEXT_TAGS}
    if isinstance(inner := page.tags.valueof("ExifTag"), dict) and "DateTimeOriginal" in inner:
        tags[ExifTags.Base.DateTime] = inner["DateTimeOriginal"]
    exif = Image.Exif()
    exif.update({tag: text for tag, text in tags.items() if isinstance(text, str)})
    return exif.tobytes() if exif else None
