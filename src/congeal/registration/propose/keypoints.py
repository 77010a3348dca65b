"""Proposals from RootSIFT on contrast-normalised images, as they are or with simulated tilts (ASIFT)."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from congeal.geometry.arrays import Matrix
from congeal.geometry.families import Family, project
from congeal.geometry.transform import Transform, corners
from congeal.geometry.warp import warp
from congeal.image.filters import Plane, flatten
from congeal.image.pyramid import Pyramid

_MOST_POINTS = 6000
_PIXELS_A_POINT = 80  # Denser points describe the same places again, and matching takes the square of their number.
_MOST_TILTED_POINTS = 500  # In each direction.
_ROWS_AT_ONCE = 256  # So that their similarities stay in the cache.
_DISTINCT = 0.85  # Lowe's ratio test: the distance to the nearest descriptor over that to the second nearest.
_TOLERANCE = 2.5  # Pixels of the level.
_FEWEST_MATCHES = 6
_MODELS = 2  # The best-supported transform may be that of something that moved; try the next as well.
_TILT = 2.2
_TILT_DIRECTIONS = 6


@dataclass(frozen=True)
class Keypoints:
    """Places (N, 2) at full resolution, unit descriptors (N, 128), and the size of the pixels they came from."""

    places: Matrix
    descriptors: Plane
    step: int


def keypoints(pyramid: Pyramid, index: int, inverted: bool = False) -> Keypoints:
    level = pyramid.levels[index]
    image = pyramid.cached(_contrast, index)
    most = min(max(image.size // _PIXELS_A_POINT, _MOST_POINTS // 4), _MOST_POINTS)
    places, descriptors = _sift(~image if inverted else image, most)
    return Keypoints(places * level.step, descriptors, level.step)


def tilted_keypoints(pyramid: Pyramid, index: int) -> Keypoints:
    """Keypoints of simulated oblique views of the image, in several directions (ASIFT)."""
    level, found = pyramid.levels[index], []
    image = pyramid.cached(_contrast, index)
    for angle in np.arange(_TILT_DIRECTIONS) * 180 / _TILT_DIRECTIONS:
        squeeze = Transform(np.diag([1 / _TILT, 1, 1])) @ Transform.similarity(angle)
        outline = squeeze.apply(corners(level.size))
        squeeze = Transform.translation(*-outline.min(0)) @ squeeze
        width, height = np.ceil(np.ptp(outline, axis=0)).astype(int)
        view = warp(image[..., None], squeeze, (width, height), "linear", 128)[0][..., 0]
        places, descriptors = _sift(view, _MOST_TILTED_POINTS)
        found.append((squeeze.inverse().apply(places) * level.step, descriptors))
    places, descriptors = (np.concatenate(parts) for parts in zip(*found, strict=True))
    return Keypoints(places, descriptors, level.step)


def consistent_transforms(reference: Keypoints, moving: Keypoints, family: Family, fewest: int = 0) -> Iterator[Matrix]:
    """Backward matrices that many matched keypoints agree on, best first. None unless the best has the `fewest`."""
    here, there = _matches(reference, moving)
    tolerance = _TOLERANCE * moving.step
    for _ in range(_MODELS):
        if len(here) < _FEWEST_MATCHES:
            return
        matrix = _robust_fit(here, there, family, tolerance)
        if matrix is None:
            return
        misses = np.linalg.norm(project(matrix, here) - there, axis=1)
        if np.count_nonzero(misses < tolerance) < fewest:
            return
        fewest = 0
        if len(np.unique(there[misses < tolerance] // tolerance, axis=0)) >= _FEWEST_MATCHES:
            yield matrix
        here, there = here[misses > 3 * tolerance], there[misses > 3 * tolerance]


def _contrast(pyramid: Pyramid, index: int) -> Plane:
    level = pyramid.levels[index]
    return (128 + 45 * flatten(level.plane, level.valid, 7)).clip(0, 255).astype(np.uint8)


def _sift(image: Plane, most: int) -> tuple[Matrix, Plane]:
    # The level is smooth already, so SIFT is asked for less blur than usual.
    sift = cv2.SIFT.create(most, 3, 0.03, 10, 1.2, True)
    points, descriptors = sift.detectAndCompute(image, None)
    if not points:
        return np.zeros((0, 2)), np.zeros((0, 128), np.float32)
    roots = np.sqrt(descriptors / (descriptors.sum(axis=1, keepdims=True) + np.float32(1e-6)))
    return np.asarray(cv2.KeyPoint.convert(points), np.float64), roots


def _matches(reference: Keypoints, moving: Keypoints) -> tuple[Matrix, Matrix]:
    """The positions of the mutual nearest neighbours that pass the ratio test."""
    if min(len(reference.places), len(moving.places)) < 2:
        return np.zeros((0, 2)), np.zeros((0, 2))
    found, column_best = [], np.zeros(len(reference.places), np.float32)
    for start in range(0, len(moving.places), _ROWS_AT_ONCE):
        similarity = moving.descriptors[start : start + _ROWS_AT_ONCE] @ reference.descriptors.T
        np.maximum(column_best, similarity.max(axis=0), out=column_best)
        entries = np.arange(len(similarity)), similarity.argmax(axis=1)
        first = similarity[entries]
        similarity[entries] = -1
        found.append((entries[1], first, similarity.max(axis=1)))
    nearest, best, second = (np.concatenate(parts) for parts in zip(*found, strict=True))
    kept = (best >= column_best[nearest]) & (1 - best < _DISTINCT**2 * (1 - second))
    return reference.places[nearest[kept]], moving.places[kept]


def _robust_fit(here: Matrix, there: Matrix, family: Family, tolerance: float) -> Matrix | None:
    """Fit a similarity by RANSAC. An affine map or a homography replaces it only if that has clearly more inliers."""
    fits = [cv2.estimateAffinePartial2D(here, there, ransacReprojThreshold=tolerance, maxIters=4000)]
    if family in ("affine", "homography"):
        fit = cv2.estimateAffine2D if family == "affine" else cv2.findHomography
        fits.append(fit(here, there, method=cv2.USAC_MAGSAC, ransacReprojThreshold=tolerance, maxIters=4000))
    found = [(np.vstack([matrix, [0, 0, 1]])[:3], int(kept.sum())) for matrix, kept in fits if matrix is not None]
    if len(found) == 2 and found[1][1] > found[0][1] + 3:
        matrix = found[1][0]
        return matrix * np.sign(np.linalg.det(matrix))  # Either sign is the same map; this one has depth > 0.
    return found[0][0] if found else None
