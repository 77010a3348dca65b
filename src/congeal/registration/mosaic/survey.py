"""What is known of the tiles before any are matched: which can be read, their sizes, and the marks that all share."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import cv2
import numpy as np

from congeal.errors import ChannelError, ImageError, InputError
from congeal.geometry.arrays import Mask, Matrix, Size
from congeal.geometry.warp import check_size
from congeal.image.description import ChannelChoice
from congeal.image.lazy import Header
from congeal.image.pyramid import SMALLEST_SIDE, Pyramid
from congeal.image.tiles import TileSet
from congeal.parallel import ParallelMap
from congeal.progress import Progress
from congeal.registration.verify.reasons import rejection
from congeal.text import counted
from congeal.verdict import Verdict

_KEPT_PIXELS, _FEWEST_KEPT = 36_000_000, 4  # Of the pyramids in memory, which take about 15 bytes a pixel.
_FEWEST_FOR_MARKS, _MOST_FOR_MARKS = 4, 12
_OTHER_SCALE = 1.02  # The ratio of two pixel sizes that is more than rounding.
_UNCHANGING = 0.02  # Of the median pixel's range over the tiles. Noise alone changes a pixel by more.


@dataclass(frozen=True)
class Survey:
    """The tiles that can be matched. Threads may share it."""

    tiles: TileSet
    channel: ChannelChoice
    sizes: dict[int, Size]  # Of the usable tiles.
    faults: dict[int, Verdict]  # Of the others.
    stage: Matrix  # (N, 2): the positions in the files, or NaN.
    marks: Mask | None  # The pixels that are the same in all tiles, such as a scale bar.

    @cached_property
    def size(self) -> Size:
        """That of most tiles."""
        return Counter(self.sizes.values()).most_common(1)[0][0]

    @cached_property
    def pyramid(self) -> Callable[[int], Pyramid]:
        count = max(_KEPT_PIXELS // math.prod(self.size), _FEWEST_KEPT)
        return lru_cache(count)(partial(_pyramid, self.tiles, self.channel, self.marks))

    def __reduce__(self) -> tuple[Any, ...]:
        return Survey, (self.tiles, self.channel, self.sizes, self.faults, self.stage, self.marks)


class _Tile(NamedTuple):
    size: Size
    kind: str
    stage: tuple[float, float]
    pixel: float | None  # Its width in micrometres.


def surveyed(tiles: TileSet, channel: ChannelChoice, progress: Progress, parallel_map: ParallelMap) -> Survey:
    """Read every tile once. Raises InputError unless two or more are usable, and all of those are of one kind."""
    if len(tiles) < 2:
        advice = "If a TIFF's pages are the tiles, add --axes PYX"
        if len(tiles) and tiles[0].header.metadata.format == "CZI":
            advice = "The tiles of one CZI scene cannot be read apart; export them as separate files"
        raise InputError(
            f"there is only one tile; give a folder of tiles, or a file with several stage positions. {advice}"
        )
    progress.begin("Reading the tiles", len(tiles))
    usable, faults, stage = {}, {}, np.full((len(tiles), 2), np.nan)
    for index, found in enumerate(parallel_map(partial(_examined, tiles, channel), range(len(tiles)))):
        if isinstance(found, Verdict):
            faults[index] = found
        else:
            usable[index], stage[index] = found, found.stage
        progress.advance()
    require_one_kind(tiles, {index: each.kind for index, each in usable.items()})
    _require_one_scale(tiles, {index: each.pixel for index, each in usable.items() if each.pixel})
    if len(usable) < 2:
        index, fault = next(iter(faults.items()))
        raise InputError(f"fewer than two of the tiles can be used; {tiles.names[index]}: {fault.reason}")
    sizes = {index: each.size for index, each in usable.items()}
    return Survey(tiles, channel, sizes, faults, stage, shared_marks(tiles, sizes, channel))


def kind_of(header: Header) -> str:
    """What all tiles of a mosaic must have in common, in words."""
    names = ", ".join(filter(None, (each.name for each in header.description.channels)))
    channels = counted(header.counts.channel * header.samples, "channel") + f" ({names})" * bool(names)
    more = [counted(count, noun) for count, noun in zip(header.counts[::2], ("time point", "plane"), strict=True)]
    return ", ".join([f"{channels} of {header.dtype}", *(each for each in more if not each.startswith("1 "))])


def require_one_kind(tiles: TileSet, kinds: dict[int, str]) -> None:
    examples = {kind: tiles.names[index] for index, kind in reversed(kinds.items())}
    if len(examples) > 1:
        both = ", and ".join(f"{name} has {kind}" for kind, name in sorted(examples.items())[:2])
        raise InputError(f"the tiles differ in their channels: {both}; put each kind in a folder of its own")


def _require_one_scale(tiles: TileSet, pixels: dict[int, float]) -> None:
    if pixels and max(pixels.values()) > _OTHER_SCALE * min(pixels.values()):
        ends = (choose(pixels, key=pixels.__getitem__) for choose in (min, max))
        both = ", and ".join(f"{tiles.names[index]} has {pixels[index]:g} µm" for index in ends)
        raise InputError(f"the tiles differ in their pixel size: {both}; correct it, or stitch each size by itself")


def shared_marks(tiles: TileSet, sizes: dict[int, Size], channel: ChannelChoice) -> Mask | None:
    """The pixels that do not change from tile to tile, if any."""
    size = Counter(sizes.values()).most_common(1)[0][0]
    alike = [index for index in sizes if sizes[index] == size]
    if len(alike) < _FEWEST_FOR_MARKS:
        return None
    low = high = tiles[alike[0]].projection(channel).grey()
    for index in alike[1 :: math.ceil(len(alike) / _MOST_FOR_MARKS)]:
        grey = tiles[index].projection(channel).grey()
        low, high = np.minimum(low, grey), np.maximum(high, grey)
    ranges = cv2.dilate(high - low, np.ones((2, 2), np.uint8))  # A single pixel may stay the same by chance.
    marks = ranges < _UNCHANGING * np.median(ranges[::7, ::7])
    # Where few tiles show anything, their black background is the same in many places.
    if not marks.any() or np.mean(low[::7, ::7] == low.min()) > 0.5:
        return None
    return cv2.dilate(marks.view(np.uint8), np.ones((5, 5), np.uint8)) > 0


def _examined(tiles: TileSet, channel: ChannelChoice, index: int) -> _Tile | Verdict:
    try:
        check_size((header := tiles[index].header).size)
        tiles[index].projection(channel)
        for plane in header.indices():  # Damage to any other plane would stop the mosaic as it is written.
            if plane.time or (channel is not None and header.counts.channel > 1):
                tiles[index].plane(plane)
    except ImageError as error:
        if isinstance(error, ChannelError) or error.code == "unknown_axes":
            raise InputError(f"{tiles.names[index]}: {error}") from error
        return Verdict.failed(error)
    if min(header.size) < SMALLEST_SIDE:
        return rejection("too_small")
    placement = header.metadata.placement
    stage = placement.origin if placement is not None and placement.pose is None else (math.nan, math.nan)
    return _Tile(header.size, kind_of(header), stage, header.description.calibration.x)


def _pyramid(tiles: TileSet, channel: ChannelChoice, marks: Mask | None, index: int) -> Pyramid:
    picture = tiles[index].projection(channel)
    return Pyramid.of(picture, marks if marks is not None and marks.shape == picture.size[::-1] else None)
