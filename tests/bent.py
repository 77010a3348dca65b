"""Bent views of a scene. The bend is a formula, so their truth owes nothing to a spline or a warp."""

import numpy as np
from drawn import move
from scenes import eight_bit, scene, spots, view

SIZE = 200, 160
POINTS = np.mgrid[30:171:10, 30:131:10].reshape(2, -1).T.astype(float)


def ripple(amplitude, seed=0, length=170.0):
    """From points (N, 2) to where two crossing waves move them."""
    rng = np.random.default_rng(seed)
    angles, phases = rng.uniform(0, np.pi) + np.array([0, 1.3]), rng.uniform(0, 2 * np.pi, 2)
    waves = 2 * np.pi / length * np.array([np.cos(angles), np.sin(angles)])
    return lambda points: points + amplitude * np.sin(points @ waves + phases)


def bent_view(light, bend, matrix=None, size=SIZE, noise=1.0, seed=0):
    """A picture, and the function that takes its points to the scene."""

    def to_scene(points):
        return move(np.eye(3) if matrix is None else matrix, bend(points))

    return view(lambda points: light(to_scene(points)), size=size, noise=noise, seed=seed), to_scene


def bent_pair(amplitude=3.0, seed=0, matrix=None):
    """The straight view, a bent one, and the function from the second to the first."""
    moving, truth = bent_view(light := scene(seed), ripple(amplitude, seed), matrix)
    return eight_bit(view(light, size=SIZE)), eight_bit(moving), truth


def breathing(count=12, amplitude=2.0, flashes=False, size=SIZE):
    """Frames that drift and bend to and fro about the straight view, and their functions to the scene."""
    tissue, wave, frames, truths = scene(3), ripple(amplitude, 1), [], []
    for time in range(count):
        cells, share = spots(time, 6, size[0], 5.0), np.cos(2 * np.pi * time / 6)

        def bend(points, time=time, share=share):
            return points + share * (wave(points) - points) + [0.4 * time, -0.3 * time]

        def light(points, cells=cells):
            return tissue(points) + 250 * flashes * cells(points)

        frame, truth = bent_view(light, bend, size=size, noise=6, seed=time)
        frames.append(frame)
        truths.append(truth)
    return frames, truths


def bent_copies(count, seed=0):
    """Copies of one patterned sheet, each shifted and bent in its own way, and their functions to the sheet."""
    pattern, rng = scene(4, finest=7, coarsest=60), np.random.default_rng(seed)
    shifts = [np.array([[1, 0, x], [0, 1, y], [0, 0, 1]]) for x, y in rng.uniform(-5, 5, (count, 2))]
    views = [bent_view(pattern, ripple(2, 100 * seed + i, 120), shifts[i], (128, 128)) for i in range(count)]
    return [eight_bit(image) for image, _ in views], [truth for _, truth in views]


def error(mapping, truth, points=POINTS):
    """The mean gap between where a result and the truth put some points."""
    return np.linalg.norm(mapping.apply(points) - truth(points), axis=1).mean()


def disagreement(mappings, truths, points):
    """How far the points of each image land from where the first image's same places do."""
    places = truths[0](points)
    common = mappings[0].apply(points)
    gaps = [truth(each.inverse().apply(common)) - places for each, truth in zip(mappings[1:], truths[1:], strict=True)]
    return np.linalg.norm(gaps, axis=2).mean()
