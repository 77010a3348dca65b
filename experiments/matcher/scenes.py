"""Generated pairs that differ as sensors do, so that the matcher's weights owe nothing to anyone's data."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from congeal.geometry.transform import Transform, centre
from congeal.image.filters import Plane, blur, flatten
from congeal.image.learned import CONTRAST_SIGMA

SIDE = 96
_SCENE, _LABELS = 256, 256
_SIZE = (SIDE, SIDE)

Labels = NDArray[np.uint8]


def draw_scene(rng: Generator) -> tuple[Plane, Plane]:
    """One scene as two sensors show it."""
    labels, texture = _shapes(rng), _texture(rng)
    if rng.uniform() < 0.5:  # Coasts, clouds and tissues: the contours of a fractal.
        height = _texture(rng)
        bands = (np.floor(height * rng.uniform(0.5, 3)) * 37 + rng.integers(_LABELS)).astype(int) % _LABELS
        labels = np.where(height > rng.normal(0.3, 0.7), bands, labels).astype(np.uint8)
    if rng.uniform() < 0.15:  # A specimen on an empty background.
        labels = labels * (blur(_texture(rng), 6) > rng.normal(0, 0.3))
    levels, roughness = rng.uniform(size=_LABELS), rng.uniform(size=_LABELS) ** 2
    roughness[0] = 0
    return _rendered(labels, texture, levels, roughness, rng), _rendered(labels, texture, levels, roughness, rng)


def draw_views(scene: tuple[Plane, Plane], rng: Generator) -> tuple[Plane, Plane, Plane]:
    """Two views (1, SIDE, SIDE) that a search has nearly aligned, and the shift (2, h, w) left at each feature."""
    shift = centre((_SCENE,) * 2) - centre(_SIZE) + rng.uniform(-55, 55, 2)
    scene_from_reference = Transform.similarity(rng.uniform(-180, 180), rng.uniform(0.6, 1.5), shift, centre(_SIZE))
    motion = Transform.similarity(rng.normal(0, 1.5), rng.normal(1, 0.02), rng.uniform(-4, 4, 2), centre(_SIZE))
    places = 2.0 * np.indices((SIDE // 2,) * 2)[::-1].reshape(2, -1).T
    shifts = ((motion.apply(places) - places) / 2).T.reshape(2, SIDE // 2, SIDE // 2)
    reference = _photograph(scene[0], scene_from_reference, rng)
    moving = _photograph(scene[1], scene_from_reference @ motion.inverse(), rng)
    return reference[None], moving[None], shifts.astype(np.float32)


def _shapes(rng: Generator) -> Labels:
    """Overlapping ellipses, polygons, lines and rows of blocks, from large to small; a label for each."""
    labels = np.zeros((_SCENE, _SCENE), np.uint8)
    count = int(np.exp(rng.uniform(np.log(40), np.log(500))))
    radii = np.sort(np.minimum(rng.uniform(2, 7) / rng.uniform(0, 1, count) ** 0.75, 110))[::-1]
    kinds = rng.choice(4, count, p=rng.dirichlet([2, 2, 1, 0.4]))
    places, outlines = rng.uniform(0, _SCENE, (count, 2)), rng.normal(0, 0.8, (count, 4, 2))
    for radius, kind, place, outline, label in zip(
        radii, kinds, places, outlines, rng.integers(0, 256, count).tolist(), strict=True
    ):
        points = (place + radius * outline).astype(np.int32)
        if kind == 0:
            axes = radius, radius * min(1, 0.3 + abs(outline[0, 0]))
            cv2.ellipse(labels, (place.tolist(), [2 * axis for axis in axes], 200 * outline[0, 1]), (label,), -1)
        elif kind == 1:
            cv2.fillPoly(labels, [points], (label,))
        elif kind == 2:
            cv2.polylines(labels, [(place + 3 * radius * outline[:3]).astype(np.int32)], False, (label,), 1 + label % 3)
        else:
            for copy in range(2 + label % 5):
                middle = place + copy * 1.2 * radius * outline[0]
                box = cv2.boxPoints((middle.tolist(), (0.6 * radius, radius), 60 * outline[0, 1]))
                cv2.fillPoly(labels, [box.astype(np.int32)], (label,))
    bend = rng.uniform(0, 4) * cv2.resize(rng.standard_normal((20, 20, 2), np.float32), labels.shape)
    grid = np.indices(labels.shape, np.float32)[::-1].transpose(1, 2, 0)
    return cv2.remap(labels, grid + bend, None, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REFLECT)


def _texture(rng: Generator) -> Plane:
    """Noise at every scale, with a random slope of its spectrum."""
    texture, fall = rng.standard_normal((4, 4), np.float32), rng.uniform(0.6, 1.2)
    for octave in range(1, 6):
        texture = cv2.pyrUp(texture)
        texture += np.float32(fall**octave) * rng.standard_normal(texture.shape, np.float32)
    return cv2.pyrUp(texture / texture.std())


def _rendered(
    labels: Labels, texture: Plane, levels: NDArray[np.float64], roughness: NDArray[np.float64], rng: Generator
) -> Plane:
    """Regions with intensities of the sensor's own, some of their edges missing, and others added."""
    kept = rng.uniform(size=_LABELS) < rng.choice([0, rng.uniform(), 1], p=[0.5, 0.35, 0.15])
    levels = np.where(kept, levels, rng.uniform(size=_LABELS) ** rng.uniform(0.5, 3))
    if rng.uniform() < 0.3:
        levels = np.round(levels * rng.integers(1, 5))
    if rng.uniform() < 0.3:
        levels = np.where(rng.uniform(size=_LABELS) < rng.uniform(0.2, 0.7), levels[0], levels)
    image = _styled(cv2.normalize(levels[labels].astype(np.float32), None, 0, 1, cv2.NORM_MINMAX), rng)
    roughness = roughness if rng.uniform() < 0.6 else rng.permutation(roughness)
    signs, shared = np.where(rng.uniform(size=_LABELS) < rng.choice([0, 0.5]), -1, 1), rng.uniform() ** 2
    image = image + (rng.uniform(0, 0.35) * roughness * signs)[labels] * (
        shared * texture + (1 - shared) * _texture(rng)
    )
    if rng.uniform() < 0.4:
        image += (rng.uniform(0, 0.5) * roughness)[labels] * rng.standard_normal(image.shape, np.float32)
    if rng.uniform() < 0.5:
        image += (rng.uniform(-0.6, 0.6, _LABELS) * (rng.uniform(size=_LABELS) < rng.uniform(0, 0.5)))[_shapes(rng)]
    return (image * rng.choice([-1, 1])).astype(np.float32)


def _styled(image: Plane, rng: Generator) -> Plane:
    """As it is, as a line drawing, or as a shaded relief."""
    if (style := rng.uniform()) < 0.12:
        pen = cv2.getStructuringElement(rng.choice([cv2.MORPH_RECT, cv2.MORPH_CROSS]), (3, 3))
        return rng.uniform(0, 0.7) * image + (cv2.morphologyEx(image, cv2.MORPH_GRADIENT, pen) > 0.05)
    if style < 0.22:
        angle, soft = rng.uniform(0, 2 * np.pi), blur(image, rng.uniform(0.6, 2))
        slope = np.cos(angle) * cv2.Sobel(soft, -1, 1, 0) + np.sin(angle) * cv2.Sobel(soft, -1, 0, 1)
        return rng.uniform(0, 0.5) * image + slope
    return image


def _photograph(scene: Plane, scene_from_view: Transform, rng: Generator) -> Plane:
    """A view with speckle, blur, a curve of intensity and noise, and perhaps a part missing."""
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    image = cv2.warpAffine(scene, scene_from_view.matrix[:2], _SIZE, flags=flags, borderMode=cv2.BORDER_REFLECT)
    image = cv2.normalize(image, None, 0, 1, cv2.NORM_MINMAX)
    if rng.uniform() < 0.2:
        looks = rng.uniform(1, 8)
        image = (image + 0.05) * rng.gamma(looks, 1 / looks, image.shape).astype(np.float32)
    image = blur(image, rng.uniform(0.5, 4.5) if rng.uniform() < 0.25 else rng.uniform(0.3, 0.9))
    if (curve := rng.uniform()) < 0.15:  # False colour, as grey.
        image = np.cos(rng.uniform(1, 6) * image / (image.max() + 1e-6) + rng.uniform(0, 2 * np.pi))
    elif curve < 0.3:
        image = image.clip(*np.quantile(image, [rng.uniform(0, 0.45), rng.uniform(0.55, 1)]).tolist())
    noise = rng.uniform(0, 1.2 if rng.uniform() < 0.25 else 0.15) * float(image.std())
    weight = None
    if rng.uniform() < 0.1:
        weight = np.ones_like(image)
        np.rot90(weight, rng.integers(4))[: rng.integers(4, 32)] = 0
    # Every level of a pyramid is smoothed like this.
    return flatten(blur(image + noise * rng.standard_normal(image.shape, np.float32), 0.8), weight, CONTRAST_SIGMA)
