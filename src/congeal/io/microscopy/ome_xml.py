"""The OME-XML of an output: its input's own, corrected, or else what its header holds."""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from congeal._version import __version__
from congeal.errors import ImageError
from congeal.image.series import Header
from congeal.text import printable

_NAMESPACE = "http://www.openmicroscopy.org/Schemas/OME/2016-06"  # The first schema that allows pyramids.
_TYPES = {"float32": "float", "float64": "double"}
_CALIBRATION = ("PhysicalSizeX", "PhysicalSizeY", "PhysicalSizeZ", "TimeIncrement")
_STALE = ("ROI", "ROIRef", "TiffData", "BinData", "MetadataOnly", "BinaryOnly")  # Outlines would not move.


class OmeImage(NamedTuple):
    """An image of an OME-XML document."""

    document: Element
    element: Element


def ome_xml(headers: Sequence[Header], *, stripped: bool) -> bytes:
    """For a TIFF that holds these series one after another, each with its planes in the order of `Header.indices`."""
    origins = [header.origin for header in headers if isinstance(header.origin, OmeImage)]
    if len(origins) == len(headers) and not stripped:
        root, images = _inherited(origins)
    else:
        root = Element("OME", xmlns=_NAMESPACE)
        images = [_image(root, number, header, stripped) for number, header in enumerate(headers)]
    root.set("Creator", f"congeal {__version__}")
    first_page = 0
    for image, header in zip(images, headers, strict=True):
        (pixels,) = image.findall("Pixels")
        pages = len(list(header.indices()))
        _set_pixels(pixels, header)
        pixels.insert(len(pixels.findall("Channel")), Element("TiffData", IFD=str(first_page), PlaneCount=str(pages)))
        first_page += pages
    return b'<?xml version="1.0" encoding="UTF-8"?>' + tostring(root, "us-ascii")  # TIFF's text is ASCII.


def _inherited(origins: Sequence[OmeImage]) -> tuple[Element, list[Element]]:
    root, *images = deepcopy([origins[0].document, *(origin.element for origin in origins)])
    namespace = root.tag.removesuffix("OME")
    for element in root.iter():
        element.tag = element.tag.removeprefix(namespace)
    root[:] = [child for child in root if child.tag != "Image" or child in images]
    gone = {*_STALE, *([] if len(images) == len(origins[0].document.findall("{*}Image")) else ["Plate", "Screen"])}
    for parent in list(root.iter()):
        parent[:] = [child for child in parent if child.tag.rpartition("}")[2] not in gone]
    root.attrib.pop("UUID", None)
    root.set("xmlns", namespace.strip("{}"))
    return root, images


def _image(root: Element, number: int, header: Header, stripped: bool) -> Element:
    name = "" if stripped else printable(header.description.name)
    image = SubElement(root, "Image", ID=f"Image:{number}", Name=name or f"Series {number}")
    pixels = SubElement(image, "Pixels", ID=f"Pixels:{number}")
    for place, channel in enumerate(header.description.listed(header.counts.channel)):
        element = SubElement(pixels, "Channel", ID=f"Channel:{number}:{place}", SamplesPerPixel=str(header.samples))
        if channel.name:
            element.set("Name", printable(channel.name))
        if channel.colour and header.samples == 1:
            element.set("Color", str(int.from_bytes([*channel.colour, 255], signed=True)))
    return image


def _set_pixels(pixels: Element, header: Header) -> None:
    if header.dtype.name in ("int64", "uint64", "float16"):
        raise ImageError(f"OME-TIFF cannot hold {header.dtype} pixels; use --format zarr", "unwritable")
    (width, height), (times, channels, depth) = header.size, header.counts
    sizes = {"SizeX": width, "SizeY": height, "SizeZ": depth, "SizeC": channels * header.samples, "SizeT": times}
    pixels.attrib |= {key: str(value) for key, value in sizes.items()}
    pixels.attrib |= {"DimensionOrder": "XYZCT", "Type": _TYPES.get(header.dtype.name, header.dtype.name)}
    pixels.attrib |= {"BigEndian": "false", "Interleaved": "true" if header.samples > 1 else "false"}
    for key, value in zip(_CALIBRATION, header.description.calibration, strict=True):
        if value is not None:
            pixels.attrib |= {key: f"{value:.12g}", f"{key}Unit": "s" if key == "TimeIncrement" else "\N{MICRO SIGN}m"}
    pixels[:] = [child for child in pixels if int(child.get("TheZ", 0)) < depth]
