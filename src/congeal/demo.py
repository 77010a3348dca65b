"""Drawn parts on a drawn belt, for `congeal demo`: no two alike, at any angle."""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from congeal.geometry.arrays import Pixels
from congeal.geometry.transform import Transform, centre
from congeal.io.atomic import write_whole

_PARTS = 36
_SIDE = 256
_SMOOTHING = 3  # Drawn this many times as large, then shrunk.
_METALS = ((196, 160, 74), (172, 178, 186), (186, 122, 84), (150, 160, 168))


def write_demo(folder: Path) -> None:
    """Draw the pictures of keys that `folder` lacks. They are identical on every run."""
    rng = np.random.default_rng(0)
    for index in range(_PARTS):
        image, path = draw_key(rng)[0], folder / f"key-{index + 1:02}.png"
        if not path.exists():
            write_whole(path, cv2.imencode(".png", image[..., ::-1])[1].tobytes())


def draw_key(rng: np.random.Generator) -> tuple[NDArray[np.uint8], Transform]:
    """An RGB picture of a key with its own bow and cuts, and the map from an upright key to its pixels."""
    place = Transform.similarity(
        rng.uniform(-180, 180), rng.uniform(0.85, 1.1), centre((_SIDE,) * 2) + rng.uniform(-16, 16, 2)
    )
    around = np.linspace(0, 2 * np.pi, 64)
    circle = np.c_[np.cos(around), np.sin(around)]
    bow = np.sign(circle) * np.abs(circle) ** rng.uniform(0.7, 1) * rng.uniform(32, 36, 2) + (-54, 0)
    cuts = np.c_[np.linspace(80, 6, 11), np.where(np.arange(11) % 2, rng.uniform(2, 9, 11), 14)]
    blade = np.vstack([[(-30, -11), (84, -11), (92, 0)], cuts, [(-6, 14), (-6, 19), (-30, 19)]])
    shape = _filled([bow, blade], place) * (1 - _filled([circle * rng.uniform(8, 10) + (-68, 0)], place))
    groove = _filled([np.array([(-10, -5), (84, -5), (84, -2), (-10, -2)])], place)
    return _photographed(shape, 1 - 0.3 * groove, rng), place


def _filled(outlines: list[NDArray[np.float64]], place: Transform) -> Pixels:
    large = np.zeros((_SIDE * _SMOOTHING,) * 2, np.float32)
    enlarged = Transform.resizing((_SIDE, _SIDE), large.shape[::-1]) @ place
    for outline in outlines:
        cv2.fillPoly(large, [enlarged.apply(outline).round().astype(np.int32)], (1,))
    return cv2.resize(large, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)


def _photographed(shape: Pixels, finish: Pixels, rng: np.random.Generator) -> NDArray[np.uint8]:
    """A metal shape on the belt, with a shadow, uneven light and noise."""

    def mottle(cells: int) -> Pixels:
        return cv2.resize(rng.normal(size=(cells, cells)), (_SIDE, _SIDE), interpolation=cv2.INTER_CUBIC)

    shadow = np.roll(cv2.GaussianBlur(shape, (0, 0), 3), (4, 3), (0, 1))
    belt = ((1 + 0.03 * mottle(64)) * (1 - 0.5 * shadow))[..., None] * (46, 72, 78)
    metal = (finish * (1 + 0.05 * mottle(10)))[..., None] * _METALS[rng.integers(len(_METALS))]
    scene = (belt + (metal - belt) * shape[..., None]) * (1 + 0.08 * mottle(2))[..., None]
    return (scene + rng.normal(0, 2, scene.shape)).clip(0, 255).astype(np.uint8)
