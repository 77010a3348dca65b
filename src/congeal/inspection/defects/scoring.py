"""From a part's patches to a map of scores, whose highest value is the part's score."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from congeal.geometry.arrays import Mask
from congeal.geometry.units import Array
from congeal.image.filters import blur
from congeal.inspection.defects.detectors import AnyPlace, Detector, SamePlace
from congeal.inspection.defects.outline import Notches
from congeal.inspection.defects.shades import ShadeByRank, ShadeInPlace
from congeal.inspection.defects.view import Viewer
from congeal.parallel import in_parallel, worker_count

_BACKGROUND_WEIGHT = 0.5  # The weight of a background patch. Dust there then passes, and a foreign object does not.
_SMOOTHING = 0.8  # Patches.
_OVERALL = 0.5  # The share of a part's median distance that is subtracted as due to its finish or the light.
_FOLDS = 10
_FOLD_BYTES = 400 * 2**20


class _OfPatches(NamedTuple):
    detector: type[Detector]
    share: float  # Of the median distance, that is subtracted. A fault that covers most of a part raises that too.
    power: int = 1  # Without that subtraction, squares vary about as much as the other maps do.


_OF_PATCHES = {
    "same_place": _OfPatches(SamePlace, _OVERALL),
    "any_place": _OfPatches(AnyPlace, _OVERALL),  # In models of formats 5 and 6.
    "any_area": _OfPatches(AnyPlace, 0.0, 2),
}
_OF_SHADES: dict[str, type[Detector]] = {"shade_in_place": ShadeInPlace, "shade_by_rank": ShadeByRank}
# Less than this never fails a part: in standard deviations of a shade, and in patches of a notch's depth.
LEAST_SCALES = {"shade_in_place": 4.5, "shade_by_rank": 2.5, "notches": 1.5}


class PartFeatures(NamedTuple):
    """Of N parts."""

    patches: Array  # (N, views, patches, D)
    shades: Array  # (N, rows, columns, 4)
    wanted: Mask  # (N, rows, columns): the patches that count.


def detectors_for(viewer: Viewer) -> list[str]:
    """Without a pose, or on a round part, a detail may be anywhere."""
    fixed = viewer.pose is not None and viewer.pose.groups[0].estimator.symmetry is None
    return ["same_place", *["any_area"] * (not fixed), *_OF_SHADES, *["notches"] * (viewer.pose is None)]


class Scorer:
    """The named detectors, fitted to some examples. It is thread-safe."""

    def __init__(self, names: Sequence[str], patches: Array, shades: Array, part: Mask) -> None:
        patches, self._part = patches.reshape(-1, *patches.shape[2:]), part
        self._of_patches = [(each.detector(patches), each) for each in filter(None, map(_OF_PATCHES.get, names))]
        self._of_shades = [_OF_SHADES[name](shades) for name in names if name in _OF_SHADES]
        self._notches = Notches(patches.reshape(len(patches), *part.shape, -1)) if "notches" in names else None

    def maps(self, patches: Array, shades: Array, wanted: Mask) -> Array:
        """A part's score map from each detector; (detectors, rows, columns)."""
        maps = [
            _as_map(each.distances(patches), self._part, wanted, kind.share) ** kind.power
            for each, kind in self._of_patches
        ]
        # A distance under one standard deviation means nothing, and its logarithm would widen the scores' spread.
        distances = (np.hypot(each.distances(shades) * wanted, 1) for each in self._of_shades)
        maps += [_smoothed(each, self._part) * wanted for each in distances]
        if self._notches is not None:
            maps.append(np.hypot(self._notches.depths(patches.reshape(*wanted.shape, -1)), 0.5) * wanted)
        return np.array(maps, np.float32)


def _smoothed(distances: Array, part: Mask) -> Array:
    return blur(distances * np.where(part, 1, _BACKGROUND_WEIGHT), _SMOOTHING)


def _as_map(distances: Array, part: Mask, wanted: Mask, share: float = _OVERALL) -> Array:
    distances, counted = distances.reshape(part.shape), part & wanted
    overall = np.median(distances[counted]) if counted.any() else 0
    smooth = _smoothed(np.where(wanted, distances, overall), part)
    return (np.maximum(smooth - share * overall, 0) * wanted).astype(np.float32)


def scores_from_median(parts: PartFeatures, viewer: Viewer) -> Array:
    """Each part's score (N,), from the Euclidean distance of each patch to the median patch at its position."""
    median = np.median(parts.patches[:, 0].astype(np.float32), axis=0, overwrite_input=True)
    distances = (np.linalg.norm(each - median, axis=1) for each in parts.patches[:, 0])
    return np.array([_as_map(each, viewer.part, own).max() for each, own in zip(distances, parts.wanted, strict=True)])


def held_out_maps(parts: PartFeatures, used: Mask, viewer: Viewer) -> Array:
    """Each part's maps (N, detectors, rows, columns), against the `used` ones of the other folds."""
    count = min(_FOLDS, int(used.sum()))
    folds = np.where(used, used.cumsum(), (~used).cumsum()) % count

    def in_fold(fold: int) -> list[tuple[int, Array]]:
        others, own = used & (folds != fold), np.flatnonzero(folds == fold).tolist()
        scorer = Scorer(detectors_for(viewer), parts.patches[others], parts.shades[others], viewer.part)
        return [(i, scorer.maps(parts.patches[i, 0], parts.shades[i], parts.wanted[i])) for i in own]

    workers = min(worker_count(), max(_FOLD_BYTES // (2 * parts.patches.nbytes), 1))
    maps = dict(each for fold in in_parallel(in_fold, range(count), workers) for each in fold)
    return np.array([maps[index] for index in range(len(used))])


def combined(maps: Array, scales: Array) -> Array:
    """The detectors' maps (..., detectors, rows, columns) as one, each in units of its own scale."""
    return (maps / scales[:, None, None]).max(-3)
