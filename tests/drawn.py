"""Test images with known poses. They are evaluated from formulas, so their truth owes nothing to a warp."""

import json

import numpy as np
from click.testing import CliRunner
from PIL import Image
from scipy import ndimage

from congeal.cli import app

LANDMARKS = np.array([[-30.0, 0], [36, 0], [30, 18]])


def similarity(degrees=0.0, zoom=1.0, shift=(0, 0)):
    turn = zoom * np.exp(1j * np.radians(degrees))
    return np.array([[turn.real, -turn.imag, shift[0]], [turn.imag, turn.real, shift[1]], [0, 0, 1]])


def move(matrix, points):
    moved = np.c_[points, np.ones(len(points))] @ np.asarray(matrix).T
    return moved[:, :2] / moved[:, 2:]


def hook(x, y):
    """Signed distance to a ring with a shaft and one barb: it has no symmetry."""
    ring = abs(np.hypot(x + 26, y) - 12) - 5
    shaft = np.maximum(abs(x - 11) - 27, abs(y) - 5)
    barb = np.maximum(abs(x - 32) - 6, abs(y - 11) - 11)
    return np.minimum.reduce([ring, shaft, barb])


def tee(x, y):
    return np.minimum(np.maximum(abs(x) - 34, abs(y + 22) - 7), np.maximum(abs(x - 6) - 7, abs(y - 6) - 30))


def nut(x, y):
    sides = [x * np.cos(angle) + y * np.sin(angle) for angle in np.arange(6) * np.pi / 3]
    return np.maximum(np.maximum.reduce(sides) - 32, 15 - np.hypot(x, y))


def washer(x, y):
    return abs(np.hypot(x, y) - 26) - 9


def draw(rng, pose, size=(128, 128), shape=hook):
    """A grey uint8 picture of a shape that `pose` puts into its pixels."""
    y, x = np.indices(size[::-1])
    inside = shape(*move(np.linalg.inv(pose), np.c_[x.ravel(), y.ravel()]).T).reshape(x.shape)
    light = 190 + rng.uniform(-0.2, 0.2) * x - rng.uniform(80, 130) * np.clip(0.5 - inside, 0, 1)
    return (light + rng.normal(0, 2, x.shape)).clip(0, 255).astype(np.uint8)


def parts(count, seed=0, size=(128, 128), shape=hook, angles=(-180, 180), zooms=(0.9, 1.1)):
    """Pictures and their poses."""
    rng = np.random.default_rng(seed)
    middle = (np.array(size) - 1) / 2
    poses = [
        similarity(rng.uniform(*angles), rng.uniform(*zooms), middle + rng.uniform(-8, 8, 2)) for _ in range(count)
    ]
    return [draw(rng, pose, size, shape) for pose in poses], poses


def clouds(seed, size=(128, 128), sigma=3):
    """Smooth noise, which resembles nothing."""
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=size[::-1]), sigma)
    return (128 + 40 * field / field.std()).clip(0, 255).astype(np.uint8)


def spread(matrices, poses):
    """The furthest that a landmark lands from its median place, in output pixels."""
    landed = np.array(
        [move(np.asarray(matrix) @ pose, LANDMARKS) for matrix, pose in zip(matrices, poses, strict=True)]
    )
    return np.linalg.norm(landed - np.median(landed, axis=0), axis=2).max()


def save_all(folder, images, suffix=".png"):
    folder.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(images):
        Image.fromarray(image).save(folder / f"{index}{suffix}")
    return folder


def congeal_command(*words):
    return CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)


def records_of(out):
    return [json.loads(line) for line in (out / "transforms.jsonl").read_text().splitlines()]


def by_name(out):
    return {record["file"]: record for record in records_of(out)}


def refusal(result, code=2):
    """The one line with which a command stopped."""
    assert result.exit_code == code, result.output
    (line,) = [line for line in result.stderr.splitlines() if line.startswith("congeal: ")]
    assert result.stderr.endswith(line + "\n")
    return line
