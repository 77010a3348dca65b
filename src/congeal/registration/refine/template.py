"""A template, which is the mean of many images in their mean shape, and the quick fit of an image to it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from congeal.geometry.arrays import Matrix, Size
from congeal.image.filters import Plane
from congeal.image.pyramid import Level, Pyramid
from congeal.parallel import in_parallel, workers_for
from congeal.progress import log
from congeal.registration.refine.grid import ControlGrid, Field
from congeal.registration.refine.level import MOST_PIXELS, MOST_SPANS, SQUARE, fit_level
from congeal.registration.refine.shifts import Shifts, resampled
from congeal.registration.refine.spline import Stiffness, fitted, without_outliers
from congeal.registration.refine.stiffness import MIN_GAIN, CrossValidation

Member = tuple[Callable[[], Pyramid], Matrix]
"""A way to read an image, and its backward matrix."""

_FEWEST_SPANS = 8  # Along a side, unless the images need more. Each image costs the fourth power of this.
_LEAST_SPACING = 8
_COARSEST = 128  # The longer side of the level that a fit starts on.
_STEPS = range(1, 7)
_SETTLED = 0.25  # Pixels of the level. The next step would be a small part of this.
EXACT_MATCH = 0.98  # An R squared.
PROBES = 4


@dataclass(frozen=True)
class Template:
    """An image to register others to, with the grid and the stiffness that suit them."""

    mean: Pyramid
    grid: ControlGrid
    stiffness: Stiffness | None = None  # None until it has been chosen.
    deformed: bool = True  # Whether deformations predict held-out blocks better than the matrices alone.
    r_squared: float = 0.0  # The median over the members, after they are registered.

    def fit(
        self,
        image: Pyramid,
        field: Field,
        coarsest: int | None = None,
        about: Field | None = None,
        settled: float = _SETTLED,
    ) -> tuple[Field, list[Shifts]]:
        """Fit an image's deformation, starting from `field`. Also gives the estimates of each level.

        The stiffness resists the whole deformation, or else its difference from the field that it is `about`.
        """
        measured: list[Shifts] = []
        robust: list[Shifts] = []
        coarsest = self.mean.index_within(_COARSEST) if coarsest is None else max(coarsest, self.finest)

        def solve(number: int, field: Field, shifts: Shifts) -> Field:
            shifts = without_outliers(shifts, field)
            robust[len(measured) :] = [shifts.plus(-about.at(shifts.columns, shifts.rows)) if about else shifts]
            stiffness = self.stiffness or Stiffness.passing(4 * self.grid.spacing, self.grid, robust, plate=False)
            found = fitted(field, robust, stiffness)
            return found.with_controls(found.controls + about.controls) if about else found

        for index in range(coarsest, self.finest - 1, -1):
            field, steps = fit_level((self.mean, image), field, index, solve, _STEPS, settled)
            measured.append(steps[-1])
        return field, measured

    def fit_fully(self, image: Pyramid, field: Field, about: Field | None = None) -> tuple[Field, list[Shifts]]:
        """As `fit`, with more steps if the image matches so well that the error of stopping early would show."""
        field, measured = self.fit(image, field, about=about)
        if measured[-1].r_squared > EXACT_MATCH:
            field, measured[-1:] = self.fit(image, field, 0, about, _SETTLED / 25)
        return field, measured

    @property
    def finest(self) -> int:
        levels = self.mean.levels
        index = next((i for i, level in enumerate(levels) if level.plane.size <= MOST_PIXELS), len(levels) - 1)
        return min(index, self.mean.index_within(_COARSEST))


def learn_template(first: Pyramid, members: Sequence[Member], length: float | None, *, pinned: bool) -> Template:
    """Register the members to their mean and average again, in their mean shape or, if `pinned`, that of `first`."""
    grid = first_grid(first.size, length)
    if not members:
        return Template(first, grid)

    def mean_through(fields: Iterable[Field]) -> Pyramid:
        aligned = in_parallel(
            lambda each: resampled(first, each[0][0](), each[1]),
            zip(members, fields, strict=True),
            workers_for(first.size),
        )
        return _mean(aligned)

    if pinned:  # Deformations that are too small only blur a mean shape, but they would distort a pinned one.
        template = _suited(Template(first, grid), members, length)
    else:
        template = Template(mean_through(Field.flat(matrix, grid) for _, matrix in members), grid)
    fields = [field for field, _ in _fits(template, members)]
    centre = 0 if pinned else np.mean([field.controls for field in fields], axis=0)
    template = replace(template, mean=mean_through(each.with_controls(each.controls - centre) for each in fields))
    return _suited(template, members, length)


def as_template(image: Pyramid, members: Sequence[Member], length: float | None) -> Template:
    """One image as the template. It is noisier than a mean, but no mean has exactly its shape."""
    template = Template(image, first_grid(image.size, length))
    return _suited(template, members, length) if members else template


def _suited(template: Template, members: Sequence[Member], length: float | None) -> Template:
    return validated(template, list(_fits(template, members[:: max(len(members) // PROBES, 1)])), length)


def first_grid(size: Size, length: float | None) -> ControlGrid:
    """The grid to start with, which suits the user's stiffness if there is one."""
    grid = ControlGrid.of(size, _LEAST_SPACING, _FEWEST_SPANS)
    if length is None:
        return grid
    return ControlGrid.of(size, min(max(length / 4, _LEAST_SPACING), grid.spacing), MOST_SPANS)


def _fits(template: Template, members: Sequence[Member]) -> Iterable[tuple[Field, list[Shifts]]]:
    return in_parallel(
        lambda each: template.fit(each[0](), Field.flat(each[1], template.grid)),
        members,
        workers_for(template.mean.size),
    )


def validated(template: Template, fits: Sequence[tuple[Field, list[Shifts]]], length: float | None) -> Template:
    """With the stiffness that serves some fits best, and a finer grid if they need that."""
    grid = template.grid
    typical, r_squared = fits[-1][1], float(np.median([measured[-1].r_squared for _, measured in fits]))
    if length is not None:
        stiffness = Stiffness.passing(max(length, 3 * grid.spacing), grid, typical, plate=True)
        return replace(template, stiffness=stiffness, r_squared=r_squared)
    side = SQUARE * template.mean.levels[template.finest].step
    test = CrossValidation(fits, grid, side)
    starts = (Stiffness.passing(4 * grid.spacing, grid, typical, plate=plate) for plate in (False, True))
    best = min(map(test.best_near, starts), key=test.loss)
    while (finer := ControlGrid.of(grid.size, max(grid.spacing / 2, _LEAST_SPACING), MOST_SPANS)) != grid:
        finer_test = CrossValidation(fits, finer, side)
        if MIN_GAIN * finer_test.loss(finer_best := finer_test.best_near(best)) > test.loss(best):
            break
        grid, test, best = finer, finer_test, finer_best
    log.debug("template: %s, %s, r_squared %.2f, loss %.3g", grid, best, r_squared, test.loss(best))
    return Template(template.mean, grid, best, test.loss(None) > MIN_GAIN * test.loss(best), r_squared)


def _mean(aligned: Iterable[Pyramid]) -> Pyramid:
    """The mean of pyramids, level by level. A pixel is valid where a quarter of the images show it."""
    sums: dict[int, Plane] = {}  # By the levels' steps: the weighted pixels, and the weights.
    count = 0
    for image in aligned:
        count += 1
        for level in image.levels:
            weight = np.ones_like(level.plane) if level.valid is None else level.valid + np.float32(1e-3)
            sums[level.step] = sums.get(level.step, 0) + np.array([level.plane * weight, weight])
    return Pyramid([Level(total / w, (4 * w > count).astype(np.float32), step) for step, (total, w) in sums.items()])
