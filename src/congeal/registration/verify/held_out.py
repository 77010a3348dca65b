"""Cross-validated evidence for a deformation. A flexible map can make unrelated pictures agree where it was fitted.

So the spline is fitted again to each half of a chequerboard, and each square is verified under
the fit that left it out.
"""

from __future__ import annotations

import cv2
import numpy as np

from congeal.image.pyramid import Level, detail
from congeal.registration.cells import BORDER, tiling_of
from congeal.registration.overlap import Overlap
from congeal.registration.refine.bspline import BSplineFit
from congeal.registration.refine.grid import chequerboard
from congeal.registration.refine.level import SQUARE
from congeal.registration.refine.shifts import lattices_of, moving_index, sampling_grid, shown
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
        grid = sampling_grid(fitted(field, rest, fit.stiffnesses[0]), moving.levels[other], *lattices_of(level))
        planes.append(cv2.remap(moving.cached(detail, other), *grid, cv2.INTER_LINEAR))
    plane = np.where(chequerboard(*lattices_of(level), SQUARE * level.step), planes[1], planes[0])
    area = overlap.area / level.step**2
    cells, texture = tiling_of(reference, index, 24 if area > 140**2 else 12 if area > 70**2 else 8, overlap)
    shared = cells.within(Level(plane, shown(moving.levels[other], grid, BORDER), level.step), np.eye(3))
    return evidence_of(
        reference, index, cells[shared], texture[shared], lambda at, margin: at.patches(plane, margin=margin)
    )
