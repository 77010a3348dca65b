"""Drawn parts for inspection, good and faulty."""

import numpy as np
from drawn import clouds, draw, hook, move, parts, similarity, washer

HOLE = np.array([[12.0, 0]])  # On the hook's shaft.


def drilled(x, y):
    return np.maximum(hook(x, y), 3.5 - np.hypot(x - HOLE[0, 0], y))


def without_barb(x, y):
    return np.maximum(hook(x, y), np.minimum(y - 5, x - 10))


def chipped_washer(x, y):
    return np.maximum(washer(x, y), 7 - np.hypot(x - 35, y))


def hooks(count, seed=0, shape=hook):
    """At any angle; and their poses."""
    return parts(count, seed, shape=shape, zooms=(1, 1))


def boards(count, seed=0, missing=None, moved=0):
    """A textured board in a jig, with a row of three studs. One may be missing, or the middle one `moved` down."""
    rng, (y, x), images = np.random.default_rng(seed), np.indices((128, 128)), []
    for _ in range(count):
        image = 100 + clouds(5, sigma=2) / 3
        for index in {0, 1, 2} - {missing}:
            inside = np.hypot(x - 28 - 36 * index, y - 50 - moved * (index == 1)) - 9 + rng.normal(0, 0.1)
            image += (240 - image) * np.clip(0.5 - inside, 0, 1)
        images.append((image * rng.uniform(0.92, 1.0) + rng.normal(0, 2, x.shape)).astype(np.uint8))
    return images


def pebbles(count, seed=0, cracked=False):
    """Orange blobs, each of another shape and in another place; and their middles."""
    rng, (y, x), images = np.random.default_rng(seed), np.indices((128, 128)), []
    middles = rng.uniform(48, 80, (count, 2))
    for middle in middles:
        z = x - middle[0] + 1j * (y - middle[1])
        radius = 32 + sum(rng.normal(0, 3) * np.cos(k * np.angle(z) + rng.uniform(0, 7)) for k in (2, 3, 4))
        inside = np.clip(radius - abs(z), 0, 1) * (1 - cracked * (abs(z.imag - z.real / 2) < 2) * (abs(z) < 16))
        shade = 0.6 + clouds(rng.integers(2**32), sigma=2) / 640
        image = 30 + (inside * shade)[..., None] * [220, 140, 60] + rng.normal(0, 2, (128, 128, 1))
        images.append(image.clip(0, 255).astype(np.uint8))
    return images, middles


def empty(seed=0):
    """The hooks' ground alone."""
    return draw(np.random.default_rng(seed), similarity(shift=(900, 900)))


def holds(region, point):
    x0, y0, x1, y1 = region["box"] if isinstance(region, dict) else region.box
    return x0 <= point[0] < x1 and y0 <= point[1] < y1 and max(x1 - x0, y1 - y0) < 64


def hole_in(pose):
    return move(pose, HOLE)[0]
