"""Refining the alignment of two slides on tiles of ever finer levels, from an estimate on their overviews."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from congeal.blas import one_blas_thread
from congeal.geometry.arrays import Mask, Matrix, Size
from congeal.geometry.error_map import EXACT, MEASURED, ErrorMap
from congeal.geometry.families import Family, nearest_member
from congeal.geometry.mapping import Mapping
from congeal.geometry.transform import Transform, centre, corners, global_part
from congeal.geometry.volume import planar_part, with_z, z_part
from congeal.geometry.warp import needed_area
from congeal.hints import Hints
from congeal.image.lazy import Box, reduced_size
from congeal.image.picture import Picture
from congeal.image.pyramid import SMALLEST_SIDE, Pyramid, detail
from congeal.parallel import in_parallel
from congeal.progress import Progress, log
from congeal.registration.error.estimate import summed
from congeal.registration.error.readings import Readings
from congeal.registration.error.spline import spline_estimate
from congeal.registration.error.windows import PlaceGrid, Windows
from congeal.registration.overlap import overlap_of
from congeal.registration.pair.search import PairSearch
from congeal.registration.problem import Pair
from congeal.registration.propose import sources as proposals
from congeal.registration.propose.sources import Proposal
from congeal.registration.refine.grid import ControlGrid, Field, Lattice, positions
from congeal.registration.refine.level import MOST_SPANS
from congeal.registration.refine.matrix import Increments, robust_step
from congeal.registration.refine.shifts import Shifts
from congeal.registration.refine.spline import Stiffness, fitted, without_outliers
from congeal.registration.refine.stiffness import MIN_GAIN, CrossValidation
from congeal.verdict import Verdict

_TILE = 256
_FINER = 4  # From one level to the next.
_STEPS = 3  # Of reweighting the tiles.
_TRIAL = 24  # Tiles that tell whether a level is worth matching.
_MATCHING = 0.25  # The share of the tiles that must match for a level to count.
_FAINT = 0.1  # Of the contrast of a well-textured tile. Less is empty glass.
_FLOOR = 0.05  # Pixels of a level. No tile is believed to be more exact.
_VISIBLE = 2.0  # Pixels of a level that a matrix may leave without a note.


@dataclass(frozen=True)
class Slide:
    """An image that is too large to be held, with its overview."""

    size: Size
    read: Callable[[int, Box], Picture]  # A box of the image, reduced by a step.
    overview: Pyramid
    step: int  # By which the overview is reduced.


def reducing(step: int) -> Transform:
    """From an image's pixels to those of the same image, reduced by `step`."""
    return Transform.resizing((step, step), (1, 1))


class TileFit(NamedTuple):
    """A mapping that follows the tiles, and the median distance in pixels by which it still misses them."""

    mapping: Mapping
    left: float = 0.0
    between: ErrorMap | None = None  # The error of a spline, which is largest between the tiles.


TileSolver = Callable[[Mapping, Shifts, Size], TileFit]
"""Takes the mapping so far, the shifts that are left at the tiles, and the reference's size."""


def refined_on_tiles(
    verdict: Verdict, reference: Slide, moving: Slide, solve: TileSolver, count: int, family: Family, progress: Progress
) -> Verdict:
    """An ok verdict, in the slides' full pixels, with a more exact map from about `count` tiles on each level.

    It stops at the last level that matches.
    """
    if verdict.transform is None:
        return verdict
    step, fit = reference.step, TileFit(planar_part(verdict.transform))
    finest = 2 ** max(math.floor(math.log2(global_part(fit.mapping).zoom) + 0.1), 0)  # The moving slide's own pixel.
    while step > finest:
        finer = max(step // _FINER, finest)
        if (shifts := _measured(reference, moving, fit.mapping, finer, count, progress)) is None:
            verdict = verdict.noting("coarse", step=step)
            break
        with one_blas_thread():
            before, fit, step = fit.mapping, solve(fit.mapping, shifts, reference.size), finer
            errors = _errors(shifts, fit.mapping @ before.inverse(), family, verdict.errors, reference.size, step)
        verdict = replace(verdict, errors=errors.plus(fit.between))
    verdict = replace(verdict, transform=with_z(fit.mapping, z_part(verdict.transform)))
    return verdict.noting("deformed") if step == finest and fit.left > _VISIBLE * step else verdict


def _errors(
    shifts: Shifts, change: Mapping, family: Family, coarse: ErrorMap | None, size: Size, step: int
) -> ErrorMap:
    """From the shifts that are left at the tiles after a `change`. What matches is known from the `coarse` estimate."""
    known, grid = shifts.strength > 0, PlaceGrid.covering(size)
    points = np.stack(np.meshgrid(positions(shifts.columns), positions(shifts.rows)), axis=2)[known]
    weights = shifts.information[0, known]
    left = change.apply(points + shifts.rhs[:, known].T / weights[:, None]) - points
    state = (coarse or EXACT).at(grid.points).state
    if coarse is not None and (counted := ~coarse.at(grid.points).unmatched & (state & MEASURED > 0)).any():
        grid = replace(grid, inside=counted)
    windows = Windows.of(grid, points, math.sqrt(shifts.columns[1] * shifts.rows[1]))
    found = summed(Readings.of_shifts(points, left, weights), state, windows, family, _FLOOR * step / 5)
    # Tiles are far apart, so each may have a motion of its own that its neighbours do not share.
    unshared = max(float(np.median(np.square(left).sum(1) / math.log(2) - 2 / weights)) - found.misfit**2, 0)
    return replace(found, variance=found.variance + unshared).bounds()


def _measured(
    reference: Slide, moving: Slide, mapping: Mapping, step: int, count: int, progress: Progress
) -> Shifts | None:
    """The residual shifts on a lattice of tiles. None if too few of the tiles that show tissue match."""
    columns, rows, shown = _lattice(reference, moving, mapping, step, count)
    places = np.argwhere(shown)
    order = np.random.default_rng(0).permutation(len(places))
    places = places[np.r_[order[:_TRIAL], np.sort(order[_TRIAL:])]]  # Neighbours are often stored in one tile.
    centres = np.c_[positions(columns)[places[:, 1]], positions(rows)[places[:, 0]]]
    information, rhs, matched = np.zeros((3, *shown.shape)), np.zeros((2, *shown.shape)), 0
    progress.begin(f"Matching tiles at 1/{step}" if step > 1 else "Matching tiles at full resolution", len(places))
    found = in_parallel(partial(_tile_shift, reference, moving, mapping, step), centres)
    for number, ((row, column), estimate) in enumerate(zip(places, found, strict=True), 1):
        if estimate is not None:
            shift, error = estimate
            information[::2, row, column], rhs[:, row, column] = error**-2, shift * error**-2
            matched += 1
        if number == _TRIAL and matched < _MATCHING * _TRIAL / 2:
            return None
        progress.advance()
    log.debug("tiles: step %d, %d of %d match", step, matched, len(places))
    return Shifts(columns, rows, information, rhs) if matched >= max(_MATCHING * len(places), 4) else None


def _lattice(reference: Slide, moving: Slide, mapping: Mapping, step: int, count: int) -> tuple[Lattice, Lattice, Mask]:
    """The centres of about `count` tiles over the tissue, and which of them lie on tissue that both slides show."""
    overview = reference.overview
    side = max(_TILE * step // reference.step, 3)
    contrast = np.sqrt(np.abs(cv2.blur(np.square(overview.cached(detail, 0)), (side, side))))
    tissue = contrast > _FAINT * np.quantile(contrast[::4, ::4], 0.99)
    area = math.prod(reference.size) * max(float(tissue.mean()), 1 / 16)
    gap = max(math.sqrt(area / count), _TILE * step / 2)
    columns, rows = (_spread(length, gap, _TILE * step) for length in reference.size)
    centres = np.stack(np.meshgrid(positions(columns), positions(rows)), axis=2)
    shown = _values_at(tissue, reducing(reference.step).apply(centres))
    for slide, points in (reference, centres), (moving, mapping.inverse().apply(centres)):
        valid = slide.overview.levels[0].valid
        usable = np.ones(slide.overview.size[::-1], bool) if valid is None else valid > 0.5
        shown &= _values_at(usable, reducing(slide.step).apply(points))
    return columns, rows, shown


def _spread(length: int, gap: float, tile: int) -> Lattice:
    """At least two places, with their tiles inside the image if it is large enough."""
    first = min(tile / 2, length / 4)
    count = max(round((length - 2 * first) / gap) + 1, 2)
    return first, (length - 2 * first) / (count - 1), count


def _values_at(mask: Mask, points: Matrix) -> Mask:
    """The mask's values at points, and False outside it."""
    x, y = np.moveaxis(points.round().clip(-1, mask.shape[::-1]).astype(int), 2, 0)
    return np.pad(mask, 1)[y + 1, x + 1]


def _tile_shift(
    reference: Slide, moving: Slide, mapping: Mapping, step: int, middle: Matrix
) -> tuple[Matrix, float] | None:
    """The mapping's residual shift at a place of the reference, and its standard error, in full pixels."""
    left, top = (reducing(step).apply(middle) - _TILE / 2).round().astype(int).tolist()
    box = Box(left, top, left + _TILE, top + _TILE).within(reduced_size(reference.size, step))
    own = 2 ** max(math.floor(math.log2(step / global_part(mapping).zoom) + 0.1), 0)
    to_tile = Transform.translation(-box.left, -box.top) @ reducing(step) @ mapping @ reducing(own).inverse()
    needed = Box(*needed_area(to_tile, box.size)).within(reduced_size(moving.size, own))
    if min(*box.size, *needed.size) < SMALLEST_SIDE:
        return None
    grey = Picture(moving.read(own, needed).grey()[..., None])
    seen, valid = grey.warped(to_tile @ Transform.translation(needed.left, needed.top), box.size)
    if valid.mean() < 0.5:
        return None
    first, second = Pyramid.of(reference.read(step, box)), Pyramid.of_plane(seen.grey(), None if valid.all() else valid)
    if first.uniform or second.uniform:
        return None
    search = PairSearch(Pair(first, second, "translation", Hints(max_shift=_TILE / 6)))
    search.run(proposals.QUICK, [Proposal(np.eye(3), _FINER, unique=True)])
    if (answer := search.answer) is None:
        return None
    here = centre(box.size)
    return step * (answer.transform.inverse().apply(here) - here), step * math.hypot(answer.fit.uncertainty, _FLOOR)


def matrix_through_tiles(family: Family, mapping: Mapping, shifts: Shifts, size: Size) -> TileFit:
    """A `TileSolver`. It takes the same robust steps as the refiner does on cells."""
    known = shifts.strength > 0
    points = np.stack(np.meshgrid(positions(shifts.columns), positions(shifts.rows)), axis=2)[known]
    weights, increments = shifts.information[0, known, None], Increments(family, points.mean(0), max(size) / 2)
    left, at_tiles, backward = shifts.rhs[:, known].T / weights, increments.at(points), mapping.inverse().matrix
    for _ in range(_STEPS):
        amounts = robust_step(weights[..., None] * np.eye(2), weights * left, at_tiles)[0]
        backward, left = increments.before(backward, amounts), left - at_tiles @ amounts
    nearest = Transform(nearest_member(backward, family, corners(size))).inverse()
    return TileFit(nearest, float(np.median(np.hypot(*left.T))))


def spline_through_tiles(length: float | None, mapping: Mapping, shifts: Shifts, size: Size) -> TileFit:
    """A `TileSolver`: the mapping, followed by a smoothing spline if that predicts held-out tiles."""
    gap = math.sqrt(shifts.columns[1] * shifts.rows[1])
    flat = field = Field.flat(np.eye(3), grid := ControlGrid.of(size, gap, MOST_SPANS))
    stiffness = Stiffness.passing(max(length or 0, 3 * grid.spacing), grid, [shifts], plate=length is not None)
    for _ in range(_STEPS):
        field = fitted(flat, [without_outliers(shifts, field)], stiffness)
    if length is None:
        test = CrossValidation([(field, [shifts])], grid, gap)
        plate = Stiffness.passing(8 * grid.spacing, grid, [shifts], plate=True)
        stiffness = min(map(test.best_near, (stiffness, plate)), key=test.loss)
        if test.loss(None) < MIN_GAIN * test.loss(stiffness):
            return TileFit(mapping)
        field = fitted(flat, [without_outliers(shifts, field)], stiffness)
    whole = overlap_of(size, size, np.eye(3))
    assert whole is not None
    return TileFit(
        field.deformation() @ mapping, between=spline_estimate(field, [shifts], stiffness, whole, 1).bounds()
    )
