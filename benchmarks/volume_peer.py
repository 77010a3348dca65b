"""The usual script for drift in three dimensions: phase correlation with the first stack, then a shift."""

import argparse
import json
from pathlib import Path

import tifffile
from scipy import ndimage
from skimage.registration import phase_cross_correlation


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="a TIFF with the axes TZYX")
    parser.add_argument("-o", type=Path, required=True)
    args = parser.parse_args()
    args.o.mkdir(parents=True)
    movie = tifffile.imread(args.path)
    reference = movie[0].astype("float32")
    with (args.o / "transforms.jsonl").open("w") as records:
        for stack in movie:
            shift = phase_cross_correlation(reference, stack.astype("float32"), upsample_factor=20, normalization=None)
            z, y, x = shift[0].tolist()
            stack[:] = ndimage.shift(stack, (z, y, x), order=1)
            print(json.dumps({"matrix": [[1, 0, x], [0, 1, y], [0, 0, 1]], "shift_z": z}), file=records)
    tifffile.imwrite(args.o / args.path.name, movie, imagej=True, metadata={"axes": "TZYX"})


if __name__ == "__main__":
    main()
