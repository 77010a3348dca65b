"""Generated pairs for the matcher, so that its weights owe nothing to anyone's data."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from congeal.geometry.transform import Transform, centre, corners
from congeal.geometry.units import pixels_from_units
from congeal.image.filters import Plane, blur, flatten
from congeal.registration.propose.learned import CONTRAST_SIGMA, SIDE

_SCENE = 256
_SIZE = (SIDE, SIDE)


def draw_pairs(count: int, rng: Generator) -> tuple[Plane, Plane, Plane]:
    """References and moving images (N, 1, SIDE, SIDE), and the homographies from the first to the second."""
    references, movings, truths = [], [], []
    units = pixels_from_units(_SIZE)
    for index in range(count):
        if index % 2 == 0:  # A scene takes longer to draw than a pair.
            labels, textures = _shapes(rng), (_texture(rng), _texture(rng))
        first, second = _renderings(labels, textures, rng)
        scene_from_reference = Transform.similarity(
            rng.uniform(-180, 180), rng.uniform(0.9, 1.3), centre((_SCENE,) * 2) - centre(_SIZE), centre(_SIZE)
        )
        moving_from_reference = _motion(rng)
        references.append(_photograph(first, scene_from_reference, rng))
        movings.append(_photograph(second, scene_from_reference @ moving_from_reference.inverse(), rng))
        truth = (units.inverse() @ moving_from_reference @ units).matrix
        truths.append(truth.astype(np.float32))
    return np.stack(references)[:, None], np.stack(movings)[:, None], np.stack(truths)


def _shapes(rng: Generator) -> NDArray[np.uint8]:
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


def _renderings(labels: NDArray[np.uint8], textures: tuple[Plane, Plane], rng: Generator) -> tuple[Plane, Plane]:
    """One scene twice: alike, through another curve of intensity, or as another stain would show it."""

    def render(levels: NDArray[np.float64], texture: Plane) -> Plane:
        return blur(levels.astype(np.float32)[labels] + roughness[labels] * texture, 0.6)

    levels, roughness = rng.uniform(0, 1, 256), (rng.uniform(0, 0.35) * rng.uniform(0, 1, 256)).astype(np.float32)
    first = render(levels, textures[0])
    kind = rng.uniform()
    if kind < 0.5:
        second = np.clip(0.2 + 0.6 * first, 0.01, 1) ** np.float32(rng.uniform(0.5, 2))
    elif kind < 0.7:
        second = np.cos(np.float32(rng.uniform(1, 5)) * first + np.float32(rng.uniform(0, 6.3)))
    else:
        changed = rng.uniform(size=256) < rng.uniform(0.3, 1)
        second = render(np.where(changed, rng.uniform(0, 1, 256), levels), textures[rng.integers(2)])
    second = -second if rng.uniform() < 0.35 else second
    return (first, second) if rng.uniform() < 0.5 else (second, first)


def _motion(rng: Generator) -> Transform:
    reach = rng.uniform(0.3, 1)
    if rng.uniform() < 0.3:
        moved = corners(_SIZE) + rng.uniform(-32, 32, (4, 2)) * min(1, 1.3 * reach)
    else:
        turn = Transform.similarity(
            reach * rng.uniform(-28, 28),
            1.4 ** (reach * rng.uniform(-1, 1)),
            reach * rng.uniform(-28, 28, 2),
            centre(_SIZE),
        )
        moved = turn.apply(corners(_SIZE)) + rng.uniform(-6, 6, (4, 2))
    return Transform(cv2.getPerspectiveTransform(moved.astype(np.float32), corners(_SIZE).astype(np.float32)))


def _photograph(scene: Plane, scene_from_view: Transform, rng: Generator) -> Plane:
    """A view with blur, noise, perhaps something in front, and perhaps a part missing."""
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    image = cv2.warpPerspective(scene, scene_from_view.matrix, _SIZE, flags=flags, borderMode=cv2.BORDER_REFLECT)
    if rng.uniform() < 0.15:
        (x, y), (width, height) = rng.integers(0, SIDE // 2, 2), rng.integers(16, SIDE // 2, 2)
        image[y : y + height, x : x + width] = scene[:height, :width]
    if rng.uniform() < 0.35:
        image = blur(image, rng.uniform(0.5, 2.8))
    noise = rng.uniform(0, 0.9) if rng.uniform() < 0.35 else rng.uniform(0, 0.1)
    image = image + np.float32(noise * image.std()) * rng.standard_normal(image.shape, np.float32)
    weight = None
    if rng.uniform() < 0.2:
        weight = np.ones_like(image)
        np.rot90(weight, rng.integers(4))[: rng.integers(8, 44)] = 0
    return flatten(image, weight, CONTRAST_SIGMA)
