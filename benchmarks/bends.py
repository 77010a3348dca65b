"""`--transform nonrigid` beside DIS optical flow, and beside itk-elastix and jnormcorre if those are installed."""

import argparse
import tempfile
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
import tifffile
from scipy import ndimage

from benchmarks.measuring import Matrix, print_row, run_module

Bend = Callable[[Matrix], Matrix]
"""From an image's points (2, H, W) to the photo's."""

MODULES = {"DIS": "cv2", "elastix": "itk", "jnormcorre": "jnormcorre"}


def waves(rng: np.random.Generator, pixels: float, length: float) -> Bend:
    """Three waves along each axis, of `pixels` root mean square."""
    directions = np.exp(2j * np.pi * rng.random((2, 3))) * 2 * np.pi / (length * rng.uniform(1, 2, (2, 3)))
    phases = rng.uniform(0, 2 * np.pi, (2, 3))

    def bend(points: Matrix) -> Matrix:
        moved = points.astype(np.float32)
        for (axis, index), wave in np.ndenumerate(directions):
            moved[axis] += (
                pixels / 1.5**0.5 * np.sin(wave.real * points[0] + wave.imag * points[1] + phases[axis, index])
            )
        return moved

    return bend


def seen(photo: Matrix, bend: Bend, shape: tuple[int, ...]) -> Matrix:
    return ndimage.map_coordinates(photo, bend(np.indices(shape, np.float32)[::-1])[::-1], mode="mirror")


def error(out: Path, bends: Sequence[Bend]) -> float:
    """The mean gap between a pixel and the place in the photo that it shows. For a movie, that place's mean serves."""
    files, places = sorted((out / "displacements").rglob("*.tif"), key=lambda path: (len(path.name), path.name)), []
    for path, bend in zip([each for each in files if each.is_file()], bends, strict=True):
        field = tifffile.imread(path)
        inner = np.s_[:, *(slice(side // 8, -side // 8, side // 64) for side in field.shape[1:])]
        pixels = np.indices(field.shape[1:], np.float32)[::-1][inner]
        places.append(bend(pixels + field[inner]))
    return float(np.linalg.norm(places - (np.mean(places, axis=0) if len(places) > 1 else pixels), axis=1).mean())


def race(name: str, paths: list[Path], bends: Sequence[Bend], peers: list[str]) -> None:
    work, costs = paths[0].parent / name, {}
    for peer in (each for each in peers if find_spec(MODULES[each])):
        costs[peer] = run_module("benchmarks.bend_peers", peer, *paths, "-o", work / peer)
    costs["congeal"] = run_module("congeal", "register", *paths, "-o", work / "run", "--transform", "nonrigid")
    run_module("congeal", "apply", work / "run", paths[-1], "-o", work / "congeal", "--displacements")
    for tool, cost in costs.items():
        print_row([name, tool, f"{error(work / tool, bends):.3f} px", *cost.beside(costs["DIS"])])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", type=Path, help="a textured photo")
    photo, rng = (
        cv2.imread(str(parser.parse_args().photo), cv2.IMREAD_GRAYSCALE).astype(np.float32),
        np.random.default_rng(0),
    )
    print_row(["Images", "Tool", "Error", "Time", "Memory"], heading=True)
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, name) for name in ("reference.tif", "moving.tif")]
        for name, size, peers in ("1 MP", (1200, 840), ["DIS", "elastix"]), ("24 MP", (6000, 4000), ["DIS"]):
            large, bend = cv2.resize(photo, size, interpolation=cv2.INTER_CUBIC), waves(rng, size[0] / 250, size[0] / 4)
            for path, image in zip(paths, (large, 0.8 * seen(large, bend, large.shape)), strict=True):
                tifffile.imwrite(
                    path, (image + 3 * rng.standard_normal(image.shape, np.float32)).clip(0, 255).astype(np.uint8)
                )
            race(f"A pair of {name}", paths, [bend], peers)
        bends = [waves(rng, 1.5, 200) for _ in range(300)]
        movie = [rng.poisson(3 + seen(photo[200:, 200:], bend, (256, 256)).clip(0) / 5) for bend in bends]
        tifffile.imwrite(paths[1], np.array(movie, np.uint16), imagej=True, metadata={"axes": "TYX"})
        race("300 dim frames of 256 px", paths[1:], bends, ["DIS", "jnormcorre"])


if __name__ == "__main__":
    main()
