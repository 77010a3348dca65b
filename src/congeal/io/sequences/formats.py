"""The formats that a sequence may have."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from congeal.errors import ImageError, InputError
from congeal.image.description import ChannelChoice
from congeal.io.extras import with_extra
from congeal.io.images.reading import TIFF_SUFFIXES, VIDEO_SUFFIXES, unread_kind
from congeal.io.listing import Source, is_folder, list_inputs
from congeal.io.microscopy.formats import is_read_in_pieces
from congeal.io.sequences.folder import FolderSource
from congeal.io.sequences.frames import FrameSource
from congeal.io.sequences.series import open_series
from congeal.io.sequences.tiff import open_tiff

_NO_SEQUENCE = (
    "a sequence is a multi-page TIFF, a folder of frames, a video, an OME-Zarr, or an ND2 or CZI file; "
    "for a pair, give both images"
)


@dataclass(frozen=True)
class Reading:
    """How a sequence is to be read."""

    channel: ChannelChoice = None  # To estimate on.
    axes: str | None = None
    labels: bool = False
    for_zarr: bool = False  # It is to be written as OME-Zarr, which takes series.


@contextmanager
def open_file(file: Source, how: Reading) -> Iterator[list[FrameSource]]:
    """The frames of each series in one file. Raises ImageError, without the file's name."""
    suffix = file.path.suffix.lower()
    if suffix in VIDEO_SUFFIXES:
        yield [with_extra("io.sequences.video", "video", "reading video").open_video(file, how.channel)]
    elif is_read_in_pieces(file.path, how.axes) or (how.for_zarr and suffix in TIFF_SUFFIXES):
        yield open_series(file, how.channel, how.axes, labels=how.labels)
    elif suffix in TIFF_SUFFIXES:
        with open_tiff(file, how.channel, how.labels) as frames:
            yield [frames]
    else:
        raise ImageError(unread_kind(file.path) or _NO_SEQUENCE)


@contextmanager
def open_sequence(path: Path, skip: Path, how: Reading) -> Iterator[list[FrameSource]]:
    """The frames of a folder, without the folder `skip`, or of one file. A fault in that file raises InputError."""
    files = list_inputs([path], skip, microscopy=True)
    if is_folder(path):
        yield [FolderSource(files, how.channel, how.axes)]
        return
    try:
        with open_file(files[0], how) as series:
            yield series
    except ImageError as error:
        raise InputError(f"{path}: {error}") from error
