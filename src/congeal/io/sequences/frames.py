"""The protocols of a sequence's input and output. `formats.py` lists the implementations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from congeal.geometry.arrays import Matrix, Size
from congeal.geometry.mapping import Moves
from congeal.image.picture import Picture
from congeal.image.volume import Volume
from congeal.io.listing import Source
from congeal.io.results.images import ImageWriter, Written
from congeal.progress import Progress


class FrameSource(Protocol):
    """The frames of one series, in order of time. Threads may share it, and it can be sent to another process."""

    @property
    def files(self) -> Sequence[Source]:
        """The files that hold the frames, in order. Each holds the same number."""

    @property
    def times(self) -> Matrix | None:
        """Each frame's time in seconds, if the file tells."""

    def __len__(self) -> int: ...

    def read(self, index: int) -> Picture:
        """A frame to estimate the motion on: the chosen channel, or all. Raises ImageError."""

    def volume(self, index: int) -> Volume:
        """The same, plane by plane. A frame that is no Z stack has one plane."""

    def sink(self, writer: ImageWriter) -> FrameSink:
        """The sink for all series of these files. Raises InputError if the writer's settings forbid it."""


class FrameSink(Protocol):
    """Writes a source's frames again, with all their channels, axes, spacing and other metadata."""

    def canvas(self, size: Size) -> Size:
        """The size nearest to a wanted one that the format can hold."""
        return size

    def write(self, file: Source, moves: Sequence[Moves], progress: Progress) -> Written:
        """Write the frames of one input file, with the moves of each of its series."""


def file_of(frames: FrameSource, index: int) -> Source:
    """The file that holds a frame."""
    return frames.files[index * len(frames.files) // len(frames)]
