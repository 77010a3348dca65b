"""A TIFF's channel names and calibration, from ImageJ, from an instrument's own tags or from the plain ones."""

import re
from typing import Any
from xml.sax.saxutils import unescape

from congeal.image.description import Calibration, Channel, Description
from congeal.image.placement import Placement
from congeal.io.formats.tiff.geo import bands
from congeal.io.formats.tiff.tags import stored_bytes
from congeal.io.formats.units import micrometres, seconds

_SCREEN_DPI = (1, 72, 96)  # Defaults of programs, which measure nothing.
_TESCAN, _GATAN_UNITS, _GATAN_SIZES = 50431, (65003, 65004), (65009, 65010)  # Tags.

PixelSize = tuple[float | None, float | None]


def describe(file: Any, pages: Any) -> Description:
    """The description of the pages of a file that has no OME-XML for them."""
    page = file.pages.first
    if page.is_imagej:
        return _describe_imagej(file.imagej_metadata or {}, page)
    unit = {2: "inch", 3: "cm"}.get(page.resolutionunit) if page.resolution[0] not in _SCREEN_DPI else None
    channels = _markers([each.aspage().description for each in pages]) if page.is_qpi else bands(page)
    return Description("", channels, Calibration(*(vendor_pixel_size(file) or _pixel_size(page, unit))))


def vendor_pixel_size(file: Any) -> PixelSize | None:
    """The pixel size that an instrument stores in its own way. The plain tags of such a file measure nothing."""
    page = file.pages.first
    unit: object = "m"
    if found := re.search(r"\|MPP = ([0-9.]+)", page.description):  # Aperio
        sizes, unit = [found[1]] * 2, "um"
    elif page.is_fei:
        sizes = [file.fei_metadata.get("Scan", {}).get(key) for key in ("PixelWidth", "PixelHeight")]
    elif page.is_sem:  # Zeiss
        _, size, unit = (*file.sem_metadata.get("ap_image_pixel_size", ()), None, None, None)[:3]
        sizes = [size] * 2
    elif page.is_sis:  # Olympus
        sizes = [file.sis_metadata.get(key) for key in ("pixelsizex", "pixelsizey")]
    elif page.is_metaseries and (plane := file.metaseries_metadata.get("PlaneInfo", {})).get(
        "spatial-calibration-state"
    ):
        sizes, unit = (
            [plane.get(f"spatial-calibration-{axis}") for axis in "xy"],
            plane.get("spatial-calibration-units"),
        )
    elif _GATAN_SIZES[0] in page.tags:
        sizes, unit = list(map(page.tags.valueof, _GATAN_SIZES)), page.tags.valueof(_GATAN_UNITS[0])
    else:
        sizes = re.findall(r"PixelSize[XY]=(\S+)", stored_bytes(page, _TESCAN).decode("latin-1"))
    x, y = (micrometres(each, unit) for each in [*sizes, None, None][:2])
    return (x, y) if x and y else None


def imagej_placement(file: Any, calibration: Calibration) -> Placement | None:
    """ImageJ gives the place of zero in pixels, from the corner of the first."""
    origin = [(file.imagej_metadata or {}).get(f"{axis}origin", 0) for axis in "xy"]
    if not any(origin) or not all(isinstance(each, int | float) for each in origin):
        return None
    width, height = calibration.x or 1, calibration.y or 1
    return Placement.on_stage((0.5 - origin[0]) * width, (0.5 - origin[1]) * height, None, (width, height))


def _markers(descriptions: list[str]) -> tuple[Channel, ...]:
    """A QPTIFF's channels, by their markers where it has them. One dye serves for several markers in turn."""
    names = (re.search("<Biomarker>([^<]+)<", each) or re.search("<Name>([^<]*)<", each) for each in descriptions)
    return tuple(Channel(unescape(name[1]) if name else "") for name in names)


def _describe_imagej(metadata: dict[str, Any], page: Any) -> Description:
    """ImageJ labels each page, and the first pages are the channels. It stores no spacing that is 1."""
    unit, count, labels = metadata.get("unit"), metadata.get("channels", 1), metadata.get("Labels", [])
    labels = [labels] if isinstance(labels, str) else labels
    names = [label.partition("\n")[0] for label in labels[:count]] if isinstance(count, int) else []
    spacing = micrometres(metadata.get("spacing", 1 if "slices" in metadata else None), metadata.get("zunit", unit))
    interval = seconds(metadata.get("finterval"), metadata.get("tunit", "s"))
    if interval is None and (rate := seconds(metadata.get("fps"))):
        interval = 1 / rate
    unit = "cm" if unit == "um" and page.resolutionunit == 3 else unit  # As Micro-Manager writes, and ImageJ reads.
    return Description("", tuple(map(Channel, names)), Calibration(*_pixel_size(page, unit), spacing, interval))


def _pixel_size(page: Any, unit: object) -> PixelSize:
    x, y = (micrometres(1 / each, unit) if each and "XResolution" in page.tags else None for each in page.resolution)
    return x, y
