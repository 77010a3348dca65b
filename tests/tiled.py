"""Tiles of a scene that is a formula, so that their true places owe nothing to a warp."""

from functools import cache

import numpy as np

SIZE = 128, 112


@cache
def _waves(seed):
    rng = np.random.default_rng(seed)
    lengths, angles = np.exp(rng.uniform(np.log(0.03), np.log(1.1), 300)), rng.uniform(0, 2 * np.pi, 300)
    return lengths * np.array([np.cos(angles), np.sin(angles)]), rng.uniform(0, 2 * np.pi, 300)


def scene(points, seed=0):
    """Its brightness at points (..., 2), about 128."""
    frequencies, phases = _waves(seed)
    return 128 + 2.2 * np.cos(
        points.astype(np.float32) @ frequencies.astype(np.float32) + phases.astype(np.float32)
    ).sum(-1)


def pixels(size=SIZE):
    return np.indices(size[::-1])[::-1].transpose(1, 2, 0).astype(float)


def grid_places(columns, rows, seed=0, size=SIZE, overlap=36, jitter=2):
    """Row by row, with a jitter, on a stage that is rotated by a degree."""
    places = np.indices((rows, columns))[::-1].reshape(2, -1).T * (np.array(size) - overlap)
    return places @ [[1, 0.017], [-0.017, 1]] + np.random.default_rng(seed).uniform(-jitter, jitter, places.shape)


def tiles_at(places, seed=0, size=SIZE, lens=lambda points: points, light=1, noise=1):
    rng = np.random.default_rng(seed)
    clean = [scene(lens(pixels(size)) + place, seed) * light for place in places]
    return [(each + rng.normal(0, noise, each.shape)).clip(0, 255).round().astype(np.uint8) for each in clean]


def misses(shifts, places):
    """Of each tile, once the mosaic's own origin is taken out."""
    offsets = np.asarray(shifts) - places
    return np.linalg.norm(offsets - np.median(offsets, axis=0), axis=1)
