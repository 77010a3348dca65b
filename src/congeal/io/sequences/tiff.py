"""A sequence in one multi-page TIFF."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from congeal.errors import InputError
from congeal.geometry.arrays import Matrix, Size
from congeal.geometry.mapping import Mapping, Moves
from congeal.geometry.transform import Transform
from congeal.geometry.warp import coverage
from congeal.image.description import ChannelChoice
from congeal.image.picture import Picture
from congeal.image.volume import Volume, plane_at
from congeal.io.atomic import replacing
from congeal.io.images.tiff_writing import write_tiff
from congeal.io.listing import Source
from congeal.io.results.images import ImageWriter, Written
from congeal.io.results.journal import Checksum
from congeal.io.results.layout import IMAGES, VALID
from congeal.io.sequences.frames import FrameSink
from congeal.io.sequences.stack import Stack, open_stack
from congeal.parallel import in_parallel, workers_for
from congeal.progress import Progress

_KEPT_PAGES = 16  # A plane that moves along Z is blended from four, which its neighbours need too.


@dataclass(frozen=True)
class TiffSource:
    """A `FrameSource`."""

    file: Source
    stack: Stack
    channel: ChannelChoice

    @property
    def files(self) -> Sequence[Source]:
        return [self.file]

    @property
    def times(self) -> Matrix | None:
        interval = self.stack.calibration.interval
        return None if interval is None else interval * np.arange(len(self), dtype=np.float64)

    def __len__(self) -> int:
        return len(self.stack)

    def read(self, index: int) -> Picture:
        return self.stack.frame(index, self.channel)

    def volume(self, index: int) -> Volume:
        stack = self.stack
        stack.require_named_axes()
        return Volume(stack.depth, lambda z: stack.frame(index, self.channel, z), stack.calibration.z)

    def sink(self, writer: ImageWriter) -> TiffSink:
        if writer.settings.format not in ("same", "tiff"):
            raise InputError(f"a stack stays a TIFF, so --format {writer.settings.format} cannot be used")
        return TiffSink(self, writer)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened, (self.file, self.channel, self.stack.labels)


@dataclass(frozen=True)
class TiffSink(FrameSink):
    """Every page is moved as its time point is."""

    source: TiffSource
    writer: ImageWriter

    def write(self, file: Source, moves: Sequence[Moves], progress: Progress) -> Written:
        stack, out, settings = self.source.stack, self.writer.out, self.writer.settings
        ((placements, size, _),), read = moves, lru_cache(_KEPT_PAGES * (stack.depth > 1))(stack.page)

        def moved(page: tuple[int, int]) -> Picture:
            number, time = page
            (mapping, shift_z), (column, z) = placements[time] or (None, 0), stack.column(number)
            z_in_input = z - shift_z * (len(column) > 1)
            picture = plane_at(
                lambda z: read(column[z]), len(column), z_in_input, settings.interpolation, settings.fill
            )
            progress.advance()
            return self.writer.moved_frame(picture, mapping, size)[0]

        pages, paths = stack.pages_in_order(), [f"{IMAGES}/{file.name}"]
        progress.begin("Writing the stack", len(pages))
        least = moves[0].least_zoomed or Transform.identity()
        metadata = replace(stack.metadata.moved(least, size), stripped=self.writer.settings.strip_metadata)
        with replacing(out / paths[0]) as temporary:
            write_tiff(temporary, in_parallel(moved, pages, workers_for(size)), metadata)
        if self.writer.settings.valid_masks:
            paths.append(f"{VALID}/{file.name}")
            self._write_masks(out / paths[1], [each and each.mapping for each in placements], size)
        return Written({path: Checksum((out / path).stat().st_size) for path in paths})

    def _write_masks(self, path: Path, placements: Sequence[Mapping | None], size: Size) -> None:
        nothing, shape = np.zeros(size[::-1], bool), (len(placements), size[1], size[0])
        masks = (nothing if each is None else coverage(self.source.stack.size, each, size) for each in placements)
        with replacing(path) as temporary:
            planes = (mask * np.uint8(255) for mask in masks)
            tifffile.imwrite(
                temporary, planes, shape=shape, dtype=np.uint8, photometric="minisblack", compression="zlib"
            )


@contextmanager
def open_tiff(file: Source, channel: ChannelChoice, labels: bool) -> Iterator[TiffSource]:
    with open_stack(file.path, labels=labels) as stack:
        yield TiffSource(file, stack, channel)


def _reopened(file: Source, channel: ChannelChoice, labels: bool) -> TiffSource:
    """In a worker process, where the file stays open for as long as the source is in use."""
    opened = ExitStack()
    source = TiffSource(file, opened.enter_context(open_stack(file.path, labels=labels)), channel)
    weakref.finalize(source, opened.close)
    return source
