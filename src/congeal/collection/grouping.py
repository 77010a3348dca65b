"""Sorting a mixed sample into groups, and finding which images are mirrored."""

import numpy as np

from congeal.collection.estimator import minority
from congeal.collection.features.base import Features
from congeal.collection.features.thumbnails import Thumbnails
from congeal.collection.settings import FEWEST_IMAGES
from congeal.collection.template.matching import centring
from congeal.collection.template.search import RotatedMaps, search
from congeal.geometry.arrays import Mask
from congeal.geometry.units import Array, disc
from congeal.progress import Progress

_EXEMPLARS = 8  # For each group.
_STARTS, _ROUNDS = 16, 12
_OTHER_KIND = 0.75  # Two halves of one kind, be it faces or screws, reach about 0.9.


def exemplar_similarities(
    thumbnails: Thumbnails, features: Features, groups: int, progress: Progress, *, flips: bool
) -> Array:
    """How well each image, and with `flips` its mirror image, matches a few exemplars; (1 or 2, N, E).

    Each exemplar is the image least like those before it, so that every kind gets some.
    """
    count = len(thumbnails)
    progress.begin("Sorting the images", min(count, _EXEMPLARS * groups))
    shown = [*thumbnails.each, *(each.in_mirror() for each in thumbnails.each if flips)]
    rotated, upright = RotatedMaps.of(Thumbnails(shown), features), thumbnails.upright()[:1]
    columns, nearest = [], np.zeros(count)
    for _ in range(min(count, _EXEMPLARS * groups)):
        chosen = int(nearest.argmin())
        exemplar = rotated[chosen : chosen + 1]
        scores = search(rotated, exemplar.at(centring(exemplar.at(upright))[None]))[1][:, 0].reshape(-1, count)
        scores[:, chosen] = 0
        scores[:, chosen] = scores.max()  # Its match with itself would be an outlier.
        columns.append(scores)
        nearest = np.maximum(nearest, scores.max(0))
        nearest[chosen] = 2
        progress.advance()
    return np.stack(columns, axis=2)


def handedness(similarities: Array) -> Mask:
    """Which images (N,) to mirror so that all face as most do, from their `similarities` (2, N, E) to exemplars.

    An image matches the exemplars that face its way better than its mirror image does, so the differences have rank 1.
    """
    return minority(np.linalg.svd(similarities[0] - similarities[1], full_matrices=False).U[:, 0] < 0)


def k_means(points: Array, groups: int, generator: np.random.Generator) -> tuple[Array, Array]:
    """Each point's group (N,) by spherical k-means, numbered as they first appear, and the groups' centres."""
    points, outcomes = _normalised(points), []
    for _ in range(_STARTS):
        centres, labels = points[generator.integers(len(points), size=1)], np.zeros(0)
        while len(centres) < groups:
            apart = np.square((1 - (points @ centres.T).max(1).astype(float)).clip(min=1e-9))
            centres = np.vstack([centres, points[generator.choice(len(points), p=apart / apart.sum())]])
        for _ in range(_ROUNDS):
            if np.array_equal(labels, labels := (points @ centres.T).argmax(1)):
                break
            members = np.eye(groups, dtype=points.dtype)[labels]
            centres = _normalised(members.T @ points)
        outcomes.append(centres[members.argmax(0).argsort(stable=True)])
    centres = max(outcomes, key=lambda each: float((points @ each.T).max(1).sum()))
    return (points @ centres.T).argmax(1), centres


def kinds_among(maps: Array, generator: np.random.Generator) -> tuple[list[Array], float]:
    """Split aligned maps into kinds. Returns each kind's indices, largest first, and the closest kinds' similarity.

    Two sets are kinds when even the best match across them is clearly worse than the matches within each.
    The variations of one kind have no such gap between them.
    """
    points = _normalised((maps[:, :-1] * np.sqrt(disc(maps.shape[-1]))).reshape(len(maps), -1))
    waiting, kinds, closest = [np.arange(len(points))], [], 0.0
    while waiting:
        members = waiting.pop()
        own = points[members]
        if len(own) >= 2 * FEWEST_IMAGES:
            first, matches = k_means(own - own.mean(0), 2, generator)[0] == 0, own @ own.T
            np.fill_diagonal(matches, -1)
            if FEWEST_IMAGES <= first.sum() <= len(own) - FEWEST_IMAGES:
                across = max(float(np.median(matches[side][:, ~side].max(1))) for side in (first, ~first))
                within = min(float(np.median(np.sort(matches[side][:, side])[:, -2])) for side in (first, ~first))
                if across < _OTHER_KIND * within:
                    waiting, closest = [*waiting, members[~first], members[first]], max(closest, across / within)
                    continue
        kinds.append(members)
    return sorted(kinds, key=len, reverse=True), closest


def _normalised(points: Array) -> Array:
    return points / np.linalg.norm(points, axis=1, keepdims=True).clip(min=1e-12)
