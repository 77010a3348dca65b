"""Refining the alignment of two slides on tiles of ever finer levels, from an estimate on their overviews."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np

from congeal.blas import one_blas_thread
from congeal.geometry.arrays import Mask, Matrix, Size
from congeal.geometry.families import FREEDOMS, Family, TransformChoice, flows, nearest_member, project
from congeal.geometry.mapping import Mapping
from congeal.geometry.transform import Transform, centre, global_part
from congeal.geometry.warp import needed_area
from congeal.hints import Hints
from congeal.image.picture import Picture
from congeal.image.pyramid import SMALLEST_SIDE, Pyramid, detail
from congeal.image.lazy import Box, reduced_size
from congeal.parallel import in_parallel
from congeal.progress import Progress, log
from congeal.registration.pair.candidates import Pair
from congeal.registration.pair.search import Search
from congeal.registration.propose import sources as proposals
from congeal.registration.propose.sources import Proposal
from congeal.registration.refine.bspline import MOST_SPANS
from congeal.registration.refine.grid import ControlGrid, Field, Lattice, positions
from congeal.registration.refine.shifts import Shifts
from congeal.registration.refine.spline import Stiffness, fitted, without_outliers
from congeal.registration.refine.stiffness import MIN_GAIN, CrossValidation
from congeal.registration.suggestion import BENT_NOTE
from congeal.verdict import Verdict

_TILE = 256
_FINER = 4  # From one level to the next.
_TILES_FOR_MATRIX, _TILES_FOR_BEND = 100, 40**2  # On a square slide that tissue fills.
_TRIAL = 24  # Tiles that tell whether a level is worth matching.
_MATCHING = 0.25  # The share of the tiles that must match for a level to count.
_FAINT = 0.1  # Of the contrast of a well-textured tile. Less is empty glass.
_FLOOR = 0.05  # Pixels of a level. No tile is believed to be more exact.
_VISIBLE = 2.0  # Pixels of a level that a matrix may leave without a note.


@dataclass(frozen=True)
class Slide:
    """An image that is too large to be held, with its overview."""

    size: Size
    look: Callable[[int, Box], Picture]  # A box of the image, reduced by a step.
    overview: Pyramid
    step: int  # By which the overview is reduced.


def reducing(step: int) -> Transform:
    """From an image's pixels to those of the same image, reduced by `step`."""
    return Transform.resizing((step, step), (1, 1))


def refined_on_tiles(
    verdict: Verdict,
    reference: Slide,
    moving: Slide,
    transform: TransformChoice,
    stiffness: float | None,
    progress: Progress,
) -> Verdict:
    """An ok verdict, in the slides' full pixels, with a more exact map. It stops at the last level that matches."""
    if (mapping := verdict.transform) is None:
        return verdict
    step, left = reference.step, 0.0
    finest = 2 ** max(math.floor(math.log2(global_part(mapping).zoom) + 0.1), 0)  # The moving slide's own pixel.
    while step > finest:
        finer = max(step // _FINER, finest)
        count = _TILES_FOR_BEND if transform == "nonrigid" else _TILES_FOR_MATRIX
        if (shifts := _measured(reference, moving, mapping, finer, count, progress)) is None:
            note = f"the finest levels do not match, so it is aligned at 1/{step} of the full resolution"
            return replace(verdict, transform=mapping).noting(note)
        with one_blas_thread():
            if transform == "nonrigid":
                mapping = _bent(mapping, shifts, reference.size, stiffness)
            else:
                mapping, left = _refitted(mapping, shifts, transform, finer)
        step = finer
    verdict = replace(verdict, transform=mapping)
    return verdict.noting(BENT_NOTE) if left > _VISIBLE * step and BENT_NOTE not in (verdict.note or "") else verdict


def _measured(
    reference: Slide, moving: Slide, mapping: Mapping, step: int, count: int, progress: Progress
) -> Shifts | None:
    """What is left to move, on a lattice of tiles. None if too few of those that show tissue match."""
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
    """False outside the mask."""
    x, y = np.moveaxis(points.round().clip(-1, mask.shape[::-1]).astype(int), 2, 0)
    return np.pad(mask, 1)[y + 1, x + 1]


def _tile_shift(
    reference: Slide, moving: Slide, mapping: Mapping, step: int, middle: Matrix
) -> tuple[Matrix, float] | None:
    """How far from a place of the reference the mapping has put its content, and the standard error, in full pixels."""
    left, top = (reducing(step).apply(middle) - _TILE / 2).round().astype(int).tolist()
    box = Box(left, top, left + _TILE, top + _TILE).within(reduced_size(reference.size, step))
    own = 2 ** max(math.floor(math.log2(step / global_part(mapping).zoom) + 0.1), 0)
    to_tile = Transform.translation(-box.left, -box.top) @ reducing(step) @ mapping @ reducing(own).inverse()
    needed = Box(*needed_area(to_tile, box.size)).within(reduced_size(moving.size, own))
    if min(*box.size, *needed.size) < SMALLEST_SIDE:
        return None
    grey = Picture(moving.look(own, needed).grey()[..., None])
    laid, valid = grey.warped(to_tile @ Transform.translation(needed.left, needed.top), box.size)
    if valid.mean() < 0.5:
        return None
    first, second = Pyramid.of(reference.look(step, box)), Pyramid.of_plane(laid.grey(), None if valid.all() else valid)
    if first.uniform or second.uniform:
        return None
    search = Search(Pair(first, second, "translation", Hints(max_shift=_TILE / 6)))
    search.run(proposals.QUICK, [Proposal(np.eye(3), _FINER, unique=True)])
    if (answer := search.answer) is None:
        return None
    here = centre(box.size)
    return step * (answer.transform.inverse().apply(here) - here), step * math.hypot(answer.fit.uncertainty, _FLOOR)


def _refitted(mapping: Mapping, shifts: Shifts, family: Family, step: int) -> tuple[Transform, float]:
    """The matrix that follows the tiles, by a robust Gauss-Newton step, and the median distance that it leaves."""
    known = shifts.strength > 0
    points = np.stack(np.meshgrid(positions(shifts.columns), positions(shifts.rows)), axis=2)[known]
    moves, weights = (shifts.rhs[:, known] / shifts.information[0, known]).T, np.ones(len(points))
    middle, scale = points.mean(0), float(points.std(0).max()) + 1
    design = flows((points - middle) / scale, family).reshape(-1, FREEDOMS[family])
    for _ in range(8):
        root = np.repeat(np.sqrt(weights), 2)
        # With rcond, what the tiles do not fix, such as the turn about a single row of them, stays as it was.
        solution = np.linalg.lstsq(design * root[:, None], moves.ravel() * root, rcond=0.01)[0]
        followed = (design @ solution).reshape(-1, 2)
        misses = np.hypot(*(moves - followed).T)
        weights = 1 / (1 + np.square(misses / (3 * np.median(misses) + _FLOOR * step)))
    around = middle + 2 * scale * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
    sources = project(mapping.inverse().matrix, around + flows((around - middle) / scale, family) @ solution)
    return Transform(nearest_member(_homography(sources, around), family, sources)), float(np.median(misses))


def _homography(sources: Matrix, targets: Matrix) -> Matrix:
    """Through four points, in double precision."""
    return _from_basis(targets) @ np.linalg.inv(_from_basis(sources))


def _from_basis(points: Matrix) -> Matrix:
    columns = np.c_[points, np.ones(4)].T
    return columns[:, :3] * np.linalg.solve(columns[:, :3], columns[:, 3])


def _bent(mapping: Mapping, shifts: Shifts, size: Size, length: float | None) -> Mapping:
    """The mapping, and after it the smoothing spline through the tiles if that predicts held-out ones."""
    gap = math.sqrt(shifts.columns[1] * shifts.rows[1])
    flat = field = Field.flat(np.eye(3), grid := ControlGrid.of(size, gap, MOST_SPANS))
    stiffness = Stiffness.passing(max(length or 0, 3 * grid.spacing), grid, [shifts], plate=length is not None)
    for _ in range(3):
        field = fitted(flat, [without_outliers(shifts, field)], stiffness)
    if length is None:
        test = CrossValidation([(field, [shifts])], grid, gap)
        plate = Stiffness.passing(8 * grid.spacing, grid, [shifts], plate=True)
        stiffness = min(map(test.best_near, (stiffness, plate)), key=test.loss)
        if test.loss(None) < MIN_GAIN * test.loss(stiffness):
            return mapping
        field = fitted(flat, [without_outliers(shifts, field)], stiffness)
    return field.deformation() @ mapping
