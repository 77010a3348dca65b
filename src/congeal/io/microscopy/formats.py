"""Opening any image as series, whatever its format."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from congeal.errors import ImageError, InputError
from congeal.image.composites import PictureSeries
from congeal.image.description import ChannelChoice
from congeal.image.picture import Picture
from congeal.image.series import Series, step_for
from congeal.io.extras import with_extra
from congeal.io.images.damage import decoding
from congeal.io.images.reading import SLIDE_SUFFIXES, TIFF_SUFFIXES, is_zarr, read_picture

# For each suffix: the module, the function in it, and the format's name.
_READERS = {".nd2": ("nd2", "open_nd2", "ND2"), ".czi": ("czi", "open_czi", "CZI")}
_ZARR = "ome_zarr", "open_zarr", "OME-Zarr"


def is_read_in_pieces(path: Path, axes: str | None = None) -> bool:
    """Whether a file is opened as lazy series. An ordinary TIFF is only if the user names its `axes`."""
    if (suffix := path.suffix.lower()) in TIFF_SUFFIXES:
        from congeal.io.microscopy.tiff import needs_tiles

        return axes is not None or needs_tiles(path)
    return suffix in SLIDE_SUFFIXES or suffix in _READERS or is_zarr(path)


def open_lazily(path: Path, axes: str | None) -> list[Series]:
    """A microscope's file or any TIFF. It stays open while a series is in use. Raises ImageError, without its name."""
    if reader := _ZARR if is_zarr(path) else _READERS.get(path.suffix.lower()):
        module, function, name = reader
        opener = getattr(with_extra(f"io.microscopy.{module}", "microscopy", f"reading {name}"), function)
    else:
        from congeal.io.microscopy.tiff import open_tiff_series as opener
    try:
        with decoding(path):
            return opener(path, axes)
    except ImageError as error:
        if reader and error.code == "unreadable" and path.exists():
            raise ImageError(f"{error}; if it was cut short, copy it again") from error
        raise


@dataclass(frozen=True)
class ImageFile:
    """A file that is opened on first use, and again in each process that it is sent to."""

    path: Path
    axes: str | None = None
    labels: bool = False
    all_pages: bool = False
    lazily: bool = False  # Even if it is an ordinary TIFF.

    @cached_property
    def series(self) -> list[Series]:
        """Raises ImageError, without the file's name."""
        if self.lazily or is_read_in_pieces(self.path, self.axes):
            return open_lazily(self.path, self.axes)
        return [PictureSeries(read_picture(self.path, labels=self.labels, all_pages=self.all_pages))]

    def __reduce__(self) -> tuple[Any, ...]:
        return ImageFile, (self.path.absolute(), self.axes, self.labels, self.all_pages, self.lazily)


def read_overview(
    path: Path, side: int, series: int = 0, axes: str | None = None, channel: ChannelChoice = None
) -> Picture:
    """Any file's image, reduced where that saves time, to no less than about `side` pixels along its longer side."""
    if not is_read_in_pieces(path, axes):
        found: Series = PictureSeries(read_picture(path, enough=side))
        step = 1
    else:
        found = open_lazily(path, axes)[series]
        step = step_for(found.header.size, 4 * side**2, 2 * side)
    try:
        return found.look(channel, step)
    except ImageError:
        raise
    except InputError as error:
        raise ImageError(str(error), "no_channel") from error
