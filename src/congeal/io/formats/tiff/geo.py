"""GeoTIFF's tags, and GDAL's names and value scales for the bands."""

import re
from typing import Any
from xml.sax.saxutils import unescape

import numpy as np

from congeal.geometry.transform import Transform
from congeal.image.description import Channel
from congeal.image.placement import MapSystem, Placement

SCALE, TIE_POINTS, MATRIX, KEYS, DOUBLES, TEXT = GEO_TAGS = 33550, 33922, 34264, 34735, 34736, 34737
GDAL_METADATA, RPC = 42112, 50844
_RASTER_TYPE, _PIXEL_IS_POINT = 1025, 2  # A key, and its value if coordinates count from the first pixel's centre.


def read_placement(page: Any) -> Placement | None:
    """None for a page without a position, or with one that is given by control points."""
    scale, ties, matrix, keys, doubles = (np.ravel(page.tags.valueof(code, ())) for code in GEO_TAGS[:-1])
    if len(matrix) == 16:
        to_map = np.vstack([matrix.reshape(4, 4)[:2, [0, 1, 3]], [0, 0, 1]])
    elif len(scale) >= 2 and len(ties) >= 6:
        (column, row, _, x, y), (width, height) = ties[:5], scale[:2]
        to_map = np.array([[width, 0, x - column * width], [0, -height, y + row * height], [0, 0, 1]])
    else:
        return None
    system = MapSystem(tuple(keys.tolist()), tuple(doubles.tolist()), str(page.tags.valueof(TEXT, "")))
    sound = np.isfinite(to_map).all() and np.linalg.det(to_map)
    return Placement.of(to_map @ _from_centres(system).matrix, system) if sound else None


def placement_tags(placement: Placement | None) -> list[Any]:
    """The tags for tifffile to write."""
    if placement is None or (system := placement.system) is None:
        return []
    (a, b, x), (c, d, y), _ = (placement.matrix @ _from_centres(system).inverse().matrix).tolist()
    values: dict[int, Any] = {SCALE: (a, -d, 0), TIE_POINTS: (0, 0, 0, x, y, 0)}
    if b or c or a < 0 or d > 0:
        values = {MATRIX: (a, b, 0, x, c, d, 0, y, 0, 0, 0, 0, 0, 0, 0, 1)}
    values |= {KEYS: system.keys, DOUBLES: system.doubles}
    tags = [(code, "H" if code == KEYS else "d", len(each), each, True) for code, each in values.items() if each]
    return tags + [(TEXT, "s", 0, system.text.encode(), True)] * bool(system.text)


def bands(page: Any) -> tuple[Channel, ...]:
    """The samples of a page, if GDAL has named any."""
    items = re.findall(r'<Item name="DESCRIPTION" sample="(\d+)"[^>]*>([^<]*)', str(page.tags.valueof(GDAL_METADATA)))
    names = {int(number): unescape(unescape(name)) for number, name in items}  # GDAL escapes them twice.
    return tuple(Channel(names.get(number, "")) for number in range(page.samplesperpixel)) if names else ()


def without_statistics(metadata: bytes) -> bytes:
    """GDAL's tag without the lowest, highest and mean values, which resampling changes."""
    return re.sub(rb'\s*<Item name="STATISTICS_[^>]*>[^<]*</Item>', b"", metadata)


def _from_centres(system: MapSystem) -> Transform:
    """From congeal's pixel coordinates to those of the tags."""
    return Transform.identity() if system.key(_RASTER_TYPE) == _PIXEL_IS_POINT else Transform.translation(0.5, 0.5)
