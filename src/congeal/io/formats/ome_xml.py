"""The OME-XML of an output: its input's own, corrected, or else what its header holds."""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from xml.etree.ElementTree import Element, SubElement, tostring

from congeal._version import __version__
from congeal.errors import ImageError
from congeal.image.lazy import Header
from congeal.image.placement import Placement
from congeal.io.formats.ome import OmeImage, plane_position
from congeal.io.formats.privacy import remove_private
from congeal.io.formats.table import Writing
from congeal.io.formats.units import micrometres
from congeal.text import printable

_NAMESPACE = "http://www.openmicroscopy.org/Schemas/OME/2016-06"  # The first schema that allows pyramids.
_TYPES = {"float32": "float", "float64": "double"}
_CALIBRATION = ("PhysicalSizeX", "PhysicalSizeY", "PhysicalSizeZ", "TimeIncrement")
_OUTLINES = ("ROI", "ROIRef")  # They would not move with the pixels.
_STORAGE = ("TiffData", "BinData", "MetadataOnly", "BinaryOnly")


def ome_xml(
    headers: Sequence[Header], origins: Sequence[OmeImage | None], how: Writing, *, planar: bool, in_tiff: bool = True
) -> bytes:
    """For these images. A TIFF holds them one after another, each with its planes in the order of `Header.indices`."""
    known = [] if how.stripped or None in origins else [each for each in origins if each is not None]
    if known and known[0].element is None and in_tiff:
        root = _copied(known[0].document, [], _OUTLINES)[0]
        for pixels in root.findall("Image/Pixels"):
            _set_plane(pixels, headers[0], planar=planar)
        return _encoded(root, how)
    root, images = _inherited(known, headers) if known and known[0].element is not None else _made(headers, how)
    root.set("Creator", f"congeal {__version__}")
    first_page = 0
    for image, header in zip(images, headers, strict=True):
        (pixels,), (times, channels, depth) = image.findall("Pixels"), header.counts
        _set_plane(pixels, header, planar=planar)
        pixels.attrib |= {"SizeZ": str(depth), "SizeC": str(channels * header.samples), "SizeT": str(times)}
        pixels.set("DimensionOrder", "XY" + header.order[::-1])
        pixels[:] = [each for each in pixels if int(each.get("TheZ", 0)) < depth and int(each.get("TheT", 0)) < times]
        _set_positions(pixels, header)
        pages = Element("TiffData", IFD=str(first_page), PlaneCount=str(header.planes))
        pixels.insert(len(pixels.findall("Channel")), pages if in_tiff else Element("MetadataOnly"))
        first_page += header.planes
    return _encoded(root, how)


def _encoded(root: Element, how: Writing) -> bytes:
    """Encode as UTF-8, since Bio-Formats rejects a character reference, such as that of the µ in a unit."""
    if not how.keep_location:
        remove_private(root)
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
    root.set("xmlns", namespace.strip("{}") or _NAMESPACE)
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
            pixels[:] = _channels(header, number) + _planes(header)
    return root, images


def _made(headers: Sequence[Header], how: Writing) -> tuple[Element, list[Element]]:
    root, images = Element("OME", xmlns=_NAMESPACE), []
    if objective := None if how.stripped else headers[0].description.objective:
        values = {"NominalMagnification": objective.magnification, "LensNA": objective.aperture}
        numbers = {key: f"{value:g}" for key, value in values.items() if value and value > 0}
        instrument = SubElement(root, "Instrument", ID="Instrument:0")
        SubElement(instrument, "Objective", numbers, ID="Objective:0", Model=printable(objective.name))
    for number, header in enumerate(headers):
        description = header.description
        name = "" if how.stripped else printable(description.name)
        images.append(image := SubElement(root, "Image", ID=f"Image:{number}", Name=name or f"Series {number}"))
        if description.acquired and not how.stripped:
            SubElement(image, "AcquisitionDate").text = description.acquired.isoformat()
        if objective:
            image.extend([Element("InstrumentRef", ID="Instrument:0"), Element("ObjectiveSettings", ID="Objective:0")])
        bits = {"SignificantBits": str(description.bits)} if description.bits else {}
        SubElement(image, "Pixels", bits, ID=f"Pixels:{number}").extend(_channels(header, number) + _planes(header))
    return root, images


def _planes(header: Header) -> list[Element]:
    """An element for each plane, if there are times or a position to give."""
    times = header.description.times if len(header.description.times) == header.counts.time else ()
    if not times and _stage(header) is None:
        return []
    planes = [Element("Plane", TheT=str(t), TheC=str(c), TheZ=str(z)) for t, c, z in header.indices()]
    for plane, index in zip(planes, header.indices(), strict=True) if times else ():
        plane.attrib |= {"DeltaT": f"{times[index.time]:.9g}", "DeltaTUnit": "s"}
    return planes


def _stage(header: Header) -> Placement | None:
    placement = header.metadata.placement
    return placement if placement and placement.is_on_stage and header.description.calibration.x else None


def _set_positions(pixels: Element, header: Header) -> None:
    """All planes lie on one canvas. Along Z they keep their distances, or else are a step apart."""
    for plane in pixels.findall("Plane") if header.metadata.regridded else ():
        plane.attrib.pop("PositionZ", None)
    if (placement := _stage(header)) is None or not (planes := pixels.findall("Plane")):
        return
    first = plane_position(planes[0], "Z")
    step = header.description.calibration.z or 0
    for plane in planes:
        own, positions = plane_position(plane, "Z"), dict(zip("XY", placement.origin, strict=True))
        if placement.z is not None:
            positions["Z"] = placement.z + (
                step * int(plane.get("TheZ", 0)) if own is None or first is None else own - first
            )
        for axis, value in positions.items():
            plane.attrib |= {f"Position{axis}": f"{value:.12g}", f"Position{axis}Unit": "\N{MICRO SIGN}m"}


def _channels(header: Header, image: int) -> list[Element]:
    elements = []
    for place, channel in enumerate(header.description.listed(header.counts.channel)):
        elements.append(
            element := Element("Channel", ID=f"Channel:{image}:{place}", SamplesPerPixel=str(header.samples))
        )
        if channel.name:
            element.set("Name", printable(channel.name))
        for key, wavelength in ("Excitation", channel.excitation), ("Emission", channel.emission):
            if wavelength and wavelength > 0:
                element.set(f"{key}Wavelength", f"{wavelength:g}")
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
    for key in _CALIBRATION[:3] if header.metadata.regridded else ():
        pixels.attrib.pop(key, None)
    if micrometres(stored := pixels.get("PhysicalSizeX", "")):
        before = float(stored), float(pixels.get("PhysicalSizeY", stored))
        if (now := header.metadata.spacing(*before)) != before:
            pixels.attrib |= {"PhysicalSizeX": f"{now[0]:.6g}", "PhysicalSizeY": f"{now[1]:.6g}"}
    for key, value in zip(_CALIBRATION, header.description.calibration, strict=True):
        if value is not None and key not in pixels.attrib:
            pixels.attrib |= {key: f"{value:.12g}", f"{key}Unit": "s" if key == "TimeIncrement" else "\N{MICRO SIGN}m"}
