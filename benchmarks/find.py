"""`congeal find` beside OpenCV, on scenes made from a dark part on a light ground, such as one of MVTec AD's screws."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import cv2
import numpy as np

import congeal
from benchmarks.measuring import Matrix, milliseconds, move, print_row, records_in, run_module
from benchmarks.truths import grey, photographed, rigid

_SIDE, _COPIES = 256, 8
_FOUND = 5  # Pixels.


def scene_of(part: Matrix, size: tuple[int, int], rng: np.random.Generator) -> tuple[np.ndarray, list[Matrix]]:
    """Copies at any angle, of which two cross, on a mottled ground in uneven light; and their poses."""
    side, absorbed = len(part), np.clip(0.9 - part / np.median(part), 0, 1)
    light = 150 + 80 * np.linspace(0, 1, size[0]) + cv2.resize(rng.normal(0, 6, (40, 50)), size)
    cells = rng.permutation(np.argwhere(np.ones((4, 3))))[:_COPIES]
    corners = (cells / [3, 2] * np.subtract(size, side + 40)).astype(int)
    corners[1], angles, poses = corners[0] + 30, rng.uniform(0, 360, _COPIES), []
    angles[1] = angles[0] + rng.uniform(50, 130)
    for (x, y), angle in zip(corners, angles, strict=True):
        pose = rigid(angle, (side / 2, side / 2), side / 2 + rng.uniform(0, 1, 2))
        light[y : y + side, x : x + side] *= 1 - photographed(absorbed, pose, (side, side))
        poses.append(rigid(0, (0, 0), (x, y)) @ pose)
    return (light + rng.normal(0, 3, light.shape)).clip(0, 255).astype(np.uint8), poses


def accuracy(out: Path, truths: dict[str, list[Matrix]], side: int) -> tuple[str, int, str]:
    marks, errors, false = side * np.array([[0.3, 0.3], [0.7, 0.7]]), {}, 0
    for record in (record for record in records_in(out) if record["status"] == "ok"):
        landed = [move(np.array(record["matrix"]) @ pose, marks) for pose in truths[record["file"]]]
        misses = np.linalg.norm(landed - marks, axis=2).mean(1)
        if misses.min() > _FOUND or (key := (record["file"], misses.argmin())) in errors:
            false += 1
        else:
            errors[key] = misses.min()
    return f"{len(errors)} of {_COPIES * len(truths)}", false, f"{np.median(list(errors.values())):.3f} px"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="its first image is the part")
    picture, rng = grey(min(parser.parse_args().folder.iterdir())), np.random.default_rng(0)
    print_row(["Scenes", "Tool", "Found", "False", "Median", "Time", "Memory", "One prepared call"], heading=True)
    for count, size in (12, (1280, 1024)), (2, (4000, 3000)):
        part = cv2.resize(picture, (side := _SIDE * size[0] // 1280, side), interpolation=cv2.INTER_AREA)
        with tempfile.TemporaryDirectory() as scratch:
            work, truths = Path(scratch), {}
            (work / "scenes").mkdir()
            cv2.imwrite(str(work / "part.png"), part.astype(np.uint8))
            for index in range(count):
                scene, truths[f"{index}.png"] = scene_of(part, size, rng)
                cv2.imwrite(str(work / f"scenes/{index}.png"), scene)
            commands = {"OpenCV": ["benchmarks.find_peer"], "congeal": ["congeal", "find"]}
            costs = {
                tool: run_module(*words, work / "part.png", work / "scenes", "-o", work / tool)
                for tool, words in commands.items()
            }
            call = milliseconds(partial(congeal.find, congeal.Part(work / "part.png"), scene), 9)
            for tool, cost in costs.items():
                cells = *accuracy(work / tool, truths, side), *cost.beside(costs["OpenCV"])
                scenes = f"{count} of {size[0] * size[1] / 1e6:.3g} MP"
                print_row([scenes, tool, *cells, f"{call:.0f} ms" * (tool == "congeal")])


if __name__ == "__main__":
    main()
