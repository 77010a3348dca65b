"""An image of up to five dimensions that is read piece by piece, so that it need not fit in memory."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from congeal.geometry.arrays import Pixels, Size
from congeal.geometry.warp import cast, resize
from congeal.image.description import RGB_NAMES, ChannelChoice, Description, channel_index
from congeal.image.picture import Picture
from congeal.image.volume import Volume, mean_picture
from congeal.parallel import in_parallel

WHOLE_PIXELS = 2**24  # A larger plane is only ever handled in tiles.
_BLOCK = 2048  # Pixels along the pieces in which a region is read to be reduced.


class Index(NamedTuple):
    """One plane of a series."""

    time: int = 0
    channel: int = 0
    z: int = 0


class Box(NamedTuple):
    """A rectangle of pixels. `right` and `bottom` lie just outside it."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def size(self) -> Size:
        return self.right - self.left, self.bottom - self.top

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def within(self, size: Size) -> Box:
        """The part that lies in an image of `size`, or else the nearest pixels."""
        left, top = min(max(self.left, 0), size[0] - 1), min(max(self.top, 0), size[1] - 1)
        return Box(left, top, max(min(self.right, size[0]), left + 1), max(min(self.bottom, size[1]), top + 1))

    def moved(self, x: int, y: int) -> Box:
        return Box(self.left + x, self.top + y, self.right + x, self.bottom + y)

    def tiles(self, side: int) -> Iterator[Box]:
        """Row by row. Those at the right and at the bottom may be smaller."""
        for top, left in product(range(self.top, self.bottom, side), range(self.left, self.right, side)):
            yield Box(left, top, min(left + side, self.right), min(top + side, self.bottom))


@dataclass(frozen=True)
class Header:
    """All that is known of a series without reading its pixels."""

    counts: Index  # Of time points, channels and Z planes.
    sizes: tuple[Size, ...]  # Of each level of its pyramid, largest first.
    dtype: np.dtype[Any]
    samples: int = 1  # 3 for RGB, and 4 with opacity.
    description: Description = field(default_factory=Description)
    icc: bytes | None = None
    lossy: bool = False  # It is stored with JPEG or the like.
    pyramidal: bool = False  # It is to be written with a pyramid, however small it is.
    origin: Any = None  # The rest of its file's metadata, for the writer of the same format.

    @property
    def size(self) -> Size:
        return self.sizes[0]

    @property
    def is_large(self) -> bool:
        return math.prod(self.size) > WHOLE_PIXELS

    def indices(self) -> Iterator[Index]:
        """Every plane. Z changes fastest, and time slowest."""
        return map(Index._make, np.ndindex(self.counts))


class Series(ABC):
    """One stage position of a file. Threads may share it."""

    header: Header

    @abstractmethod
    def read(self, index: Index, box: Box, level: int = 0) -> Pixels:
        """The pixels (H, W, samples) in a box of one level. Raises ImageError."""

    def region(self, index: Index, box: Box, step: int = 1) -> Pixels:
        """The same from the image reduced `step` times, whose pixels are the means of squares of that side."""
        if step == 1:
            return self.read(index, box)
        sizes = self.header.sizes
        level = max(number for number, size in enumerate(sizes) if _factor(sizes[0], size) <= step * 1.01)
        ratio = step / _factor(sizes[0], sizes[level])

        def reduced(part: Box) -> Pixels:
            pixels = self.read(index, Box(*(round(edge * ratio) for edge in part)).within(sizes[level]), level)
            native = pixels if pixels.dtype in (np.uint8, np.uint16) else pixels.astype(np.float32)
            return cast(resize(native, part.size), pixels.dtype)

        whole = np.empty((*box.size[::-1], self.header.samples), self.header.dtype)
        parts = list(box.tiles(max(int(_BLOCK / ratio), 1)))
        for part, pixels in zip(parts, in_parallel(reduced, parts, None if len(parts) > 4 else 1), strict=True):
            whole[part.moved(-box.left, -box.top).slices] = pixels
        return whole

    def picture(self, pixels: Pixels) -> Picture:
        """Pixels that were read from it."""
        return Picture(pixels, "grey" if self.header.samples == 1 else "rgb", self.header.samples == 4)

    def look(
        self, channel: ChannelChoice, step: int = 1, box: Box | None = None, *, time: int = 0, z: int | None = None
    ) -> Picture:
        """A picture to estimate motion on: one channel or all, and one plane or all, averaged."""
        header, sample = self.header, None
        box, count = box or Box(0, 0, *reduced_size(header.size, step)), header.counts.channel
        channels: Iterable[int] = range(count)
        if channel is not None and count == 1 < header.samples:
            sample = channel_index(channel, RGB_NAMES)
        elif channel is not None:
            channels = [channel_index(channel, header.description.names(count))]
        indices = [Index(time, *each) for each in product(channels, range(header.counts.z) if z is None else [z])]
        return mean_picture(self.picture(self.region(index, box, step)).channel(sample) for index in indices)

    def volume(self, channel: ChannelChoice, step: int = 1, *, time: int = 0) -> Volume:
        """The Z planes of one time point."""
        spacing = self.header.description.calibration.z
        return Volume(self.header.counts.z, lambda z: self.look(channel, step, time=time, z=z), spacing)


def reduced_size(size: Size, step: int) -> Size:
    return max(size[0] // step, 1), max(size[1] // step, 1)


def step_for(size: Size, pixels: int, side: int) -> int:
    """The least power of two that reduces an image to at most that many pixels, and that longer side."""
    return 2 ** max(math.ceil(math.log2(max(math.sqrt(math.prod(size) / pixels), max(size) / side))), 0)


def _factor(full: Size, level: Size) -> float:
    """Programs round a level's size up or down, so a ratio that is that near a whole number is that number."""
    ratio = max(full) / max(level)
    return round(ratio) if abs(max(full) / max(round(ratio), 1) - max(level)) <= 1 else ratio
