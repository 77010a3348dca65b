"""Choosing an image's pose among the peaks of a search."""

import math
from typing import NamedTuple

import numpy as np

from congeal.collection.features.thumbnails import Thumbnails
from congeal.collection.template.view import Template
from congeal.geometry.arrays import Matrix
from congeal.geometry.units import Array, angle_of

_CANDIDATE = 0.85  # A peak with this share of the highest score is refined too.
_APART = 0.35  # Radians between poses that count as different answers.
_BATCH = 64


class Choice(NamedTuple):
    """For each image: its best pose, that pose's score, and the share of the score by which it beat any other."""

    poses: Matrix
    scores: Array
    margins: Array


def best_peak(
    template: Template, thumbnails: Thumbnails, peaks: Matrix, heights: Array, guess: tuple[Matrix, Array] | None = None
) -> Choice:
    """Refine the highest peaks of a search, and choose the best. A `guess` of poses and scores is a candidate too."""
    peaks[:, 0], scores = template.refine(thumbnails, thumbnails.limits.nearest(peaks[:, 0]))
    return choose_peak(template, thumbnails, peaks, heights, scores, guess)


def choose_peak(
    template: Template,
    thumbnails: Thumbnails,
    peaks: Matrix,
    heights: Array,
    first_scores: Array,
    guess: tuple[Matrix, Array] | None = None,
    scored_by: Array | None = None,
) -> Choice:
    """Choose among peaks of which the first is already refined. `scored_by` may give each image its own template."""
    peaks, shares = peaks.copy(), heights / heights[:, :1].clip(min=1e-6)
    scores = first_scores[:, None] * shares
    candidates = np.argwhere(shares[:, 1:] > _CANDIDATE)
    for start in range(0, len(candidates), _BATCH):
        rows, columns = (candidates[start : start + _BATCH] + np.array([0, 1])).T
        own = None if scored_by is None else scored_by[rows]
        peaks[rows, columns], scores[rows, columns] = template.refine(thumbnails[rows], peaks[rows, columns], own)
    if guess is not None:
        peaks, scores = np.hstack([peaks, guess[0][:, None]]), np.hstack([scores, guess[1][:, None]])
    poses, best = peaks[np.arange(len(peaks)), scores.argmax(1)], scores.max(1)
    different = np.cos(angle_of(peaks) - angle_of(poses)[:, None]) < math.cos(_APART)
    return Choice(poses, best, 1 - (scores * different).max(1) / best.clip(min=1e-6))
