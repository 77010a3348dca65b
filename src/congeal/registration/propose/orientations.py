"""The correlation of edge directions, as a measure for the exhaustive search."""

import math
from collections.abc import Iterator

import cv2
import numpy as np

from congeal.geometry.arrays import Matrix
from congeal.image.filters import Plane
from congeal.image.orientation import orientations
from congeal.image.pyramid import Pyramid
from congeal.image.reduced import Reduced
from congeal.registration.problem import Pair
from congeal.registration.propose.exhaustive import Measure, peaks


def searched_by_directions(pair: Pair, size: int) -> Iterator[Matrix]:
    """Backward matrices at the distinct peaks, highest first."""
    moving_is_smaller = math.prod(pair.moving.size) < math.prod(pair.reference.size)
    measure = Measure(_directions, _directions, _rotated, _correlation)
    return peaks(pair, measure, template_moves=moving_is_smaller, size=size)


def _directions(pyramid: Pyramid, scale: float) -> Reduced:
    image = Reduced.of(pyramid, scale)
    return image._replace(planes=orientations(image.planes[0], image.valid))


def _rotated(fields: Plane, angle: float) -> Plane:
    """Doubled angles turn twice as far as the image does."""
    cosine, sine = math.cos(math.radians(2 * angle)), math.sin(math.radians(2 * angle))
    return np.array([cosine * fields[0] - sine * fields[1], sine * fields[0] + cosine * fields[1]])


def _correlation(scene: list[Plane], template: list[Plane]) -> Plane:
    product = cv2.mulSpectrums(scene[0], template[0], 0, conjB=True)
    cv2.add(product, cv2.mulSpectrums(scene[1], template[1], 0, conjB=True), product)
    return cv2.idft(product, flags=cv2.DFT_REAL_OUTPUT)
