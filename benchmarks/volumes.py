"""`congeal register --z-drift` on a generated time-lapse of Z stacks, beside scikit-image's 3D phase correlation."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tifffile

from benchmarks.measuring import Matrix, print_row, records_in, run_module

SHAPE = 24, 256, 256


def stacks(drifts: Matrix) -> Iterator[np.ndarray]:
    """Nuclei with shot noise. Each stack is evaluated from a formula, at its own drift (x, y, z)."""
    rng = np.random.default_rng(0)
    centres = rng.uniform(-12, np.add(SHAPE[::-1], 12), (1500, 3))
    for drift in drifts:
        profiles = (
            np.exp(-((np.arange(length)[:, None] + moved - centre) ** 2) / (2 * sigma**2))
            for length, moved, centre, sigma in zip(SHAPE[::-1], drift, centres.T, (3, 3, 1.5), strict=True)
        )
        x, y, z = profiles
        yield from (rng.poisson(20 + 100 * (y * weights) @ x.T).astype(np.uint16) for weights in z)


def main() -> None:
    print_row(["Time points", "Tool", "Error along Z", "Error in the plane", "Time", "Memory"], heading=True)
    tools = {"scikit-image": ("benchmarks.volume_peer",), "congeal": ("congeal", "register", "--z-drift")}
    for count in 20, 200:
        drifts = np.sin(np.linspace(0, 1, count)[:, None] * [5, 3, 4]) * [8, 6, 3]
        with tempfile.TemporaryDirectory() as scratch:
            path, costs = Path(scratch) / "in.tif", {}
            layout = {"shape": (count, *SHAPE), "dtype": np.uint16, "imagej": True, "metadata": {"axes": "TZYX"}}
            tifffile.imwrite(path, stacks(drifts), **layout)
            for tool, words in tools.items():
                costs[tool] = run_module(*words, path, "-o", out := Path(scratch) / tool)
                found = [[*np.array(each["matrix"])[:2, 2], each["shift_z"]] for each in records_in(out)]
                left = np.abs(found - drifts)
                errors = f"{np.median(left[:, 2]):.3f} planes", f"{np.median(np.hypot(*left.T[:2])):.3f} px"
                print_row([count, tool, *errors, *costs[tool].beside(costs["scikit-image"])])


if __name__ == "__main__":
    main()
