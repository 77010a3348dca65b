"""The one estimate of a map's error: its precision, the motion that it misses, and what does not match."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from congeal.blas import one_blas_thread
from congeal.geometry.arrays import Size
from congeal.geometry.error_map import UNMATCHED, ErrorMap
from congeal.geometry.families import Family
from congeal.geometry.mapping import Mapping, is_projective
from congeal.geometry.transform import global_part
from congeal.geometry.volume import planar_part
from congeal.image.pyramid import Pyramid
from congeal.notes import ACROSS_SENSORS
from congeal.registration.error.agreement import Agreement
from congeal.registration.error.bounds import Estimate
from congeal.registration.error.misfit import local_shifts, misfit_variance
from congeal.registration.error.precision import precision_of
from congeal.registration.error.readings import LevelReader, Readings
from congeal.registration.error.windows import PlaceGrid, Windows
from congeal.registration.overlap import Overlap, overlap_of
from congeal.registration.problem import SAME
from congeal.registration.refine.patterns import FEWEST_CELLS
from congeal.verdict import Verdict

_CLEAR = 0.75  # The R squared of a level's best cells at which it can be read. Below it, coarser levels are tried.
_CHANCE = 0.35  # What those cells reach in unrelated images.
_LINEAR = 0.3  # Pixels of a level, within which a Lucas-Kanade step measures a shift.
_MOST_DEFORMED = 1024  # The longer side of the finest level that is read through a deformation.
_WINDOW = 0.7  # Its sigma, in distances between cells.
_VISIBLE = 0.0015  # Of the longer side, as a root mean square. A smaller deformation gets no note.


def with_error(verdict: Verdict, reference: Pyramid, moving: Pyramid, family: Family) -> Verdict:
    """An ok verdict with its error, to which any that its fit has stated is added."""
    if verdict.transform is None or any(map(verdict.has_note, ACROSS_SENSORS)):  # Its edges have given the error.
        return verdict
    return stated(verdict, estimate(reference, moving, planar_part(verdict.transform), family), reference.size)


def stated(verdict: Verdict, found: Estimate | None, size: Size) -> Verdict:
    """An ok verdict with an estimate for a reference of `size`. Without one, only the verifier's tolerance is known."""
    assert verdict.transform is not None
    is_matrix = is_projective(planar_part(verdict.transform))
    if found is None:
        return replace(verdict, errors=ErrorMap.uniform(SAME * max(size)).plus(verdict.errors))
    verdict = replace(verdict, errors=found.bounds().plus(verdict.errors))
    deformed = is_matrix and found.misfit > max(_VISIBLE * max(size), 0.4)
    return verdict.noting("deformed") if deformed else verdict


@one_blas_thread()
def estimate(reference: Pyramid, moving: Pyramid, mapping: Mapping, family: Family) -> Estimate | None:
    """The error of a map whose matrix is of that family. None if the images match on no level."""
    if (overlap := overlap_of(reference.size, moving.size, global_part(mapping).inverse().matrix)) is None:
        return None
    finest = reference.index_for(1 / overlap.zoom)
    if not is_projective(mapping):
        finest = max(finest, reference.index_within(_MOST_DEFORMED))
    readers = (
        LevelReader.of(reference, moving, mapping, overlap, index) for index in range(finest, len(reference.levels))
    )
    tried: list[tuple[LevelReader, Readings]] = []
    for reader in filter(None, readers):
        tried.append((reader, reader.read()))
        if tried[-1][1].best_r_squared > _CLEAR:
            break
    if not tried or max(each.best_r_squared for _, each in tried) < _CHANCE:
        return None
    chosen = max(range(len(tried)), key=lambda number: tried[number][1].best_r_squared)
    (reader, readings), grid = tried[chosen], PlaceGrid.over(overlap)
    windows, agreement = _windows(grid, reader, overlap), Agreement.of(readings)
    found = _summed(readings, agreement, windows, family, reader.bias)
    if agreement.is_whole and found.misfit < _LINEAR * reader.step:
        return found if found.misfit else _finer(found, tried[:chosen], family, overlap)
    coarser = [*(each for each, _ in tried[chosen:]), *filter(None, readers)]
    if (followed := _followed(coarser, readings, grid, overlap)) is None:
        return found
    return _summed(followed, Agreement.of(followed), windows, family, reader.bias)


def _finer(coarse: Estimate, tried: list[tuple[LevelReader, Readings]], family: Family, overlap: Overlap) -> Estimate:
    """A noisy level matches less clearly than a coarser one, and may still place the image more exactly."""
    found = [
        summed(readings.calibrated(), coarse.state, _windows(coarse.grid, reader, overlap), family, reader.bias)
        for reader, readings in tried
        if readings.best_r_squared > _CHANCE
    ]
    return min([coarse, *found], key=lambda each: each.variance.mean())


def _windows(grid: PlaceGrid, reader: LevelReader, overlap: Overlap) -> Windows:
    apart = max(reader.side, min(math.sqrt(overlap.area / len(reader.centres)), 1.5 * grid.spacing))
    return Windows.of(grid, reader.centres, _WINDOW * apart)


def _followed(readers: list[LevelReader], plain: Readings, grid: PlaceGrid, overlap: Overlap) -> Readings | None:
    """The first reader's shifts where they are too large for one step, by optical flow from the coarsest level.

    None if that lets hardly any cell match better.
    """
    flow = np.zeros(grid.points.shape)
    for reader in readers[::-1]:
        windows = _windows(grid, reader, overlap)
        for _ in range(2):
            readings = reader.read(offsets := grid.sampled(flow, reader.centres))
            step = local_shifts(readings.calibrated(), windows, reader.step**2).mean
            flow += step.clip(-2 * reader.step, 2 * reader.step)
            if reader is readers[0] or np.abs(step).max() < _LINEAR * reader.step:
                break
    better = (1 - readings.r_squared < 0.8 * (1 - plain.r_squared)) & Agreement.of(readings).alike
    better &= np.hypot(*offsets.T) > _LINEAR * readers[0].step
    return plain.calibrated().where(better, readings.calibrated().plus(offsets)) if better.sum() > 2 else None


def _summed(readings: Readings, agreement: Agreement, windows: Windows, family: Family, floor: float) -> Estimate:
    grid, state = windows.grid, agreement.states(readings, windows)
    matched = ~agreement.unlike & (grid.sampled(state & UNMATCHED > 0, readings.centres) < 0.5)
    too_few = np.count_nonzero(readings.strength[matched]) < 2 * FEWEST_CELLS  # Plain cells tell nothing.
    readings = readings.weighted(np.where(matched | too_few, 1.0, 0.0))
    return summed(readings.calibrated(), state, windows, family, floor)


def summed(readings: Readings, state: NDArray[np.uint8], windows: Windows, family: Family, floor: float) -> Estimate:
    """The error that readings show. All of them may be off by `floor` pixels together."""
    precision = precision_of(readings, windows.grid, family)
    found = Estimate.expected(windows.grid, precision.variance + floor**2, precision.slope)
    found = replace(found, state=state, shifts=precision.shifts)
    if not (variance := misfit_variance(precision.left, windows)):
        return found
    local = local_shifts(precision.left, windows, variance)
    return replace(
        found,
        shifts=found.shifts + local.mean,
        variance=found.variance + local.variance,
        slope=found.slope + local.variance / (3 * windows.sigma) ** 2,
        misfit=math.sqrt(np.square(local.mean[found.counted]).sum(1).mean()),
    )
