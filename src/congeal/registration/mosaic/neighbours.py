"""Which tiles may overlap, from one index of all their keypoints. Its time grows with N log N, and not N squared."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from congeal.geometry.arrays import Matrix
from congeal.geometry.families import Family
from congeal.image.filters import Plane, blur
from congeal.image.pyramid import Level
from congeal.parallel import ParallelMap, in_parallel
from congeal.progress import Progress
from congeal.registration.mosaic.survey import Survey
from congeal.registration.propose.keypoints import keypoints

KEYPOINT_SIDE, BLOB_SIDE = 1024, 512  # SIFT and the search for blobs run on the level within so many pixels.

_RADIUS, _FREQUENCIES = 7, 5  # A blob is described by the lowest of the cosine transform of its patch.
_BAND = 0.15  # Of a side. Any overlap includes some of this outer band of both tiles.
_MOST_POINTS = 1200  # Of a level.
_BIN = 8  # Pixels of the level. Matches that agree on a shift to within this vote together.
_FEWEST_VOTES, _FEWEST_FREE_VOTES, _MOST_PARTNERS = 3, 12, 6
_TREES, _CHECKS, _NEAREST = 2, 24, 4
_AT_ONCE = 2000


class Candidate(NamedTuple):
    """Two tiles to compare, and what is expected of the matrix from the first to the second."""

    first: int
    second: int
    backward: Matrix | None = None
    radius: float = 0.0  # Pixels by which it may be off.
    trusted: bool = False  # It follows from the layout, so a repeat of the pattern elsewhere is no rival.


def candidates_among(
    survey: Survey, members: Sequence[int], family: Family, progress: Progress, parallel_map: ParallelMap, *, fine: bool
) -> list[Candidate]:
    """The pairs of `members` that share the most keypoints, a few for each tile. `fine` finds narrower overlaps."""
    progress.begin("Looking for neighbours", len(members))
    found = []
    for each in parallel_map(partial(_described, survey, family, fine), members):
        found.append(each)
        progress.advance()
    places, descriptors = (np.concatenate(parts) for parts in zip(*found, strict=True))
    owners = np.repeat(members, [len(own) for own, _ in found])
    width = _BIN * max(max(survey.size) / BLOB_SIDE, 1)
    ours, theirs = _mutual_matches(descriptors, places, width)
    shifts, pairs = places[theirs] - places[ours], np.c_[owners[ours], owners[theirs]]
    useful = pairs[:, 0] != pairs[:, 1]
    if family == "translation":
        votes = _votes(pairs[useful], shifts[useful], width)
    else:
        counts = Counter(map(tuple, pairs[useful].tolist()))
        votes = [(count, Candidate(*pair)) for pair, count in counts.most_common() if count >= _FEWEST_FREE_VOTES]
    chosen, partners = {}, Counter[int]()
    for _, candidate in votes:
        if (pair := candidate[:2]) not in chosen and min(partners[end] for end in pair) < _MOST_PARTNERS:
            chosen[pair] = candidate
            partners.update(pair)
    return list(chosen.values())


def _described(survey: Survey, family: Family, fine: bool, index: int) -> tuple[Matrix, Plane]:
    """A tile's keypoints and their unit descriptors. Tiles that only shift need no invariance, and so no SIFT."""
    pyramid = survey.pyramid(index)
    if family != "translation":
        found = pyramid.cached(keypoints, pyramid.index_within(KEYPOINT_SIDE))
        some = np.random.default_rng(0).permutation(len(found.places))[: 2 * _MOST_POINTS]
        return found.places[some], found.descriptors[some]
    first = pyramid.index_within(BLOB_SIDE)
    if fine:
        return _blobs(pyramid.levels[max(first - 1, 0)], _BAND / 3)
    places, descriptors = zip(*(_blobs(level, _BAND) for level in pyramid.levels[first:][:2]), strict=True)
    return np.concatenate(places), np.concatenate(descriptors)


def _blobs(level: Level, band: float) -> tuple[Matrix, Plane]:
    """The extrema of a difference of Gaussians near a level's edges."""
    smooth = blur(level.plane, 1.0)
    response = np.abs(smooth - blur(smooth, 1.6)) * (1 if level.valid is None else level.valid > 0.99)
    is_peak = (response >= cv2.dilate(response, np.ones((7, 7), np.uint8))) & (response > 1e-6)
    is_peak[tuple(slice(round(band * n) + _RADIUS, -round(band * n) - _RADIUS) for n in is_peak.shape)] = False
    rows, columns = np.nonzero(is_peak[_RADIUS:-_RADIUS, _RADIUS:-_RADIUS])
    strongest = np.argsort(-response[rows + _RADIUS, columns + _RADIUS], stable=True)[:_MOST_POINTS]
    rows, columns, side = rows[strongest], columns[strongest], 2 * _RADIUS + 1
    orders = np.arange(_FREQUENCIES, dtype=np.float32)
    basis = np.cos(np.pi * orders[:, None] * (np.arange(side, dtype=np.float32) + 0.5) / side)
    spectra = basis @ sliding_window_view(level.plane, (side, side))[rows, columns] @ basis.T
    # A scene's amplitudes fall with their frequency, so this makes all count alike.
    whitened = (spectra * np.hypot(orders, orders[:, None])).reshape(-1, _FREQUENCIES**2)[:, 1:]
    unit = whitened / (np.linalg.norm(whitened, axis=1, keepdims=True) + 1e-12)
    return (np.c_[columns, rows] + float(_RADIUS)) * level.step, unit.astype(np.float32)


def _mutual_matches(descriptors: Plane, places: Matrix, width: float) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The pairs of indices, lower first, that are each other's nearest neighbour, by randomised k-d trees.

    Points within `width` of the same place are passed over, since dust and the sensor's pattern match there.
    """
    if len(own := np.arange(len(descriptors))) < _NEAREST:
        return own[:0], own[:0]
    cv2.setRNGSeed(0)
    index = cv2.flann.Index(descriptors, {"algorithm": 1, "trees": _TREES})
    parts = np.array_split(descriptors, len(own) // _AT_ONCE + 1)
    search = partial(index.knnSearch, knn=_NEAREST, params={"checks": _CHECKS})
    found = np.concatenate([indices for indices, _ in in_parallel(search, parts)]).T.astype(np.intp)
    nearest = own
    for each in found[::-1]:
        nearest = np.where(np.abs(places[each] - places).max(1) > width, each, nearest)
    mutual = (nearest[nearest] == own) & (own < nearest)
    return own[mutual], nearest[mutual]


def _votes(pairs: NDArray[np.intp], shifts: Matrix, width: float) -> list[tuple[int, Candidate]]:
    """The shifts that several matches agree on, most votes first. Four grids of bins are tried, to split no cluster."""
    found = []
    for offset in (0, 0), (0, 0.5), (0.5, 0), (0.5, 0.5):
        keys = np.c_[pairs, np.floor(shifts / width + offset).astype(np.intp)]
        bins, which, counts = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
        means = np.transpose([np.bincount(which.ravel(), each, len(bins)) / counts for each in shifts.T])
        for row in np.flatnonzero(counts >= _FEWEST_VOTES):
            backward = np.array([[1, 0, means[row, 0]], [0, 1, means[row, 1]], [0, 0, 1]])
            found.append((int(counts[row]), Candidate(int(bins[row, 0]), int(bins[row, 1]), backward, 2 * width)))
    return sorted(found, key=lambda each: -each[0])
