"""An image on its output's canvas. It is an image like any other, and each piece is resampled when it is read."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from congeal.errors import ImageError
from congeal.geometry.arrays import Mask, Matrix, Pixels, Size
from congeal.geometry.mapping import Mapping, as_shift
from congeal.geometry.transform import Transform, global_part
from congeal.geometry.volume import planar_part, z_part
from congeal.geometry.warp import Fill, Interpolation, check_resampling, needed_area
from congeal.image.depth import is_inside, plane_at
from congeal.image.lazy import TIME, Box, Header, Image, Index, Z, reduced_size
from congeal.image.metadata import Metadata
from congeal.image.picture import Picture

_KEPT_PLANES = 16  # A plane that moves along Z is blended from four, which its neighbours need too.


@dataclass(frozen=True)
class Resampling:
    """The filter, and what lies outside the input."""

    interpolation: Interpolation = "cubic"
    fill: Fill = 0.0

    def __post_init__(self) -> None:
        check_resampling(self.interpolation, self.fill)


class Moves(NamedTuple):
    """Where an image goes on a canvas: by one mapping, or by one for each frame. None gives a blank frame."""

    mappings: Sequence[Mapping | None]
    size: Size
    depth: int | None = None  # The canvas's Z planes, if it has not as many as the image.
    axis: int = TIME  # Along which the frames lie.


class Moved(Image):
    def __init__(self, source: Image, moves: Moves, resampling: Resampling) -> None:
        self._source, self.moves, self._resampling = source, moves, resampling
        self.header = _moved_header(source.header, moves)
        # A single plane, such as a projection, is not moved along Z.
        in_depth = any(z_part(each) is not None for each in moves.mappings)
        self.along_z = source.header.counts.z > 1 and moves.axis != Z and in_depth
        self._plane: Callable[[Index, Box, int], Picture] = source.plane
        if self.along_z:
            self._plane = lru_cache(_KEPT_PLANES)(source.plane)

    @property
    def times(self) -> Matrix | None:
        return self._source.times

    def read(self, index: Index, box: Box, level: int = 0) -> Pixels:
        return self.resampled(index, box)[0]

    def resampled(self, index: Index, box: Box) -> tuple[Pixels, Mask]:
        """The pixels in a box, and where within their plane they show the input."""
        header, interpolation, fill = self._source.header, self._resampling.interpolation, self._resampling.fill
        if (mapping := self._mapping(index)) is None:
            nothing = self.picture(np.zeros((1, 1, header.samples), header.dtype))
            return nothing.blank(fill, box.size).pixels, np.zeros(box.size[::-1], bool)
        mapping, step, needed = planar_part(mapping), 1, Box(0, 0, *header.size)
        if header.is_slide or box.size != self.header.size:
            if fill == "mirror":
                raise ImageError("an image this large is moved in tiles, which --fill mirror cannot do", "unwritable")
            step = 1 if interpolation == "nearest" else _step_for(mapping)
            mapping = Transform.translation(-box.left, -box.top) @ mapping @ Transform.resizing((1, 1), (step, step))
            needed = Box(*needed_area(mapping, box.size)).within(reduced_size(header.size, step))
            mapping = mapping @ Transform.translation(needed.left, needed.top)
        picture = plane_at(
            partial(self._input, index, needed, step), header.counts.z, self._input_z(index), interpolation, fill
        )
        exact = (shift := as_shift(mapping)) is not None and not (shift % 1).any()
        moved, valid = picture.warped(mapping, box.size, "nearest" if exact else interpolation, fill)
        return moved.pixels, valid

    def shows_plane(self, index: Index) -> bool:
        """Whether a plane of the output lies within the input along Z."""
        return is_inside(self._input_z(index), self._source.header.counts.z)

    def _mapping(self, index: Index) -> Mapping | None:
        return self.moves.mappings[index[self.moves.axis] if len(self.moves.mappings) > 1 else 0]

    def _input_z(self, index: Index) -> float:
        return index.z - ((self.along_z and z_part(self._mapping(index))) or 0)

    def _input(self, index: Index, box: Box, step: int, z: int) -> Picture:
        return self._plane(index._replace(z=z), box, step)


class Validity(Image):
    """255 where a moved image shows its input, and 0 elsewhere. Planes that were moved alike share one mask."""

    def __init__(self, moved: Moved) -> None:
        self._moved, own = moved, moved.header
        self._kept = [
            (axis == moved.moves.axis and len(moved.moves.mappings) > 1) or (axis == Z and moved.along_z)
            for axis in range(3)
        ]
        counts = Index(*(count if kept else 1 for count, kept in zip(own.counts, self._kept, strict=True)))
        self.header = Header(counts, own.sizes, np.dtype(np.uint8), metadata=Metadata("TIFF"), pyramidal=own.pyramidal)

    def read(self, index: Index, box: Box, level: int = 0) -> Pixels:
        valid = np.full(box.size[::-1], self._moved.shows_plane(index))
        shared = np.where(self._kept, 1, self._moved.header.counts)
        for offset in np.ndindex(*shared):
            valid &= self._moved.resampled(Index(*np.add(index, offset).tolist()), box)[1]
        return valid[..., None] * np.uint8(255)


def _moved_header(header: Header, moves: Moves) -> Header:
    """The output's header. Its one pixel size is that of the frame that is zoomed least, such as the reference."""
    metadata, description, (x, y, *_) = header.metadata, header.description, header.description.calibration
    mappings = [each for each in moves.mappings if each is not None]
    if mappings and (x or metadata.resolution or metadata.exif or metadata.native):
        least = min(mappings, key=lambda each: abs(abs(np.linalg.det(each.matrix[:2, :2])) - 1))
        metadata = metadata.moved(least, moves.size)
        if x:
            x, y = Metadata().moved(least, moves.size).spacing(x, y or x)
            description = replace(description, calibration=description.calibration._replace(x=x, y=y))
    counts = header.counts._replace(z=moves.depth or header.counts.z)
    return replace(header, counts=counts, sizes=(moves.size,), description=description, metadata=metadata)


def _step_for(mapping: Mapping) -> int:
    """The reduction factor at which to read the input. It is over 1 if the map shrinks to a quarter or less."""
    return 2 ** max(math.floor(math.log2(0.5 / global_part(mapping).zoom)), 0)
