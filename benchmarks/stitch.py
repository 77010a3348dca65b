"""`congeal stitch` on drawn tiles of one megapixel that overlap by a tenth, beside m2stitch and multiview-stitcher."""

import argparse
import shutil
import tempfile
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
import tifffile

from benchmarks.measuring import Cost, Matrix, matrices_in, print_row, run_module

SIDE, STEP = 1024, 922
_JITTER, _OCTAVES = 8, (2, 4, 16, 64)


def draw_tiles(folder: Path, columns: int, rows: int) -> Matrix:
    """Write shaded, noisy tiles and the stage's nominal positions. Gives their true places."""
    rng, stage = np.random.default_rng(0), np.indices((rows, columns))[::-1].reshape(2, -1).T * STEP
    places = stage + rng.integers(2 * _JITTER, size=stage.shape)
    fields = {each: rng.standard_normal((places.max(0)[::-1] + SIDE) // each + 2, np.float32) for each in _OCTAVES}
    shading = (1 - 0.5 * np.square(np.indices((SIDE, SIDE)) / SIDE - 0.5).sum(0)).astype(np.float32)
    folder.mkdir()
    for number, (x, y) in enumerate(places.tolist()):
        tile = np.full((SIDE, SIDE), 2000, np.float32)
        for step, field in fields.items():
            part = field[y // step :, x // step :][: SIDE // step + 2, : SIDE // step + 2]
            tile += 200 * cv2.resize(part, None, fx=step, fy=step)[y % step :, x % step :][:SIDE, :SIDE]
        noise = 30 * rng.standard_normal((SIDE, SIDE), np.float32)
        tifffile.imwrite(folder / f"{number:04}.tif", (tile * shading + noise).astype(np.uint16))
    lines = (f"{number:04}.tif,{x},{y}\n" for number, (x, y) in enumerate(stage))
    folder.with_suffix(".csv").write_text("file,x,y\n" + "".join(lines))
    return places


def accuracy(out: Path, places: Matrix) -> str:
    found = matrices_in(out)
    offsets = np.array([matrix[:2, 2] - places[int(name[:4])] for name, matrix in found.items()])
    misses = np.linalg.norm(offsets - np.median(offsets, axis=0), axis=1)
    return f"{len(found)} placed; median {np.median(misses):.3f} px, worst {misses.max():.3f} px"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[3, 10, 100], help="of 10 tiles. Peers run on the first")
    print_row(["Tiles", "Program", "Result", "Time", "Memory"], heading=True)
    first: Cost | None = None
    for number, rows in enumerate(parser.parse_args().rows):
        shape = (10, rows) if rows <= 10 else (25, rows * 2 // 5)
        with tempfile.TemporaryDirectory() as scratch:
            folder, out = Path(scratch) / "tiles", Path(scratch) / "out"
            places, told = draw_tiles(folder, *shape), ["--positions", folder.with_suffix(".csv")]
            runs = {"congeal": ["congeal", "stitch", *told]}
            runs["congeal, no positions and no mosaic"] = ["congeal", "stitch", "--transforms-only"]
            if number == 0:
                runs["congeal, no mosaic"] = ["congeal", "stitch", *told, "--transforms-only"]
                peers = {"m2stitch, no mosaic": "m2stitch", "multiview-stitcher": "multiview_stitcher"}
                runs |= {name: ["benchmarks.stitch_peers", own] for name, own in peers.items() if find_spec(own)}
            for name, words in runs.items():
                cost = run_module(str(words[0]), *words[1:], folder, "-o", out)
                first = first or cost
                print_row([str(len(places)), name, accuracy(out, places), *cost.beside(first)])
                shutil.rmtree(out)


if __name__ == "__main__":
    main()
