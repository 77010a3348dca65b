"""A search over every shift, angle and zoom at a small size, for any measure that FFTs can compute."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import cv2
import numpy as np

from congeal.geometry.arrays import Matrix, Size
from congeal.geometry.transform import Transform, centre, corners
from congeal.image.filters import Plane
from congeal.image.pyramid import Pyramid
from congeal.image.reduced import Reduced
from congeal.registration.problem import Pair

SIDE = 80  # The smaller image is searched at the area of a square with this side.

_ANGLES = 72
_ZOOM_STEP, _MOST_ZOOM = 1.08, 1.5  # The latter is beyond equal pixels, and beyond equal sizes of the two images.
_LARGEST = 3.0  # Times that side: the largest size of either image.
_SAME = 0.08  # Of the longer side. Peaks that place the corners nearer than this to each other are one.


class Measure(NamedTuple):
    """How a template, which is rotated, is compared with a scene, which is zoomed."""

    template: Callable[[Pyramid, float], Reduced]
    scene: Callable[[Pyramid, float], Reduced]
    rotated: Callable[[Plane, float], Plane]  # What a rotation by so many degrees does to the template's values.
    scores: Callable[[list[Plane], list[Plane]], Plane]  # At every shift, from the scene's and the template's spectra.


def peaks(pair: Pair, measure: Measure, *, template_moves: bool, size: int = SIDE) -> Iterator[Matrix]:
    """Backward matrices at the distinct peaks, highest first. Either image may be the template."""
    own, other = (pair.moving, pair.reference) if template_moves else (pair.reference, pair.moving)
    smaller = min(own.size, other.size, key=math.prod)
    scale = min(size / math.sqrt(math.prod(smaller)), 2 * size / max(smaller))
    zooms = _zooms(pair, own.size, other.size, scale / size)
    if not zooms or max(own.size) * scale > _LARGEST * size:
        return
    template, scenes = measure.template(own, scale), [measure.scene(other, scale / zoom) for zoom in zooms]
    length = max(template.size)
    side = cv2.getOptimalDFTSize(max(*scenes[0].size, round(1.2 * length)) + length // 3)
    spectra, energy = [_spectra(each.planes, side) for each in scenes], np.square(template.planes).sum()
    # The smaller energy bounds what two images can share.
    norms = [math.sqrt(min(np.square(each.planes).sum(), energy) + 1e-12) for each in scenes]
    found = []
    for angle in _angles(pair):
        to_canvas = Transform.similarity(angle, 1, centre((side, side)) - (middle := centre(template.size)), middle)
        turned = np.array([cv2.warpAffine(each, to_canvas.matrix[:2], (side, side)) for each in template.planes])
        ours = _spectra(measure.rotated(turned, angle), side)
        for scene, theirs, norm in zip(scenes, spectra, norms, strict=True):
            _, height, _, place = cv2.minMaxLoc(measure.scores(theirs, ours))
            found.append((height / norm, place, to_canvas, scene))
    seen, outline = list[Matrix](), corners(own.size)
    for _, place, to_canvas, scene in sorted(found, key=lambda peak: -peak[0]):
        # Of the shifts that are equal modulo the side, take that which puts the template's middle nearest the scene's.
        middles = centre(scene.size) - centre((side, side))
        shift = (np.array(place) - middles + side / 2) % side - side / 2 + middles
        pose = scene.from_full.inverse() @ Transform.translation(*shift) @ to_canvas @ template.from_full
        landed = pose.apply(outline)
        if all(np.linalg.norm(landed - each, axis=1).mean() > _SAME * pose.zoom * max(own.size) for each in seen):
            seen.append(landed)
            yield (pose.inverse() if template_moves else pose).matrix


def _angles(pair: Pair) -> list[float]:
    most = 0 if pair.family == "translation" else 180 if pair.hints.max_angle is None else pair.hints.max_angle
    angles = (np.arange(_ANGLES) - _ANGLES // 2) * (360 / _ANGLES)
    return angles[np.abs(angles) <= most + 180 / _ANGLES].tolist()


def _zooms(pair: Pair, template: Size, scene: Size, relative_scale: float) -> list[float]:
    """How many of the scene's pixels one of the template's may span, in ascending order."""
    steps = [0]
    if pair.family not in ("translation", "rigid"):
        ratio = math.log(math.prod(scene) / math.prod(template), _ZOOM_STEP) / 2
        beyond = math.log(_MOST_ZOOM, _ZOOM_STEP)
        steps = list(range(round(min(ratio, 0) - beyond), round(max(ratio, 0) + beyond) + 1))
    return [_ZOOM_STEP**step for step in steps if max(scene) * relative_scale / _ZOOM_STEP**step <= _LARGEST]


def _spectra(planes: Plane, side: int) -> list[Plane]:
    return [cv2.dft(np.pad(each, [(0, side - length) for length in each.shape])) for each in planes]
