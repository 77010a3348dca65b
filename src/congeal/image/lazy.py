"""The one image model: up to five dimensions, calibrated, and read piece by piece, so it need not fit in memory."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from congeal.errors import ImageError
from congeal.geometry.arrays import Colour, Matrix, Pixels, Size
from congeal.geometry.warp import MAX_PIXELS, check_size, is_within_limits
from congeal.image.description import RGB_NAMES, ChannelChoice, Description, channel_index
from congeal.image.metadata import Metadata
from congeal.image.picture import Picture, mean_picture
from congeal.notes import Note
from congeal.parallel import in_parallel

TIME, CHANNEL, Z = range(3)  # The places of the axes in an `Index`.
MAX_VALUES = 4 * MAX_PIXELS  # Of all the channels and planes that are held in memory at once.
MAX_TIME_POINTS = 1_000_000  # Nine hours of video. A sequence keeps a record in memory for each.
MAX_POSITIONS, MAX_PLANES = 100_000, 5_000_000
LARGE_PIXELS = 2**24  # A larger plane of a pyramid is read and written in tiles.
_BLOCK = 2048  # Pixels along the pieces in which a region is read to be reduced.


class Index(NamedTuple):
    """One plane of an image."""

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
    """All that is known of an image without reading its pixels."""

    counts: Index  # Of time points, channels and Z planes.
    sizes: tuple[Size, ...]  # Of each level of its pyramid, largest first.
    dtype: np.dtype[Any]
    samples: int = 1  # Values in each pixel, such as 3 for RGB.
    colour: Colour = "grey"  # What those mean.
    alpha: bool = False  # Whether the last of them is opacity.
    order: str = "TCZ"  # In which the planes are stored, from the axis that changes slowest.
    description: Description = field(default_factory=Description)
    metadata: Metadata = field(default_factory=Metadata)
    pyramidal: bool = False  # It is to be written with a pyramid, however small it is.
    guessed_z: bool = False  # Neither its file nor the user has named its Z axis, which may hold channels.

    @classmethod
    def of(cls, picture: Picture) -> Header:
        """The header of an image that has only this plane."""
        kind = picture.pixels.dtype, picture.pixels.shape[2], picture.colour, picture.alpha
        return cls(Index(1, 1, 1), (picture.size,), *kind, metadata=picture.metadata)

    @classmethod
    def of_scan(
        cls,
        counts: Index,
        sizes: tuple[Size, ...],
        dtype: np.dtype[Any],
        samples: int,
        description: Description,
        metadata: Metadata,
    ) -> Header:
        """The header of a microscope's grey, RGB or RGBA image. A large one is given a pyramid when it is written."""
        check_size(sizes[0], tiled=True)
        colour: Colour = "grey" if samples == 1 else "rgb"
        pyramidal = len(sizes) > 1 or math.prod(sizes[0]) > LARGE_PIXELS
        return cls(counts, sizes, dtype, samples, colour, samples == 4, "TCZ", description, metadata, pyramidal)

    @property
    def size(self) -> Size:
        return self.sizes[0]

    @property
    def planes(self) -> int:
        return math.prod(self.counts)

    @property
    def is_large(self) -> bool:
        return math.prod(self.size) > LARGE_PIXELS

    @property
    def is_slide(self) -> bool:
        """Whether its planes are too large to be resampled in one piece, or are stored so that they need not be."""
        return not is_within_limits(self.size) or (self.pyramidal and self.is_large)

    @property
    def has_channels(self) -> bool:
        """Whether there is more than one channel or colour to choose from."""
        return self.counts.channel * (self.samples - self.alpha) > 1

    @property
    def pixel_shape(self) -> tuple[float, float]:
        """A pixel's width and height. They are in micrometres if the image is calibrated, and else in any unit."""
        (x, y, *_), metadata = self.description.calibration, self.metadata
        if x and y:
            return x, y
        if metadata.placement is not None:
            width, height = np.hypot(*metadata.placement.matrix[:2, :2]).tolist()
            return width, height
        resolution = metadata.current_resolution()
        return (1.0, metadata.aspect or 1.0) if resolution is None else (1 / resolution.x, 1 / resolution.y)

    def unused(self) -> list[Note]:
        """Notes on the parts of the file that a single registration ignores: later time points and further images."""
        notes = [Note("first_time_point")] * (self.counts.time > 1)
        return notes + [Note("first_image", {"count": self.metadata.images})] * (self.metadata.images > 1)

    def indices(self) -> Iterator[Index]:
        """Every plane, in the order in which they are stored."""
        places = [self.order.index(letter) for letter in "TCZ"]
        for stored in product(*(range(self.counts["TCZ".index(letter)]) for letter in self.order)):
            yield Index(*(stored[place] for place in places))


class Companion(NamedTuple):
    """A raster that belongs to an image, such as its labels or a video's chroma. Its resolution may be lower."""

    image: Image
    shares_fill: bool = False  # Otherwise what lies outside it is 0, whatever value the user chose.


class Image(ABC):
    """One stage position of a file, an array, or a view of another image. Threads may share it."""

    header: Header
    reopen: Callable[[], Image] | None = None  # Of an open file. It is sent to other processes in the image's place.

    @abstractmethod
    def read(self, index: Index, box: Box, level: int = 0) -> Pixels:
        """The pixels (H, W, samples) in a box of one level, which must not be changed. Raises ImageError."""

    @property
    def times(self) -> Matrix | None:
        """Each time point's time in seconds, if the file tells."""
        description, count = self.header.description, self.header.counts.time
        if len(description.times) == count:
            return np.array(description.times)
        interval = description.calibration.interval
        return None if interval is None else interval * np.arange(count, dtype=np.float64)

    @property
    def companions(self) -> dict[str, Companion]:
        """Other rasters of the file that cover the same field, and are moved along with this one."""
        return {}

    def plane(self, index: Index, box: Box | None = None, step: int = 1) -> Picture:
        """One plane or a box of it, from the image reduced `step` times by averaging. Raises ImageError."""
        check_size((box := box or Box(0, 0, *reduced_size(self.header.size, step))).size)
        return self.picture(self.read(index, box) if step == 1 else self._reduced(index, box, step))

    def picture(self, pixels: Pixels) -> Picture:
        """Pixels of this image, with their meaning."""
        return Picture(pixels, self.header.colour, self.header.alpha, self.header.metadata)

    def projection(
        self, channel: ChannelChoice = None, step: int = 1, box: Box | None = None, z: int | None = None
    ) -> Picture:
        """What motion is estimated on: the mean of one channel or all, and of one plane or all, at the first time."""
        header, sample = self.header, None
        channels: Iterable[int] = range(header.counts.channel)
        if channel is not None and header.counts.channel == 1 < header.samples:
            names = RGB_NAMES if header.colour == "rgb" else header.description.names(header.samples - header.alpha)
            sample = channel_index(channel, names)
        elif channel is not None:
            channels = [channel_index(channel, header.description.names(header.counts.channel))]
        depths = range(header.counts.z) if z is None else [z]
        planes = (self.plane(Index(0, *each), box, step) for each in product(channels, depths))
        return mean_picture(each if sample is None else each.sample(sample) for each in planes)

    def flattened(self) -> Picture:
        """The first time point as one picture, whose channels are all its channels and Z planes."""
        header = self.header
        if (count := header.planes // header.counts.time) == 1:
            return self.plane(Index())
        check_values(count * math.prod(header.size) * header.samples)
        planes = [self.plane(index).pixels for index in header.indices() if not index.time]
        return Picture(np.dstack(planes), "channels", metadata=header.metadata)

    def _reduced(self, index: Index, box: Box, step: int) -> Pixels:
        sizes = self.header.sizes
        factors = [reduction_factor(max(sizes[0]), max(size)) for size in sizes]
        level = max(number for number, factor in enumerate(factors) if factor <= step * 1.01)
        ratio = step / factors[level]

        def reduced(part: Box) -> Pixels:
            pixels = self.read(index, Box(*(round(edge * ratio) for edge in part)).within(sizes[level]), level)
            return self.picture(pixels).resized(part.size).pixels

        whole = np.empty((*box.size[::-1], self.header.samples), self.header.dtype)
        parts = list(box.tiles(max(int(_BLOCK / ratio), 1)))
        for part, pixels in zip(parts, in_parallel(reduced, parts, None if len(parts) > 4 else 1), strict=True):
            whole[part.moved(-box.left, -box.top).slices] = pixels
        return whole

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return super().__reduce_ex__(protocol) if self.reopen is None else (self.reopen, ())


def check_values(count: int) -> None:
    """Refuse to hold more than `MAX_VALUES` in memory."""
    if count > MAX_VALUES:
        limit = f"{MAX_VALUES // 10**6:,} million"
        raise ImageError(f"its channels and planes hold {count:,} values, past the limit of {limit}", "too_large")


def check_counts(counts: Index, positions: int = 1) -> None:
    """Refuse a file that claims more time points or planes than the limits."""
    for count, limit, name in (
        (counts.time, MAX_TIME_POINTS, "time points"),
        (positions, MAX_POSITIONS, "stage positions"),
        (positions * math.prod(counts), MAX_PLANES, "planes"),
    ):
        if count > limit:
            raise ImageError(f"it has {count:,} {name}, past the limit of {limit:,}; split it", "too_large")


def reduced_size(size: Size, step: int) -> Size:
    return max(size[0] // step, 1), max(size[1] // step, 1)


def step_for(size: Size, pixels: int, side: int) -> int:
    """The least power of two that reduces an image to at most that many pixels, and that longer side."""
    return 2 ** max(math.ceil(math.log2(max(math.sqrt(math.prod(size) / pixels), max(size) / side))), 0)


def reduction_factor(full: int, reduced: int) -> float:
    """The ratio of two lengths. It is rounded if the reduced one is within a pixel of a whole factor's."""
    ratio = full / reduced
    return round(ratio) if ratio >= 1 and abs(full / round(ratio) - reduced) <= 1 else ratio
