"""An image on its output's canvas. It is an image like any other, and each piece is resampled when it is read."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from congeal.errors import ImageError
from congeal.geometry.arrays import Mask, Pixels, Size
from congeal.geometry.counts import is_sparse
from congeal.geometry.error_map import ErrorMap
from congeal.geometry.mapping import Mapping, as_shift
from congeal.geometry.resampling import lowest_fill, resample
from congeal.geometry.transform import Transform, global_part, stretching
from congeal.geometry.volume import leaves_planes, planar_part, z_part
from congeal.geometry.volume_transform import VolumeTransform
from congeal.geometry.warp import MAX_SIDE, Fill, Interpolation, check_resampling, needed_area
from congeal.image.depth import is_inside, plane_at
from congeal.image.lazy import (
    LARGE_PIXELS,
    TIME,
    Box,
    Companion,
    Header,
    Image,
    Index,
    Z,
    reduced_size,
    reduction_factor,
    step_for,
)
from congeal.image.metadata import Metadata
from congeal.image.picture import Picture
from congeal.image.placement import Placement
from congeal.image.slabs import Slabs
from congeal.image.volume import on_target

_KEPT_PLANES = 16  # A plane that moves along Z is blended from four, which its neighbours need too.
_PIECE = 4096  # Pixels along the pieces in which a large box of a slide is resampled.
_SAMPLE_SIDE = 256


@dataclass(frozen=True)
class Resampling:
    """The filter, and what lies outside the input."""

    interpolation: Interpolation = "cubic"
    fill: Fill = "auto"

    def __post_init__(self) -> None:
        check_resampling(self.interpolation, self.fill)


class Moves(NamedTuple):
    """Where an image goes on a canvas: by one mapping, or by one for each frame. None gives a blank frame."""

    mappings: Sequence[Mapping | None]
    size: Size
    depth: int | None = None  # The canvas's Z planes, if it has not as many as the image.
    axis: int = TIME  # Along which the frames lie.
    placement: Placement | None = None  # The canvas's own, if the reference has one.
    errors: Sequence[ErrorMap | None] = ()  # Of each mapping, if they are known.


class Moved(Image):
    def __init__(self, source: Image, moves: Moves, resampling: Resampling, scratch: Path | None = None) -> None:
        """`scratch` is the folder for a temporary copy of a large volume. By default it is the system's."""
        self._scratch = scratch
        self._source, self.moves, self._resampling = source, moves, resampling
        self.header = _moved_header(source.header, moves)
        # A single plane, such as a projection, is not moved along Z.
        in_depth = any(z_part(each) is not None for each in moves.mappings)
        self.along_z = source.header.counts.z > 1 and moves.axis != Z and in_depth
        self._plane: Callable[[Index, Box, int], Picture] = source.plane
        if self.along_z:
            self._plane = lru_cache(_KEPT_PLANES)(source.plane)
        lost = source.companions.keys() - self.companions.keys()
        self.header = replace(self.header, metadata=self.header.metadata.holding("label images", present=lost))
        self._sample = cache(partial(_sample_of, source))
        self._filter: Interpolation = "nearest" if source.header.metadata.labels else resampling.interpolation
        self.leaves_planes = self.along_z and any(map(leaves_planes, moves.mappings))
        if self.leaves_planes:
            self._slabs = Slabs(source, (*moves.size, self.header.counts.z), self._filter, scratch)

    @cached_property
    def companions(self) -> dict[str, Companion]:
        """Those of the source that have a plane for each of its moves. Each keeps its share of the resolution."""
        own, moves, followers = self._source.header, self.moves, {}
        for name, each in self._source.companions.items():
            header = each.image.header
            frames_differ = len(moves.mappings) > 1 and header.counts[moves.axis] != own.counts[moves.axis]
            if frames_differ or (self.along_z and header.counts.z not in (1, own.counts.z)):
                continue
            steps = [reduction_factor(*lengths) for lengths in zip(own.size, header.size, strict=True)]
            width, height = (math.ceil(length / step) for length, step in zip(moves.size, steps, strict=True))
            enlarging, placement = stretching(*steps), self.header.metadata.placement
            smaller = Moves(
                [each and enlarging.inverse() @ each @ enlarging for each in moves.mappings],
                (width, height),
                moves.depth if header.counts.z == own.counts.z else None,
                moves.axis,
                placement and placement.moved(enlarging.inverse(), (width, height)),
            )
            fill = self._resampling.fill
            fill = fill if fill in ("edge", "mirror") or (each.shares_fill and fill != "auto") else 0.0
            followers[name] = each._replace(
                image=Moved(each.image, smaller, replace(self._resampling, fill=fill), self._scratch)
            )
        return followers

    def read(self, index: Index, box: Box, level: int = 0) -> Pixels:
        return self.resampled(index, box)[0]

    def resampled(self, index: Index, box: Box) -> tuple[Pixels, Mask]:
        """The pixels in a box, and where within their plane they show the input."""
        header, fill = self._source.header, self._fill(index.channel)
        if (mapping := self._mapping(index)) is None:
            nothing = self.picture(np.zeros((1, 1, header.samples), header.dtype))
            blank = nothing.blank((header.metadata.nodata or 0) if isinstance(fill, str) else fill, box.size)
            return blank.pixels, np.zeros(box.size[::-1], bool)
        if self.along_z and leaves_planes(mapping):
            pixels, valid = self._slabs.plane(index, mapping.volume_matrix, fill)
            return pixels[box.slices], valid[box.slices]
        if max(box.size) > _PIECE and (header.is_slide or self.header.is_slide):
            return self._in_pieces(index, box)
        interpolation = self._filter
        mapping, step, needed = planar_part(mapping), 1, Box(0, 0, *header.size)
        if header.is_slide or box.size != self.header.size:
            if fill == "mirror":
                raise ImageError("an image this large is moved in tiles, which --fill mirror cannot do", "unwritable")
            step = 1 if interpolation == "nearest" else _step_for(mapping)
            mapping = Transform.translation(-box.left, -box.top) @ mapping @ Transform.resizing((1, 1), (step, step))
            needed = Box(*needed_area(mapping, box.size)).within(reduced_size(header.size, step))
            mapping = mapping @ Transform.translation(needed.left, needed.top)
        # A sharp filter's undershoot would lie in a plane that has no light to make up for it.
        sparse = self.along_z and interpolation != "nearest" and is_sparse(self._sample(index.channel))
        planes, z = partial(self._input, index, needed, step), self._input_z(index)
        picture = plane_at(planes, header.counts.z, z, "linear" if sparse else interpolation, fill)
        if (shift := as_shift(mapping)) is not None and not (shift % 1).any():
            interpolation = "nearest"
        return resample(
            picture.pixels, mapping, box.size, interpolation, fill, alpha=picture.alpha, nodata=picture.nodata
        )

    def matched(self, index: Index, box: Box) -> Mask:
        """Where in a box the image is not known to differ from its reference."""
        errors = self.moves.errors[self._number(index)] if self.moves.errors else None
        if errors is None or not errors.places().unmatched.any():
            return np.ones(box.size[::-1], bool)
        return ~errors.carried(Transform.translation(-box.left, -box.top)).dense(box.size).unmatched

    def shows_plane(self, index: Index) -> bool:
        """Whether a plane of the output lies within the input along Z."""
        return leaves_planes(self._mapping(index)) or is_inside(self._input_z(index), self._source.header.counts.z)

    def _in_pieces(self, index: Index, box: Box) -> tuple[Pixels, Mask]:
        pixels = np.empty((*box.size[::-1], self.header.samples), self.header.dtype)
        valid = np.empty(box.size[::-1], bool)
        for piece in box.tiles(_PIECE):
            place = piece.moved(-box.left, -box.top).slices
            pixels[place], valid[place] = self.resampled(index, piece)
        return pixels, valid

    def _fill(self, channel: int) -> Fill:
        """The automatic fill is the same for all planes and tiles of a channel."""
        header = self._source.header
        if self._resampling.fill != "auto":
            return self._resampling.fill
        if header.metadata.nodata is not None:
            return header.metadata.nodata
        return 0.0 if header.metadata.labels or header.dtype.kind in "ub" else lowest_fill(self._sample(channel))

    def _mapping(self, index: Index) -> Mapping | None:
        return self.moves.mappings[self._number(index)]

    def _number(self, index: Index) -> int:
        return index[self.moves.axis] if len(self.moves.mappings) > 1 else 0

    def _input_z(self, index: Index) -> float:
        return index.z - ((self.along_z and z_part(self._mapping(index))) or 0)

    def _input(self, index: Index, box: Box, step: int, z: int) -> Picture:
        return self._plane(index._replace(z=z), box, step)


class Validity(Image):
    """255 where a moved image shows its input and is not unmatched. Planes that were moved alike share one mask."""

    def __init__(self, moved: Moved) -> None:
        self._moved, own = moved, moved.header
        self._kept = [
            (axis == moved.moves.axis and len(moved.moves.mappings) > 1) or (axis == Z and moved.along_z)
            for axis in range(3)
        ]
        counts = Index(*(count if kept else 1 for count, kept in zip(own.counts, self._kept, strict=True)))
        metadata = Metadata("TIFF", placement=own.metadata.placement)
        self.header = Header(counts, own.sizes, np.dtype(np.uint8), metadata=metadata, pyramidal=own.pyramidal)

    def read(self, index: Index, box: Box, level: int = 0) -> Pixels:
        valid = self._moved.matched(index, box) & self._moved.shows_plane(index)
        shared = np.where(self._kept, 1, self._moved.header.counts)
        for offset in np.ndindex(*shared):
            valid &= self._moved.resampled(Index(*np.add(index, offset).tolist()), box)[1]
        return valid[..., None] * np.uint8(255)


def _moved_header(header: Header, moves: Moves) -> Header:
    """The output's header. Its one pixel size is that of the frame that is zoomed least, such as the reference."""
    metadata, description, (x, y, *_) = header.metadata, header.description, header.description.calibration
    mappings = [each for each in moves.mappings if each is not None]
    spatial = next((each for each in mappings if isinstance(each, VolumeTransform)), None)
    if spatial is not None and header.counts.z > 1 and moves.axis != Z:
        return on_target(replace(header, sizes=(moves.size,)), spatial, moves.placement)
    if mappings and (x or metadata.resolution or metadata.exif or metadata.native or metadata.placement):
        least = min(mappings, key=lambda each: abs(abs(np.linalg.det(each.matrix[:2, :2])) - 1))
        if (own := metadata.placement) is not None:
            metadata = replace(metadata, placement=own.moved(least, moves.size))
            metadata = metadata.holding("position on the map", present=not (metadata.placement or _is_on_map(moves)))
        metadata = metadata.moved(least, moves.size)
        if x:
            x, y = Metadata().moved(least, moves.size).spacing(x, y or x)
            description = replace(description, calibration=description.calibration._replace(x=x, y=y))
    if (canvas := moves.placement) is not None:
        metadata = _on_canvas(metadata, header.metadata.placement, canvas, any(map(z_part, mappings)))
    counts = header.counts._replace(z=moves.depth or header.counts.z)
    return replace(header, counts=counts, sizes=(moves.size,), description=description, metadata=metadata)


def _is_on_map(moves: Moves) -> bool:
    return moves.placement is not None and moves.placement.system is not None


def _on_canvas(metadata: Metadata, own: Placement | None, canvas: Placement, along_z: bool) -> Metadata:
    """An output takes the reference's place on a map or in a scanner. On a stage, only if it had one itself."""
    if not canvas.is_on_stage:
        return replace(metadata, placement=canvas if along_z else canvas.raised(canvas.planes_to(own)))
    if own is None or not own.is_on_stage:
        return metadata
    return replace(metadata, placement=canvas if along_z else replace(canvas, z=own.z))


def _sample_of(image: Image, channel: int) -> Pixels:
    """A channel's first and middle planes, which stand for all in choices that must be the same throughout."""
    header = image.header
    step = step_for(header.size, LARGE_PIXELS, MAX_SIDE) if header.is_slide else 1
    indices = {Index(0, channel, 0), Index(header.counts.time // 2, channel, header.counts.z // 2)}
    stride = max(max(header.size) // (step * _SAMPLE_SIDE), 1)
    return np.concatenate([image.plane(index, step=step).pixels[::stride, ::stride] for index in indices])


def _step_for(mapping: Mapping) -> int:
    """The reduction factor at which to read the input. It is over 1 if the map shrinks to a quarter or less."""
    return 2 ** max(math.floor(math.log2(0.5 / global_part(mapping).zoom)), 0)
