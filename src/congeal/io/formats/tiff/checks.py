"""Whether a TIFF holds all that its header claims. tifffile only logs what is missing."""

import math
import re
import struct
from typing import Any

import numpy as np

from congeal.errors import ImageError
from congeal.image.lazy import MAX_PLANES
from congeal.io.formats.damage import CUT_SHORT


def require_sound_header(file: Any) -> None:
    """Raise ImageError if the first page claims more than the file can hold. Call it before `file.series`."""
    page = file.pages.first
    # tifffile makes a list as long as OME-XML says, before it looks at the file.
    too_many = file.is_ome and _claimed_pages(page) > MAX_PLANES
    bits = math.prod(page.shape) * np.min(page.bitspersample)
    if too_many or (page.compression == 1 and not page.is_subsampled and bits > 8 * file.filehandle.size):
        raise ImageError(CUT_SHORT)


def require_all_pages(file: Any, series: Any) -> None:
    """Raise ImageError if the file ends before the last page of a series does."""
    count = series.size // series.keyframe.size
    if file.is_imagej and not file.is_ome:
        lost = (file.imagej_metadata or {}).get("images", 1) > count
    else:  # Some programs leave a stray link after a file's only page.
        lost = (count > 1 or _has_lost_tags(file)) and not _chain_ends(file)
    if lost or max(map(_end_of, series.levels)) > file.filehandle.size:
        raise ImageError(CUT_SHORT)


def is_part(file: Any) -> bool:
    """Whether it is one file of an OME dataset that spans several."""
    return file.is_ome and len(set(re.findall(r"""FileName=["']([^"']*)""", file.pages.first.description))) > 1


def is_one_plane_of_a_stack(file: Any) -> bool:
    """Whether the file is a single plane that was saved with the description of the stack that it came from."""
    page = file.pages.first
    if file.is_ome:
        planes = _claimed_pages(page) // page.samplesperpixel
    else:  # Past 4 GB, ImageJ lists only the first page and stores the rest after it.
        planes = (file.imagej_metadata or {}).get("images", 1) if file.filehandle.size < 2**31 else 1
    if planes < 2 or len(file.pages) > 1 or not _chain_ends(file):
        return False
    return file.is_ome or page.compression != 1 or file.filehandle.size < page.dataoffsets[0] + planes * page.nbytes


def _end_of(series: Any) -> int:
    if series.dataoffset is not None:
        return series.dataoffset + series.nbytes
    last = series.pages[-1]
    return max(map(sum, zip(last.dataoffsets, last.databytecounts, strict=True)))


def _claimed_pages(page: Any) -> int:
    """The largest product of an image's sizes along C, Z and T in OME-XML."""
    images = re.findall(r"Pixels\s[^>]*", page.description)
    sizes = (re.findall(r"""\sSize[CZT]=["'](\d+)""", each) for each in images)
    return max((math.prod(map(int, each)) for each in sizes), default=1)


def _has_lost_tags(file: Any) -> bool:
    """Whether the first page lists tags whose values lie past the end of the file, as OME-XML often comes last."""
    file.filehandle.seek(file.pages.first.offset)
    (listed,) = struct.unpack(file.tiff.tagnoformat, file.filehandle.read(file.tiff.tagnosize))
    return listed > len(file.pages.first.tags)


def _chain_ends(file: Any) -> bool:
    """Whether the last page that could be read points to no further one."""
    file.filehandle.seek(file.pages.next_page_offset or 0)
    link = file.filehandle.read(file.tiff.offsetsize)
    return len(link) == file.tiff.offsetsize and struct.unpack(file.tiff.offsetformat, link)[0] == 0
