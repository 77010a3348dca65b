"""The arrangement and the descriptions of a TIFF's pages: ImageJ's, OME's, tifffile's own, or plain."""

import math
import re
import struct
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from congeal.errors import ImageError
from congeal.geometry.arrays import Size
from congeal.image.metadata import Metadata, TiffLayout
from congeal.io.images.damage import CUT_SHORT
from congeal.io.images.tiff_description import describe

_MOST_PAGES = 5_000_000  # tifffile makes a list as long as OME-XML says, before it looks at the file.
_IMAGEJ_EXTRAS = ("Info", "Labels", "Ranges", "LUTs", "Properties")  # Not ROIs or overlays, which would not move.
_IMAGEJ_ORIGIN = re.compile(rb"^[xy]origin=.*\n?", re.MULTILINE)
_OME_ROI = re.compile(r"<((?:\w+:)?ROI(?:Ref)?)\b[^>]*?(?:/>|>.*?</\1>)", re.DOTALL)
_OME_STRUCTURE = ("OME", "Image", "Pixels", "Channel", "TiffData", "UUID")


def require_sound_header(file: tifffile.TiffFile) -> None:
    """Raise ImageError if the first page claims more than the file can hold. Call it before `file.series`."""
    page = file.pages.first
    too_many = file.is_ome and max(_claimed_pages(page), default=1) > _MOST_PAGES
    bits = math.prod(page.shape) * np.min(page.bitspersample)
    if too_many or (page.compression == 1 and not page.is_subsampled and bits > 8 * file.filehandle.size):
        raise ImageError(CUT_SHORT)


def read_layout(file: tifffile.TiffFile, *, all_pages: bool) -> TiffLayout:
    """Of the first series. Raises ImageError if pages that are needed are missing, which tifffile only logs."""
    series = file.series[0]
    page, count = series.keyframe, series.size // series.keyframe.size
    dialect = _dialect(file)
    lengths = len(series.shape) - len(page.shape), *range(len(series.shape))  # An axis of length 1 may be anywhere.
    outer = next(length for length in lengths if math.prod(series.shape[:length]) == count)
    axes, shape = series.axes[:outer], series.shape[:outer]
    pages = list(series.pages) if dialect == "ome" or (dialect == "plain" and all_pages) else []
    present = [each for each in pages if each is not None]
    if len(present) < len(pages) or ((all_pages or dialect != "plain") and is_cut_short(file, count)):
        raise ImageError(CUT_SHORT)
    descriptions, extras, order = [_description(file.pages.first)], {}, []
    if dialect == "ome":
        order = np.argsort([each.treeindex[-1] for each in present]).tolist()  # Its XML may list them in any order.
    elif dialect == "imagej":
        extras = {key: value for key, value in (file.imagej_metadata or {}).items() if key in _IMAGEJ_EXTRAS}
    elif dialect == "shaped":
        stored = (file.shaped_metadata or [{}])[0]
        extras = {key: value for key, value in stored.items() if key not in ("shape", "axes", "truncated")}
    elif len(set(all_descriptions := [_description(each.aspage()) for each in present])) > 1:
        descriptions = all_descriptions
    order = order if len(order) == count else []
    colormap = page.colormap if dialect in ("imagej", "ome") else None
    stored_as = tuple(order), int(page.photometric), colormap
    return TiffLayout(axes, shape, dialect, tuple(descriptions), extras, *stored_as, describe(file, series))


def is_part(file: tifffile.TiffFile) -> bool:
    """Whether it is one file of an OME dataset that spans several. `file.series` would then open them all."""
    return file.is_ome and len(set(re.findall(r"""FileName=["']([^"']*)""", file.pages.first.description))) > 1


def layout_of_part(file: tifffile.TiffFile) -> TiffLayout | None:
    """The layout of a file whose description lists more pages than it holds, and None for any other file.

    That is one file of an OME dataset, or one plane that was saved with its stack's description.
    """
    page = file.pages.first
    if is_part(file):
        count = len(file.pages)
        return TiffLayout(
            "I" * (count > 1), (count,) * (count > 1), "ome", (_description(page),), photometric=int(page.photometric)
        )
    if file.is_ome:
        planes = max(_claimed_pages(page), default=1) // page.samplesperpixel
    else:  # Past 4 GB, ImageJ lists only the first page and lays the rest after it.
        planes = (file.imagej_metadata or {}).get("images", 1) if file.filehandle.size < 2**31 else 1
    if planes < 2 or len(file.pages) > 1 or not _chain_ends(file):
        return None
    if not file.is_ome and page.compression == 1 and file.filehandle.size >= page.dataoffsets[0] + planes * page.nbytes:
        return None
    return first_page_of(
        TiffLayout(
            dialect=_dialect(file),
            descriptions=(_description(page),),
            photometric=int(page.photometric),
            colormap=page.colormap,
        )
    )


def first_page_of(layout: TiffLayout) -> TiffLayout:
    """Without whatever describes the other pages. ImageJ's unit is in its description, so that line stays."""
    if layout.dialect != "imagej":
        kept = layout.descriptions[:1] if layout.dialect == "plain" else ()
        return TiffLayout(descriptions=kept, photometric=layout.photometric, colormap=layout.colormap)
    lines = [line for line in layout.descriptions[0].splitlines(True) if line.startswith((b"ImageJ=", b"unit="))]
    return replace(layout, axes="", shape=(), descriptions=(b"".join(lines),), extras={})


def description_for(metadata: Metadata, size: Size, *, interleaved: bool) -> bytes:
    """The first page's description, as it is true of an output of `size`."""
    layout = metadata.tiff or TiffLayout()
    stored = layout.descriptions[0] if layout.descriptions else b""
    if layout.dialect == "imagej":
        return _IMAGEJ_ORIGIN.sub(b"", stored)
    if layout.dialect == "ome":
        xml = _OME_ROI.sub("", stored.decode("latin-1"))  # Which maps bytes to characters and back, whatever they mean.
        moved = re.sub(
            r"<(?:\w+:)?Pixels\s[^>]*", lambda found: _ome_pixels(found[0], metadata, size, interleaved), xml
        )
        return _ome_structure(moved.encode("latin-1")) if metadata.stripped else moved.encode("latin-1")
    generated = layout.dialect == "shaped" and stored.startswith((b'{"shape"', b"shape="))
    return b"" if metadata.stripped or generated else stored


def is_calibrated(file: tifffile.TiffFile) -> bool:
    """Whether ImageJ would measure in other units than pixels."""
    page = file.pages.first
    has_unit = page.resolutionunit != 1 or "unit=" in page.description
    return "PhysicalSizeX" in page.description or (has_unit and page.resolution != (1, 1))


def _dialect(file: tifffile.TiffFile) -> str:
    return "ome" if file.is_ome else "imagej" if file.is_imagej else "shaped" if file.is_shaped else "plain"


def is_cut_short(file: tifffile.TiffFile, pages: int) -> bool:
    if _dialect(file) == "imagej":
        return (file.imagej_metadata or {}).get("images", 1) > pages
    return not _chain_ends(file)


def _claimed_pages(page: Any) -> list[int]:
    """For each image of OME-XML, the product of its sizes along C, Z and T."""
    images = re.findall(r"Pixels\s[^>]*", page.description)
    return [math.prod(map(int, re.findall(r"""\sSize[CZT]=["'](\d+)""", each))) for each in images]


def _chain_ends(file: tifffile.TiffFile) -> bool:
    """Whether the last page that could be read points to no further one."""
    file.filehandle.seek(file.pages.next_page_offset or 0)
    link = file.filehandle.read(file.tiff.offsetsize)
    return len(link) == file.tiff.offsetsize and struct.unpack(file.tiff.offsetformat, link)[0] == 0


def _description(page: Any) -> bytes:
    """Not decoded, since programs disagree on the encoding."""
    if (tag := page.tags.get("ImageDescription")) is None:
        return b""
    page.parent.filehandle.seek(tag.valueoffset)
    return page.parent.filehandle.read(tag.count).rstrip(b"\0")


def _ome_pixels(element: str, metadata: Metadata, size: Size, interleaved: bool) -> str:
    values = dict(re.findall(r"""\s(\w+)=["']([^"']*)""", element))
    changed: dict[str, object] = {"SizeX": size[0], "SizeY": size[1]}
    if "PhysicalSizeX" in values:
        x, y = float(values["PhysicalSizeX"]), float(values.get("PhysicalSizeY", values["PhysicalSizeX"]))
        if (spacing := metadata.spacing(x, y)) != (x, y):
            changed |= {"PhysicalSizeX": f"{spacing[0]:.6g}", "PhysicalSizeY": f"{spacing[1]:.6g}"}
    if values.get("Type") == "bit":
        changed["Type"] = "uint8"
    if interleaved:
        changed["Interleaved"] = "true"
    for name, value in changed.items():
        element = re.sub(rf"""(?<=\s){name}=["'][^"']*["']""", f'{name}="{value}"', element)
    return element


def _ome_structure(xml: bytes) -> bytes:
    """Only the axes, the calibration and the channels."""
    root = ElementTree.fromstring(xml)
    for parent in list(root.iter()):
        parent[:] = [child for child in parent if child.tag.rpartition("}")[2] in _OME_STRUCTURE]
    namespace = root.tag[1:].partition("}")[0]
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        if element.tag == "Image":
            element.attrib.pop("Name", None)
    root.set("xmlns", namespace)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True)
