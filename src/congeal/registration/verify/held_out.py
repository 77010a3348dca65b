"""The verdict on a bend. A flexible map can make unrelated pictures agree, but only where it was fitted.

So the spline is solved again without every other square of a chequerboard, and the verifier sees each square through
the fit that left it out.
"""

from __future__ import annotations

import cv2
import numpy as np

from congeal.image.filters import Plane
from congeal.image.pyramid import Level, Pyramid, detail
from congeal.registration.cells import BORDER, tiling_of
from congeal.registration.overlap import Overlap
from congeal.registration.refine.bspline import SQUARE, BSplineFit
from congeal.registration.refine.grid import Field, Lattice, chequerboard
from congeal.registration.refine.shifts import moving_index, sampling_grid, shown
from congeal.registration.refine.spline import fitted, without_outliers
from congeal.registration.verify.evidence import Evidence, evidence_of


def examine_held_out(fit: BSplineFit, overlap: Overlap) -> Evidence:
    """The evidence on the level that was fitted last."""
    reference, moving, field, index = fit.reference, fit.moving, fit.field, fit.index
    level = reference.levels[index]
    other = moving_index(moving, level, field)
    measured = [without_outliers(each, field) for each in fit.measured]
    masks = [chequerboard(each.columns, each.rows, SQUARE * level.step) for each in measured]
    planes = []
    for fold in False, True:
        rest = [each.weighted(mask != fold) for each, mask in zip(measured, masks, strict=True)]
        grid = _grid(fitted(field, rest, fit.stiffnesses[0]), level, moving.levels[other])
        planes.append(cv2.remap(moving.cached(detail, other), *grid, cv2.INTER_LINEAR))
    plane = np.where(chequerboard(*_lattices(level), SQUARE * level.step), planes[1], planes[0])
    area = overlap.area / level.step**2
    cells, texture = tiling_of(reference, index, 24 if area > 140**2 else 12 if area > 70**2 else 8, overlap)
    shared = cells.within(Level(plane, shown(moving.levels[other], grid, BORDER), level.step), np.eye(3))
    return evidence_of(
        reference, index, cells[shared], texture[shared], lambda at, margin: at.patches(plane, margin=margin)
    )


def resampled(reference: Pyramid, moving: Pyramid, field: Field, finest: int = 0) -> Pyramid:
    """The moving image laid on the reference, on every level from `finest`. Finer ones are left blank."""
    levels = []
    for index, level in enumerate(reference.levels):
        if index < finest:
            blank = np.broadcast_to(np.float32(0), level.plane.shape)
            levels.append(Level(blank, blank, level.step))
            continue
        other = moving.levels[moving_index(moving, level, field)]
        grid = _grid(field, level, other)
        plane = cv2.remap(other.plane, *grid, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        levels.append(Level(plane, shown(other, grid, 0), level.step))
    return Pyramid(levels)


def _grid(field: Field, level: Level, other: Level) -> tuple[Plane, Plane]:
    return sampling_grid(field, other, *_lattices(level))


def _lattices(level: Level) -> tuple[Lattice, Lattice]:
    return (0, level.step, level.size[0]), (0, level.step, level.size[1])
