"""Scenes with several copies of a drawn part, in known poses."""

import numpy as np
from drawn import LANDMARKS, draw, hook, move, similarity

PART_POSE = similarity(shift=(54.5, 39.5))


def part_picture(shape=hook):
    return draw(np.random.default_rng(0), PART_POSE, (110, 80), shape)


def tray(things, size=(480, 360), seed=0):
    """Dark shapes on an unevenly lit ground. `things` are (shape, pose), and later ones lie on top."""
    rng, (y, x) = np.random.default_rng(seed), np.indices(size[::-1])
    reflectance = np.ones(x.shape)
    for shape, pose in things:
        inside = shape(*move(np.linalg.inv(pose), np.c_[x.ravel(), y.ravel()]).T).reshape(x.shape)
        reflectance += (rng.uniform(0.35, 0.5) - reflectance) * np.clip(0.5 - inside, 0, 1)
    light = 120 + 100 * x / size[0]
    return (light * reflectance + rng.normal(0, 2, x.shape)).clip(0, 255).astype(np.uint8)


def scattered(count, seed=0, zooms=(1, 1)):
    """Poses at any angle, on a loose grid of 4 by 3 that fills a tray."""
    rng = np.random.default_rng(seed)
    places = rng.permutation(np.argwhere(np.ones((4, 3))))[:count] * 118 + 62 + rng.uniform(-4, 4, (count, 2))
    return [similarity(rng.uniform(-180, 180), rng.uniform(*zooms), place) for place in places]


def misses(matrices, poses, part_pose=PART_POSE):
    """For each true pose, how far the nearest of the matrices puts a landmark from its place in the part."""
    wanted = move(part_pose, LANDMARKS)
    return np.array(
        [min(np.abs(move(np.asarray(each) @ pose, LANDMARKS) - wanted).max() for each in matrices) for pose in poses]
    )
