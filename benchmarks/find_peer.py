"""The usual OpenCV recipe for finding a part: normalised correlation at 72 angles on a small copy, then ECC."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from benchmarks.peers import Image, Matrix

_SMALL_SIDE = 48
_LEAST_PEAK, _LEAST_CORRELATION = 0.55, 0.7


def copies(part: Image, scene: Image) -> Iterator[Matrix]:
    """Matrices from the part to the scene."""
    zoom, side = _SMALL_SIDE / max(part.shape), _SMALL_SIDE
    small, small_part = (
        cv2.resize(each, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA) for each in (scene, part)
    )
    turns = [cv2.getRotationMatrix2D(((side - 1) / 2,) * 2, angle, 1) for angle in range(0, 360, 5)]
    best, which = np.float32(-1), 0
    for index, turn in enumerate(turns):
        turned = cv2.warpAffine(small_part, turn, (side, side), borderMode=cv2.BORDER_REPLICATE)
        scores = cv2.matchTemplate(small, turned, cv2.TM_CCOEFF_NORMED)
        best, which = np.maximum(best, scores), np.where(scores > best, index, which)
    peaks = (best == cv2.dilate(best, np.ones((side // 4,) * 2))) & (best > _LEAST_PEAK)
    for y, x in np.argwhere(peaks):
        start = turns[which[y, x]] * [1, 1, 1 / zoom] + np.array([[0, 0, x], [0, 0, y]]) / zoom
        corner = np.maximum(np.array([x, y]) / zoom - 20, 0).astype(int)
        window = scene[corner[1] :, corner[0] :][: max(part.shape) + 40, : max(part.shape) + 40]
        start[:, 2] -= corner
        try:
            score, found = cv2.findTransformECC(part, window, start.astype(np.float32), cv2.MOTION_EUCLIDEAN)
        except cv2.error:
            continue
        if score > _LEAST_CORRELATION:
            yield np.vstack([found + np.c_[np.zeros((2, 2)), corner], [0, 0, 1]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", type=Path, help="a square picture")
    parser.add_argument("scenes", type=Path)
    parser.add_argument("-o", type=Path, required=True)
    arguments, records = parser.parse_args(), []
    arguments.o.mkdir()
    part = cv2.imread(str(arguments.part), cv2.IMREAD_GRAYSCALE).astype(np.float32)
    for path in sorted(arguments.scenes.iterdir()):
        scene = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
        for matrix in map(np.linalg.inv, copies(part, scene.astype(np.float32))):
            cut_out = cv2.warpPerspective(scene, matrix, part.shape[::-1], flags=cv2.INTER_CUBIC)
            cv2.imwrite(str(arguments.o / f"{len(records)}.png"), cut_out)
            records.append({"file": path.name, "status": "ok", "matrix": matrix.tolist()})
    (arguments.o / "transforms.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))


if __name__ == "__main__":
    main()
