"""`congeal register` beside OpenCV, scikit-image and pystackreg, on the Oxford affine set and a drifting stack."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import tifffile

from benchmarks.measuring import Cost, matrices_in, print_row, records_in, run_module
from benchmarks.peers import PEERS
from benchmarks.truths import drifting_stack, grey, oxford_pairs


def _run(tool: str, *words: object) -> Cost:
    return run_module(*(("congeal", "register") if tool == "congeal" else ("benchmarks.peers", tool)), *words)


def pairs(folder: Path, work: Path) -> None:
    print_row(["Tool", "Under 1 px", "Under 3 px", "Over 10 px but ok", "Time", "Memory"], heading=True)
    scenes, totals = {scene: list(oxford_pairs(scene)) for scene in sorted(folder.iterdir())}, {}
    for tool in *PEERS, "congeal":
        costs, errors = [], []
        for scene, known in scenes.items():
            out = work / tool / scene.name
            costs.append(_run(tool, known[0].reference, *(pair.moving for pair in known), "-o", out))
            errors += [pair.error(matrices_in(out).get(pair.moving.name)) for pair in known]
        totals[tool] = Cost(sum(cost.seconds for cost in costs), max(cost.megabytes for cost in costs))
        counts = (sum(low <= error < high for error in errors) for low, high in ((0, 1), (0, 3), (10, np.inf)))
        print_row([tool, *counts, *totals[tool].beside(totals["OpenCV"])])


def stacks(folder: Path, work: Path, frames: int) -> None:
    print_row(["Frames", "Tool", "Median error", "Time", "Memory"], heading=True)
    for count, tools in (frames, [*PEERS, "congeal"]), (10 * frames, ["OpenCV", "congeal"]):
        stack, shifts = drifting_stack(grey(folder / "boat" / "1.jpg"), count)
        tifffile.imwrite(path := work / f"{count}.tif", stack, photometric="minisblack")
        costs = {}
        for tool in tools:
            costs[tool] = _run(tool, path, "--transform", "translation", "-o", out := work / f"{tool}{count}")
            found = np.array([record.get("matrix", np.full((3, 3), np.nan)) for record in records_in(out)])
            left = found[:, :2, 2] - shifts
            error = np.nanmedian(np.linalg.norm(left - np.nanmedian(left, axis=0), axis=1))
            print_row([count, tool, f"{error:.3f} px", *costs[tool].beside(costs["OpenCV"])])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder for each scene, with 1.jpg to 6.jpg and 1toN.txt")
    parser.add_argument("--frames", type=int, default=200)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        pairs(arguments.folder, Path(scratch))
        print()
        stacks(arguments.folder, Path(scratch), arguments.frames)


if __name__ == "__main__":
    main()
