"""Matching two tiles: a search near the expected overlap, the verifier and the gate, and then tie points."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from congeal.geometry.arrays import Matrix
from congeal.geometry.families import Family
from congeal.geometry.transform import Transform, largest_move
from congeal.hints import NO_HINTS
from congeal.image.filters import Plane, flatten
from congeal.image.lazy import Box
from congeal.image.pyramid import Pyramid
from congeal.registration.correlation import correlate
from congeal.registration.mosaic.neighbours import KEYPOINT_SIDE, Candidate
from congeal.registration.mosaic.survey import Survey
from congeal.registration.mosaic.ties import Ties, ties_between
from congeal.registration.overlap import Overlap, overlap_of
from congeal.registration.propose.keypoints import consistent_transforms, keypoints
from congeal.registration.refine.matrix import Fit, gap, refine, start
from congeal.registration.sequence.links import Link, Motion
from congeal.registration.verify import gate
from congeal.registration.verify.evidence import NONE, Evidence, examine, levels_to_verify

LEAST_OVERLAP = 0.03  # Of a tile's area. Diagonal neighbours mostly share less.
SAME_PLACE = 0.03  # Of a tile's side. What matches at so small a shift is the camera's own, such as dust.

_SEARCH_SIDE, _RIVAL_SIDE, _TIE_SIDE = 256, 128, 512  # The levels are those within so many pixels.
_SEARCH_WIDTH, _TIE_WIDTH = 8, 24
_NARROW = 0.05  # Of a side: the overlap to allow for if none is expected.
_RIVAL = 0.85  # Another shift with this share of the correlation fits as well.
_CHANCE = 10  # A correlation times the root of its area. For smoothed noise, that has a deviation of about 2.5.
_FEWEST_TIES = 4


@dataclass(frozen=True)
class Seam:
    """A verified overlap. The link's target is the first tile of its ties."""

    link: Link
    ties: Ties

    @property
    def ends(self) -> tuple[int, int]:
        return self.link.target, self.link.source


def seam_of(survey: Survey, family: Family, candidate: Candidate) -> Seam | str:
    """The seam between two tiles, or else the code of its rejection."""
    first, second = survey.pyramid(candidate.first), survey.pyramid(candidate.second)
    if first.uniform or second.uniform:
        return "no_match"
    proposals = _proposals(first, second, family, candidate)

    def verified(backward: Matrix, within: float) -> tuple[Fit | None, Evidence]:
        if (fit := start(first, second, backward, family, within)) is None:
            return None, NONE
        fit = refine(first, second, fit, family, _level_for(first, fit.overlap, _TIE_SIDE, _TIE_WIDTH))
        levels = (examine(first, second, fit, each) for each in levels_to_verify(first, fit.overlap))
        return fit, next((each for each in levels if each.significant), NONE)

    fit, evidence = verified(*best) if (best := next(proposals, None)) else (None, NONE)
    if fit is None or not evidence.significant or _is_in_place(fit.backward, first):
        return "no_match"
    has_rival = any(
        other is not None and its.correlation >= _RIVAL * evidence.correlation and gap(fit, other) > 2 * within
        for backward, within in proposals
        for other, its in [verified(backward, within)]
    )
    ties, motion = (
        ties_between(first, second, fit, _level_for(first, fit.overlap, _TIE_SIDE, _TIE_WIDTH)),
        Transform(fit.backward).inverse(),
    )
    support = evidence.support if len(ties.here) >= _FEWEST_TIES else "none"
    if code := gate.fault_of(gate.Claim(motion, second.size, evidence.score, support, has_rival), NO_HINTS):
        return code
    error = float(np.clip(fit.uncertainty, 0.05, 5))
    return Seam(Link(candidate.first, candidate.second, Motion(motion, error, evidence.score)), ties)


def _proposals(first: Pyramid, second: Pyramid, family: Family, candidate: Candidate) -> Iterator[tuple[Matrix, float]]:
    """The likeliest backward matrix and then its rivals, each with the pixels by which it may be off."""
    if family != "translation":
        points = [each.cached(keypoints, each.index_within(KEYPOINT_SIDE)) for each in (first, second)]
        if candidate.backward is not None:
            yield candidate.backward, candidate.radius / 4
        elif (matched := next(consistent_transforms(points[0], points[1], family), None)) is not None:
            yield matched, 3 * points[0].step
        return
    overlap = None if candidate.backward is None else overlap_of(first.size, second.size, candidate.backward)
    near = _peaks(first, second, _level_for(first, overlap, _SEARCH_SIDE, _SEARCH_WIDTH), candidate)
    yield from near
    if near and candidate.backward is not None and not candidate.trusted:
        anywhere = _peaks(first, second, first.index_within(_RIVAL_SIDE), Candidate(*candidate[:2]))
        yield from (each for each in anywhere if np.abs(each[0] - near[0][0]).max() > 2 * each[1])


def _level_for(tile: Pyramid, overlap: Overlap | None, side: int, width: int) -> int:
    """The level within `side` pixels, or a finer one if the overlap would not be `width` pixels wide on that."""
    narrowest = _NARROW * min(tile.size) if overlap is None else overlap.area / overlap.extent.max()
    return min(tile.index_within(side), max(int(np.log2(max(narrowest, 1) / width)), 0))


def _peaks(first: Pyramid, second: Pyramid, index: int, candidate: Candidate) -> list[tuple[Matrix, float]]:
    """The highest peak of the correlation within the candidate's radius, and the next if that is nearly as high."""
    index = min(index, len(second.levels) - 1)
    step, (ours, theirs) = first.levels[index].step, (each.cached(_contrast, index) for each in (first, second))
    boxes = [Box(0, 0, *each.shape[1::-1]) for each in (ours, theirs)]
    expected, radius, least = np.zeros(2), np.inf, LEAST_OVERLAP
    if candidate.backward is not None:
        expected, radius, least = candidate.backward[:2, 2] / step, candidate.radius / step + 1, 0.15
        (x, y), margin = expected.round().astype(int).tolist(), round(radius)
        moved = boxes[1].moved(-x, -y), boxes[0].moved(x, y)
        boxes = [
            Box(*np.add(other, [-margin, -margin, margin, margin]).tolist()).within(own.size)
            for own, other in zip(boxes, moved, strict=True)
        ]
    ours, theirs = (np.moveaxis(each[box.slices], 2, 0).copy() for each, box in zip((ours, theirs), boxes, strict=True))
    surface = correlate(theirs[0], theirs[1], ours[0], ours[1], least)
    # A place past the second box's own size has wrapped around, and stands for a negative shift.
    across, down = (
        (np.arange(length) + (length - own + other) // 2) % length - (length - own + other) // 2 + start - origin
        for length, own, other, start, origin in zip(
            surface.shape[::-1], boxes[1].size, boxes[0].size, boxes[1][:2], boxes[0][:2], strict=True
        )
    )
    surface[np.abs(down - expected[1]) > radius], surface[:, np.abs(across - expected[0]) > radius] = 0, 0
    still = SAME_PLACE * max(first.size) / step
    surface[np.ix_(np.abs(down) < still, np.abs(across) < still)] = 0
    # Chance correlations grow as the overlap shrinks, so a peak must stand out from those.
    areas = np.outer(
        *(
            (np.minimum(n, m - d) - np.maximum(0, -d)).clip(0)
            for n, m, d in zip(
                first.levels[index].plane.shape, second.levels[index].plane.shape, (down, across), strict=True
            )
        )
    )
    is_peak = (surface >= cv2.dilate(surface, np.ones((5, 5), np.uint8))) & (surface * np.sqrt(areas) > _CHANCE)
    rows, columns = np.nonzero(is_peak)
    order = np.argsort(-(heights := surface[rows, columns]), stable=True)[:2]
    return [
        (Transform.translation(across[columns[each]] * step, down[rows[each]] * step).matrix, step)
        for each in order
        if heights[each] >= _RIVAL * heights[order[0]]
    ]


def _contrast(pyramid: Pyramid, index: int) -> Plane:
    """A level with its contrast flattened, and where it is valid; (H, W, 2)."""
    level = pyramid.levels[index]
    return np.dstack(
        [flatten(level.plane, level.valid, 3), np.ones_like(level.plane) if level.valid is None else level.valid]
    )


def _is_in_place(backward: Matrix, tile: Pyramid) -> bool:
    return largest_move(Transform(backward), tile.size) < SAME_PLACE * max(tile.size)
