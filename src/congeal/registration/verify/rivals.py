"""Other transforms that may fit as well as an answer, and the test that decides between two."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from congeal.geometry.arrays import Matrix, Size
from congeal.geometry.families import Family
from congeal.geometry.transform import Transform
from congeal.image.filters import Plane
from congeal.image.pyramid import Pyramid, detail
from congeal.registration.cells import spread_out, structure
from congeal.registration.correlation import correlate, peaks
from congeal.registration.overlap import overlap_of
from congeal.registration.refine.matrix import Fit
from congeal.registration.verify.evidence import moving_patches, shared_cells

_WINDOW = 640  # Pixels of the level. Only a small overlap in a large image needs more than 256.
_NEAR = 5  # Pixels around the answer that belong to its own peak,
_NEAR_ANGLE = 10  # and degrees.
_CONTENDER = 0.7  # A peak with this share of the answer's correlation gets a comparison.
_LEAST_OVERLAP = 0.25
_ANGLES = 360
_MOST_CELLS = 2000
_TIE = 0.1  # A cell's two correlations may differ this much through resampling and a slight misfit.
_DECIDED = 4.0  # Standard errors.
_CLUSTERED = 0.7
_MATCHED = 0.6  # A correlation that a cell seldom reaches by chance,
_EXACT = 0.95  # and one that noise never reaches.


def repeats(reference: Pyramid, moving: Pyramid, fit: Fit, family: Family, index: int) -> list[Matrix]:
    """Backward matrices that correlate nearly as well as a fit, best first: a pattern's repeats or rotations."""
    level = reference.levels[index]
    other_index = moving.index_for(level.step * fit.overlap.zoom)
    size = np.minimum(level.size, _WINDOW)
    left, top = np.clip(fit.overlap.middle / level.step - size / 2, 0, level.size - size).astype(int)
    full_from_window = level.to_full @ Transform.translation(left, top).matrix
    ours = reference.cached(detail, index)[top : top + size[1], left : left + size[0]].copy()
    ours[:3] = ours[-3:] = ours[:, :3] = ours[:, -3:] = 0  # These pixels of `detail` come from padding.
    theirs: Plane = cv2.warpPerspective(
        moving.cached(detail, other_index),
        moving.levels[other_index].from_full @ fit.backward @ full_from_window,
        size.tolist(),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
    )
    shown = cv2.erode((theirs != 0).astype(np.float32), np.ones((7, 7), np.uint8), borderValue=(0,))
    theirs *= shown
    found = [*_shifts(ours, theirs, shown), *(() if family == "translation" else _rotations(ours * shown, theirs))]
    found.sort(key=lambda each: -each[0])
    return [fit.backward @ full_from_window @ motion.matrix @ np.linalg.inv(full_from_window) for _, motion in found]


def _shifts(ours: Plane, theirs: Plane, shown: Plane) -> Iterator[tuple[float, Transform]]:
    matches = np.abs(correlate(ours, (ours != 0).astype(np.float32), theirs, shown, _LEAST_OVERLAP))
    here = float(matches[0, 0]) + 1e-9
    for height, (x, y) in peaks(matches, _CONTENDER * here, _NEAR):
        yield height / here, Transform.translation(-x, -y)


def _rotations(ours: Plane, theirs: Plane) -> Iterator[tuple[float, Transform]]:
    """The rotation about the centre of the texture that correlates nearly as well as none, if there is one."""
    moments = cv2.moments(np.square(np.square(ours)))
    if not moments["m00"]:
        return
    middle, radius = (moments["m10"] / moments["m00"], moments["m01"] / moments["m00"]), max(ours.shape) // 2
    rings = [
        cv2.warpPolar(plane, (radius, _ANGLES), middle, radius, cv2.INTER_LINEAR | cv2.WARP_FILL_OUTLIERS)
        for plane in (ours, theirs)
    ]
    spectra = [np.fft.rfft(ring, axis=0) for ring in rings]
    matches = np.abs(np.fft.irfft((spectra[0] * spectra[1].conj()) @ np.arange(radius)))
    best = _NEAR_ANGLE + int(matches[_NEAR_ANGLE : 1 - _NEAR_ANGLE].argmax())
    if matches[best] > _CONTENDER * matches[0]:
        yield matches[best] / (matches[0] + 1e-9), Transform.similarity(-best * 360 / _ANGLES, center=middle)


@dataclass(frozen=True)
class Preference:
    """Which of two fits the cells prefer."""

    lead: float  # Of the first, in standard errors.
    first: Matrix  # The places (N, 2) that only the first fit matches,
    second: Matrix  # and only the second.
    both: int  # How many cells both match.

    @property
    def winner(self) -> int | None:
        """0 for the first, 1 for the second, and None for a tie."""
        return None if abs(self.lead) < _DECIDED else int(self.lead < 0)

    @property
    def separate(self) -> bool:
        """Whether each is the motion of its own part of the picture, and not another answer for the same part."""
        if min(len(self.first), len(self.second)) <= max(self.both, 3):
            return False
        # Chance matches are scattered among the other fit's cells. A real part's surround them, or form a cluster.
        fewer, more = sorted((self.first, self.second), key=len)
        if share_within(more, fewer) < 1 - _CLUSTERED:
            return True
        ours, theirs = fewer @ [1, 1j], more @ [1, 1j]
        to_own = np.partition(np.abs(ours[:, None] - ours), 2, axis=1)[:, 2]
        return bool(np.mean(to_own <= np.abs(ours[:, None] - theirs).min(axis=1)) > _CLUSTERED)


def share_within(around: Matrix, places: Matrix) -> float:
    """The share of `places` that lie in the convex hull of the points `around`."""
    hull = cv2.convexHull(around.astype(np.float32))
    return float(np.mean([cv2.pointPolygonTest(hull, place, False) >= 0 for place in places.tolist()]))


def preference(reference: Pyramid, moving: Pyramid, first: Fit, second: Fit, index: int) -> Preference:
    """Compare two fits cell by cell. Only cells that prefer one have a vote, so repeated structure does not count."""
    if first.overlap.area < 0.5 * first.overlap.share * reference.size[0] * reference.size[1]:
        # A crop's two places in a large reference share no cell there, so the crop's own cells are used.
        swapped = [_reversed(fit, moving.size, reference.size) for fit in (first, second)]
        if swapped[0] is not None and swapped[1] is not None:
            index = moving.index_for(reference.levels[index].step * first.overlap.zoom)
            reference, moving, first, second = moving, reference, swapped[0], swapped[1]
    cells, texture = shared_cells(reference, moving, first, index)
    cells = cells[spread_out(cells, texture, _MOST_CELLS)]
    other = moving.levels[moving.index_for(cells.level.step * second.overlap.zoom)]
    shown = cells.within(other, other.from_full @ second.backward @ cells.level.to_full)
    if not shown.any():
        return Preference(0.0, np.zeros((0, 2)), np.zeros((0, 2)), 0)
    patches = [cells.patches(reference.cached(detail, index))]
    patches += [moving_patches(moving, cells, fit) for fit in (first, second)]
    values = np.reshape(patches, (3, len(cells), -1))
    values -= values.mean(axis=2, keepdims=True)
    energies = np.vecdot(values, values)
    matches = np.abs(np.vecdot(values[0], values[1:])) / np.sqrt(energies[0] * energies[1:] + 1e-20)
    weights = structure(energies[0])
    matched = (matches > _MATCHED) & (weights > 0.25)
    only = matched & (matches[::-1] < matches - 2 * _TIE)
    # The second may overlap only a few cells, or only a part that has changed, and match there by chance.
    upheld = (matched[1] & ~only[0])[shown]
    outclassed = upheld.sum() * weights.sum() < matched[0].sum() * weights[shown].sum() / 2
    cells, weights = cells[shown], weights[shown]
    matches, matched, only = matches[:, shown], matched[:, shown], only[:, shown]

    gains = matches[0] - matches[1]
    gains -= np.median(gains).clip(-_TIE / 2, _TIE / 2)  # A shift by half a pixel smooths the noise in every cell.
    # Beside a strong edge all texture is faint. A cell that either fit matches exactly is not noise, so it counts.
    weights = np.maximum(weights, matches.max(0) > _EXACT)
    wins, losses = (weights * np.maximum(sign * gains - _TIE, 0) for sign in (1, -1))
    # Estimate the noise from the losing fit's votes.
    lead = (wins.sum() - losses.sum()) / np.sqrt(2 * min(wins @ wins, losses @ losses) + min(len(cells) / 400, 0.25))
    places, lead = cells.centres * cells.level.step, max(lead, _DECIDED) if outclassed else lead
    return Preference(float(lead), places[only[0]], places[only[1]], int((matched.all(0) & ~only.any(0)).sum()))


def _reversed(fit: Fit, reference: Size, moving: Size) -> Fit | None:
    backward = np.linalg.inv(fit.backward).astype(np.float64)
    overlap = overlap_of(reference, moving, backward)
    return None if overlap is None else Fit(backward, overlap, fit.index)
