"""A Z stack under a matrix that leaves its planes. It is resampled once, block by block, into slabs of planes.

A tilted plane of the output crosses many of the input's. So the input is first copied, plane by plane, to where any
box of it is quick to read: into memory, or into a temporary file if it is large.
"""

from __future__ import annotations

import math
import tempfile
import threading
import weakref
from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from congeal.geometry.arrays import Mask, Matrix, Pixels
from congeal.geometry.counts import as_counts, is_sparse
from congeal.geometry.resampling import NoData
from congeal.geometry.volume_transform import affine, inverted, moved_points
from congeal.geometry.voxels import Sampler, blurred, grid_through
from congeal.geometry.warp import FILTERS, Fill, Interpolation, blur_for, cast, fill_outside, without_overshoot
from congeal.image.lazy import Box, Image, Index
from congeal.parallel import in_parallel

_IN_MEMORY, _SLAB_BYTES = 2**28, 2**26  # Bytes, of all channels together.
_BLOCK, _DEEPEST = 128, 32  # Voxels of the input that a block spans within the planes; and a slab's most planes.
_REACH = 4  # Voxels, of the widest filter.


class _Copy:
    """One channel of one time point, as (Z, H, W, samples)."""

    def __init__(self, image: Image, index: Index, scratch: Path | None) -> None:
        header = image.header
        self.shape, self._dtype = (header.counts.z, *header.size[::-1], header.samples), header.dtype
        planes = in_parallel(lambda z: image.plane(index._replace(z=z)).pixels, range(header.counts.z))
        self._array: Pixels | None = None
        if math.prod(self.shape) * header.dtype.itemsize * header.counts.channel <= _IN_MEMORY:
            self._array = np.fromiter(planes, (header.dtype, self.shape[1:]), header.counts.z)
            return
        self._file, self._lock = tempfile.TemporaryFile(dir=scratch), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._file.writelines(np.ascontiguousarray(plane, header.dtype).data for plane in planes)
        self._file.flush()

    @cached_property
    def is_sparse(self) -> bool:
        """Whether its middle plane is. One filter must serve all blocks, or their edges would show."""
        (_, height, width, _), middle = self.shape, self.shape[0] // 2
        return is_sparse(self.box(np.array([0, 0, middle]), np.array([width, height, middle + 1]))[0])

    def box(self, low: Matrix, high: Matrix) -> Pixels:
        """The voxels from `low` up to `high`, each (x, y, z)."""
        place = tuple(map(slice, low[::-1], high[::-1]))
        if self._array is not None:
            return self._array[place]
        with self._lock:  # A map of its own for each box, since a mapped page counts as memory in use.
            mapped = np.memmap(self._file, self._dtype, "r", shape=self.shape)
        return np.array(mapped[place])


class _Slab(NamedTuple):
    pixels: Pixels
    valid: Mask


class Slabs:
    """The planes of an image on a canvas of `shape` (x, y, z). Threads may share it."""

    def __init__(self, image: Image, shape: tuple[int, int, int], filter: Interpolation, scratch: Path | None) -> None:
        header = self._header = image.header
        self._shape, self._filter, channels = shape, filter, header.counts.channel
        plane_bytes = shape[0] * shape[1] * (header.samples * header.dtype.itemsize + 1) * channels
        self._depth = min(max(_SLAB_BYTES // plane_bytes, 1), _DEEPEST)
        self._copy: Callable[[Index], _Copy] = lru_cache(channels + 1)(partial(_Copy, image, scratch=scratch))
        self._slabs: dict[Index, _Slab] = {}
        self._lock, self._nodata = threading.Lock(), NoData(header.metadata.nodata, header.colour == "channels")

    def plane(self, index: Index, matrix: Matrix, fill: Fill) -> tuple[Pixels, Mask]:
        """An output plane, and where it shows the input. `matrix` and `fill` must not change within a stack."""
        first = index._replace(z=index.z - index.z % self._depth)
        with self._lock:
            if first not in self._slabs:
                if len(self._slabs) >= 2 * self._header.counts.channel:
                    del self._slabs[next(iter(self._slabs))]
                self._slabs[first] = self._slab(first, inverted(matrix), fill)
            slab = self._slabs[first]
        return slab.pixels[index.z - first.z], slab.valid[index.z - first.z]

    def _slab(self, first: Index, backward: Matrix, fill: Fill) -> _Slab:
        (width, height, depth), copy = self._shape, self._copy(first._replace(z=0))
        shape = min(self._depth, depth - first.z), height, width
        slab = _Slab(np.empty((*shape, self._header.samples), self._header.dtype), np.empty(shape, bool))
        side = max(int(_BLOCK / max(np.linalg.norm(backward[:3, :2], axis=0).max(), 1)), 8)

        def draw(box: Box) -> None:
            matrix, place = (
                backward @ affine(np.eye(3), target=(box.left, box.top, first.z)),
                (slice(None), *box.slices),
            )
            pixels, valid = self._block(copy, matrix, (*box.size, shape[0]), fill)
            slab.pixels[place] = pixels.reshape(shape[0], *box.size[::-1], -1)
            slab.valid[place] = valid.reshape(shape[0], *box.size[::-1])

        list(in_parallel(draw, Box(0, 0, width, height).tiles(side)))
        return slab

    def _block(self, copy: _Copy, backward: Matrix, shape: tuple[int, int, int], fill: Fill) -> tuple[Pixels, Mask]:
        """A block's planes, one below the other."""
        header, counts = self._header, np.array(copy.shape[2::-1])
        sigmas = [blur_for(each) * (self._filter != "nearest") for each in np.linalg.norm(backward[:3, :3], axis=1)]
        corners = moved_points(backward, np.array(list(np.ndindex(2, 2, 2))) * np.subtract(shape, 1))
        ends = np.array([corners.min(0), corners.max(0)])
        if fill == "mirror":  # What lies outside is read from as far inside.
            ends = np.array([np.minimum(ends[0], 2 * counts - ends[1]), np.maximum(ends[1], -ends[0])])
        reach = _REACH + 2.5 * np.array(sigmas)
        low = np.floor(ends[0] - reach).clip(0, counts - 1).astype(int)
        high = np.ceil(ends[1] + reach).clip(1, counts).astype(int)
        points = grid_through(affine(np.eye(3), low) @ backward, shape)
        limits = list(zip(points, (-0.5 - low).tolist(), counts.tolist(), strict=True))
        valid = np.logical_and.reduce([(each >= edge) & (each < edge + count) for each, edge, count in limits])
        if not (valid.any() or isinstance(fill, str)):
            return fill_outside(
                np.empty((*valid.shape, header.samples), header.dtype), valid, fill, alpha=header.alpha
            ), valid
        if fill == "mirror":
            points = [edge + count - np.abs((each - edge) % (2 * count) - count) for each, edge, count in limits]
        # In a sparse volume, a sharp filter's undershoot may lie in a plane that has no light to make up for it.
        pixels = self._interpolated(copy.box(low, high), points, sigmas, sharp_z=not copy.is_sparse)
        pixels = fill_outside(pixels, valid, fill, alpha=header.alpha)
        holes = self._holes(pixels)
        return pixels, valid if holes is None else valid & ~holes.any(2)

    def _interpolated(self, voxels: Pixels, points: list[Pixels], sigmas: list[float], *, sharp_z: bool) -> Pixels:
        """Next to a hole in the data, the nearest voxel is taken as it is."""
        if self._filter == "nearest":
            return _nearest(voxels, points)
        flat, values = voxels.reshape(-1, *voxels.shape[2:]), voxels.astype(np.result_type(voxels, np.float32))
        if (holes := self._holes(flat)) is not None:
            values[holes.reshape(voxels.shape)] = np.nan
        samples = (blurred(each, sigmas) if any(sigmas) else each for each in np.moveaxis(values, 3, 0).copy())
        blended = np.dstack([Sampler(each).at(points, FILTERS[self._filter], sharp_z=sharp_z) for each in samples])
        gaps = None if holes is None else np.isnan(blended)
        pixels = as_counts(np.nan_to_num(blended), flat) if is_sparse(flat) else cast(blended, voxels.dtype)
        without_overshoot(pixels, flat)
        self._nodata.avoid(pixels, np.array(True))
        return pixels if gaps is None else np.where(gaps, _nearest(voxels, points), pixels)

    def _holes(self, pixels: Pixels) -> Mask | None:
        holes = self._nodata.holes(pixels, alpha=self._header.alpha)
        if not self._header.alpha:
            return holes
        return np.broadcast_to(pixels[..., -1:] == 0, pixels.shape) | (False if holes is None else holes)


def _nearest(voxels: Pixels, points: list[Pixels]) -> Pixels:
    x, y, z = (
        (each + 0.5).clip(0, count - 1).astype(np.intp) for each, count in zip(points, voxels.shape[2::-1], strict=True)
    )
    return voxels[z, y, x]
