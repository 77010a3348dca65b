"""Serial sections, each rotated and shifted, beside pystackreg's registration of each to the one before."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import tifffile

from benchmarks.measuring import Matrix, move, print_row, records_in, run_module
from benchmarks.truths import grey, photographed, rigid

_MARGIN, _DEGREES, _SHIFT = 40, 3, 8


def step_errors(out: Path, poses: list[Matrix], side: int) -> Matrix:
    """How far each section lies from the one before, as a mean over its pixels. NaN if either was rejected."""
    points = np.argwhere(np.ones((8, 8))) * side / 7 + _MARGIN
    matrices = (np.array(each.get("matrix", np.full((3, 3), np.nan))) for each in records_in(out))
    placed = [move(matrix @ pose, points) for matrix, pose in zip(matrices, poses, strict=True)]
    return np.linalg.norm(np.diff(placed, axis=0), axis=2).mean(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="square sections that are aligned, in the order of their names")
    sections, rng = list(map(grey, sorted(parser.parse_args().folder.iterdir()))), np.random.default_rng(0)
    middle, side = np.full(2, len(sections[0]) / 2), len(sections[0]) - 2 * _MARGIN
    poses = [
        rigid(rng.uniform(-_DEGREES, _DEGREES), middle, side / 2 + rng.uniform(-_SHIFT, _SHIFT, 2)) for _ in sections
    ]
    stack = np.array([photographed(*each, (side, side)) for each in zip(sections, poses, strict=True)])
    print_row(["Sections", "Tool", "Median step's error", "Worst", "Time", "Memory"], heading=True)
    with tempfile.TemporaryDirectory() as scratch:
        path, costs = Path(scratch, "sections.tif"), {}
        tifffile.imwrite(path, stack.clip(0, 255).astype(np.uint8), imagej=True, metadata={"axes": "TYX"})
        tools = {"pystackreg": ("benchmarks.peers", "pystackreg", "--previous"), "congeal": ("congeal", "register")}
        for tool, words in tools.items():
            costs[tool] = run_module(*words, path, "--transform", "rigid", "-o", out := Path(scratch, tool))
            errors = step_errors(out, poses, side)
            figures = f"{np.median(errors):.1f} px", f"{errors.max():.1f} px"
            print_row([len(stack), tool, *figures, *costs[tool].beside(costs["pystackreg"])])


if __name__ == "__main__":
    main()
