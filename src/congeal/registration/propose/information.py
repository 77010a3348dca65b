"""Mutual information, as a measure for the exhaustive search, where one image shows only blobs."""

from collections.abc import Iterator
from functools import partial

import cv2
import numpy as np

from congeal.geometry.arrays import Matrix
from congeal.image.filters import Plane
from congeal.image.tones import band, sharpness, tone_basis
from congeal.registration.problem import Pair
from congeal.registration.propose.exhaustive import Measure, peaks

_SOFT = 0.5
_TONES = 8  # Each costs an FFT at every angle and zoom.


def moving_is_softer(pair: Pair) -> bool:
    return pair.moving.cached(sharpness) <= pair.reference.cached(sharpness)


def searched_by_information(pair: Pair) -> Iterator[Matrix]:
    """Backward matrices at the distinct peaks, highest first. There are none if both images are sharp."""
    if min(pair.reference.cached(sharpness), pair.moving.cached(sharpness)) < _SOFT:
        measure = Measure(band, partial(tone_basis, tones=_TONES), lambda planes, _: planes, _explained)
        yield from peaks(pair, measure, template_moves=moving_is_softer(pair))


def _explained(basis: list[Plane], soft: list[Plane]) -> Plane:
    total = np.zeros_like(soft[0])
    for each in basis:
        cv2.accumulateSquare(cv2.idft(cv2.mulSpectrums(each, soft[0], 0, conjB=True), flags=cv2.DFT_REAL_OUTPUT), total)
    return total
