"""The image that a sequence's frames are registered to: a good early frame, averaged with those near it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

import cv2
import numpy as np

from congeal.errors import BlankReferenceError
from congeal.geometry.transform import Transform, global_part
from congeal.image.filters import Plane
from congeal.image.pyramid import Level, Pyramid, is_featureless
from congeal.parallel import in_parallel, workers_for
from congeal.registration.problem import Pair
from congeal.registration.sequence.coherence import Grid, correlated, spectrum
from congeal.registration.sequence.frames import Frames
from congeal.registration.sequence.links import motion_between
from congeal.registration.sequence.tracking import tracked
from congeal.registration.verify.marks import followed_marks

_NEIGHBOURS = 3  # A candidate for the reference is checked against this many frames.
_AVERAGED = 16  # The mean of this many frames has little of their noise.
_AVERAGED_WHEN_DIM = 40
_AVERAGED_PIXELS = 40_000_000  # Large frames are averaged in smaller numbers.
_SWEEPS = 2
_STEADY = 0.7  # In a scene that does not change, distant frames keep this share of the coherence of neighbours,
_DIM = 0.1  # unless that is too low to be measured well.

_Placed = tuple[Pyramid, Transform]


def choose_anchor(frames: Frames) -> int:
    """The index of an early frame that most of the next ones can be traced back to, among frames 0, 1, 2, 4, 8..."""
    merits: dict[int, tuple[int, bool]] = {}
    for index in sorted({0, *(2**power for power in range(frames.count.bit_length()))} - {frames.count}):
        if (candidate := frames.usable(index)) is None:
            continue
        neighbours = list(filter(None, map(frames.usable, frames.nearest(index, _NEIGHBOURS))))
        reached = [candidate]  # In a scene that changes, a frame may resemble only the one before it.
        for each in neighbours:
            reached += [each] * _resemble(frames, reached[-1], each)
            if 2 * (len(reached) - 1) >= len(neighbours):
                return index
        merits[index] = len(reached), not candidate.cached(is_featureless)
    if not merits:
        raise BlankReferenceError("no frame that was tried can serve as the reference: they are blank or unreadable")
    return max(merits, key=lambda index: merits[index])


def _resemble(frames: Frames, first: Pyramid, second: Pyramid) -> bool:
    """Cross-correlation matches dim and changing frames. The verifier also matches smooth or repeating ones."""
    if motion_between(first, second, frames.family, frames.hints.max_shift) is not None:
        return True
    return tracked(Pair(first, second, frames.family), None).verdict.code in (None, "ambiguous")


def steady_reference(frames: Frames, anchor: Pyramid, index: int) -> Pyramid:
    """The mean of the anchor, which is frame `index`, and of the nearby frames that can be registered to it."""
    most = _AVERAGED_PIXELS // anchor.levels[0].plane.size

    def placed(other: int) -> _Placed | None:
        if (frame := frames.usable(other)) is None or frame.size != anchor.size:
            return None
        # Start from the identity. A match with the wrong repeat of a pattern does not harm the mean.
        found = tracked(Pair(anchor, frame, frames.family, frames.hints), Transform.identity()).verdict.transform
        return None if found is None else (frame, global_part(found))

    others = frames.nearest(index, min(_AVERAGED - 1, most))
    mean, count = _mean(anchor, _until_lost(in_parallel(placed, others, workers_for(anchor.size))))
    if 2 * count >= len(others) or frames.family != "translation":
        return mean
    shifts = _dim_placements(frames, anchor, frames.nearest(index, min(_AVERAGED_WHEN_DIM - 1, most)))
    dim = ((frames(other), shift) for other, shift in shifts.items())
    return _mean(anchor, (each for each in dim if followed_marks(anchor, *each) is None))[0] if shifts else mean


def _until_lost(placed: Iterable[_Placed | None]) -> Iterator[_Placed]:
    """The frames that were placed, until so many in a row were not that the scene must have changed."""
    lost = 0
    for each in placed:
        if (lost := 0 if each else lost + 1) > _NEIGHBOURS:
            return
        if each:
            yield each


def _dim_placements(frames: Frames, anchor: Pyramid, others: list[int]) -> dict[int, Transform]:
    """Shifts for frames that are too noisy to match one another: each is registered to the mean of the others.

    Empty if a frame resembles the next one far more than a later one: then the scene changes, and is not just dim.
    """
    grid = Grid.of(anchor, anchor)
    loaded = ((other, frames.usable(other)) for other in others)
    spectra = {-1: spectrum(anchor, grid)}
    spectra |= {other: spectrum(each, grid) for other, each in loaded if each is not None and each.size == anchor.size}
    series, limit = list(spectra.values()), frames.hints.max_shift

    def coherence(gap: int) -> float:
        pairs = list(zip(series, series[gap:], strict=False))[:: max(len(series) // 8, 1)]
        shifts = (correlated(first, second, grid, limit) for first, second in pairs)
        return float(np.median([0 if shift is None else shift.coherence for shift in shifts]))

    if len(series) < 3 or _STEADY * coherence(1) > max(coherence(len(series) // 2), _DIM):
        return {}
    moved = {index: each.values for index, each in spectra.items()}
    total = sum(moved.values())
    for _ in range(_SWEEPS):
        found = {}
        for index, own in spectra.items():
            total = total - moved[index]
            if shift := correlated(own._replace(values=total), own, grid, limit):
                found[index], moved[index] = shift, own.values * grid.phases(shift.pixels)
            total = total + moved[index]
    if -1 not in found or 2 * len(found) <= len(spectra):
        return {}
    origin = found.pop(-1).pixels
    return {index: Transform.translation(*shift.pixels - origin) for index, shift in found.items()}


def _mean(anchor: Pyramid, placed: Iterable[_Placed]) -> tuple[Pyramid, int]:
    """The mean of the aligned frames, level by level. Also gives how many were added to the anchor."""
    sums, count = [(level.plane.copy(), np.ones_like(level.plane)) for level in anchor.levels], 0
    for frame, transform in placed:
        count += 1
        for (total, weights), level in zip(sums, frame.levels, strict=True):
            plane, weight = _resampled(level, transform)
            total += plane
            weights += weight
    return Pyramid([replace(level, plane=t / w) for level, (t, w) in zip(anchor.levels, sums, strict=True)]), count


def _resampled(level: Level, transform: Transform) -> tuple[Plane, Plane]:
    matrix = level.from_full @ transform.matrix @ level.to_full
    valid = np.ones_like(level.plane) if level.valid is None else level.valid
    plane, weight = (cv2.warpPerspective(each, matrix, level.size) for each in (level.plane * valid, valid))
    return plane, weight
