"""Series into one OME-TIFF. A pyramid's levels are SubIFDs, as the OME-TIFF specification asks."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from congeal.geometry.arrays import Pixels
from congeal.image.series import Series
from congeal.io.microscopy.ome_xml import ome_xml
from congeal.io.microscopy.tiling import Tile, Tiling
from congeal.parallel import worker_count
from congeal.progress import Progress

_BUFFER_BYTES = 2**25  # Of the tiles that wait to be compressed.
_JPEG_QUALITY = 90


def write_ome_tiff(path: Path, series: Sequence[Series], *, labels: bool, stripped: bool, progress: Progress) -> None:
    xml: bytes | None = ome_xml([each.header for each in series], stripped=stripped)
    with tifffile.TiffWriter(path, bigtiff=True, byteorder="<", ome=False) as writer:
        for each in series:
            header, tiling = each.header, Tiling(each.header)
            with tiling.levels(each, path.parent, labels, progress) as levels:
                for number, (size, tiles) in enumerate(zip(tiling.sizes, levels, strict=True)):
                    place: dict[str, Any] = {"subfiletype": 1} if number else {"subifds": len(levels) - 1 or None}
                    shape = (int(np.prod(header.counts)), *size[::-1], *([header.samples] * (header.samples > 1)))
                    options = _options(tiling, 2**number) | place
                    writer.write(_stored(tiles, tiling), shape=shape, dtype=header.dtype, description=xml, **options)
                    xml = None


def _stored(tiles: Iterator[Tile], tiling: Tiling) -> Iterator[Pixels]:
    """TIFF stores whole tiles. A repeated edge keeps JPEG from ringing where the image ends."""
    for _, box, pixels in tiles:
        if tiling.has_pyramid and box.size != (tiling.side, tiling.side):
            pixels = np.pad(pixels, [(0, tiling.side - box.size[1]), (0, tiling.side - box.size[0]), (0, 0)], "edge")
        yield pixels[..., 0] if pixels.shape[2] == 1 else pixels


def _options(tiling: Tiling, step: int) -> dict[str, Any]:
    header, (x, y, *_) = tiling.header, tiling.header.description.calibration
    options: dict[str, Any] = {"metadata": None, "iccprofile": header.icc if step == 1 else None}
    options["photometric"] = "minisblack" if header.samples == 1 else "rgb"
    if x and y:
        options |= {"resolution": (1e4 / (x * step), 1e4 / (y * step)), "resolutionunit": "centimeter"}
    if not tiling.has_pyramid:
        return options
    options |= {"tile": (tiling.side, tiling.side), "maxworkers": worker_count(), "buffersize": _BUFFER_BYTES}
    if header.lossy:
        return options | {"compression": "jpeg", "compressionargs": {"level": _JPEG_QUALITY}}
    return options | {"compression": "zlib", "compressionargs": {"level": 1}, "predictor": header.dtype.kind in "iu"}
