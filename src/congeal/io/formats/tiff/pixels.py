"""What the samples and the tags of a TIFF page mean."""

import math
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from congeal.geometry.arrays import Colour, Pixels
from congeal.geometry.warp import cast
from congeal.image.metadata import Metadata, Resolution
from congeal.image.picture import Picture, full_scale
from congeal.io.formats.exif import has_private_tags
from congeal.io.formats.privacy import is_private
from congeal.io.formats.tiff.exif import read_exif
from congeal.io.formats.tiff.geo import read_placement
from congeal.io.formats.tiff.tags import GDAL_NODATA, XMP, stored_bytes

_JPEG = (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG)
_LOSSY = (*_JPEG, tifffile.COMPRESSION.APERIO_JP2000_RGB, tifffile.COMPRESSION.APERIO_JP2000_YCBC)


def metadata_of(page: Any, *, labels: bool) -> Metadata:
    x, y = page.resolution if "XResolution" in page.tags else (0, 0)
    return Metadata(
        "TIFF",
        icc=page.iccprofile,
        exif=(exif := read_exif(page)),
        xmp=(xmp := stored_bytes(page, XMP) or None),
        private=has_private_tags(exif) or is_private(str(xmp or "")),
        placement=read_placement(page),
        labels=labels,
        nodata=_nodata(page),
        resolution=Resolution(x, y, int(page.resolutionunit)) if 0 < x < math.inf and 0 < y < math.inf else None,
        inverted=_is_inverted(page, labels=labels),
        lossy=page.compression in _LOSSY and page.dtype == np.uint8 and page.samplesperpixel in (1, 3),
    )


def interpret(pixels: Pixels, page: Any, *, labels: bool) -> Picture:
    """Samples (H, W, S) of `page` as grey, RGB or CMYK with straight alpha. `labels` stay as they are."""
    # ImageJ's or OME's palette is only a way to show measurements, which must stay as they are.
    if page.photometric == PHOTOMETRIC.PALETTE and not (labels or page.is_imagej or page.is_ome):
        palette = page.colormap >> 8 if page.colormap.max() > 255 else page.colormap
        grey = bool((palette == palette[0]).all())  # As electron microscopes store their grey images.
        colours = palette[: 1 if grey else 3].T.astype(np.uint8)
        return Picture(colours[pixels[..., 0].astype(np.intp)], "grey" if grey else "rgb")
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


def with_mask(picture: Picture, mask: Pixels) -> Picture:
    """A picture that is transparent where its `mask` (H, W, 1) is 0."""
    pixels = picture.pixels
    opacity = pixels[..., -1:] if picture.alpha else cast(np.array(full_scale(pixels)), pixels.dtype)
    colours = pixels[..., : pixels.shape[2] - picture.alpha]
    return replace(picture, pixels=np.dstack([colours, opacity * (mask != 0)]), alpha=True)


def _is_inverted(page: Any, *, labels: bool) -> bool:
    """Only unsigned integers have a value for black that can be reversed exactly."""
    return page.photometric == PHOTOMETRIC.MINISWHITE and page.dtype.kind in "ub" and not labels


def _nodata(page: Any) -> float | None:
    """From the tag's own text: `page.nodata` is 0 for a value that the pixels' type cannot hold."""
    return float(page.tags.valueof(GDAL_NODATA).replace(",", ".")) if GDAL_NODATA in page.tags else None
