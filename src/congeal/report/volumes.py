"""A volume as three orthogonal sections through the middle of the reference, before and after its registration."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from congeal.errors import ImageError
from congeal.geometry.arrays import Matrix, Size
from congeal.geometry.volume import volume_matrix_of
from congeal.geometry.volume_transform import VolumeTransform, VoxelGrid, affine, inverted, real_spaces
from congeal.geometry.voxels import Sampler, grid_through, resizing
from congeal.image.description import ChannelChoice
from congeal.image.picture import Picture
from congeal.image.volume import Volume
from congeal.io.formats.table import Reading
from congeal.io.reading import open_images
from congeal.io.results.records import Record
from congeal.report.drawing import Drawing
from congeal.report.page import Card, Report, Section
from congeal.report.scenes import Layer, LazyPicture, Scene
from congeal.report.summary import Summary
from congeal.report.table import ERROR, SCORE, SHIFT_Z, TILT, Column, name_of

_SIDE, _GAP = 400, 6  # Pixels: the longest side of a volume in the picture, and the space between sections.
_MOST_VOXELS, _SHOWN = 2**22, 3


class LazyVolume(NamedTuple):
    """A volume that is opened only if it is shown."""

    key: Hashable
    open: Callable[[], Volume]  # Raises ImageError.

    @classmethod
    def of_file(cls, path: Path, series: int | None, how: Reading, channel: ChannelChoice = None) -> LazyVolume:
        """A file with one position serves for every `series`."""

        def opened() -> Volume:
            images = open_images(path, how)
            return Volume(images[(series or 0) % len(images)], channel)

        return cls((path, series, channel), opened)


class Sections:
    """Makes the scenes of a run's volumes. The last few volumes that were read are kept."""

    def __init__(self) -> None:
        self._sources: dict[Hashable, LazyVolume] = {}
        self._read = lru_cache(4)(self._sampler)

    def scene(self, record: Record, moving: LazyVolume, reference: LazyVolume, origin: Sequence[float]) -> Scene | None:
        """None unless the record moves along Z. The reference lies at `origin` (x, y) on the canvas."""
        if (transform := _as_volume_transform(record, moving, reference)) is None:
            return None
        self._sources |= {each.key: each for each in (moving, reference)}
        layout, (theirs, ours) = _Layout.of(transform.target), real_spaces(transform.source, transform.target)
        before = inverted(theirs) @ ours
        zoom = transform.zoom if abs(np.log10(transform.zoom)) > 1 else 1  # So large a zoom only mends a wrong unit.
        if transform.source.pose is None or transform.target.pose is None or zoom != 1:
            before = affine(before[:3, :3] / zoom, transform.target.middle, transform.source.middle)

        def layer(key: Hashable, backward: Matrix) -> Layer:
            def read(_: int) -> Picture:
                return layout.drawn(*self._read(key), backward)

            return Layer(LazyPicture((key, layout.size, backward.tobytes()), read), layout.size)

        aligned = layer(moving.key, inverted(transform.volume_matrix))
        return Scene(
            layout.size, layer(moving.key, before), aligned, layer(reference.key, affine(np.eye(3), (*origin, 0)))
        )

    def _sampler(self, key: Hashable) -> tuple[Sampler, Matrix, Matrix, float]:
        volume = self._sources[key].open()
        voxels = volume.reduced(_MOST_VOXELS)
        lowest, shape = float(voxels.min(initial=0, where=np.isfinite(voxels))), voxels.shape[::-1]
        return Sampler(np.nan_to_num(voxels, nan=lowest)), resizing(volume.grid.shape, shape), np.array(shape), lowest


class _Layout(NamedTuple):
    """The XY section, with YZ to its right and XZ below it, in true proportions."""

    lengths: tuple[int, ...]  # Pixels along x, y and z.
    to_voxels: Matrix

    @classmethod
    def of(cls, grid: VoxelGrid) -> _Layout:
        extent = np.multiply(grid.shape, grid.spacing or 1.0)
        lengths = np.maximum(extent * _SIDE / extent.max(), _SIDE / 10).round().astype(int).tolist()
        return cls(tuple(lengths), resizing(lengths, grid.shape))

    @property
    def size(self) -> Size:
        return self.lengths[0] + _GAP + self.lengths[2], self.lengths[1] + _GAP + self.lengths[2]

    def drawn(self, sampler: Sampler, to_reduced: Matrix, shape: Matrix, fill: float, backward: Matrix) -> Picture:
        pixels = np.full(self.size[::-1], fill, np.float32)
        for axes, left, top in (
            ([0, 1, 2], 0, 0),
            ([2, 1, 0], self.lengths[0] + _GAP, 0),
            ([0, 2, 1], 0, self.lengths[1] + _GAP),
        ):
            width, height, depth = (self.lengths[each] for each in axes)
            section = affine(np.eye(3)[:, axes], (0, 0, (1 - depth) / 2))
            points = grid_through(to_reduced @ backward @ self.to_voxels @ section, (width, height, 1))
            inside = np.logical_and.reduce(
                [np.abs(each - (n - 1) / 2) <= n / 2 for each, n in zip(points, shape, strict=True)]
            )
            np.copyto(pixels[top : top + height, left : left + width], sampler.at(points), where=inside)
        return Picture(pixels[..., None])


def _as_volume_transform(record: Record, moving: LazyVolume, reference: LazyVolume) -> VolumeTransform | None:
    """For a stack that is only shifted along Z, the files give the grids. Its output keeps its own step along Z."""
    if isinstance(record.mapping, VolumeTransform):
        return record.mapping
    if (matrix := volume_matrix_of(record.mapping)) is None or record.size is None:
        return None
    try:
        theirs, ours = moving.open().grid, reference.open().grid
    except ImageError:
        return None
    ratio = theirs.spacing[2] / ours.spacing[2] if theirs.spacing and ours.spacing else 1
    source, target = (
        VoxelGrid(theirs.shape, theirs.spacing or ours.spacing),
        VoxelGrid((*record.size, ours.shape[2]), ours.spacing or theirs.spacing),
    )
    return VolumeTransform(np.diag([1, 1, ratio, 1]) @ matrix, source, target)


def three_sections(report: Report, scene: Callable[[Record], Scene | None]) -> Section:
    """The least exact volumes of a run."""
    scenes = ((record, scene(record)) for record in report.summary.least_exact if record.error_px)
    cards = [
        Card(
            name_of(record),
            f"Error {ERROR.text(record)} voxels" + (f" · tilt {record.tilt:.1f}°" if record.tilt else ""),
            Drawing(own, ["input", "aligned", "reference"]),
            record if record.tilt is not None else None,
        )
        for record, own in islice(((record, own) for record, own in scenes if own is not None), _SHOWN)
    ]
    text = "Each picture cuts through the middle: along the planes, with YZ to the right and XZ below."
    text += " These have the largest errors." * (report.summary.counts["ok"] > len(cards) + 1)
    return Section("Three sections, before and after", text, cards, wide=True)


def columns_for(summary: Summary) -> list[Column]:
    """Those of a registration's table."""
    return [SCORE, *[SHIFT_Z] * summary.moves_along_z, *[TILT] * summary.moves_in_space]
