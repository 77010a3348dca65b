"""Writing the moved series of an input into an output folder."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np

from congeal.errors import ImageError
from congeal.geometry.mapping import Moves
from congeal.geometry.warp import is_within_limits
from congeal.image.composites import PictureSeries, Uniform
from congeal.image.series import Header, Series
from congeal.image.volume import shifted_along_z
from congeal.io.atomic import replacing, size_of
from congeal.io.extras import with_extra
from congeal.io.images.reading import TIFF_SUFFIXES, is_zarr
from congeal.io.listing import Source
from congeal.io.microscopy.moved import Moved
from congeal.io.microscopy.tiling import Tiling
from congeal.io.results.images import ImageWriter, Written
from congeal.io.results.journal import Checksum
from congeal.io.results.layout import IMAGES, VALID
from congeal.progress import SILENT, Progress

OME_TIFF, OME_ZARR = ".ome.tif", ".ome.zarr"


def write_image(
    writer: ImageWriter,
    source: Source,
    series: Sequence[Series],
    moves: Sequence[Moves],
    *,
    frame: bool = False,
    progress: Progress = SILENT,
) -> Written:
    """Write an input that has one placement for each series. An ordinary image keeps its format where it can.

    A sequence's `frame` that moves by whole pixels is copied exactly.
    """
    first, ((placement,), size, depth) = series[0], moves[0]
    settings, count = writer.settings, first.header.counts.z
    fits = depth in (None, count) and is_within_limits(size)
    if not (isinstance(first, PictureSeries) and fits) or settings.format == "zarr":
        return write_series(writer, source, series, moves, progress=progress)
    if placement is None:
        return writer.write(source, *writer.moved_frame(first.whole, None, size))
    picture = shifted_along_z(first.whole, placement.shift_z, count, settings.interpolation, settings.fill)
    return writer.write(source, *(writer.moved_frame if frame else writer.moved)(picture, placement.mapping, size))


def write_series(
    writer: ImageWriter,
    source: Source,
    series: Sequence[Series],
    moves: Sequence[Moves],
    along: Sequence[int] | None = None,
    progress: Progress = SILENT,
) -> Written:
    """Write OME-Zarr or OME-TIFF. `along` gives each series' axis of frames, as a place in `Index`."""
    name, axes = output_name(writer, source), along or [0] * len(series)
    if name != source.name and os.path.lexists(source.root / name):
        raise ImageError(f"its output would replace that of {name}; rename one of them", "unwritable")
    moved = [Moved(each, own, writer, axis) for each, own, axis in zip(series, moves, axes, strict=True)]
    files = write_file(writer, f"{IMAGES}/{name}", moved, progress)
    if writer.settings.valid_masks:
        exact = ImageWriter(writer.out, replace(writer.settings, interpolation="nearest", fill=0))
        white = [Uniform(_mask_header(each.header), 255) for each in series]
        masks = [Moved(each, own, exact, axis) for each, own, axis in zip(white, moves, axes, strict=True)]
        files |= write_file(exact, f"{VALID}/{name}", masks, progress)
    return Written(files, None if name == source.name else name)


def output_name(writer: ImageWriter, source: Source) -> str:
    """Raises ImageError if the format cannot hold a series."""
    format, suffix = writer.settings.format, PurePosixPath(source.name).suffix.lower()
    if format not in ("same", "tiff", "zarr"):
        raise ImageError(f"it can be written as OME-TIFF or OME-Zarr, but not with --format {format}", "unwritable")
    if format == "zarr" or (format == "same" and is_zarr(source.path)):
        return source.name + OME_ZARR * (suffix != ".zarr")
    return source.name + OME_TIFF * (suffix not in TIFF_SUFFIXES)


def write_file(writer: ImageWriter, name: str, series: Sequence[Series], progress: Progress) -> dict[str, Checksum]:
    """One file of the output folder, in the format that its name gives. It appears only when it is whole."""
    if name.lower().endswith(".zarr"):
        write = with_extra("io.microscopy.ome_zarr_writing", "microscopy", "writing OME-Zarr").write_ome_zarr
    else:
        from congeal.io.microscopy.ome_tiff_writing import write_ome_tiff as write
    progress.begin(f"Writing {PurePosixPath(name).name}", sum(Tiling(each.header).steps for each in series))
    labels, stripped = writer.settings.interpolation == "nearest", writer.settings.strip_metadata
    with replacing(path := writer.out / name) as partial:
        write(partial, series, labels=labels, stripped=stripped, progress=progress)
    return {name: Checksum(size_of(path))}


def _mask_header(header: Header) -> Header:
    return Header(header.counts, header.sizes[:1], np.dtype(np.uint8), pyramidal=header.pyramidal)
