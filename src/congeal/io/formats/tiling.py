"""An image as the tiles of each level of a pyramid, with only a few of them in memory."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from congeal.geometry.arrays import Pixels, Size
from congeal.image.lazy import Box, Header, Image, Index
from congeal.image.picture import Picture
from congeal.io.formats.table import Writing
from congeal.parallel import in_parallel, workers_for
from congeal.progress import Progress

_SMALL_TILE, _LARGE_TILE = 256, 1024  # A larger tile wastes less on its margins, and is slower to show.
_TOP = 512  # The last level's longer side is at most this.


class Tile(NamedTuple):
    plane: Index
    box: Box
    pixels: Pixels


@dataclass(frozen=True)
class Tiling:
    """The levels in which an image is written. Without a pyramid, each plane is one tile."""

    header: Header

    @property
    def has_pyramid(self) -> bool:
        return self.header.pyramidal or self.header.is_slide

    @property
    def side(self) -> int:
        if not self.has_pyramid:
            return max(self.header.size)
        return _LARGE_TILE if self.header.is_large else _SMALL_TILE

    @property
    def sizes(self) -> list[Size]:
        """Each is half of the one before, rounded up."""
        sizes = [self.header.size]
        while self.has_pyramid and (len(sizes) == 1 or max(sizes[-1]) > _TOP):
            sizes.append((-(-sizes[-1][0] // 2), -(-sizes[-1][1] // 2)))
        return sizes

    @property
    def steps(self) -> int:
        """How often the progress advances."""
        return self.header.planes * len(self._pieces)

    @property
    def _pieces(self) -> list[Box]:
        """The boxes in which a plane is read."""
        whole = Box(0, 0, *self.header.size)
        return list(whole.tiles(self.side)) if self.header.is_slide else [whole]

    @contextmanager
    def levels(self, image: Image, scratch: Path, how: Writing) -> Iterator[list[Iterator[Tile]]]:
        """Each level's tiles, plane by plane and row by row. The levels must be taken in order, and each to its end.

        Until it is taken, a level is kept in a temporary file in the folder `scratch`.
        """
        with ExitStack() as files:
            levels = [self._first(image, how.progress)]
            for larger, size in zip(self.sizes, self.sizes[1:], strict=False):
                spool = _Spool(files.enter_context(tempfile.TemporaryFile(dir=scratch)), self, larger, how.labels)
                levels[-1:] = spool.keeping(levels[-1]), spool.tiles(size)
            yield levels

    def _first(self, image: Image, progress: Progress) -> Iterator[Tile]:
        pieces = self._pieces
        wanted = ((index, box) for index in self.header.indices() for box in pieces)
        workers = min(workers_for(pieces[0].size), self.steps)
        for index, piece, pixels in in_parallel(lambda each: Tile(*each, image.read(*each)), wanted, workers):
            for box in piece.tiles(self.side):
                yield Tile(index, box, pixels[box.moved(-piece.left, -piece.top).slices])
            progress.advance()


class _Spool:
    """Keeps the tiles of one level at half their size, and joins them in fours for the next level."""

    def __init__(self, file: IO[bytes], tiling: Tiling, larger: Size, labels: bool) -> None:
        self._file, self._header, self._half, self._labels = file, tiling.header, tiling.side // 2, labels
        self._columns, self._rows = (-(-length // tiling.side) for length in larger)

    def keeping(self, tiles: Iterator[Tile]) -> Iterator[Tile]:
        for tile in tiles:
            missing = [(0, 2 * self._half - length) for length in tile.pixels.shape[:2]]
            pixels = np.pad(tile.pixels, [*missing, (0, 0)], "edge") if np.any(missing) else tile.pixels
            self._file.write(self._halved(pixels).tobytes())
            yield tile

    def tiles(self, size: Size) -> Iterator[Tile]:
        half, header = self._half, self._header
        part = np.empty((half, half, header.samples), header.dtype)
        for number, index in enumerate(header.indices()):
            for box in Box(0, 0, *size).tiles(2 * half):
                pixels = np.empty((*box.size[::-1], header.samples), header.dtype)
                for quarter in box.tiles(half):
                    row = number * self._rows + quarter.top // half
                    self._file.seek((row * self._columns + quarter.left // half) * part.nbytes)
                    stored = np.frombuffer(self._file.read(part.nbytes), header.dtype).reshape(part.shape)
                    pixels[quarter.moved(-box.left, -box.top).slices] = stored[Box(0, 0, *quarter.size).slices]
                yield Tile(index, box, pixels)

    def _halved(self, pixels: Pixels) -> Pixels:
        if self._labels:
            return pixels[::2, ::2]
        return Picture(pixels, metadata=self._header.metadata).resized((self._half, self._half)).pixels
