"""A last refinement for images whose tone curves differ.

Another gamma moves every blurred edge towards its dark or bright side. One cell cannot tell that from a shift, but
all cells together can, since their edges have all orientations.
"""

from dataclasses import replace

import numpy as np

from congeal.geometry.families import Family
from congeal.image.pyramid import Pyramid
from congeal.registration.cells import spread_out
from congeal.registration.refine.matrix import Fit, refine
from congeal.registration.verify.evidence import shared_cells

_MOST_CELLS = 300
_ALIKE = 0.9  # Cells that correlate less say little about the tone curve.


def refine_in_tone(reference: Pyramid, moving: Pyramid, fit: Fit, family: Family) -> Fit:
    """Refine a fit's own level again, with the moving image's grey values mapped by the best-fitting parabola."""
    cells, texture = shared_cells(reference, moving, fit, fit.index)
    if not len(cells):
        return fit
    cells, index = cells[spread_out(cells, texture, _MOST_CELLS)], moving.index_for(2**fit.index * fit.overlap.zoom)
    level = moving.levels[index]
    seen = cells.patches(level.plane, level.from_full @ fit.backward @ cells.level.to_full)
    patches = np.array([cells.patches(cells.level.plane), seen, seen**2]).reshape(3, len(cells), -1)
    wanted, linear, squared = patches - patches.mean(2, keepdims=True)
    energy, overlap = np.vecdot(linear, linear) + 1e-12, np.vecdot(wanted, linear)
    alike = overlap**2 > _ALIKE**2 * energy * np.vecdot(wanted, wanted)
    if not alike.any():
        return fit
    squared = (squared - linear * (np.vecdot(squared, linear) / energy)[:, None])[alike]
    # Each cell has a free gain, so only the part of the parabola that is not a gain is fitted to the residual.
    gains = energy[alike] / overlap[alike]
    curvature = float(gains @ np.vecdot(wanted[alike], squared) / (np.square(squared).sum() + 1e-12))
    mapped = replace(level, plane=level.plane + np.float32(curvature) * np.square(level.plane))
    levels = [mapped if number == index else each for number, each in enumerate(moving.levels)]
    return refine(reference, Pyramid(levels), replace(fit, index=fit.index + 1, uncertainty=np.inf), family, fit.index)
