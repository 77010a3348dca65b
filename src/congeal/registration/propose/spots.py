"""Proposals from the arrangement of spots, such as stars or beads, which all look alike to a keypoint descriptor."""

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.typing import NDArray

from congeal.geometry.arrays import Matrix
from congeal.image.filters import blur
from congeal.image.pyramid import Pyramid, detail

_MOST_SPOTS, _ANCHORS = 30, 12  # The brightest spots that are compared, and those of them that give hypotheses.
_STANDS_OUT = 8.0  # Times the background's spread.
_TOLERANCE = 2.5  # Pixels of the level.
_FEWEST_MATCHES = 5  # Two spots fix a similarity, and the others confirm it.
_MOST_ZOOM = 3.0


def spots(pyramid: Pyramid, index: int) -> NDArray[np.complex64]:
    """The places x + iy of a level's strongest bright or dark spots, strongest first, in that level's pixels."""
    plane = blur(pyramid.cached(detail, index), 1.0)
    plane = plane if plane.max() > -plane.min() else -plane
    least = _STANDS_OUT * 1.4826 * np.median(np.abs(plane[::3, ::3]))
    y, x = np.nonzero((plane > least) & (plane >= cv2.dilate(plane, np.ones((9, 9), np.uint8))))
    return (x + 1j * y)[np.argsort(-plane[y, x], stable=True)[:_MOST_SPOTS]].astype(np.complex64)


def matching_similarities(here: NDArray[np.complex64], there: NDArray[np.complex64]) -> Iterator[Matrix]:
    """The similarity that puts most spots from `here` on one from `there`, if enough do."""
    if min(len(here), len(there)) < _FEWEST_MATCHES:
        return
    first, second = here[np.array(np.triu_indices(min(len(here), _ANCHORS), 1))][..., None]
    onto_first, onto_second = there[np.array(np.nonzero(1 - np.eye(min(len(there), _ANCHORS))))]
    factors = (onto_second - onto_first) / (second - first)
    plausible = np.abs(np.log(np.abs(factors))) < np.log(_MOST_ZOOM)
    landed = (factors[..., None] * (here - first)[:, None] + onto_first[:, None])[plausible]
    found = np.zeros(len(landed), int)
    for spot in there:
        found += np.abs(landed - spot).min(1) < _TOLERANCE
    if found.max(initial=0) >= _FEWEST_MATCHES:
        distances = np.abs(landed[found.argmax(), :, None] - there)
        kept = distances.min(1) < _TOLERANCE
        design = np.c_[here[kept], np.ones(kept.sum())]
        factor, shift = np.linalg.lstsq(design, there[distances.argmin(1)[kept]])[0]
        yield np.array([[factor.real, -factor.imag, shift.real], [factor.imag, factor.real, shift.imag], [0, 0, 1]])
