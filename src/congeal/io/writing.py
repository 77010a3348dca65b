"""Writing images to a file, in the input's format wherever that loses nothing. All output goes through here."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from congeal.errors import ImageError
from congeal.geometry.arrays import Size
from congeal.geometry.warp import MAX_PIXELS
from congeal.image.lazy import Header, Image
from congeal.io.formats.table import FORMATS, MRC, NIFTI, OME_TIFF, OME_ZARR, PACKED_NIFTI, PNG, TIFF, Format, Writing
from congeal.io.losses import loss_notes
from congeal.notes import Note

FormatChoice = Literal["same", "png", "jpeg", "tiff", "webp", "zarr", "nifti", "mrc"]
ADDED_SUFFIXES = (".png", ".jpg", ".tif", ".webp", ".zarr", ".ome", ".gz", ".nii", ".mrc")
_FOR_STACKS = {"zarr": OME_ZARR, "nifti": PACKED_NIFTI, "mrc": MRC}


def output_format(headers: Sequence[Header], choice: FormatChoice) -> Format:
    """The format in which to write a file's images. Raises ImageError if the chosen one cannot hold them."""
    header, own = headers[0], FORMATS[headers[0].metadata.format]
    if choice in _FOR_STACKS:
        return own if choice == "nifti" and own is NIFTI else _FOR_STACKS[choice]
    if choice == "same" and own.writer and own.kind != "picture" and (own.kind != "video" or header.planes > 1):
        return own
    too_large = math.prod(header.size) > MAX_PIXELS
    needs_ome = len(headers) > 1 or header.pyramidal or too_large or own.kind != "picture"
    if header.is_slide and (choice == "tiff" or (choice == "same" and own is TIFF)):
        return OME_TIFF
    if choice == "tiff" or (choice == "same" and (needs_ome or header.planes > 1)):
        return OME_TIFF if needs_ome else TIFF
    if choice == "same":
        return own if own.writer else PNG if header.dtype in (np.uint8, np.uint16) else TIFF
    if (planes := sum(each.planes for each in headers)) > 1 or too_large:
        what = f"{planes} separate channels, planes or frames" if planes > 1 else "an image this large"
        raise ImageError(f"{choice.upper()} cannot hold {what}; use --format tiff", "unwritable")
    return FORMATS[choice.upper()]


def output_name(name: str, header: Header, format: Format, choice: FormatChoice) -> str:
    """The output's name. A change of format adds its suffix. An input's wrong suffix is kept with its format."""
    unchanged = choice == "same" and format.name == header.metadata.format and format.kind == "picture"
    return name if unchanged or name.lower().endswith(format.suffixes) else name + format.suffixes[0]


def writable_size(format: Format, size: Size) -> Size:
    """The size nearest to a wanted one that a format can hold. Most video codecs store colour for 2 by 2 pixels."""
    return (max(size[0] // 2 * 2, 2), max(size[1] // 2 * 2, 2)) if format.kind == "video" else size


def write_images(path: Path, images: Sequence[Image], format: Format, how: Writing) -> list[Note]:
    """Write the images of one file, reading them piece by piece. Gives notes on what it lacks. Raises ImageError."""
    assert format.writer is not None
    how = replace(how, labels=how.labels or images[0].header.metadata.labels)
    lost = format.function(format.writer)(path, images, how)
    return loss_notes([each.header for each in images], format, how, lost or ())
