"""The files that lie beside an image and belong to it.

A world file, a projection and GDAL's auxiliary XML are read, and are written again for the output. Any other sidecar
may hold positions in the input's pixels, or a GPS track, so it is only named.
"""

import os
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from congeal.errors import ImageError
from congeal.geometry.transform import Transform
from congeal.image.metadata import Metadata
from congeal.image.placement import MapSystem, Placement
from congeal.io.formats.privacy import remove_private
from congeal.io.formats.table import TIFFS, Format, Writing

_WORLD = re.compile(r"\.(tfw|tifw|pgw|pngw|jgw|jpgw|bpw|bmpw|gfw|j2w|wld)")
_ENDINGS = re.compile(
    rf"({_WORLD.pattern}|\.prj|\.aux\.xml|(_metadata)?\.(txt|xml|json)|(-tif)?\.hdr|\.(xmp|srt|aae|msk|rpb|roi|mdoc))$"
)
_GDAL = ".aux.xml"
_MOST_BYTES = 2**24
_FROM_CENTRES = Transform.translation(0.5, 0.5).matrix  # GDAL counts from the corner of the first pixel.


def with_sidecars(metadata: Metadata, path: Path) -> Metadata:
    """An image's metadata, with what its sidecars add. Raises ImageError if one that gives its position is damaged."""
    listed, name = _listing(path.parent, path.parent.stat().st_mtime_ns), path.name.casefold()
    stem = name.rpartition(".")[0]
    found = listed.get(stem.removesuffix(".ome"), {}) | listed.get(stem, {}) | listed.get(name, {})
    for ending in sorted(found, key=lambda each: (each == _GDAL, each == ".prj")):  # Each overrules those before it.
        file = path.with_name(found[ending])
        if not (ending in (_GDAL, ".prj") or _WORLD.fullmatch(ending)) or file.stat().st_size > _MOST_BYTES:
            metadata = metadata.holding(f"sidecar file ({ending.lstrip('_-')})")
            continue
        try:
            read = _with_gdal_xml if ending == _GDAL else _with_projection if ending == ".prj" else _with_world_file
            metadata = read(metadata, file.read_text("utf-8-sig"))
        except (ValueError, ElementTree.ParseError) as error:
            raise ImageError(f"its sidecar {file.name} cannot be read ({error}); mend or remove that file") from error
    return metadata


def sidecars_for(name: str, metadata: Metadata, format: Format, how: Writing) -> dict[str, bytes]:
    """The sidecars that an output needs, by their names. A TIFF holds its own position."""
    if format.kind != "picture" and format.name not in TIFFS:
        return {}
    root, files = ElementTree.fromstring(metadata.gdal_xml or b"<PAMDataset/>"), {}
    if (placement := metadata.placement) is not None and (system := placement.system) is not None:
        stem, suffix = os.path.splitext(name)  # noqa: PTH122, since a name has "/" on every system.
        if format.name not in TIFFS:
            numbers = placement.matrix[:2].T.ravel()
            files[f"{stem}{suffix[:2]}{suffix[-1:]}w"] = "".join(f"{each:.15g}\n" for each in numbers).encode()
        if system.wkt or (format.name not in TIFFS and system.name):
            SubElement(root, "SRS").text = system.name
    if not how.keep_location:
        remove_private(root)
    return files | ({name + _GDAL: ElementTree.tostring(root, "unicode").encode()} if len(root) else {})


@lru_cache(maxsize=16)
def _listing(folder: Path, changed: int) -> dict[str, dict[str, str]]:
    """A folder's sidecars, by the name that they extend and then by their endings."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    with suppress(PermissionError):  # A file may be read in a folder that may not be listed.
        for name in os.listdir(folder):  # noqa: PTH208, since it may hold a million.
            if ending := _ENDINGS.search(folded := name.casefold()):
                found[folded[: ending.start()]][ending[0]] = name
    return found


def _with_world_file(metadata: Metadata, text: str) -> Metadata:
    """A GeoTIFF's own position comes first, as it does in GDAL."""
    if metadata.placement is not None and metadata.placement.system is not None:
        return metadata
    matrix = np.array(text.replace(",", ".").split()[:6], float).reshape(3, 2).T
    return replace(metadata, placement=Placement.of(matrix, MapSystem()))


def _with_projection(metadata: Metadata, wkt: str) -> Metadata:
    if (placement := metadata.placement) is None or placement.system is None or placement.system.keys:
        return metadata
    return replace(metadata, placement=replace(placement, system=MapSystem(wkt=wkt.strip())))


def _with_gdal_xml(metadata: Metadata, text: str) -> Metadata:
    root, own = ElementTree.fromstring(text), metadata.placement
    if numbers := root.findtext("GeoTransform"):
        matrix = np.array(numbers.split(","), float).reshape(2, 3)[:, [1, 2, 0]] @ _FROM_CENTRES
        metadata = replace(metadata, placement=Placement.of(matrix, (own and own.system) or MapSystem()))
    metadata = _with_projection(metadata, root.findtext("SRS", "")) if root.findtext("SRS") else metadata
    if (nodata := root.findtext("PAMRasterBand/NoDataValue")) is not None:
        metadata = replace(metadata, nodata=float(nodata))
    metadata = metadata.holding("ground control points", present=root.find("GCPList") is not None)
    _remove_stale(root)
    return replace(metadata, gdal_xml=ElementTree.tostring(root) if len(root) else None)


def _remove_stale(parent: Element) -> None:
    """Remove the position and the statistics, which the move changes, and then whatever is left empty."""
    for child in list(parent):
        had_children = len(child)
        _remove_stale(child)
        stale = child.tag in ("SRS", "GeoTransform", "GCPList", "Histograms") or child.get("key", "").startswith(
            "STATISTICS_"
        )
        if stale or (had_children and not len(child)):
            parent.remove(child)
