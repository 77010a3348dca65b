"""The file formats, and the options that every reader and every writer is given."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from congeal.errors import ImageError
from congeal.progress import SILENT, Progress

_ZARR_FILES = ("zarr.json", ".zgroup", ".zarray")
_UNREAD = {  # Files that hold images, by the program that converts them.
    "save it as an OME-TIFF, with Fiji or bfconvert": (
        ".lif .lsm .stk .oib .oif .oir .ims .vsi .ndpi .mrxs .scn .zvi .dv .dm3 .dm4 .ser .dcm .fits"
    ),
    "save it as a TIFF, with a raw converter or an image editor": (
        ".dng .cr2 .cr3 .nef .arw .orf .raf .rw2 .exr .psd .jxl .tga"
    ),
}
_UNREAD_SUFFIXES = {suffix: advice for advice, suffixes in _UNREAD.items() for suffix in suffixes.split()}


@dataclass(frozen=True)
class Reading:
    """How a file is to be read."""

    axes: str | None = None  # As the user named them.
    unnamed: str = "TZC"  # What the axes that a file does not name may be taken for, in this order.
    labels: bool = False  # Give the values that are stored, whatever they are shown as.
    enough: int | None = None  # Pixels along the longer side that will do, if decoding fewer is quicker.

    @classmethod
    def guessing(cls, first: Literal["T", "Z"], axes: str | None, *, strict: bool, labels: bool = False) -> Reading:
        """One unnamed axis is taken as `first`. With `strict`, a file with further unnamed axes is refused."""
        return cls(axes, first if strict else "TZC"["TZC".index(first) :], labels)


@dataclass(frozen=True)
class Writing:
    """How a file is to be written."""

    labels: bool = False  # Never average its values.
    stripped: bool = False  # Write no EXIF and no descriptions, apart from the axes and the calibration.
    keep_location: bool = False  # Write GPS positions and serial numbers too.
    lossless: bool = False  # Do not store the tiles of a slide as JPEG, although they came so.
    compressed: bool = False  # Compress it without loss even if it has no pyramid, as suits a mask.
    progress: Progress = SILENT


@dataclass(frozen=True)
class Format:
    """A reader takes a path and a `Reading`, and gives an `Image` for each stage position.

    A writer takes a path, those images and a `Writing`. It may return the names of parts that it could not keep,
    beyond the `extras` that its format never keeps. Both are named as "module:function" within this package, and are
    imported on first use.
    """

    name: str
    suffixes: tuple[str, ...]  # A change of format adds the first.
    reader: str = "pillow:open_picture"
    writer: str | None = None
    kind: Literal["picture", "microscope", "video"] = "picture"
    extra: str | None = None  # The pip extra that installs its library.

    def function(self, name: str) -> Callable[..., Any]:
        """Import the reader or the writer. Raises ImageError, with a remedy, if its library is missing."""
        module, _, function = name.partition(":")
        try:
            return getattr(import_module(f"{__package__}.{module}"), function)
        except ModuleNotFoundError as error:
            advice = f'install it with: pip install "congeal[{self.extra}]"'
            raise ImageError(f"{self.name} needs the package {error.name}; {advice}", "no_extra") from error


PNG = Format("PNG", (".png",), writer="pillow_writing:write_png")
TIFF = Format("TIFF", (".tif", ".tiff", ".btf"), "tiff.reading:open_tiff", "tiff.writing:write_tiff")
OME_TIFF = Format("OME-TIFF", (".ome.tif", *TIFF.suffixes), TIFF.reader, "tiff.writing:write_ome_tiff", "microscope")
OME_ZARR = Format(
    "OME-Zarr", (".ome.zarr", ".zarr"), "zarr:open_zarr", "zarr_writing:write_zarr", "microscope", "microscopy"
)
NIFTI = Format("NIfTI", (".nii",), "nifti:open_nifti", "nifti:write_nifti", "microscope", "volumes")
PACKED_NIFTI = replace(NIFTI, name="compressed NIfTI", suffixes=(".nii.gz",), writer="nifti:write_packed_nifti")
MRC = Format("MRC", (".mrc", ".mrcs", ".rec"), "mrc:open_mrc", "mrc:write_mrc", "microscope", "volumes")
TIFFS, VOLUMES = (TIFF.name, OME_TIFF.name), (NIFTI.name, PACKED_NIFTI.name, MRC.name)
_VIDEO_SUFFIXES = ".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv", ".mpg", ".mpeg", ".mts"
FORMATS = {
    each.name: each
    for each in (
        OME_TIFF,
        TIFF,
        PNG,
        Format("JPEG", (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"), writer="pillow_writing:write_jpeg"),
        Format("WEBP", (".webp",), writer="pillow_writing:write_webp"),
        Format("BMP", (".bmp",), writer="pillow_writing:write_bmp"),
        Format("PPM", (".pgm", ".ppm", ".pbm", ".pnm"), writer="pillow_writing:write_pnm"),
        Format("GIF", (".gif",)),
        Format("JPEG2000", (".jp2", ".j2k")),
        Format("HEIF", (".heic", ".heif", ".hif")),
        Format("AVIF", (".avif",)),
        Format("slide", (".svs", ".qptiff"), TIFF.reader, kind="microscope"),
        Format("ND2", (".nd2",), "nd2:open_nd2", kind="microscope", extra="microscopy"),
        Format("CZI", (".czi",), "czi:open_czi", kind="microscope", extra="microscopy"),
        OME_ZARR,
        NIFTI,
        PACKED_NIFTI,
        MRC,
        Format("video", _VIDEO_SUFFIXES, "video.reading:open_video", "video.writing:write_video", "video", "video"),
    )
}
_BY_SUFFIX = {suffix: each for each in FORMATS.values() for suffix in each.suffixes}


def format_named(name: str) -> Format | None:
    """The format that a file's suffix stands for."""
    return _BY_SUFFIX.get(suffix_of(name).lower())


def suffix_of(name: str) -> str:
    """A name's last suffix, with the one before it if the last is .gz."""
    stem, suffix = os.path.splitext(name)  # noqa: PTH122, since it is asked of every file listed.
    return suffix_of(stem) + suffix if suffix.lower() == ".gz" else suffix


def format_of(path: Path) -> Format:
    """The format to read a file as. Pillow inspects the content, so it gets any file whose suffix is unknown."""
    if (found := format_named(path.name)) is None and (reason := unread_reason(path.name)):
        raise ImageError(reason)
    return found or (OME_ZARR if is_zarr(path) else PNG)


def unread_reason(name: str) -> str | None:
    """Why a file that holds images is not among a folder's inputs, if its suffix tells."""
    found, suffix = format_named(name), suffix_of(name).lower()
    if suffix in _UNREAD_SUFFIXES:
        return f"congeal does not read {suffix} files; {_UNREAD_SUFFIXES[suffix]}"
    if found is None or found.kind == "picture":
        return None
    if found.kind == "video":
        return (
            "a video is read only by congeal register and apply, and must be named as an input; "
            "for other uses, save its frames with ffmpeg -i VIDEO frames/%05d.png"
        )
    return f"only congeal register, stitch and apply read {suffix} files; for other uses, save it as an OME-TIFF"


def is_zarr(path: Path) -> bool:
    """Whether it is a folder that holds a Zarr group or array, and so counts as one file."""
    return any(os.path.isfile(path / name) for name in _ZARR_FILES)  # noqa: PTH113, since a name may be too long.
