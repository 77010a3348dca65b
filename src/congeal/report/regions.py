"""Changes and faults in words, and as shapes on a canvas."""

import numpy as np

from congeal.geometry.arrays import Size
from congeal.geometry.transform import Transform
from congeal.image.lazy import Box
from congeal.image.region import Region
from congeal.report.scenes import Shape
from congeal.report.table import Column
from congeal.text import printable

REGIONS = Column("Regions", 0, lambda record: None if record.regions is None else len(record.regions))

_CONTEXT, _LEAST_SIDE = 1.6, 48  # A close-up's side: as a multiple of its region's, and the least in pixels.


def shape_of(
    region: Region, strength: str, unit: str | None, to_canvas: Transform | None = None, *, grown: bool = False
) -> Shape:
    """`strength` says how clear the region is, on the scale that the page uses."""
    unit = "px" if region.real_area is None else printable(unit or "units")
    (left, top, right, bottom), outline = region.box, np.array(region.outline, float)
    facts = [
        f"at ({(left + right) // 2}, {(top + bottom) // 2})",
        strength,
        f"length {_amount(region.real_length, region.length)} {unit}",
        f"area {_amount(region.real_area, region.area)} {unit}²",
        *([f"growth {_amount(region.real_growth, region.growth, '+')} {unit}²"] if grown else []),
    ]
    return Shape(outline if to_canvas is None else to_canvas.apply(outline), str(region.id), " · ".join(facts))


def close_up(region: Region, size: Size) -> Box:
    low, high = np.reshape(region.box, (2, 2))
    side = np.minimum(max(round(_CONTEXT * (high - low).max()), _LEAST_SIDE), size)
    corner = ((low + high - side) // 2).clip(0, size - side)
    return Box(*corner.tolist(), *(corner + side).tolist())


def _amount(real: float | None, pixels: float, sign: str = "") -> str:
    if real is not None and abs(real) < 1000:
        return f"{real:{sign},.4g}"
    return f"{pixels if real is None else real:{sign},.0f}"
