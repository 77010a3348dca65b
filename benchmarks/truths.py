"""Pairs and stacks whose true motion is known, and the error of a matrix on them."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from benchmarks.measuring import Matrix, move


class Pair(NamedTuple):
    """Two images, and points (N, 2) of each that show the same thing."""

    reference: Any  # A path or an array.
    moving: Any
    here: Matrix
    there: Matrix

    def error(self, matrix: Matrix | None) -> float:
        """Mean pixels of the reference; infinite for a pair that was rejected."""
        return np.inf if matrix is None else float(np.linalg.norm(move(matrix, self.there) - self.here, axis=1).mean())


def grey(path: Path) -> Matrix:
    return cv2.imread(str(path), cv2.IMREAD_GRAYSCALE).astype(float)


def oxford_pairs(scene: Path) -> Iterator[Pair]:
    """A scene of the Oxford affine set: `1.jpg` to `6.jpg`, and `1toN.txt`."""
    grid = 12.0 * np.argwhere(np.ones(grey(scene / "1.jpg")[::12, ::12].shape))[:, ::-1]
    for moving in sorted(scene.glob("[2-6].jpg")):
        there = move(np.loadtxt(scene / f"1to{moving.stem}.txt"), grid)
        shown = (there.min(1) >= 0) & (there < grey(moving).shape[::-1]).all(1)
        yield Pair(scene / "1.jpg", moving, grid[shown], there[shown])


def stained_pair(folder: Path) -> Pair:
    """Two sections from BIRL, each with a CSV of landmarks."""
    paths = sorted(folder.glob("*.jpg"))
    marks = [np.loadtxt(path.with_suffix(".csv"), delimiter=",", skiprows=1, usecols=(1, 2)) for path in paths]
    return Pair(*paths, *(each[: min(map(len, marks))] for each in marks))


def sensor_pairs(folder: Path, *, turned: bool) -> Iterator[tuple[Pair, float]]:
    """RGB pairs with landmarks, and the error of each one's published matrix. A turned image lies on black."""
    rng = np.random.default_rng(0)
    for name, truth in json.loads((folder / "landmarks.json").read_text()).items():
        fixed, moving = (
            cv2.imread(str(folder / f"{name}-{role}.jpg"), cv2.IMREAD_COLOR_RGB) for role in ("fixed", "moving")
        )
        points = np.array(truth["moving"])
        if turned:
            side = round(np.hypot(*moving.shape[:2]))
            pose = rigid(rng.uniform(30, 330), np.array(moving.shape[1::-1]) / 2, (side / 2, side / 2))
            moving, points = cv2.warpPerspective(moving, pose, (side, side), flags=cv2.INTER_CUBIC), move(pose, points)
        yield Pair(fixed, moving, np.array(truth["fixed"]), points), truth["floor_px"]


def drifting_stack(photo: Matrix, count: int, side: int = 384) -> tuple[Matrix, Matrix]:
    """Dim 16-bit frames with photon noise, moved in the Fourier domain; and the shifts (x, y) that undo that."""
    rng, spectrum = np.random.default_rng(0), np.fft.rfft2(photo[: side + 128, : side + 128] / 3 + 5)
    shifts = 20 * np.sin(rng.normal(0, 0.03, (count, 2)).cumsum(0))
    frames = np.empty((count, side, side), np.uint16)
    for frame, shift in zip(frames, shifts, strict=True):
        light = np.fft.irfft2(ndimage.fourier_shift(spectrum, -shift[::-1], side + 128))
        frame[:] = rng.poisson(light[64:-64, 64:-64].clip(0))
    return frames, shifts


def rigid(degrees: float, source: ArrayLike, target: ArrayLike) -> Matrix:
    """The matrix that turns about the point `source`, and takes that to `target`."""
    turn = cv2.getRotationMatrix2D((0, 0), degrees, 1)[:, :2]
    return np.vstack([np.c_[turn, target - turn @ source], [0, 0, 1]])


def photographed(image: Matrix, pose: Matrix, size: tuple[int, int]) -> Matrix:
    """An image where `pose` puts it, by SciPy's cubic spline. Its edge is repeated outside."""
    backward = np.linalg.inv(pose)[[1, 0, 2]][:, [1, 0, 2]]
    return ndimage.affine_transform(image, backward, output_shape=size[::-1], mode="nearest")
