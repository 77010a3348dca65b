"""From the shape of a sequence's anchor frame to the mean shape of its frames."""

import math
from dataclasses import replace

import numpy as np

from congeal.geometry.arrays import Matrix
from congeal.geometry.error_map import ErrorMap
from congeal.geometry.mapping import Mapping
from congeal.registration.error.windows import PlaceGrid
from congeal.registration.refine.grid import ControlGrid, Field
from congeal.registration.sequence.tracking import Outcome

_AROUND = 10  # Frames: the sigma of the mean shape of sections. Their own distortions average out over so many.


def in_mean_shape(outcomes: list[Outcome], control: ControlGrid, grid: PlaceGrid) -> list[Outcome]:
    """Sections are each distorted by themselves, so each step partly undoes the one before. A slow change of their
    shape is then mostly the steps' error, which would grow without bound. So they get the mean shape of those nearby.
    """

    def through(points: Matrix) -> Field:
        return Field.through(control, grid.columns, grid.rows, points)

    def shape_of(mapping: Mapping) -> Matrix:
        return through(mapping.inverse().apply(grid.points)).controls.astype(np.float32)

    placed = {index: each.verdict.transform for index, each in enumerate(outcomes) if each.verdict.transform}
    if len(placed) < 2:
        return outcomes
    shapes = np.array(list(map(shape_of, placed.values())))
    steps, mean = np.diff(shapes, axis=0), shapes.mean(0)
    targets = np.broadcast_to(mean, shapes.shape)
    if np.vdot(steps[1:], steps[:-1]) < 0:
        from scipy.ndimage import gaussian_filter1d

        targets = gaussian_filter1d(shapes, _AROUND, axis=0)
    # The mean shape is as uncertain as a typical frame, even for the anchor.
    known = sorted(filter(None, (each.verdict.errors for each in outcomes)), key=lambda each: each.rms)
    outcomes, origins, typical = list(outcomes), None, known[len(known) // 2]
    for (index, mapping), target in zip(placed.items(), targets, strict=True):
        if origins is None or targets.strides[0]:
            origins = Field.flat(np.eye(3), control).with_controls(target).deformation().apply(grid.points)
        verdict, left_in = outcomes[index].verdict, float(np.sqrt(2 * np.square(target - mean).mean()))
        errors = verdict.errors if verdict.errors and verdict.errors.rms else typical
        errors = errors.plus(ErrorMap.uniform(math.hypot(left_in, math.sqrt(max(typical.rms**2 - errors.rms**2, 0)))))
        deformation = through(mapping.inverse().apply(origins)).deformation()
        outcomes[index] = replace(outcomes[index], verdict=replace(verdict, transform=deformation, errors=errors))
    return outcomes
