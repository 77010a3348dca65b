"""The small deformation, such as parallax, that remains after a pair is registered with a matrix."""

import numpy as np

from congeal.blas import one_blas_thread
from congeal.geometry.mapping import Grid
from congeal.image.filters import Plane
from congeal.image.pyramid import Pyramid
from congeal.registration.refine.grid import ControlGrid, Field
from congeal.registration.refine.level import MOST_SPANS
from congeal.registration.refine.template import Template

_SPACING = 16  # Pixels. A finer grid follows more parallax, but starts to hide real changes of outline.
_FURTHEST = 3.0  # Pixels.


@one_blas_thread()
def parallax(before: Plane, after: Plane, weight: Plane) -> Grid:
    """The sampling grid that aligns `after` more closely with `before`, fitted on the pixels that have weight."""
    reference, moving = Pyramid.of_plane(before).only(weight > 0), Pyramid.of_plane(after)
    grid = ControlGrid.of(reference.size, _SPACING, MOST_SPANS)
    field, _ = Template(reference, grid).fit(moving, Field.flat(np.eye(3), grid), reference.index_for(_FURTHEST))
    small = field.with_controls(field.controls.clip(-_FURTHEST, _FURTHEST))
    return small.deformation().sampling_grid(*map(np.arange, reference.size))
