"""From a part's patches to a map of scores, whose highest value is the part's score."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from congeal.geometry.arrays import Mask
from congeal.geometry.units import Array
from congeal.image.filters import blur
from congeal.inspection.defects.detectors import AnyPlace, Detector, SamePlace
from congeal.inspection.defects.view import Viewer
from congeal.parallel import in_parallel, worker_count

_BACKGROUND_WEIGHT = 0.5  # The weight of a background patch. Dust there then passes, and a foreign object does not.
_SMOOTHING = 0.8  # Patches.
_OVERALL = 0.5  # The share of a part's median distance that is subtracted as due to its finish or the light.
_FOLDS = 10
_FOLD_BYTES = 400 * 2**20


class PartFeatures(NamedTuple):
    """Parts' feature vectors (N, views, patches, D), and which of their patches (N, rows, columns) count."""

    patches: Array
    wanted: Mask


class Scorer:
    """The detectors that suit a viewer, fitted to some examples. It is thread-safe."""

    def __init__(self, examples: Array, viewer: Viewer) -> None:
        examples = examples.reshape(-1, *examples.shape[2:])
        # Without a pose, or on a round part, a detail may be anywhere.
        fixed = viewer.pose is not None and viewer.pose.groups[0].estimator.symmetry is None
        self._detectors: list[Detector] = [SamePlace(examples), *([] if fixed else [AnyPlace(examples)])]
        self._part = viewer.part

    def maps(self, patches: Array, wanted: Mask) -> Array:
        """A part's score map from each detector; (detectors, rows, columns)."""
        return np.array([_as_map(each.distances(patches), self._part, wanted) for each in self._detectors])


def _as_map(distances: Array, part: Mask, wanted: Mask) -> Array:
    distances, counted = distances.reshape(part.shape), part & wanted
    overall = np.median(distances[counted]) if counted.any() else 0
    smooth = blur(np.where(wanted, distances, overall) * np.where(part, 1, _BACKGROUND_WEIGHT), _SMOOTHING)
    return (np.maximum(smooth - _OVERALL * overall, 0) * wanted).astype(np.float32)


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
        scorer = Scorer(parts.patches[used & (folds != fold)], viewer)
        return [(i, scorer.maps(parts.patches[i, 0], parts.wanted[i])) for i in np.flatnonzero(folds == fold).tolist()]

    workers = min(worker_count(), max(_FOLD_BYTES // (2 * parts.patches.nbytes), 1))
    maps = dict(each for fold in in_parallel(in_fold, range(count), workers) for each in fold)
    return np.array([maps[index] for index in range(len(used))])


def combined(maps: Array, scales: Array) -> Array:
    """The detectors' maps (..., detectors, rows, columns) as one, each in units of its own scale."""
    return (maps / scales[:, None, None]).max(-3)
