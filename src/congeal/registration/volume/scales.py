"""Two volumes in one real space, at the scales at which they are matched."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from congeal.geometry.arrays import Matrix, Pixels
from congeal.geometry.volume_transform import inverted, moved_points
from congeal.geometry.voxels import blurred, resizing
from congeal.image.volume import Volume, around_holes
from congeal.parallel import in_parallel
from congeal.registration.volume.blocks import Blocks, Layout
from congeal.registration.volume.fitting import Fit, Scale
from congeal.registration.volume.levels import SIGMA, Boxes, Level, content, standardised
from congeal.registration.volume.search import VOXELS

_MOST_VOXELS = 2**24  # Of a volume in memory. A larger one is reduced, and matched on boxes at the end.
_LARGEST_SEARCH = 48**3  # Voxels of the larger volume, at the scale of the search.
_SIDES, _COUNTS = (5, 6, 8), (250, 600, 1200)  # Of the blocks on the first level, on those between, and on the last.
_CORE, _LEAST_CORE = 0.6, 24  # Of each side of what a volume shows; and the fewest voxels that are left along it.
_BY_CHANCE = 5  # Standard errors.
_OTHER_ZOOM = 0.1  # A logarithm. The fit itself finds a smaller zoom.
_BOX_VOXELS, _BOX_MARGIN = 2**23, 4  # Of all boxes of a volume; and the samples around a block, for the filters.


@dataclass(frozen=True, eq=False)
class Loaded:
    """A volume, and its reduced copy with a mean of 0 and a variance of 1."""

    volume: Volume
    voxels: Pixels
    offset: float
    factor: float
    filtered: bool = False  # The copy lacks a pattern that the volume itself has.

    @classmethod
    def of(cls, volume: Volume) -> Loaded:
        """Raises ImageError."""
        offset, factor = standardised(voxels := volume.reduced(_MOST_VOXELS))
        voxels -= offset
        voxels *= factor
        return cls(volume, voxels, offset, factor)

    @cached_property
    def is_blank(self) -> bool:
        return not np.fmax.reduce(self.voxels, axis=None) > np.fmin.reduce(self.voxels, axis=None)

    @property
    def is_noise(self) -> bool:
        return _is_noise(self.voxels)

    @property
    def varies_in_depth(self) -> bool:
        """Whether its planes differ by more than noise."""
        return not _is_noise(self.voxels - self.voxels.mean(0))

    @property
    def is_reduced(self) -> bool:
        return self.voxels.shape[::-1] != self.volume.grid.shape


class Scales:
    """The blocks lie in the `fixed` volume. Each volume comes with the 4x4 matrix from its voxels to real space."""

    def __init__(
        self, fixed: tuple[Loaded, Matrix], other: tuple[Loaded, Matrix], within: tuple[Matrix, Matrix] | None = None
    ) -> None:
        """With `within`, only the box of the fixed volume that has this real middle and extent is matched."""
        self._volumes, self.is_core = (fixed, other), within is not None
        bases = [
            Level(each.voxels, to_real @ resizing(each.voxels.shape[::-1], each.volume.grid.shape))
            for each, to_real in self._volumes
        ]
        if within is not None:
            middle, half = moved_points(bases[0].from_real, within[0]), within[1] / bases[0].spacing / 2
            bases[0] = bases[0].cropped(middle - half, middle + half + 1)
        finest = max(float(each.spacing.min()) for each in bases)
        rough = max((float(min(each.extent.prod() for each in bases)) / VOXELS) ** (1 / 3) / 3, finest)
        self.contents = [content(each.reduced(rough).smoothed(rough)) for each in bases]
        smaller, larger = sorted(float(each.extent.prod()) for each in self.contents)
        self.search_size = max((smaller / VOXELS) ** (1 / 3), (larger / _LARGEST_SEARCH) ** (1 / 3), finest)
        first = max((smaller / VOXELS) ** (1 / 3) / 1.4, finest)
        self.sizes = np.geomspace(first, finest, math.ceil(math.log2(first / finest) - 0.2) + 1).tolist()
        self.sizes[-1], self._levels = finest, list[list[Level]]()
        for size in reversed(self.sizes):
            bases = list(in_parallel(partial(Level.reduced, size=size), bases))
            self._levels.insert(0, bases)
        self._scales: dict[int, Scale] = {}

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> Scale:
        """From the coarsest to the finest."""
        if index not in self._scales:
            fixed, other = in_parallel(partial(Level.smoothed, size=self.sizes[index]), self._levels[index])
            kind = 2 if index == len(self) - 1 else min(index, 1)
            blocks = Blocks.of(fixed, Layout.of(fixed, _SIDES[kind], _COUNTS[kind]))
            self._scales[index] = Scale(blocks, other, cubic=kind == 2)
        return self._scales[index]

    def of_core(self) -> Scales | None:
        """The scales of a small specimen without its surroundings, or of a large one without its outline.

        None if the volume is too small to have a core.
        """
        whole, steps = self.contents[0], np.linalg.norm(self._volumes[0][1][:3, :3], axis=0)
        if (strong := content(whole, strongest=True)).extent.prod() < _CORE**3 * whole.extent.prod():
            return Scales(*self._volumes, (strong.middle, strong.extent))
        shares = np.where(_CORE * whole.extent / steps > _LEAST_CORE, _CORE, 1)
        return Scales(*self._volumes, (whole.middle, whole.extent * shares)) if shares.min() < 1 else None

    @property
    def zooms(self) -> list[float]:
        """No zoom, and the one that makes what the volumes show equally large, if that is clearly another."""
        ratio = float(np.prod(self.contents[1].extent / self.contents[0].extent) ** (1 / 3))
        return [1.0, ratio] if abs(math.log(ratio)) > _OTHER_ZOOM and not self.is_core else [1.0]

    def fixed_level(self, index: int) -> Level:
        return self._levels[index][0]

    @cached_property
    def has_finer(self) -> bool:
        """Whether both volumes have detail that their reduced copies lack."""
        volumes = [each for each, _ in self._volumes]
        is_finer = self._full_size < self.sizes[-1] / 1.2 and any(each.is_reduced for each in volumes)
        return is_finer and not any(each.filtered for each in volumes)

    def at_full_resolution(self, fit: Fit) -> Scale:
        """Boxes of both volumes around the blocks that a fit on the finest level shows. Raises ImageError."""
        (_, to_real), size = self._volumes[0], self._full_size
        strides = np.maximum(np.round(size / np.linalg.norm(to_real[:3, :3], axis=0)), 1)
        centres = self[len(self) - 1].blocks.centres[fit.match.shown]
        sides = np.minimum(_SIDES[2], np.maximum((self._volumes[0][0].volume.grid.shape / strides - 2) // 3, 3))
        half = (sides - 1) / 2 * strides
        centres = moved_points(to_real, np.round(moved_points(inverted(to_real), centres) - half) + half)
        layout = Layout(centres, tuple(sides.astype(int).tolist()), to_real[:3, :3] * strides)
        ways = [inverted(own) @ each for (_, own), each in zip(self._volumes, (np.eye(4), fit.backward), strict=True)]
        reaches = [np.abs(layout.offsets(_BOX_MARGIN) @ each[:3, :3].T).max(0) + 1 for each in ways]
        most = max(int(_BOX_VOXELS / max(np.prod(2 * each + 2) for each in reaches)), 1)
        layout = layout._replace(centres=centres[:: math.ceil(len(centres) / most)])
        fixed, other = (
            _boxes(*volume, moved_points(way, layout.centres), reach, size)
            for volume, way, reach in zip(self._volumes, ways, reaches, strict=True)
        )
        return Scale(Blocks.of(fixed, layout), other, cubic=True)

    @property
    def _full_size(self) -> float:
        return max(float(np.linalg.norm(to_real[:3, :3], axis=0).min()) for _, to_real in self._volumes)


def _is_noise(values: Pixels) -> bool:
    """Whether neighbouring values, whose mean is 0, are no more alike than chance makes them."""
    values = np.nan_to_num(values)
    chance = _BY_CHANCE * np.square(values).mean() / math.sqrt(values.size)
    return bool((values[..., 1:] * values[..., :-1]).mean() <= chance + 1e-9)


def _boxes(loaded: Loaded, to_real: Matrix, middles: Matrix, reach: Matrix, size: float) -> Boxes:
    origins, shape = np.floor(middles - reach).astype(np.intp), np.ceil(2 * reach + 2).astype(int).tolist()
    voxels = (loaded.volume.boxes(origins, shape) - np.float32(loaded.offset)) * np.float32(loaded.factor)
    sigmas = SIGMA * size / np.linalg.norm(to_real[:3, :3], axis=0)
    voxels = around_holes(lambda values: blurred(values, sigmas), voxels.reshape(-1, *voxels.shape[2:]))
    return Boxes(voxels, to_real, origins.astype(np.float64), loaded.volume.grid.shape)
