"""Whether a pose shows a copy of the part.

A pose is accepted if most of the edges match. Half of them can match by chance in clutter, so a partly covered copy
must also resemble the part in its intensities and its contrast.
"""

import math
from typing import NamedTuple

import numpy as np

from congeal.geometry.arrays import Mask, Matrix
from congeal.geometry.units import Array
from congeal.registration.find.fitting import PartFamily, agreement, least_support
from congeal.registration.find.scales import Scales
from congeal.registration.find.shape import Shape

LEAST_SHARE, _CLEAR_SHARE = 0.5, 0.72  # Of a part's edges.

_LEAST_SUPPORT = 0.25
_MOST_ABSENT = 0.05  # Of the outline.
_CHANCE = 0.15  # The probability that clutter has an edge near a point, with the same direction.
LEAST_SCORE = (LEAST_SHARE + _CHANCE) / 2  # LEAST_SHARE on the middle level, and chance on the finest.
_EDGE_SAMPLE = 3  # Pixels of edge that match or fail together.
# For a covered copy and a clear one: the least correlation of intensities, and the largest ratio of contrasts.
_COVERED, _CLEAR = (0.7, 1.6), (0.4, 6.0)


class _Appearance(NamedTuple):
    """How the intensities beside the edges compare with those in the part's picture; each (C,)."""

    correlations: Array
    gains: Array  # The ratio of the contrasts.
    exposures: Array  # The ratio of the bright sides, which is the gain if only the exposure differs.


def verified(shape: Shape, scene: Scales, poses: Matrix, matched: Array, family: PartFamily) -> Mask:
    """Which poses (C,) show a copy. `matched` (C, N) says how well each point of the middle level matches."""
    share = matched @ shape.middle.weights
    plausible = (
        (share >= LEAST_SHARE) & _significant(shape, scene, share) & (_absent(shape, scene, poses) <= _MOST_ABSENT)
    )
    plausible &= least_support(shape.middle, matched, family) >= _LEAST_SUPPORT
    appearance = _appearance(shape, scene, poses, matched)
    clear = plausible & (share >= _CLEAR_SHARE) & (appearance.correlations >= _CLEAR[0])
    clear &= appearance.gains * _CLEAR[1] > np.minimum(appearance.exposures, appearance.gains[clear].max(initial=0))
    expected = [appearance.exposures, np.median(appearance.gains[clear])] if clear.any() else [appearance.exposures]
    usual = [(appearance.gains * _COVERED[1] > each) & (appearance.gains < _COVERED[1] * each) for each in expected]
    return clear | (plausible & (appearance.correlations >= _COVERED[0]) & np.logical_or.reduce(usual))


def _significant(shape: Shape, scene: Scales, share: Array) -> Mask:
    """Whether the matched share is unlikely to be chance, by Chernoff's bound and the number of poses tried."""
    edges, share = shape.middle, share.clip(1e-6, 1 - 1e-6)
    divergence = share * np.log(share / _CHANCE) + (1 - share) * np.log((1 - share) / (1 - _CHANCE))
    tried = scene.size[0] * scene.size[1] / edges.step**2 * (2 * math.pi * shape.radius / edges.step)
    return divergence * edges.length / _EDGE_SAMPLE > math.log(tried)


def _absent(shape: Shape, scene: Scales, poses: Matrix) -> Array:
    """The share (C,) of the outline that is missing: it has background on both sides, which a covered edge has not."""
    edges, inward = shape.coarse, shape.inward
    weights, matched = edges.weights * (inward != 0), agreement(edges, scene, poses)
    dark, bright = edges.sides(scene, poses)
    inside, outside = np.where(inward > 0, bright, dark), np.where(inward > 0, dark, bright)
    part, background = (_mean(each, weights * matched) for each in (inside, outside))
    bare = np.maximum(np.abs(inside - background), np.abs(outside - background)) < np.abs(part - background) / 3
    return (bare * (1 - matched)) @ weights / (weights.sum() + 1e-9)


def _appearance(shape: Shape, scene: Scales, poses: Matrix, matched: Array) -> _Appearance:
    sides = shape.middle.sides(scene, poses)
    ours, theirs = np.broadcast_arrays(np.hstack(list(sides)), shape.sides.ravel())
    known, weights = np.isfinite(ours + theirs), matched * shape.middle.weights
    ours, theirs = (np.where(known, each - _mean(each, known), 0) for each in (ours, theirs))
    correlation = np.vecdot(ours, theirs) / np.sqrt(np.vecdot(ours, ours) * np.vecdot(theirs, theirs) + 1e-30)
    (dark, bright), (own_dark, own_bright) = _mean(sides, weights), _mean(shape.sides[:, None], weights)
    gains, exposures = ((bright - dark) / (own_bright - own_dark + 1e-30))[:, 0], (bright / (own_bright + 1e-30))[:, 0]
    return _Appearance(correlation, gains, exposures)


def _mean(values: Array, weights: Array) -> Array:
    """The weighted mean along the last axis, which is kept. Values outside the scene (NaN) are ignored."""
    weights = weights * np.isfinite(values)
    return (np.vecdot(weights, np.nan_to_num(values)) / (weights.sum(-1) + 1e-9))[..., None]
