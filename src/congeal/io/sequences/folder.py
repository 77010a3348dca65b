"""A sequence with one image file for each frame. All pages of a file belong to that frame."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from congeal.errors import ImageError
from congeal.geometry.mapping import Moves
from congeal.geometry.warp import check_size
from congeal.image.description import ChannelChoice
from congeal.image.picture import Picture
from congeal.image.series import Series
from congeal.image.volume import Volume
from congeal.io.listing import Source
from congeal.io.microscopy.formats import ImageFile
from congeal.io.microscopy.writing import write_image
from congeal.io.results.images import ImageWriter, Written
from congeal.io.sequences.frames import FrameSink
from congeal.progress import Progress


@dataclass(frozen=True)
class FolderSource:
    """A `FrameSource`."""

    files: Sequence[Source]
    channel: ChannelChoice
    axes: str | None = None
    times = None

    def __len__(self) -> int:
        return len(self.files)

    def read(self, index: int) -> Picture:
        return _frame(self.files[index], self.axes).look(self.channel)

    def volume(self, index: int) -> Volume:
        return _frame(self.files[index], self.axes).volume(self.channel)

    def sink(self, writer: ImageWriter) -> FolderSink:
        return FolderSink(writer, self.axes)


@dataclass(frozen=True)
class FolderSink(FrameSink):
    writer: ImageWriter
    axes: str | None

    def write(self, file: Source, moves: Sequence[Moves], progress: Progress) -> Written:
        return write_image(self.writer, file, [_frame(file, self.axes)], moves, frame=True)


def _frame(file: Source, axes: str | None) -> Series:
    first, *others = ImageFile(file.path, axes, all_pages=True).series
    if others or first.header.counts.time > 1:
        raise ImageError("it holds several time points or positions, so it is no frame; register it by itself")
    check_size(first.header.size)
    return first
