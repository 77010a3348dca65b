"""Tiles on one canvas, blended where they overlap. It is an image like any other, and is drawn piece by piece."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from congeal.errors import ImageError
from congeal.geometry.arrays import Mask, Pixels, Size
from congeal.geometry.interpolation import interpolate
from congeal.geometry.mapping import Mapping
from congeal.geometry.resampling import lowest_fill
from congeal.geometry.transform import Transform, corners, fitted_within, global_part
from congeal.geometry.warp import cast, fill_outside, resize
from congeal.image.filters import Plane
from congeal.image.lazy import Box, Image, Index
from congeal.image.moved import Moved, Moves, Resampling
from congeal.image.tiles import TileSet
from congeal.parallel import in_parallel

_WEIGHT_SIDE, _PART = 128, 1024
_SAMPLED, _RARE = 12, 1e-3  # The tiles in which zeros are counted, and the share of them that does not matter.
_FOR_PHOTOS = 4  # The power of the weights. It narrows the blend, in which what stands out of a wall shows twice.
_LAST_RESORT = 1e-4  # The weight of a mark, or of a tile whose place is a guess. They show where nothing else does.


class Piece(NamedTuple):
    """A tile's place on the canvas."""

    tile: int
    size: Size
    mapping: Mapping
    verified: bool = True

    @property
    def outline(self) -> Pixels:
        """Its corners and the middles of its sides, in order, on the canvas."""
        own = corners(self.size)
        return self.mapping.apply(np.stack([own, (own + np.roll(own, -1, axis=0)) / 2], axis=1).reshape(-1, 2))


Gains = Callable[[int, int], Plane]
"""For a tile and a channel: the factors (h, w, samples), at low resolution, that correct its light."""


class Mosaic(Image):
    """A pixel is the mean of the tiles that show it, weighted by its distance from their edges."""

    def __init__(
        self,
        tiles: TileSet,
        pieces: Sequence[Piece],
        size: Size,
        resampling: Resampling,
        marks: Mask | None = None,
        gains: Gains | None = None,
    ) -> None:
        self._tiles, self._pieces, self._resampling, self._gains = tiles, pieces, resampling, gains
        outlines = np.array([each.outline for each in pieces])
        self._boxes = np.c_[np.floor(outlines.min(1)) - 1, np.ceil(outlines.max(1)) + 2].astype(int)
        self._weights = {own: _weights(own, marks) for own in {each.size for each in pieces}}
        middle = min(
            pieces, key=lambda each: (not each.verified, np.abs(each.mapping.matrix[:, :2] - np.eye(3, 2)).sum())
        )
        self._power = _FOR_PHOTOS if any(each.mapping.matrix[2, :2].any() for each in pieces) else 1
        self._middle, self._fills = tiles[middle.tile], dict[int, float]()
        header = Moved(self._middle, Moves([global_part(middle.mapping)], size), resampling).header
        metadata = replace(header.metadata, lossy=False, images=1).holding(
            "label images", present=self._middle.companions
        )
        self.header = replace(header, pyramidal=True, metadata=metadata)

    def with_outside_marked(self) -> Mosaic:
        """The mosaic with a fill of 0 declared as no data, so that no later command takes it for the specimen.

        That is not done if the tiles hold many zeros themselves.
        """
        header, some = self.header, self._pieces[:: -(-len(self._pieces) // _SAMPLED)]
        if header.dtype.kind != "u" or header.alpha or header.metadata.nodata is not None or self._fill(0):
            return self
        planes = (self._tiles[each.tile].plane(Index(0, own)) for each in some for own in range(header.counts.channel))
        if any(np.mean(~each.pixels[::4, ::4].any(2)) >= _RARE for each in planes):
            return self
        marked = copy(self)
        marked.header = replace(header, metadata=replace(header.metadata, nodata=0))
        return marked

    def read(self, index: Index, box: Box, level: int = 0) -> Pixels:
        pixels, parts = np.empty((*box.size[::-1], self.header.samples), self.header.dtype), list(box.tiles(_PART))
        blended = in_parallel(partial(self._blended, index), parts, None if len(parts) > 1 else 1)
        for part, own in zip(parts, blended, strict=True):
            pixels[part.moved(-box.left, -box.top).slices] = own
        return pixels

    def _blended(self, index: Index, box: Box) -> Pixels:
        header, shape = self.header, box.size[::-1]
        labels = header.metadata.labels or self._resampling.interpolation == "nearest"
        total = np.zeros((*shape, header.samples), header.dtype if labels else np.result_type(header.dtype, np.float32))
        weight = np.zeros((*shape, 1), np.float32)
        parts = np.c_[np.maximum(self._boxes[:, :2], box[:2]), np.minimum(self._boxes[:, 2:], box[2:])]
        for number in np.flatnonzero((parts[:, 2:] > parts[:, :2]).all(1)).tolist():
            pixels, own = self._drawn(index, self._pieces[number], part := Box(*parts[number].tolist()))
            place = part.moved(-box.left, -box.top).slices
            if labels:
                np.copyto(total[place], cast(pixels, header.dtype), where=own > weight[place])
                np.maximum(weight[place], own, out=weight[place])
            else:
                total[place] += (np.nan_to_num(pixels) if pixels.dtype.kind == "f" else pixels) * own
                weight[place] += own
        if not labels:
            total /= np.maximum(weight, np.float32(1e-36))
        return fill_outside(
            cast(total, header.dtype), weight[..., 0] > 0, self._fill(index.channel), alpha=header.alpha
        )

    def _drawn(self, index: Index, piece: Piece, box: Box) -> tuple[Pixels, Plane]:
        """A tile's pixels in a box of the canvas, and their weights."""
        to_box = Transform.translation(-box.left, -box.top)
        try:
            moves = Moves([piece.mapping], (box.right + 1, box.bottom + 1))  # So that only the box is resampled.
            moved = Moved(self._tiles[piece.tile], moves, Resampling(self._resampling.interpolation, "edge"))
            pixels, valid = moved.resampled(index, box)
        except ImageError as error:
            raise ImageError(f"{self._tiles.names[piece.tile]}: {error}", error.code) from error

        def enlarged(small: Plane) -> Plane:
            through = to_box @ global_part(piece.mapping) @ Transform.resizing(small.shape[1::-1], piece.size)
            return np.atleast_3d(interpolate(small, through, box.size, cv2.INTER_LINEAR, cv2.BORDER_REPLICATE))

        own = self._weights[piece.size] * np.float32(1 if piece.verified else _LAST_RESORT)
        weights = enlarged(own**self._power)
        weights *= valid[..., None]
        return pixels if self._gains is None else pixels * enlarged(self._gains(piece.tile, index.channel)), weights

    def _fill(self, channel: int) -> float:
        if not isinstance(fill := self._resampling.fill, str):
            return fill
        if (nodata := self.header.metadata.nodata) is not None or self.header.dtype.kind in "ub":
            return nodata or 0.0
        if channel not in self._fills:
            self._fills[channel] = lowest_fill(self._middle.plane(Index(0, channel, 0)).pixels)
        return self._fills[channel]


def _weights(size: Size, marks: Mask | None) -> Plane:
    """They fall to nearly 0 at a tile's edges, so that no edge shows."""
    small = fitted_within(size, _WEIGHT_SIDE)
    across, down = (np.minimum(np.arange(n), np.arange(n)[::-1]).astype(np.float32) + 0.1 for n in small)
    weights = np.outer(down, across)
    if marks is not None and marks.shape == size[::-1]:
        weights[cv2.dilate(resize(marks.astype(np.float32), small), np.ones((3, 3), np.uint8)) > 0] *= _LAST_RESORT
    return weights
