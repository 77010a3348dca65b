"""An exhaustive search over shifts, angles and zooms, by the correlation of edge directions at a small size."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from congeal.geometry.arrays import Matrix, Size
from congeal.geometry.transform import Transform, centre, corners
from congeal.geometry.warp import resize
from congeal.image.filters import Plane
from congeal.image.orientation import orientations
from congeal.image.pyramid import Pyramid
from congeal.registration.problem import Pair

SIDE = 80  # The smaller image is searched for at the area of a square with this side.

_ANGLES = 72
_ZOOM_STEP, _MOST_ZOOM = 1.08, 1.5  # The latter is beyond equal pixels, and beyond equal sizes of the two images.
_LARGEST = 3.0  # Times `SIDE`: the largest size of the other image.
_SAME = 0.08  # Of the longer side. Peaks that place the corners nearer than this to each other are one.


class _Reduced(NamedTuple):
    fields: Plane  # (2, H, W)
    from_full: Transform


def searched(pair: Pair) -> Iterator[Matrix]:
    """Backward matrices at the distinct peaks, highest first."""
    swapped = math.prod(pair.moving.size) < math.prod(pair.reference.size)
    small, large = (pair.moving, pair.reference) if swapped else (pair.reference, pair.moving)
    scale = min(SIDE / math.sqrt(math.prod(small.size)), 2 * SIDE / max(small.size))
    template = _reduced(small, scale)
    scenes = [_reduced(large, scale / zoom) for zoom in _zooms(pair, small.size, large.size, scale)]
    if not scenes:
        return
    length = max(template.fields.shape)
    side = cv2.getOptimalDFTSize(max(*scenes[0].fields.shape, round(1.2 * length)) + length // 3)
    spectra, energies = (
        [_spectra(each.fields, side) for each in scenes],
        [np.square(each.fields).sum() for each in scenes],
    )
    peaks, own_energy = [], np.square(template.fields).sum()
    for angle in _angles(pair):
        to_canvas = Transform.similarity(angle, 1, centre((side, side)) - (middle := centre(_size(template))), middle)
        own = _spectra(_rotated(template.fields, to_canvas, angle, side), side)
        for scene, theirs, energy in zip(scenes, spectra, energies, strict=True):
            product = cv2.mulSpectrums(theirs[0], own[0], 0, conjB=True)
            cv2.add(product, cv2.mulSpectrums(theirs[1], own[1], 0, conjB=True), product)
            _, height, _, place = cv2.minMaxLoc(cv2.idft(product, flags=cv2.DFT_REAL_OUTPUT))
            peaks.append((height / math.sqrt(min(energy, own_energy) + 1e-12), place, to_canvas, scene))
    seen, outline = list[Matrix](), corners(small.size)
    for _, place, to_canvas, scene in sorted(peaks, key=lambda peak: -peak[0]):
        # Of the shifts that are equal modulo the side, take that which puts the template's middle nearest the scene's.
        middles = centre(_size(scene)) - centre((side, side))
        shift = (np.array(place) - middles + side / 2) % side - side / 2 + middles
        found = scene.from_full.inverse() @ Transform.translation(*shift) @ to_canvas @ template.from_full
        landed = found.apply(outline)
        if all(np.linalg.norm(landed - each, axis=1).mean() > _SAME * found.zoom * max(small.size) for each in seen):
            seen.append(landed)
            yield (found.inverse() if swapped else found).matrix


def _angles(pair: Pair) -> list[float]:
    most = 0 if pair.family == "translation" else 180 if pair.hints.max_angle is None else pair.hints.max_angle
    angles = (np.arange(_ANGLES) - _ANGLES // 2) * (360 / _ANGLES)
    return angles[np.abs(angles) <= most + 180 / _ANGLES].tolist()


def _zooms(pair: Pair, small: Size, large: Size, scale: float) -> list[float]:
    """How many of the larger image's pixels one of the smaller's may span, in ascending order."""
    steps = [0]
    if pair.family not in ("translation", "rigid"):
        beyond, ratio = (
            math.log(each, _ZOOM_STEP) for each in (_MOST_ZOOM, math.sqrt(math.prod(large) / math.prod(small)))
        )
        steps = list(range(-round(beyond), round(ratio + beyond) + 1))
    return [_ZOOM_STEP**step for step in steps if max(large) * scale / _ZOOM_STEP**step <= _LARGEST * SIDE]


def _reduced(pyramid: Pyramid, scale: float) -> _Reduced:
    level = pyramid.levels[pyramid.index_for(0.5 / scale)]
    width, height = (max(round(length * level.step * scale), 8) for length in level.size)
    plane, valid = (None if each is None else resize(each, (width, height)) for each in (level.plane, level.valid))
    assert plane is not None
    from_full = Transform.resizing(level.size, (width, height)) @ Transform(level.from_full)
    return _Reduced(orientations(plane, valid), from_full)


def _size(reduced: _Reduced) -> Size:
    return reduced.fields.shape[2], reduced.fields.shape[1]


def _rotated(fields: Plane, to_canvas: Transform, angle: float, side: int) -> Plane:
    """Doubled angles turn twice as far as the image does."""
    cosines, sines = (cv2.warpAffine(each, to_canvas.matrix[:2], (side, side)) for each in fields)
    cosine, sine = math.cos(math.radians(2 * angle)), math.sin(math.radians(2 * angle))
    return np.array([cosine * cosines - sine * sines, sine * cosines + cosine * sines])


def _spectra(fields: Plane, side: int) -> list[Plane]:
    return [cv2.dft(np.pad(each, [(0, side - length) for length in each.shape])) for each in fields]
