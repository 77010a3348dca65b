"""The OME-XML of an output: its input's own, corrected, or else what its header holds."""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from congeal._version import __version__
from congeal.errors import ImageError
from congeal.image.lazy import Header
from congeal.text import printable

_NAMESPACE = "http://www.openmicroscopy.org/Schemas/OME/2016-06"  # The first schema that allows pyramids.
_TYPES = {"float32": "float", "float64": "double"}
_CALIBRATION = ("PhysicalSizeX", "PhysicalSizeY", "PhysicalSizeZ", "TimeIncrement")
_OUTLINES = ("ROI", "ROIRef")  # They would not move with the pixels.
_STORAGE = ("TiffData", "BinData", "MetadataOnly", "BinaryOnly")


class OmeImage(NamedTuple):
    """An image of an OME-XML document. It has no `element` if the document is that of a dataset in several files."""

    document: Element
    element: Element | None
    renamed: bool = False  # The user has given it other axes.

    @property
    def described(self) -> Element | None:
        """The image whose channels and calibration hold for the file."""
        return self.document.find("{*}Image") if self.element is None else self.element


def ome_xml(headers: Sequence[Header], origins: Sequence[OmeImage | None], *, stripped: bool, planar: bool) -> bytes:
    """For a TIFF that holds these images one after another, each with its planes in the order of `Header.indices`."""
    known = [] if stripped or None in origins else [each for each in origins if each is not None]
    if known and known[0].element is None:
        root = _copied(known[0].document, [], _OUTLINES)[0]
        for pixels in root.findall("Image/Pixels"):
            _set_plane(pixels, headers[0], planar=planar)
        return _encoded(root)
    root, images = _inherited(known, headers) if known else _made(headers, stripped=stripped)
    root.set("Creator", f"congeal {__version__}")
    first_page = 0
    for image, header in zip(images, headers, strict=True):
        (pixels,), (times, channels, depth) = image.findall("Pixels"), header.counts
        _set_plane(pixels, header, planar=planar)
        pixels.attrib |= {"SizeZ": str(depth), "SizeC": str(channels * header.samples), "SizeT": str(times)}
        pixels.set("DimensionOrder", "XY" + header.order[::-1])
        pixels[:] = [each for each in pixels if int(each.get("TheZ", 0)) < depth and int(each.get("TheT", 0)) < times]
        pages = Element("TiffData", IFD=str(first_page), PlaneCount=str(header.planes))
        pixels.insert(len(pixels.findall("Channel")), pages)
        first_page += header.planes
    return _encoded(root)


def _encoded(root: Element) -> bytes:
    """Encode as UTF-8, since Bio-Formats rejects a character reference, such as that of the µ in a unit."""
    return b'<?xml version="1.0" encoding="UTF-8"?>' + tostring(root, "unicode").encode()


def _copied(
    document: Element, images: Sequence[Element | None], without: Sequence[str]
) -> tuple[Element, list[Element]]:
    """A copy of a document without some kinds of element, and the copies of some of its images."""
    root, *copies = deepcopy([document, *(each for each in images if each is not None)])
    namespace = root.tag.removesuffix("OME")
    for parent in list(root.iter()):
        parent.tag = parent.tag.removeprefix(namespace)
        parent[:] = [child for child in parent if child.tag.rpartition("}")[2] not in without]
    root.set("xmlns", namespace.strip("{}"))
    return root, copies


def _inherited(origins: Sequence[OmeImage], headers: Sequence[Header]) -> tuple[Element, list[Element]]:
    document = origins[0].document
    plates = [] if len(origins) == len(document.findall("{*}Image")) else ["Plate", "Screen"]
    root, images = _copied(document, [each.element for each in origins], [*_OUTLINES, *_STORAGE, *plates])
    root[:] = [child for child in root if child.tag != "Image" or child in images]
    root.attrib.pop("UUID", None)
    for number, (origin, image, header) in enumerate(zip(origins, images, headers, strict=True)):
        (pixels,) = image.findall("Pixels")
        if origin.renamed or len(pixels.findall("Channel")) > header.counts.channel * header.samples:
            pixels[:] = _channels(header, number)
    return root, images


def _made(headers: Sequence[Header], *, stripped: bool) -> tuple[Element, list[Element]]:
    root = Element("OME", xmlns=_NAMESPACE)
    for number, header in enumerate(headers):
        name = "" if stripped else printable(header.description.name)
        image = SubElement(root, "Image", ID=f"Image:{number}", Name=name or f"Series {number}")
        SubElement(image, "Pixels", ID=f"Pixels:{number}").extend(_channels(header, number))
    return root, list(root)


def _channels(header: Header, image: int) -> list[Element]:
    elements = []
    for place, channel in enumerate(header.description.listed(header.counts.channel)):
        elements.append(
            element := Element("Channel", ID=f"Channel:{image}:{place}", SamplesPerPixel=str(header.samples))
        )
        if channel.name:
            element.set("Name", printable(channel.name))
        if channel.colour and header.samples == 1:
            element.set("Color", str(int.from_bytes([*channel.colour, 255], signed=True)))
    return elements


def _set_plane(pixels: Element, header: Header, *, planar: bool) -> None:
    """Set the size, the type and the calibration of each plane. A pixel size that is there already keeps its unit."""
    if header.dtype.name in ("int64", "uint64", "float16"):
        raise ImageError(f"OME-TIFF cannot hold {header.dtype} pixels; use --format zarr", "unwritable")
    pixels.attrib |= {"SizeX": str(header.size[0]), "SizeY": str(header.size[1]), "BigEndian": "false"}
    pixels.set("Type", _TYPES.get(header.dtype.name, header.dtype.name))
    pixels.set("Interleaved", "true" if header.samples > 1 and not planar else "false")
    if (stored := pixels.get("PhysicalSizeX")) is not None:
        before = float(stored), float(pixels.get("PhysicalSizeY", stored))
        if (now := header.metadata.spacing(*before)) != before:
            pixels.attrib |= {"PhysicalSizeX": f"{now[0]:.6g}", "PhysicalSizeY": f"{now[1]:.6g}"}
    for key, value in zip(_CALIBRATION, header.description.calibration, strict=True):
        if value is not None and key not in pixels.attrib:
            pixels.attrib |= {key: f"{value:.12g}", f"{key}Unit": "s" if key == "TimeIncrement" else "\N{MICRO SIGN}m"}
