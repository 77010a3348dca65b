"""The voxel sizes at which two volumes are matched. A file may give none, or give them in the wrong unit."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from congeal.geometry.volume_transform import VoxelGrid
from congeal.notes import Note

_WRONG_UNIT = 50  # No volume can be found in another that is this many times as long.


class Grids(NamedTuple):
    reference: VoxelGrid
    moving: VoxelGrid
    notes: tuple[Note, ...] = ()  # On what was assumed.


def grids_to_try(reference: VoxelGrid, moving: VoxelGrid) -> list[Grids]:
    """The likeliest first."""
    if (known := reference.spacing or moving.spacing) is None:
        return [Grids(reference, moving, (Note("no_spacing", {"taken": "cubic"}),))]
    if reference.spacing is None or moving.spacing is None:
        options = {known: "those of the other volume"} | {(known[0],) * 3: "cubic"}
        return [
            Grids(
                replace(reference, spacing=reference.spacing or spacing),
                replace(moving, spacing=moving.spacing or spacing),
                (Note("no_spacing", {"taken": words}),),
            )
            for spacing, words in options.items()
        ]
    ratio = max(np.multiply(reference.shape, reference.spacing)) / max(np.multiply(moving.shape, moving.spacing))
    if not 1 / _WRONG_UNIT < ratio < _WRONG_UNIT:
        factor = 10.0 ** round(math.log10(ratio))
        x, y, z = (factor * each for each in moving.spacing)
        return [Grids(reference, VoxelGrid(moving.shape, (x, y, z)), (Note("other_unit", {"factor": factor}),))]
    if (reference.pose and moving.pose) or np.allclose(reference.spacing, moving.spacing, 0.02, 0):
        return [Grids(reference, moving)]
    return [
        Grids(reference, moving),
        Grids(reference, VoxelGrid(moving.shape, reference.spacing), (Note("in_pixels"),)),
    ]
