"""MRC, through mrcfile. The voxels keep the order in which they are stored, and the header's axes and origin."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import mrcfile
import numpy as np
from mrcfile.utils import data_dtype_from_header, data_shape_from_header

from congeal.errors import ImageError
from congeal.geometry.arrays import Matrix, Pixels
from congeal.geometry.volume_transform import affine, pose_numbers
from congeal.image.description import Calibration, Description
from congeal.image.lazy import Box, Header, Image, Index
from congeal.image.metadata import Metadata
from congeal.image.placement import Placement
from congeal.image.volume import scanner_pose
from congeal.io.formats.axes import Axes, named_axes
from congeal.io.formats.damage import CUT_SHORT, decoding
from congeal.io.formats.table import MRC, Reading, Writing
from congeal.io.formats.tiling import Tiling
from congeal.io.formats.units import micrometres

_ANGSTROM = 1e-4  # In micrometres.
_HEADER_BYTES = 1024
_TYPES = {"bool": "i1", "int8": "i1", "uint8": "u2", "int16": "i2", "uint16": "u2", "float16": "f2", "float32": "f4"}


class MrcImage(Image):
    def __init__(self, path: Path, own: Any, axes: Axes, how: Reading) -> None:
        self._path, self._axes, self._dtype = path, axes, data_dtype_from_header(own)
        self._offset, matrix = _HEADER_BYTES + int(own.nsymbt), _pose(own)
        if self._dtype.kind == "c":
            raise ImageError("its voxels are complex; save their magnitude or their real part")
        x, y, z = [None] * 3 if matrix is None else map(micrometres, np.linalg.norm(matrix[:3, :3], axis=0))
        placement = None if matrix is None else Placement.in_scanner(pose_numbers(matrix))
        metadata = Metadata(MRC.name, own, placement=placement, labels=how.labels)
        metadata = metadata.holding("extended header", present=own.nsymbt)
        size, description = (int(own.nx), int(own.ny)), Description(calibration=Calibration(x, y, z))
        header = Header.of_scan(axes.counts, (size,), np.dtype(self._dtype.name), 1, description, metadata)
        self.header = replace(header, order=axes.order, pyramidal=False)

    def read(self, index: Index, box: Box, level: int = 0) -> Pixels:
        (width, height), count = self.header.size, box.size[1] * self.header.size[0]
        offset = self._offset + (self._axes.number(index) * height + box.top) * width * self._dtype.itemsize
        with decoding(self._path):
            if len(values := np.fromfile(self._path, self._dtype, count, offset=offset)) < count:
                raise ImageError(CUT_SHORT)
        return values.reshape(-1, width, 1)[:, box.left : box.right].astype(self.header.dtype, copy=False)


def open_mrc(path: Path, how: Reading) -> list[Image]:
    """Many programs leave the header's marks unset, so it is read leniently. The file's length then checks it."""
    with warnings.catch_warnings(action="ignore"), mrcfile.open(path, permissive=True, header_only=True) as file:
        own = file.header.copy()
    shape = data_shape_from_header(own)
    if (
        min(shape) < 1
        or _HEADER_BYTES + int(own.nsymbt) + math.prod(shape) * data_dtype_from_header(own).itemsize
        > path.stat().st_size
    ):
        raise ImageError(CUT_SHORT)
    letters = named_axes(
        "T" if len(shape) == 3 and path.suffix.lower() == ".mrcs" else "TZ"[4 - len(shape) :],
        shape[:-2],
        how.axes,
        how.unnamed,
    )
    return [MrcImage(path, own, each, how) for each in Axes.each(letters, shape[:-2])]


def _pose(own: Any) -> Matrix | None:
    """None if the header gives no voxel size. Without an origin, the numbers of the first voxel give the place."""
    steps = np.array(own.cella.item()) / np.maximum([own.mx, own.my, own.mz], 1) * _ANGSTROM
    if not (np.isfinite(steps).all() and (steps > 0).all()):
        return None
    order = [int(each) - 1 for each in (own.mapc, own.mapr, own.maps)]
    linear = np.diag(steps)[:, order if sorted(order) == [0, 1, 2] else [0, 1, 2]]
    origin = np.nan_to_num(np.array(own.origin.item())) * _ANGSTROM
    return affine(linear, target=origin if origin.any() else linear @ [own.nxstart, own.nystart, own.nzstart])


def write_mrc(path: Path, images: Sequence[Image], how: Writing) -> list[str]:
    header = replace(images[0].header, pyramidal=False)
    if len(images) > 1 or header.has_channels or header.alpha or header.is_slide or header.dtype.name not in _TYPES:
        kind = "one position and one channel of 8 or 16 bits, or of 32-bit floats"
        raise ImageError(f"MRC holds {kind}; use --format nifti or tiff", "unwritable")
    dtype, (times, _, depth) = np.dtype(_TYPES[header.dtype.name]), header.counts
    shape = (*(count for count in (times, depth) if count > 1), *header.size[::-1])
    mrcfile.new_mmap(path, shape, mrcfile.utils.mode_from_dtype(dtype), overwrite=True).close()
    how.progress.begin("Writing the MRC", header.planes)
    statistics = []
    with path.open("rb+") as file, Tiling(header).levels(images[0], path.parent, how) as (tiles,):
        file.seek(_HEADER_BYTES)
        for tile in tiles:
            file.write(tile.pixels.astype(dtype).tobytes())
            values = tile.pixels.astype(np.float64)
            statistics.append([values.min(), values.max(), values.mean(), values.var()])
    with mrcfile.mmap(path, "r+") as stored:
        lows, highs, means, variances = np.transpose(statistics)
        own = stored.header
        own.dmin, own.dmax, own.dmean, own.rms = (
            lows.min(),
            highs.max(),
            means.mean(),
            np.sqrt(variances.mean() + means.var()),
        )
        if depth == 1 < times:
            stored.set_image_stack()
        kept, source = _set_pose(stored, header), header.metadata.native
        own.label, own.nlabl = (
            (source.label, source.nlabl) if header.metadata.format == MRC.name and not how.stripped else (b"", 0)
        )
    return [] if kept else ["orientation in the scanner"]


def _set_pose(stored: Any, header: Header) -> bool:
    """Whether the header can express it. It can only reorder the axes."""
    if not header.description.calibration.x:
        return True
    matrix, own = scanner_pose(header, _ANGSTROM) / _ANGSTROM, stored.header
    steps = np.linalg.norm(matrix[:3, :3], axis=0)
    order = matrix[:3, :3].argmax(0)
    fits = bool(np.allclose(matrix[:3, :3] / steps, np.eye(3)[:, order], atol=1e-4))
    inverse = np.argsort(order) if fits else np.arange(3)
    own.mx, own.my, own.mz = np.array([own.mx, own.my, own.mz])[inverse]
    own.mapc, own.mapr, own.maps = np.argsort(inverse) + 1
    stored.voxel_size, own.origin = tuple(steps[inverse]), tuple(matrix[:3, 3] * fits)
    return fits
