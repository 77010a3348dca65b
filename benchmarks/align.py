"""`congeal align` beside OpenCV, on a folder of dark, long parts on a light ground, such as MVTec AD's screws.

The truth is each silhouette's long axis, pointing to its thin end. OpenCV lays every image on the first.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import cv2
import numpy as np

from benchmarks.measuring import Cost, matrices_in, one_core_busy, print_row, run_module

_FITTED = 60
_BUSY = "congeal, one core busy"


def heading(path: Path) -> complex:
    image = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
    _, dark = cv2.threshold(image, 0, 1, cv2.THRESH_BINARY_INV | cv2.THRESH_OTSU)
    points = np.argwhere(cv2.morphologyEx(dark, cv2.MORPH_CLOSE, np.ones((9, 9)))) @ [1j, 1]
    points -= points.mean()
    axis = np.exp(0.5j * np.angle(np.sum(points**2)))
    return axis * np.sign(np.sum((points / axis).real ** 3))


def errors(out: Path, paths: list[Path]) -> np.ndarray:
    """Degrees from the most common aligned heading; NaN for a rejected image."""
    found, angles = matrices_in(out), np.full(len(paths), np.nan)
    for index, path in enumerate(paths):
        if path.name in found:
            direction = heading(path)
            angles[index] = np.angle(found[path.name][:2, :2] @ [direction.real, direction.imag] @ [1, 1j], deg=True)
    gaps = np.abs((angles[:, None] - angles + 180) % 360 - 180)
    return gaps[np.nan_to_num(gaps, nan=180).sum(1).argmin()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    paths = sorted(parser.parse_args().folder.iterdir())
    print_row(["Images", "Tool", "Within 5°", "Median", "Over 30° but ok", "Time", "Memory"], heading=True)
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        again = ["--model", work / "fitted-congeal/model.safetensors", "--fast"]
        for name, group, options in ("fitted", paths[:_FITTED], []), ("unseen", paths[_FITTED:], again):
            (work / name).mkdir()
            for path in group:
                shutil.copyfile(path, work / name / path.name)
            peer = "OpenCV", paths[0], *group, "--transform", "affine"
            costs: dict[str, Cost] = {
                "OpenCV": run_module("benchmarks.peers", *peer, "-o", work / f"{name}-OpenCV"),
                "congeal": run_module("congeal", "align", work / name, *options, "-o", work / f"{name}-congeal"),
            }
            if not options:
                with one_core_busy():
                    costs[_BUSY] = run_module("congeal", "align", work / name, "-o", work / f"{name}-{_BUSY}")
            for tool, cost in costs.items():
                gaps = errors(work / f"{name}-{tool}", group)
                accuracy = f"{np.mean(gaps < 5):.0%}", f"{np.nanmedian(gaps):.2f}°", int(np.sum(gaps > 30))
                print_row([f"{len(group)} {name}", tool, *accuracy, *cost.beside(costs["OpenCV"])])


if __name__ == "__main__":
    main()
