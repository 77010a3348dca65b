"""Testing a template without labels: do held-out, randomly rotated views align to the pose that was found?

A score says how alike the images are, which differs from one collection to the next. This says whether the poses
follow the subject. Those that follow frames, bars or backgrounds change when an image is rotated under a round window.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from congeal.collection.features.gradients import GRADIENTS
from congeal.collection.features.limits import (
    AngleRange,
    PoseLimits,
    nearest_equivalent,
    nearest_similarity,
)
from congeal.collection.features.thumbnails import Thumbnails
from congeal.collection.template import calibration
from congeal.collection.template.congealing import Congealed
from congeal.collection.template.matching import average, average_of_others, centring
from congeal.collection.template.peaks import best_peak
from congeal.collection.template.search import RotatedMaps, search
from congeal.collection.template.view import FeatureView, Template
from congeal.geometry.arrays import Mask, Matrix
from congeal.geometry.units import Array, distance, invert, similarity

_VIEWS = 24
_STAGES = 3  # With slow features the views are tried in stages, until all so far have passed.
_IMAGES = 48  # For the templates.
_FOLDS = 3
_ZOOM, _SHIFT = 0.15, 0.15  # A view's largest logarithmic zoom, and its shift in units.
_SMALL_ROTATION = math.radians(20)  # Used with an angle limit, since the pose may be ambiguous without that limit.
_CLOSE, _ROUGH = 0.15, 0.3  # Of the subject's radius: rotations of about 12 and 24 degrees.
_EDGES_CLOSE = 0.1  # Refining starts at the pose itself, so it has to end closer.


@dataclass(frozen=True)
class Stability:
    """The shares of the test views that align to their image's pose, closely and roughly."""

    close: float
    rough: float


def stability(
    found: Congealed, thumbnails: Thumbnails, generator: np.random.Generator, *, pairwise: bool = False
) -> Stability:
    """Cross-validate the poses of the accepted images. Each view is aligned with a template without its image.

    With `pairwise`, the template is a single other image. Only copies of one rigid part pass that test.
    """
    accepted = np.flatnonzero(calibration.accepted(found))
    if len(accepted) < 2:
        return Stability(0.0, 0.0)
    accepted = generator.permutation(accepted)[:_IMAGES]
    thumbnails, poses = thumbnails[accepted], found.poses[accepted]
    shown, features = np.arange(_VIEWS) % len(accepted), found.coarse.view.features
    views, through = _random_views(thumbnails[shown], poses[shown], generator, colour=features.colour)
    confirmed = np.ones(_VIEWS, bool) if features is GRADIENTS else _edges_agree(found, thumbnails, poses)[shown]
    gaps = np.zeros(0)
    for part in np.array_split(np.arange(_VIEWS), 1 if features is GRADIENTS else _STAGES):
        again = _aligned_again(found, accepted, shown[part], views[part], pairwise=pairwise)
        gaps = np.r_[gaps, _gaps(found, poses[shown[part]], through[part] @ again)]
        close, rough = (gaps < _CLOSE) & confirmed[: len(gaps)], gaps < _ROUGH
        if close.all():  # A template that suits only half of the views would seldom get this far.
            break
    return Stability(float(close.mean()), float(rough.mean()))


def _aligned_again(found: Congealed, accepted: Array, shown: Array, views: Thumbnails, *, pairwise: bool) -> Matrix:
    """The poses of views of the `shown` ones of the accepted images, each against the other folds."""
    rotated, coarse = RotatedMaps.of(views, found.coarse.view.features), found.coarse_maps[accepted]
    folds, again = np.arange(len(accepted)) % _FOLDS, np.empty((len(shown), 3, 3))
    for fold in np.unique(folds[shown]):
        own, others = folds[shown] == fold, folds != fold
        others = others & (others.cumsum() == 1) if pairwise else others
        template = Template(found.coarse.view, average(coarse, others))
        peaks, heights = search(rotated[own], template.maps)
        # Gradients are cheap, and their fine template tells a part's poses apart. DINOv2's would add nothing.
        if rotated.features is GRADIENTS:
            template = Template(found.fine.view, average(found.fine_maps[accepted], others))
            again[own] = best_peak(template, views[own], peaks, heights).poses
        else:
            best = views.limits[own].nearest(peaks[:, 0])
            for _ in range(2):
                best = template.improve(rotated[own].at(best), best, views.limits[own])
            again[own] = best
    return again


def _random_views(
    thumbnails: Thumbnails, poses: Matrix, generator: np.random.Generator, *, colour: bool
) -> tuple[Thumbnails, Matrix]:
    """Each image at a random angle, zoom and shift under a round window, and the matrices that were applied."""
    limits, draws = thumbnails.limits.without_stretch(), generator.uniform(-1, 1, (len(poses), 4))
    through = similarity(
        draws[:, 0] * (math.pi if limits.angles is None else _SMALL_ROTATION),
        np.exp(_ZOOM * draws[:, 1]) if limits.zooms is None else 1.0,
        poses[:, :2, 2] / 2 + _SHIFT * draws[:, 2:],
    )
    angles = limits.angles and AngleRange(limits.angles.middle, limits.angles.most + _SMALL_ROTATION)
    return thumbnails.windowed(through, colour=colour).within(replace(limits, angles=angles)), through


def _gaps(found: Congealed, poses: Matrix, others: Matrix) -> Matrix:
    """The distances between poses, in units of the subject's radius. Symmetric poses count as equal."""
    subject = similarity(0.0, found.fine.view.reach) @ centring(found.fine.maps)
    left = invert(subject) @ invert(nearest_similarity(poses)) @ nearest_similarity(others) @ subject
    return distance(nearest_equivalent(left, calibration.symmetry_of(found)), np.eye(3))


def _edges_agree(found: Congealed, thumbnails: Thumbnails, poses: Matrix) -> Mask:
    """Which poses (N,) do not move when refined with gradient features, which the fit did not use."""
    view = FeatureView(GRADIENTS, GRADIENTS.coarse_side, found.fine.view.reach)
    others = average_of_others(view.extract(thumbnails, poses), np.ones(len(poses)))
    free, each = thumbnails.within(PoseLimits()), np.arange(len(poses))[:, None]
    refined = np.concatenate([Template(view, others[one]).refine(free[one], poses[one])[0] for one in each])
    return _gaps(found, poses, refined) < _EDGES_CLOSE
