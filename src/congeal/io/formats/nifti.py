"""NIfTI-1 and NIfTI-2, through nibabel. The voxels keep the order in which they are stored, and the header's pose."""

from __future__ import annotations

import gzip
import math
import tempfile
import threading
import weakref
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from congeal.errors import ImageError
from congeal.geometry.arrays import Pixels
from congeal.geometry.volume_transform import pose_numbers
from congeal.image.description import Calibration, Description
from congeal.image.lazy import Box, Header, Image, Index
from congeal.image.metadata import Metadata
from congeal.image.placement import Placement
from congeal.image.views import Joined
from congeal.image.volume import scanner_pose
from congeal.io.formats.axes import Axes, named_axes
from congeal.io.formats.damage import CUT_SHORT, decoding
from congeal.io.formats.table import NIFTI, PACKED_NIFTI, Reading, Writing
from congeal.io.formats.tiling import Tiling
from congeal.io.formats.units import micrometres, seconds

_IN_MEMORY, _CHUNK = 2**27, 2**22  # Bytes. A larger compressed file is unpacked into a temporary one.
_LONGEST = 32_767  # Of an axis of NIfTI-1.
_RGB = np.dtype([(name, "u1") for name in "RGB"])
_MILLIMETRE = 1000.0
_TEXTS = "descrip", "aux_file", "intent_name"
_KEPT = "intent_code", "intent_p1", "intent_p2", "intent_p3", "cal_min", "cal_max", "toffset"


class _Voxels:
    """An open file. A gzip stream cannot be read backwards, so it is unpacked when it is first needed."""

    def __init__(self, path: Path) -> None:
        try:
            self.image: Any = nibabel.load(path)
        except (ImageFileError, HeaderDataError) as error:
            raise ImageError("its NIfTI header is damaged, or it is not a NIfTI file") from error
        if not isinstance(self.image, nibabel.Nifti1Image):
            raise ImageError("it holds surfaces or other data, and no volume")
        self.path, self.lock, self.packed = path, threading.Lock(), path.suffix.lower() == ".gz"

    @cached_property
    def _file(self) -> Any:
        if not self.packed:
            weakref.finalize(self, (file := self.path.open("rb")).close)
            return file
        weakref.finalize(self, (copy := tempfile.SpooledTemporaryFile(_IN_MEMORY)).close)  # noqa: SIM115
        stored = self.image.dataobj
        with gzip.open(self.path) as packed:  # One byte more is asked for, so that gzip checks its sum.
            left = stored.offset + math.prod(stored.shape) * stored.dtype.itemsize + 1
            while left and (written := copy.write(packed.read(min(left, _CHUNK)))):
                left -= written
        return copy

    def rows(self, first: int, count: int) -> Pixels:
        stored = self.image.dataobj
        rows = np.empty((count, stored.shape[0]), stored.dtype)
        with decoding(self.path), self.lock:
            self._file.seek(stored.offset + first * rows[0].nbytes)
            if self._file.readinto(rows.view(np.uint8)) != rows.nbytes:
                raise ImageError(CUT_SHORT)
        return rows


class NiftiImage(Image):
    def __init__(self, voxels: _Voxels, axes: Axes, how: Reading) -> None:
        self._voxels, self._axes, own, stored = voxels, axes, voxels.image.header, voxels.image.dataobj
        if stored.dtype.kind not in "iufV":
            raise ImageError(f"its voxels are {stored.dtype.name}; save their magnitude or their real part")
        self._scaled = (stored.slope, stored.inter) != (1, 0) and not stored.dtype.names
        dtype = np.dtype(np.float32 if self._scaled else np.uint8 if stored.dtype.names else stored.dtype.name)
        space, time = own.get_xyzt_units()
        matrix = voxels.image.affine * (micrometres(1, space) or _MILLIMETRE)
        posed = (own["sform_code"] or own["qform_code"]) and np.isfinite(matrix).all() and np.linalg.det(matrix)
        x, y, z = map(micrometres, np.linalg.norm(matrix[:3, :3], axis=0))
        calibration = Calibration(x, y, z, seconds(own["pixdim"][4], time) if axes.counts.time > 1 else None)
        format, placement = PACKED_NIFTI if voxels.packed else NIFTI, Placement.in_scanner(pose_numbers(matrix))
        metadata = Metadata(format.name, own, placement=placement if posed else None, labels=how.labels)
        metadata = metadata.holding("header extensions", present=own.extensions)
        size, samples = (stored.shape[0], (*stored.shape, 1)[1]), len(stored.dtype.names or [""])
        header = Header.of_scan(axes.counts, (size,), dtype, samples, Description(calibration=calibration), metadata)
        self.header = replace(header, order=axes.order, pyramidal=False)

    def read(self, index: Index, box: Box, level: int = 0) -> Pixels:
        header, stored = self.header, self._voxels.image.dataobj
        rows = self._voxels.rows(self._axes.number(index) * header.size[1] + box.top, box.size[1])
        values = rows.view(np.uint8) if stored.dtype.names else rows
        values = values.reshape(len(rows), -1, header.samples)[:, box.left : box.right]
        return (values * stored.slope + stored.inter if self._scaled else values).astype(header.dtype, copy=False)


def open_nifti(path: Path, how: Reading) -> list[Image]:
    shape = (voxels := _Voxels(path)).image.shape[:1:-1]
    letters = named_axes("CCCTZ"[5 - len(shape) :], shape, how.axes, how.unnamed)
    return [NiftiImage(voxels, each, how) for each in Axes.each(letters, shape)]


def write_nifti(path: Path, images: Sequence[Image], how: Writing) -> None:
    with path.open("wb") as file:
        _write(file, images, path.parent, how)


def write_packed_nifti(path: Path, images: Sequence[Image], how: Writing) -> None:
    with path.open("wb") as file, gzip.GzipFile("", "wb", 1, file, mtime=0) as packed:
        _write(packed, images, path.parent, how)


def _write(file: Any, images: Sequence[Image], scratch: Path, how: Writing) -> None:
    if len(images) > 1:
        raise ImageError("NIfTI cannot hold several stage positions; use --format tiff", "unwritable")
    is_rgb = images[0].header.samples == 3 and images[0].header.dtype == np.uint8
    image = images[0] if is_rgb else Joined.separating(images[0])
    header = replace(image.header, order="CTZ", pyramidal=False)
    if header.is_slide:
        raise ImageError("NIfTI cannot hold an image this large; use --format tiff", "unwritable")
    stored = _header_for(header, _RGB if is_rgb else header.dtype, how)
    stored.write_to(file)
    how.progress.begin("Writing the NIfTI", header.planes)
    with Tiling(header).levels(image, scratch, how) as (tiles,):
        file.writelines(tile.pixels.astype(np.uint8 if is_rgb else stored.get_data_dtype()).tobytes() for tile in tiles)


def _header_for(header: Header, dtype: np.dtype[Any], how: Writing) -> Any:
    times, channels, depth = header.counts
    shape = (*header.size, depth, times, channels)[: 5 if channels > 1 else 4 if times > 1 else 3 if depth > 1 else 2]
    stored: Any = nibabel.Nifti2Header() if max(shape) > _LONGEST else nibabel.Nifti1Header()
    stored.set_data_shape(shape)
    stored.set_data_dtype({"bool": np.uint8, "float16": np.float32}.get(dtype.name, dtype))
    stored.set_xyzt_units("mm", "sec" if (interval := header.description.calibration.interval) else None)
    own, placement = header.metadata.native, header.metadata.placement
    own = own if isinstance(own, nibabel.Nifti1Header) else None
    for name in () if own is None else _KEPT if how.stripped else (*_KEPT, *_TEXTS):
        stored[name] = own[name]  # type: ignore[index]
    matrix = np.diag([1 / _MILLIMETRE] * 3 + [1]) @ scanner_pose(header, _MILLIMETRE)
    code = "scanner" if placement is not None and placement.pose is not None else "unknown"
    stored.set_qform(matrix, code)
    stored.set_sform(matrix, code)
    stored["pixdim"][4] = interval or 1
    return stored
