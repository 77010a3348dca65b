"""Two pictures of parallel tracks. Nothing fixes the shift along them, and a comparison does not need it."""

import math

import numpy as np

from congeal.geometry.arrays import Matrix
from congeal.geometry.error_map import ErrorMap
from congeal.geometry.transform import Transform, centre
from congeal.image.filters import Plane, blur
from congeal.registration.problem import Pair
from congeal.registration.verify.gate import Claim, judge
from congeal.verdict import Verdict

_SIDE = 1024
_PARALLEL = 0.8  # The least coherence of the gradients' directions.
_MATCH, _TIED = 0.9, 0.01  # Correlations of the profiles.
_MOST_SHIFT = 0.3  # Of the profile's length.


def across_stripes(pair: Pair) -> Verdict | None:
    """The smallest motion that aligns the stripes. None if the pictures show more than stripes, or other ones."""
    index = min(pair.reference.index_within(_SIDE), pair.moving.index_within(_SIDE))
    levels = pair.reference.levels[index], pair.moving.levels[index]
    (ours, theirs), step = (_normal(each.plane) for each in levels), levels[0].step
    if ours is None or theirs is None:
        return None
    theirs += math.pi * round((ours - theirs) / math.pi)
    first, second = _profile(levels[0].plane, ours), _profile(levels[1].plane, theirs)
    reach = int(_MOST_SHIFT * (length := min(len(first), len(second))))
    first, second = (each[(len(each) - length) // 2 :][:length] for each in (first, second))
    shifts = np.arange(-reach, reach + 1)
    matches = np.array(
        [
            _correlation(first[max(s, 0) : length + min(s, 0)], second[max(-s, 0) : length - max(s, 0)])
            for s in range(-reach, reach + 1)
        ]
    )
    peaks = (matches >= np.maximum(np.roll(matches, 1), np.roll(matches, -1))) & (matches >= matches.max() - _TIED)
    if matches[best := np.where(peaks, np.abs(shifts), np.inf).argmin()] < _MATCH:
        return None
    middle = centre(pair.reference.size) + step * shifts[best] * np.array([math.cos(ours), math.sin(ours)])
    rotation = Transform.similarity(math.degrees(ours - theirs))
    transform = Transform.translation(*middle) @ rotation @ Transform.translation(*-centre(pair.moving.size))
    unknown = ErrorMap.uniform(max(pair.reference.size) / 2)
    return judge(Claim(transform, pair.moving.size, float(matches[best]), errors=unknown), pair.hints).noting("stripes")


def _normal(plane: Plane) -> float | None:
    """The direction across the stripes, in radians."""
    down, across = np.gradient(blur(plane, 2.0))
    doubled = np.square(across + 1j * down)
    total = doubled.sum()
    return float(np.angle(total)) / 2 if abs(total) > _PARALLEL * np.abs(doubled).sum() else None


def _profile(plane: Plane, angle: float) -> Matrix:
    """The mean along the stripes, at each whole distance from the middle of the plane."""
    height, width = plane.shape
    y, x = np.arange(height)[:, None] - (height - 1) / 2, np.arange(width) - (width - 1) / 2
    distances = x * math.cos(angle) + y * math.sin(angle)
    bins = np.floor(distances + math.ceil(distances.max()) + 0.75).astype(int).ravel()
    counts = np.bincount(bins)
    return np.interp(
        np.arange(len(counts)),
        np.flatnonzero(counts),
        np.bincount(bins, plane.ravel())[counts > 0] / counts[counts > 0],
    )


def _correlation(first: Matrix, second: Matrix) -> float:
    first, second = first - first.mean(), second - second.mean()
    return float(first @ second / math.sqrt((first @ first) * (second @ second) + 1e-30))
