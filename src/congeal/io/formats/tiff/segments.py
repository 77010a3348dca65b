"""Reading a rectangle from a TIFF page, by decoding only the tiles or strips that it touches."""

from __future__ import annotations

from collections import OrderedDict
from itertools import product
from typing import Any

import numpy as np

from congeal.errors import ImageError
from congeal.geometry.arrays import Pixels
from congeal.image.lazy import LARGE_PIXELS, Box
from congeal.io.formats.damage import CUT_SHORT

# Cache sizes. Neighbouring rectangles share only a few tiles, but all of their strips.
_KEPT_TILE_BYTES, _KEPT_STRIP_BYTES = 2**25, 2**29
_SHORT_ROW = 2048  # Pixels.


class SegmentReader:
    """For the pages of one open file. Threads may share it."""

    def __init__(self, file: Any) -> None:
        file.filehandle.set_lock(True)
        self._handle, self._order, self.lock = file.filehandle, file.byteorder, file.filehandle.lock
        self._kept: OrderedDict[int, Pixels] = OrderedDict()
        self._kept_bytes = 0

    def read(self, page: Any, box: Box) -> Pixels:
        """The pixels (H, W, samples) in a box of a page. Tiles that the file leaves out are 0."""
        key = page.keyframe
        planes, _, height, width, samples = key.shaped
        if key.is_final:
            return self.read_raw(key, page.dataoffsets[0], box)
        if box.size == (width, height):
            whole = page.asarray(lock=self.lock).reshape(planes, height, width, samples)
            return np.moveaxis(whole, 0, 2).reshape(height, width, -1)
        tall, wide = (key.tilelength, key.tilewidth) if key.is_tiled else (key.rowsperstrip, width)
        rows, columns = -(-height // tall), -(-width // wide)
        pixels = np.zeros((*box.size[::-1], planes * samples), key.dtype)
        down, across = range(box.top // tall, -(-box.bottom // tall)), range(box.left // wide, -(-box.right // wide))
        for plane, row, column in product(range(planes), down, across):
            if (segment := self._segment(page, (plane * rows + row) * columns + column)) is not None:
                left, top = column * wide, row * tall
                part = box.moved(-left, -top).within((segment.shape[1], segment.shape[0]))
                target = pixels[part.moved(left - box.left, top - box.top).slices]
                target[..., plane * samples : (plane + 1) * samples] = segment[part.slices]
        return pixels

    def read_raw(self, key: Any, offset: int, box: Box) -> Pixels:
        """Read a box of uncompressed pixels at `offset`, which are laid out as those of the page `key` are."""
        planes, _, height, width, samples = key.shaped
        if box.size[0] < width <= _SHORT_ROW:  # One read of whole rows is quicker than one for each row.
            return self.read_raw(key, offset, Box(0, box.top, width, box.bottom))[:, box.left : box.right]
        pixels = np.empty((planes, *box.size[::-1], samples), key.dtype.newbyteorder(self._order))
        for plane, rows in enumerate(pixels):
            for row, part in enumerate([rows] if box.size[0] == width else rows, box.top):
                with self.lock:
                    self._handle.seek(offset + ((plane * height + row) * width + box.left) * samples * pixels.itemsize)
                    if self._handle.readinto(part) != part.nbytes:
                        raise ImageError(CUT_SHORT)
        return np.moveaxis(pixels, 0, 2).reshape(*box.size[::-1], -1).astype(key.dtype, copy=False)

    def _segment(self, page: Any, number: int) -> Pixels | None:
        key, offset, length = page.keyframe, page.dataoffsets[number], page.databytecounts[number]
        if not (offset and length):
            return None
        with self.lock:
            if offset in self._kept:
                self._kept.move_to_end(offset)
                return self._kept[offset]
            self._handle.seek(offset)
            data = self._handle.read(length)
        if len(data) < length:
            raise ImageError(CUT_SHORT)
        segment = key.decode(data, number, jpegtables=page.jpegtables, jpegheader=key.jpegheader)[0][0]
        if key.imagewidth * key.imagelength > LARGE_PIXELS or key.is_tiled:
            self._keep(offset, segment, _KEPT_TILE_BYTES if key.is_tiled else _KEPT_STRIP_BYTES)
        return segment

    def _keep(self, offset: int, segment: Pixels, most: int) -> None:
        with self.lock:
            self._kept_bytes += segment.nbytes * (offset not in self._kept)
            self._kept[offset] = segment
            while self._kept_bytes > most and len(self._kept) > 1:
                self._kept_bytes -= self._kept.popitem(last=False)[1].nbytes
