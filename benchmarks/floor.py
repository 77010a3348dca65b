"""All the work of a run but the estimate: read, warp by a known matrix and write, with OpenCV on every core."""

import argparse
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    arguments.out.mkdir()

    def turn(path: Path) -> None:
        pixels = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
        height, width = pixels.shape[:2]
        matrix = cv2.getRotationMatrix2D((width / 2, height / 2), 25, 1)
        turned = cv2.warpAffine(pixels, matrix, (width, height), flags=cv2.INTER_CUBIC)
        cv2.imwrite(str(arguments.out / path.name), turned)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for _ in pool.map(turn, arguments.folder.iterdir()):
            pass


if __name__ == "__main__":
    main()
