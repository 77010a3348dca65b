"""`congeal register` and `compare` on one generated pair of 2.4 and of 24 megapixels, beside OpenCV's recipe."""

import tempfile
from pathlib import Path

import cv2
import numpy as np

from benchmarks.measuring import matrices_in, move, print_row, records_in, run_module
from benchmarks.truths import Pair


def generated(folder: Path, size: tuple[int, int]) -> Pair:
    """Colour noise of every scale; then the same, turned and darker, with one thin line added."""
    rng, scene = np.random.default_rng(0), np.full((*size[::-1], 3), 128, np.float32)
    for step in 3, 10, 40, 160:
        noise = rng.normal(0, 16, (size[1] // step, size[0] // step, 3)).astype(np.float32)
        scene += cv2.resize(noise, size, interpolation=cv2.INTER_CUBIC)
    cv2.imwrite(str(folder / "before.jpg"), before := scene.clip(0, 255).astype(np.uint8))
    truth = np.vstack([cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), 4, 1.03), [0, 0, 1]])
    cv2.line(before, (600, 500), (750, 560), (20, 20, 20), 2, cv2.LINE_AA)
    after = cv2.convertScaleAbs(cv2.warpAffine(before, truth[:2], size, flags=cv2.INTER_LANCZOS4), alpha=0.8)
    cv2.imwrite(str(folder / "after.jpg"), after)
    points = rng.uniform(0, size, (100, 2))
    return Pair(folder / "before.jpg", folder / "after.jpg", points, move(truth, points))


def main() -> None:
    print_row(["Pair", "Run", "Error", "Regions (1 is right)", "Time", "Memory"], heading=True)
    runs = {
        "OpenCV": ("benchmarks.peers", "OpenCV"),
        "`register`": ("congeal", "register"),
        "`compare`": ("congeal", "compare"),
    }
    for size in (1900, 1264), (6000, 4000):
        with tempfile.TemporaryDirectory() as scratch:
            pair, costs = generated(Path(scratch), size), {}
            for name, command in runs.items():
                costs[name] = run_module(*command, pair.reference, pair.moving, "-o", out := Path(scratch) / command[1])
                error, regions = pair.error(matrices_in(out).get("after.jpg")), records_in(out)[0].get("regions")
                cells = (
                    f"{size[0] * size[1] / 1e6:.1f} MP",
                    name,
                    f"{error:.3f} px",
                    "" if regions is None else len(regions),
                )
                print_row([*cells, *costs[name].beside(costs["OpenCV"])])


if __name__ == "__main__":
    main()
