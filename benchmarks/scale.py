"""A fitted model on many copies of a folder's images, beside the floor; and how long `--help` takes."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import timeit
from functools import partial
from itertools import cycle
from pathlib import Path

import cv2

import congeal
from benchmarks.measuring import milliseconds, print_row, run_module


def copies(paths: list[Path], folder: Path, count: int) -> Path:
    folder.mkdir()
    for index, path in zip(range(count), cycle(paths)):
        shutil.copyfile(path, folder / f"{index}{path.suffix}")
    return folder


def start_up() -> None:
    commands = [sys.executable, "-m", "congeal", "--help"], [sys.executable, "-c", "import numpy"]
    ours, numpy = (
        min(timeit.repeat(partial(subprocess.run, words, capture_output=True, check=True), number=1, repeat=7))
        for words in commands
    )
    print(f"\n`congeal --help` takes {ours:.2f} s, {ours / numpy:.1f} times as long as importing NumPy.")


def one_image(model: Path, path: Path) -> None:
    aligner, image = congeal.load(model), cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
    careful, fast = (milliseconds(partial(aligner.align, image, fast=each), 200) for each in (False, True))
    warp = milliseconds(partial(aligner.align(image).transform.warp, image, aligner.size), 200)
    print(f"\nOne image's pose takes {careful:.1f} ms, or {fast:.1f} ms with `fast`. Its warp takes {warp:.1f} ms.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--files", type=int, default=2000)
    arguments = parser.parse_args()
    paths = sorted(arguments.folder.iterdir())
    print_row(["Files", "Run", "Files a second", "Time", "Memory"], heading=True)
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        run_module("congeal", "fit", copies(paths, work / "fit", 60), "-o", model := work / "model")
        for count in arguments.files, 10 * arguments.files:
            folder = copies(paths, work / str(count), count)
            costs = {"The floor": run_module("benchmarks.floor", folder, work / f"floor{count}")}
            for flags in "--fast", "--fast --transforms-only":
                words = "align", folder, "--model", model, *flags.split(), "-o", work / f"{flags}{count}"
                costs[f"`{flags}`"] = run_module("congeal", *words)
            for name, cost in costs.items():
                print_row([f"{count:,}", name, round(count / cost.seconds), *cost.beside(costs["The floor"])])
        one_image(model, paths[-1])
    start_up()


if __name__ == "__main__":
    main()
