"""Whether a pose shows a copy of the part.

A pose is accepted if most of the edges match. Half of them can match by chance in clutter, so a partly covered copy
must also resemble the part in its intensities and its contrast.
"""

import math
from typing import Literal, NamedTuple

import numpy as np

from congeal.geometry.arrays import Mask, Matrix
from congeal.geometry.units import Array
from congeal.registration.find.edges import Edges
from congeal.registration.find.fitting import PartFamily, agreement, least_support
from congeal.registration.find.scales import Scales
from congeal.registration.find.shape import Shape

Flaw = Literal["chance", "few_edges", "missing", "unfixed", "unlike", "merged"]
REASONS: dict[Flaw, str] = {
    "few_edges": "too few of its edges match",
    "missing": "a piece of its outline is missing",
    "unfixed": "the edges that match do not fix its position",
    "unlike": "its brightness or contrast differs",
    "merged": "it continues where the part has background",
}

MOST_BURIED = 1 / 3  # Of the outline.
LEAST_SHARE, CLEAR_SHARE = 0.5, 0.72  # Of a part's edges.

_LEAST_SUPPORT = 0.25
_MOST_ABSENT = 0.05  # Of the outline.
_CHANCE = 0.15  # The probability that clutter has an edge near a point, with the same direction.
LEAST_SCORE = (LEAST_SHARE + _CHANCE) / 2  # LEAST_SHARE on the middle level, and chance on the finest.
_FAINTEST = 2.0  # A near miss has at least the expected contrast divided by this.
_EDGE_SAMPLE = 3  # Pixels of edge that match or fail together.
# For a covered copy and a clear one: the least correlation of intensities, and the largest ratio of contrasts.
_COVERED, _CLEAR = (0.7, 1.6), (0.4, 6.0)


class _Sides(NamedTuple):
    """The intensities (C, N) on both sides of the outline, and their means (C, 1) where it matches."""

    matched: Array
    inside: Array
    outside: Array
    part: Array
    background: Array

    @classmethod
    def of(cls, edges: Edges, inward: Array, scene: Scales, poses: Matrix) -> "_Sides":
        matched, (dark, bright) = agreement(edges, scene, poses), edges.sides(scene, poses)
        sides = np.where(inward > 0, bright, dark), np.where(inward > 0, dark, bright)
        return cls(matched, *sides, *(_mean(each, edges.weights * (inward != 0) * matched) for each in sides))

    @property
    def contrast(self) -> Array:
        return np.abs(self.part - self.background)


class _Appearance(NamedTuple):
    """How the intensities beside the edges compare with those in the part's picture; each (C,)."""

    correlations: Array
    gains: Array  # The ratio of the contrasts.
    exposures: Array  # The ratio of the bright sides, which is the gain if only the exposure differs.


def flaws(shape: Shape, scene: Scales, poses: Matrix, matched: Array, family: PartFamily) -> list[Flaw | None]:
    """Why each pose shows no copy, or None. `matched` (C, N) says how well each point of the middle level matches."""
    share = matched @ shape.middle.weights
    failed: dict[Flaw, Mask] = {
        "chance": ~_significant(shape, scene, share),
        "few_edges": share < LEAST_SHARE,
        "missing": _absent(shape, scene, poses) > _MOST_ABSENT,
        "unfixed": least_support(shape.middle, matched, "translation" if shape.round else family) < _LEAST_SUPPORT,
    }
    plausible, appearance = ~np.logical_or.reduce([*failed.values()]), _appearance(shape, scene, poses, matched)
    clear = plausible & (share >= CLEAR_SHARE) & (appearance.correlations >= _CLEAR[0])
    clear &= appearance.gains * _CLEAR[1] > np.minimum(appearance.exposures, appearance.gains[clear].max(initial=0))
    expected = [appearance.exposures, np.median(appearance.gains[clear])] if clear.any() else [appearance.exposures]
    usual = [(appearance.gains * _COVERED[1] > each) & (appearance.gains < _COVERED[1] * each) for each in expected]
    failed["unlike"] = ~clear & ~((appearance.correlations >= _COVERED[0]) & np.logical_or.reduce(usual))
    # The grain of a table has edges in many places. They are much fainter than a part's, and no near miss.
    failed["chance"] |= ~clear & (appearance.gains * _FAINTEST < np.min(np.broadcast_arrays(*expected), axis=0))
    return [next((flaw for flaw, rows in failed.items() if rows[row]), None) for row in range(len(poses))]


def buried(edges: Edges, inward: Array, scene: Scales, poses: Matrix) -> Array:
    """How surely each point (C, N) of the outline has more of the part beside it, where the picture has background."""
    sides = _Sides.of(edges, inward, scene, poses)
    return (np.abs(sides.outside - sides.part) < sides.contrast / 3) * (1 - sides.matched) * (inward != 0)


def is_pinned(shape: Shape, scene: Scales, poses: Matrix) -> Mask:
    """Whether the outline that fixes each position is there. Otherwise a needle's tip matches along its shaft."""
    shown = 1 - buried(shape.fine, shape.fine_inward, scene, poses)
    return least_support(shape.fine, shown, "translation") >= _LEAST_SUPPORT


def _significant(shape: Shape, scene: Scales, share: Array) -> Mask:
    """Whether the matched share is unlikely to be chance, by Chernoff's bound and the number of poses tried."""
    edges, share = shape.middle, share.clip(1e-6, 1 - 1e-6)
    divergence = share * np.log(share / _CHANCE) + (1 - share) * np.log((1 - share) / (1 - _CHANCE))
    tried = scene.size[0] * scene.size[1] / edges.step**2 * (2 * math.pi * shape.radius / edges.step)
    return divergence * edges.length / _EDGE_SAMPLE > math.log(tried)


def _absent(shape: Shape, scene: Scales, poses: Matrix) -> Array:
    """The share (C,) of the outline that is missing: it has background on both sides, which a covered edge has not."""
    sides, weights = _Sides.of(shape.coarse, shape.inward, scene, poses), shape.coarse.weights * (shape.inward != 0)
    bare = np.abs([sides.inside, sides.outside] - sides.background).max(0) < sides.contrast / 3
    return (bare * (1 - sides.matched)) @ weights / (weights.sum() + 1e-9)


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
