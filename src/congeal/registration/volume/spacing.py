"""The voxel sizes at which two volumes are matched. A file may give none, or give them in the wrong unit."""

import math
from dataclasses import replace

import numpy as np

from congeal.geometry.volume_transform import VoxelGrid
from congeal.notes import Note
from congeal.registration.volume.space import Space

_WRONG_UNIT = 50  # No volume can be found in another that is this many times as long.


def spaces_to_try(moving: VoxelGrid, reference: VoxelGrid) -> list[Space]:
    """The likeliest first."""
    stated = moving, reference
    if moving.spacing is None or reference.spacing is None or {moving.measured, reference.measured} != {"xyz"}:
        alike = _completed(moving, reference), _completed(reference, moving)
        cubic = _completed(moving, reference, cubic=True), _completed(reference, moving, cubic=True)
        options = {alike: "to be like the other's"} | {cubic: "as cubic"}
        return [Space(*grids, grids, (Note("no_spacing", {"taken": words}),)) for grids, words in options.items()]
    ratio = max(np.multiply(reference.shape, reference.spacing)) / max(np.multiply(moving.shape, moving.spacing))
    if not 1 / _WRONG_UNIT < ratio < _WRONG_UNIT:
        factor = 10.0 ** round(math.log10(ratio))
        x, y, z = (factor * each for each in moving.spacing)
        return [Space(VoxelGrid(moving.shape, (x, y, z)), reference, stated, (Note("other_unit", {"factor": factor}),))]
    spaces = [Space(moving, reference, stated)]
    if not ((reference.pose and moving.pose) or np.allclose(reference.spacing, moving.spacing, 0.02, 0)):
        spaces.append(Space(VoxelGrid(moving.shape, reference.spacing), reference, stated, (Note("in_pixels"),)))
    return spaces


def _completed(grid: VoxelGrid, other: VoxelGrid, *, cubic: bool = False) -> VoxelGrid:
    """With the steps that it lacks taken from the other grid, or else equal to that along x."""
    if grid.measured == "xyz" or (known := grid.spacing or other.spacing) is None:
        return grid
    if cubic:
        return replace(grid, spacing=(known[0], known[1] if grid.spacing else known[0], known[0]))
    both = [each.spacing for each in (grid, other) if each.spacing]
    z = other.spacing[2] if other.spacing and other.measured == "xyz" else min(each[0] for each in both)
    return replace(grid, spacing=(known[0], known[1], z))
