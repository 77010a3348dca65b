"""`congeal align` beside OpenCV on one rigid thing: a round plate cut from a photo, at 24 poses in changing light."""

import argparse
import tempfile
from pathlib import Path

import cv2
import numpy as np

from benchmarks.measuring import matrices_in, move, print_row, run_module
from benchmarks.truths import grey, photographed, rigid

_COUNT, _SIDE, _RADIUS = 24, 800, 320


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", type=Path, help=f"at least {2 * _RADIUS} pixels a side")
    photo, rng = grey(parser.parse_args().photo)[: 2 * _RADIUS, : 2 * _RADIUS], np.random.default_rng(0)
    inside = np.clip((_RADIUS - 8 - np.hypot(*np.indices(photo.shape) - _RADIUS)) / 2, 0, 1)
    plate = 60 + inside * (0.7 * cv2.GaussianBlur(photo, (0, 0), 0.8) - 20)
    places = _SIDE / 2 + rng.uniform(-30, 30, (_COUNT, 2))
    poses = [rigid(rng.uniform(0, 360), (_RADIUS, _RADIUS), place) for place in places]
    marks = _RADIUS + 0.6 * _RADIUS * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
    print_row(["Tool", "Placed", "Median", "Worst", "Time", "Memory"], heading=True)
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        (work / "in").mkdir()
        paths = [work / f"in/{index}.png" for index in range(_COUNT)]
        for path, pose in zip(paths, poses, strict=True):
            levels = 255 * (photographed(plate, pose, (_SIDE, _SIDE)) / 255) ** rng.uniform(0.7, 1.4)
            cv2.imwrite(str(path), (levels + rng.normal(0, 3, levels.shape)).clip(0, 255).astype(np.uint8))
        commands = {
            "OpenCV": ("benchmarks.peers", "OpenCV", paths[0], *paths, "--transform", "affine"),
            "congeal": ("congeal", "align", work / "in", "--transform", "rigid"),
        }
        costs = {tool: run_module(*words, "-o", work / tool) for tool, words in commands.items()}
        for tool, cost in costs.items():
            found = matrices_in(work / tool).items()
            landed = np.array([move(matrix @ poses[int(Path(name).stem)], marks) for name, matrix in found])
            errors = np.linalg.norm(landed - np.median(landed, axis=0), axis=2).mean(1)
            accuracy = f"{len(errors)} of {_COUNT}", f"{np.median(errors):.3f} px", f"{errors.max():.3f} px"
            print_row([tool, *accuracy, *cost.beside(costs["OpenCV"])])


if __name__ == "__main__":
    main()
