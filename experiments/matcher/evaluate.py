"""Does the network earn its place? Registration with it, without it and with it alone; then the standard protocol."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import torch

from benchmarks.measuring import Matrix, move, print_row
from benchmarks.truths import Pair, grey, oxford_pairs, stained_pair
from congeal.geometry.families import Family
from congeal.geometry.units import pixels_from_units
from congeal.image.filters import flatten
from congeal.image.pyramid import Pyramid
from congeal.io.arrays import as_picture
from congeal.registration import problem
from congeal.registration.pair.matrix import register_pair
from congeal.registration.propose import learned
from congeal.registration.propose import sources as proposals
from congeal.registration.propose.sources import Proposal, Source

SOURCES: dict[str, tuple[Source, ...]] = {
    "With the network": proposals.ALL,
    "Without it": tuple(source for source in proposals.ALL if source is not proposals.by_network),
    "It alone": (proposals.by_network,),
}
_SIDE, _PATCH, _REACH = 256, 128, 32


def square(side: int) -> Matrix:
    return np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.float32) * (side - 1)


def cut(photo: Matrix, corners: Matrix, side: int) -> Matrix:
    """The square view whose corners lie there."""
    matrix = cv2.getPerspectiveTransform(corners.astype(np.float32), square(side))
    return cv2.warpPerspective(photo, matrix, (side, side), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)


def hard_pairs(photo: Matrix, rng: np.random.Generator) -> Iterator[Pair]:
    """Views at any angle: plain, inverted, under noise stronger than the image, and blurred to a faint haze."""
    origin = np.array(photo.shape[::-1]) / 2 - _SIDE / 2
    spoilers = (
        (lambda x: x, 0.03),
        (np.negative, 0.05),
        (lambda x: x, 1.5),
        (lambda x: cv2.GaussianBlur(x, (0, 0), 4), 0.3),
    )
    for spoil, noise in 2 * spoilers:
        turn = cv2.getRotationMatrix2D((_SIDE / 2, _SIDE / 2), rng.uniform(-180, 180), rng.uniform(0.8, 1.25))
        here = move(np.vstack([turn, [0, 0, 1]]), square(_SIDE)) + rng.uniform(-25, 25, 2)
        moving = spoil(cut(photo, here + origin, _SIDE))
        moving += rng.normal(0, noise * moving.std(), moving.shape)
        yield Pair(cut(photo, square(_SIDE) + origin, _SIDE), moving, here, square(_SIDE))


def error(pair: Pair, family: Family, sources: tuple[Source, ...], *guesses: Proposal) -> float:
    pyramids = (Pyramid.of(as_picture(image)) for image in pair[:2])
    found = register_pair(problem.Pair(*pyramids, family), sources, guesses).transform
    return pair.error(None if found is None else found.matrix)


def ablation(scenes: list[Path], stains: list[Pair]) -> None:
    rng = np.random.default_rng(0)
    hard = [pair for scene in scenes for pair in hard_pairs(grey(scene / "1.jpg"), rng)]
    oxford = [pair for scene in scenes for pair in oxford_pairs(scene)]
    headings = f"{len(hard)} hard pairs under 2 px", f"{len(oxford)} Oxford pairs under 3 px", "Over 10 px but ok"
    print_row(["Proposals", *headings, "Stains, landmark error"], heading=True)
    for name, sources in SOURCES.items():
        first = np.array([error(pair, "affine", sources) for pair in hard])
        second = np.array([error(pair, "homography", sources) for pair in oxford])
        wrong = sum(10 < each < np.inf for each in (*first, *second))
        landmarks = ", ".join(f"{error(pair, 'affine', sources):.1f} px" for pair in stains)
        print_row([name, (first < 2).sum(), (second < 3).sum(), wrong, landmarks.replace("inf px", "rejected")])


def protocol(scenes: list[Path], count: int) -> None:
    """128 px patches of photos at 320x240, whose corners move by up to 32 px."""
    rng, units, errors = np.random.default_rng(0), pixels_from_units((_PATCH, _PATCH)).matrix, []
    photos = [cv2.resize(grey(scene / "1.jpg"), (320, 240), interpolation=cv2.INTER_AREA) for scene in scenes]
    for index in range(count):
        photo, origin = photos[index % len(photos)], rng.integers(_REACH, np.array([320, 240]) - _PATCH - _REACH)
        here = square(_PATCH) + rng.uniform(-_REACH, _REACH, (4, 2))
        pair = Pair(
            cut(photo, square(_PATCH) + origin, _PATCH), cut(photo, here + origin, _PATCH), here, square(_PATCH)
        )
        planes = (flatten(image.astype(np.float32), None, learned.CONTRAST_SIGMA) for image in pair[:2])
        found = learned.network()(*(torch.from_numpy(plane)[None, None] for plane in planes))[0][0]
        backward = units @ found.double().numpy() @ np.linalg.inv(units)
        refined = error(pair, "homography", proposals.ALL, Proposal(backward, 3))
        errors.append((pair.error(np.linalg.inv(backward)), refined))
    print_row([f"{count} patches", "Answered", "Mean corner error", "Median"], heading=True)
    for name, column in zip(("The network", "Refined and verified"), np.transpose(errors), strict=True):
        given = column[np.isfinite(column)]
        print_row([name, len(given), f"{given.mean():.3f} px", f"{np.median(given):.3f} px"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("oxford", type=Path)
    parser.add_argument("histology", type=Path)
    parser.add_argument("--patches", type=int, default=200)
    arguments = parser.parse_args()
    scenes = sorted(arguments.oxford.iterdir())
    ablation(scenes, [stained_pair(folder) for folder in sorted(arguments.histology.iterdir())])
    print()
    protocol(scenes, arguments.patches)


if __name__ == "__main__":
    main()
