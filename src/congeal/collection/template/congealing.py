"""Congealing: find a sample's common pose, with no template to start from."""

import math
from dataclasses import dataclass

import numpy as np

from congeal.collection.features.base import Features
from congeal.collection.features.gradients import GRADIENTS
from congeal.collection.features.thumbnails import Thumbnails
from congeal.collection.template.matching import (
    average,
    average_of_others,
    centring,
    energy_of,
    match,
    match_with_others,
)
from congeal.collection.template.peaks import choose_peak
from congeal.collection.template.search import ANGLES, RotatedMaps, search
from congeal.collection.template.view import FeatureView, Template
from congeal.geometry.arrays import Mask, Matrix
from congeal.geometry.units import Array, angle_of, distance, similarity, unit_grid, zoom_of
from congeal.progress import Progress

_STARTS = 4  # A start from an unusual image ends badly. Each further start costs a few searches.
_TRIAL_IMAGES = 24  # Images on which the starts are compared.
_ROUNDS = 2
_SAME_PEAK = 0.2  # Units. A search finds a pose to about half of this.
_FOLDS = 3  # An image is searched against the other folds, or it would only find itself.
# An image that scores under this share of the median is not of the collection's kind.
OUTLIER = 0.6
_SUBJECT = 0.3  # The subject is where agreement rises this share of the way from the background's to the best.


@dataclass(frozen=True)
class Congealed:
    """A sample in its common pose. Each image is scored against a template that leaves it out."""

    poses: Matrix
    scores: Array
    margins: Array  # The share of its score by which each image's pose beat any other.
    coarse: Template
    fine: Template
    coarse_maps: Array  # Of each image, at its pose.
    fine_maps: Array
    outlier_share: float = OUTLIER  # Higher where another kind is known to be similar.

    @property
    def least_score(self) -> float:
        """What an image of the collection's kind scores at least."""
        return max(self.outlier_share * float(np.median(self.scores)), self.fine.view.features.chance)

    @property
    def members(self) -> Mask:
        """Which images are of the collection's kind."""
        return self.scores >= self.least_score


def congeal(
    thumbnails: Thumbnails, features: Features, generator: np.random.Generator, progress: Progress
) -> Congealed:
    """Alternate between searching against a template and rebuilding it, then between refining and rebuilding it."""
    progress.begin(f"Finding the common pose ({features.name})", features.rotations + _STARTS + 4)
    rotated = RotatedMaps.of(thumbnails, features, progress)
    poses, weights = _adjusted(rotated, search(rotated, _best_start(rotated, generator, progress))[0][:, 0])
    if features is not GRADIENTS and thumbnails.limits.angles is None:
        poses = _upright(rotated, poses, weights)
    poses, weights, peaks, heights = _searched_again(rotated, poses, weights, centre=False)
    progress.advance()

    view = FeatureView(features, features.fine_side, _subject_radius(average(rotated.at(poses), weights)))
    poses, maps, weights = refine_jointly(view, thumbnails, poses, weights, features.iterations)
    progress.advance()
    peaks[:, 0] = poses
    template, others = Template(view, average(maps, weights)), average_of_others(maps, weights)
    chosen, scores, margins = choose_peak(template, thumbnails, peaks, heights, match(maps, others), None, others)
    progress.advance()
    if features is GRADIENTS:
        poses, _, weights = refine_jointly(view, thumbnails, chosen, _weights(scores), iterations=1)
        maps = view.extract(thumbnails, poses)
    else:  # Each pass is slow, and the poses hardly move any more.
        poses, maps, weights = chosen, view.extract(thumbnails, chosen), _weights(scores)
    coarse = FeatureView(features, features.coarse_side)
    progress.advance()
    return Congealed(
        poses,
        match_with_others(maps, weights),
        margins,
        Template(coarse, average(rotated.at(poses), weights)),
        Template(view, average(maps, weights)),
        coarse.extract(thumbnails, poses),
        maps,
    )


def refine_jointly(
    view: FeatureView, thumbnails: Thumbnails, poses: Matrix, weights: Array, iterations: int
) -> tuple[Matrix, Array, Array]:
    """Refine every pose against the mean of all. Returns the poses, their approximate maps and their weights."""
    for _ in range(iterations):
        before, maps = poses, view.extract(thumbnails, poses)
        weights = _weights(match_with_others(maps, weights))
        poses = Template(view, average(maps, weights)).improve(maps, poses, thumbnails.limits)
        if view.converged(before, poses)[weights > 0.5].all():
            break
    return poses, view.features.moved(maps, view.change(before, poses)), weights


def _subject_radius(template: Array) -> float:
    """The radius of a coarse template's subject about the base's centre, with a margin."""
    energy = energy_of(template)
    background = np.median(energy)
    subject = energy >= background + _SUBJECT * (energy.max() - background)
    radii = np.linalg.norm(unit_grid(len(energy))[subject][:, :2], axis=1)
    return float(np.clip(1.25 * np.quantile(radii, 0.95), 0.3, 1.15))


def _best_start(rotated: RotatedMaps, generator: np.random.Generator, progress: Progress) -> Array:
    """Build a template from each of a few single images, and return the one that the trial images match best."""
    rotated = rotated[generator.permutation(len(rotated))[:_TRIAL_IMAGES]]
    zooms = rotated.limits.zooms
    outcomes: list[tuple[float, Array, Matrix]] = []
    for start in range(min(_STARTS, len(rotated))):
        one, first = rotated[start : start + 1], similarity([0.0], 1.0 if zooms is None else zooms[start])
        poses, weights = _adjusted(rotated, search(rotated, one.at(first @ centring(one.at(first))))[0][:, 0])
        poses, weights, _, _ = _searched_again(rotated, poses, weights, centre=True)
        maps = rotated.at(poses)
        repeated = any(_differ_by_one_rotation(poses, earlier) for _, _, earlier in outcomes)
        outcomes.append((float(match_with_others(maps, weights).mean()), average(maps, weights), poses))
        progress.advance()
        if repeated:  # Two starts do not go wrong in the same way.
            break
    return max(outcomes, key=lambda outcome: outcome[0])[1]


def _differ_by_one_rotation(poses: Matrix, others: Matrix) -> bool:
    rotation = np.angle(np.exp(1j * (angle_of(others) - angle_of(poses))).sum())
    return bool(distance(poses @ similarity(rotation), others).max() < _SAME_PEAK)


def _upright(rotated: RotatedMaps, poses: Matrix, weights: Array) -> Matrix:
    """Rotate the base to the angle at which the images agree best, since DINOv2 works best on upright subjects."""
    rotations = similarity(np.arange(ANGLES) * (2 * math.pi / ANGLES))
    return poses @ max(
        rotations, key=lambda rotation: match_with_others(rotated.at(poses @ rotation), weights) @ weights
    )


def _searched_again(
    rotated: RotatedMaps, poses: Matrix, weights: Array, *, centre: bool
) -> tuple[Matrix, Array, Matrix, Array]:
    """Poses, weights, peaks and heights, after searching until no image moves to another peak."""
    for _ in range(_ROUNDS):
        peaks, heights = _search_by_folds(rotated, poses, weights)
        unchanged = distance(peaks[:, 0], poses).max() < _SAME_PEAK
        poses, weights = _adjusted(rotated, poses if unchanged else peaks[:, 0], centre=centre)
        if unchanged:
            break
    return poses, weights, peaks, heights


def _search_by_folds(rotated: RotatedMaps, poses: Matrix, weights: Array) -> tuple[Matrix, Array]:
    """Search each fold against the mean of the others. Later folds use the new poses of earlier ones."""
    maps, found, every = rotated.at(poses), [], np.arange(len(rotated))
    for fold in np.array_split(every, min(_FOLDS, len(rotated))):
        found.append(search(rotated[fold], average(maps, weights * ~np.isin(every, fold))))
        maps[fold] = rotated[fold].at(found[-1][0][:, 0])
    peaks, heights = map(np.concatenate, zip(*found, strict=True))
    return peaks, heights


def _adjusted(rotated: RotatedMaps, poses: Matrix, *, centre: bool = True) -> tuple[Matrix, Array]:
    """Refine the search's discrete poses and weigh the images. With `centre`, move the base to their mean."""
    limits = rotated.limits.without_stretch()
    view, weights = FeatureView(rotated.features, rotated.features.coarse_side), np.ones(len(rotated))
    maps = rotated.at(poses := limits.nearest(poses))
    for _ in range(2):
        maps = rotated.at(poses := Template(view, average(maps, weights)).improve(maps, poses, limits))
        weights = _weights(match_with_others(maps, weights))
    if centre:
        poses = poses @ centring(average(maps, weights))
        if limits.angles is not None:  # The limit is on the rotation from the mean angle.
            poses = poses @ similarity(limits.angles.middle - np.angle(np.exp(1j * angle_of(poses)) @ weights))
        if limits.zooms is None:
            poses = poses @ similarity(0.0, np.exp(-np.average(np.log(zoom_of(poses)), weights=weights)))
    return poses, weights


def _weights(scores: Array) -> Array:
    """Full weight for a typical match, falling to almost none for an outlier."""
    share = scores / max(float(np.median(scores)), 1e-6)
    return ((share - OUTLIER) / (1 - OUTLIER)).clip(0.01, 1)
