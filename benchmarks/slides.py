"""`congeal register` on generated pairs of whole slides, beside a plain copy of one slide, tile by tile."""

import argparse
import math
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np
import tifffile

from benchmarks.measuring import Matrix, move, print_row, run_module

_TILE, _STEPS = 1024, (1, 4, 16)
_PERIODS = {5: 1013, 40: 1009, 300: 997}  # For each scale of the texture, the side of its noise.

Motion = Callable[[Matrix], Matrix]


def tiles(side: int, step: int, motion: Motion) -> Iterator[np.ndarray]:
    """One level of a slide whose pixel at p shows the tissue at `motion(p)`."""
    rng, count = np.random.default_rng(0), math.ceil(side / step / _TILE)
    noise = {scale: rng.normal(0, 22, (period, period)).astype(np.float32) for scale, period in _PERIODS.items()}
    knots = np.stack(np.meshgrid(*[np.arange(-1, 33) * 32 + 15.5] * 2), axis=2)
    for row, column in np.ndindex(count, count):
        places = motion(((knots + np.array([column, row]) * _TILE + 0.5) * step - 0.5).reshape(-1, 2))
        dense = cv2.resize(places.reshape(knots.shape).astype(np.float32), None, fx=32, fy=32)[32:-32, 32:-32]
        layers = (
            cv2.remap(values, dense / scale, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
            for scale, values in noise.items()
            if scale > step
        )
        grey = cv2.convertScaleAbs(128 + sum(layers))
        yield cv2.merge([cv2.add(grey, 40), grey, cv2.add(grey, 20)])


def write_slide(path: Path, side: int, motion: Motion) -> None:
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for step in _STEPS:
            options = {"tile": (_TILE, _TILE), "compression": "jpeg", "subfiletype": int(step > 1), "metadata": None}
            file.write(tiles(side, step, motion), shape=(side // step, side // step, 3), dtype=np.uint8, **options)


def measure(folder: Path, side: int) -> None:
    matrix = np.vstack([cv2.getRotationMatrix2D((side / 2, side / 2), 5, 1), [0, 0, 1]])
    motions: dict[str, Motion] = {
        "rigid": lambda points: move(matrix, points) + 150,
        "nonrigid": lambda points: move(matrix, points) + 30 * np.sin(points[:, ::-1] * 8 / side),
    }
    write_slide(fixed := folder / "fixed.tif", side, lambda points: points)
    copy = run_module("benchmarks.slide_copy", fixed, folder / "copy.tif")
    print_row([size := f"{side**2 / 1e9:.1f} GP", "copy", "", *copy.beside(copy)])
    points = np.random.default_rng(0).uniform(0.15, 0.85, (200, 2)) * side
    np.savetxt(folder / "points.csv", points, delimiter=",", header="x,y", comments="")
    for name, motion in motions.items():
        write_slide(moving := folder / "moving.tif", side, motion)
        cost = run_module("congeal", "register", fixed, moving, "--transform", name, "-o", out := folder / name)
        run_module("congeal", "apply", out, folder / "points.csv", "-o", table := folder / f"{name}.csv")
        left = np.loadtxt(table, delimiter=",", skiprows=1, usecols=(0, 1), encoding="utf-8-sig") - motion(points)
        print_row([size, f"`{name}`", f"{np.median(np.hypot(*left.T)):.3f} px", *cost.beside(copy)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigapixels", type=float, nargs="+", default=[0.2, 2])
    print_row(["Each slide", "Run", "Median error", "Time", "Memory"], heading=True)
    for gigapixels in parser.parse_args().gigapixels:
        with tempfile.TemporaryDirectory() as scratch:
            measure(Path(scratch), 16 * round(math.sqrt(gigapixels * 1e9) / 16))


if __name__ == "__main__":
    main()
