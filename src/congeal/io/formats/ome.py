"""What an OME-XML document says about an image. OME-TIFF and the collections of OME-Zarr hold one."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from congeal.image.description import Calibration, Channel, Description
from congeal.image.metadata import Metadata
from congeal.image.placement import Placement
from congeal.io.formats.privacy import is_private
from congeal.io.formats.table import OME_ZARR, TIFFS
from congeal.io.formats.units import coordinate, micrometres, seconds

# A scanner's photos of the glass. The label may show a patient's name.
_NOT_SPECIMENS = {"label", "label image", "macro", "macro image", "overview", "thumbnail"}


class OmeImage(NamedTuple):
    """An image of an OME-XML document. It has no `element` if the document is that of a dataset in several files."""

    document: Element
    element: Element | None
    renamed: bool = False  # The user has given it other axes.

    @property
    def described(self) -> Element | None:
        """The image whose channels and calibration hold for the file."""
        return self.document.find("{*}Image") if self.element is None else self.element

    def added_to(self, metadata: Metadata) -> Metadata:
        """Metadata that names what the document holds beyond a `Description`."""
        parts = {child.tag.rpartition("}")[2] for child in self.document}
        names = [image.get("Name", "") for image in self.document.iterfind("{*}Image")]
        formats = (*TIFFS, OME_ZARR.name) if len(names) > 1 else TIFFS
        metadata = metadata.holding("OME annotations", *formats, present=parts - {"Image", "ROI"})
        metadata = metadata.holding("ROIs and overlays", present="ROI" in parts)
        metadata = metadata.holding("label and macro images", present=len(set(map(is_specimen, names))) > 1)
        serials = (each.get("SerialNumber") for each in self.document.iterfind("{*}Instrument//*"))
        keys = (each.text or "" for each in self.document.iterfind("{*}StructuredAnnotations//{*}Key"))
        return replace(metadata, private=metadata.private or any(serials) or any(map(is_private, keys)))


def is_specimen(name: str) -> bool:
    """Whether an image of that name shows the specimen, and is not a photo of the slide."""
    return name.casefold() not in _NOT_SPECIMENS


def describe_ome(image: Element) -> Description:
    (pixels,) = image.findall("{*}Pixels")
    sizes = (_length(pixels, f"PhysicalSize{axis}") for axis in "XYZ")
    interval = seconds(pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit", "s"))
    channels = (Channel(each.get("Name", ""), _colour(each.get("Color", ""))) for each in pixels.findall("{*}Channel"))
    return Description(image.get("Name", ""), tuple(channels), Calibration._make([*sizes, interval]))


def ome_placement(image: Element) -> Placement | None:
    """The stage position of an image's first plane."""
    (pixels,) = image.findall("{*}Pixels")
    if (plane := pixels.find("{*}Plane")) is None:
        return None
    x, y, z = (plane_position(plane, axis) for axis in "XYZ")
    return Placement.on_stage(x, y, z, (_length(pixels, "PhysicalSizeX"), _length(pixels, "PhysicalSizeY")))


def plane_position(plane: Element, axis: str) -> float | None:
    """In micrometres. None if it is missing, or is in the stage's own steps."""
    return coordinate(plane.get(f"Position{axis}"), plane.get(f"Position{axis}Unit", "um"))


def own_pages(image: Element, file_name: str) -> dict[tuple[int, ...], int] | None:
    """The page of each plane (t, c, z) of an image of a dataset. None unless the named file holds them all."""
    (pixels,), pages = image.findall("{*}Pixels"), {}
    order = pixels.get("DimensionOrder", "XYZCT")[:1:-1]
    shape = [int(pixels.get(f"Size{letter}", 1)) for letter in order]
    for entry in pixels.iterfind("{*}TiffData"):
        if (uuid := entry.find("{*}UUID")) is None or uuid.get("FileName") != file_name:
            return None
        first = np.ravel_multi_index([int(entry.get(f"First{letter}", 0)) for letter in order], shape)
        for number in range(int(entry.get("PlaneCount", 1))):
            place = np.unravel_index(first + number, shape)
            pages[tuple(int(place[order.index(letter)]) for letter in "TCZ")] = int(entry.get("IFD", 0)) + number
    return pages if len(pages) == math.prod(shape) else None


def _length(element: Element, key: str) -> float | None:
    return micrometres(element.get(key), element.get(f"{key}Unit", "um"))


def _colour(rgba: str) -> tuple[int, int, int] | None:
    """OME packs red, green, blue and opacity into a signed 32-bit number."""
    if not re.fullmatch("-?[0-9]+", rgba):
        return None
    red, green, blue, _ = (int(rgba) % 2**32).to_bytes(4)
    return red, green, blue
