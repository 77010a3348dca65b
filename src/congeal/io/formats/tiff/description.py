"""A TIFF's channel names and calibration, from OME-XML, ImageJ, Aperio, PerkinElmer or the plain tags."""

import re
from typing import Any
from xml.etree import ElementTree
from xml.sax.saxutils import unescape

from congeal.image.description import Calibration, Channel, Description
from congeal.io.formats.units import micrometres, seconds

_SCREEN_DPI = (1, 72, 96)  # Defaults of programs, which measure nothing.


def describe(file: Any, pages: Any) -> Description:
    """The description of the pages of a file that has no OME-XML for them."""
    page = file.pages.first
    if page.is_imagej:
        return _describe_imagej(file.imagej_metadata or {}, page)
    if found := re.search(r"\|MPP = ([0-9.]+)", page.description):
        return Description(calibration=Calibration(micrometres(found[1]), micrometres(found[1])))
    unit = {2: "inch", 3: "cm"}.get(page.resolutionunit) if page.resolution[0] not in _SCREEN_DPI else None
    names = [re.search("<Name>(.*?)</Name>", each.aspage().description) for each in pages] if page.is_qpi else []
    channels = tuple(Channel(unescape(name[1]) if name else "") for name in names)
    return Description("", channels, Calibration(*_pixel_size(page, unit)))


def describe_ome(image: ElementTree.Element) -> Description:
    (pixels,) = image.findall("{*}Pixels")
    sizes = (
        micrometres(pixels.get(key), pixels.get(f"{key}Unit", "um")) for key in map("PhysicalSize{}".format, "XYZ")
    )
    interval = seconds(pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit", "s"))
    channels = (Channel(each.get("Name", ""), _colour(each.get("Color", ""))) for each in pixels.findall("{*}Channel"))
    return Description(image.get("Name", ""), tuple(channels), Calibration._make([*sizes, interval]))


def _colour(rgba: str) -> tuple[int, int, int] | None:
    """OME packs red, green, blue and opacity into a signed 32-bit number."""
    if not re.fullmatch("-?[0-9]+", rgba):
        return None
    red, green, blue, _ = (int(rgba) % 2**32).to_bytes(4)
    return red, green, blue


def _describe_imagej(metadata: dict[str, Any], page: Any) -> Description:
    """ImageJ labels each page, and the first pages are the channels. It stores no spacing that is 1."""
    unit, count, labels = metadata.get("unit"), metadata.get("channels", 1), metadata.get("Labels", [])
    labels = [labels] if isinstance(labels, str) else labels
    names = [label.partition("\n")[0] for label in labels[:count]] if isinstance(count, int) else []
    spacing = micrometres(metadata.get("spacing"), metadata.get("zunit", unit))
    interval = seconds(metadata.get("finterval"), metadata.get("tunit", "s"))
    if interval is None and (rate := seconds(metadata.get("fps"))):
        interval = 1 / rate
    return Description("", tuple(map(Channel, names)), Calibration(*_pixel_size(page, unit), spacing, interval))


def _pixel_size(page: Any, unit: object) -> tuple[float | None, float | None]:
    x, y = (micrometres(1 / each, unit) if each and "XResolution" in page.tags else None for each in page.resolution)
    return x, y
