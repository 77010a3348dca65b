"""Does the network earn its place? Pairs from different sensors, refined and verified with it and without it."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np
from safetensors.numpy import load_file

from benchmarks.measuring import print_row
from benchmarks.sensors import RIGHT, WRONG
from benchmarks.truths import Pair, sensor_pairs
from congeal.image import learned
from congeal.image.pyramid import Pyramid
from congeal.io.arrays import as_picture
from congeal.registration import problem
from congeal.registration.descriptions import LEARNED, ORIENTATIONS, Description
from congeal.registration.pair.sensors import by_edges
from congeal.registration.propose.sources import by_network, by_orientations

_ROWS = "Edge directions alone", "The network alone", "Both, as in congeal", "Both, with a plain correlation volume"


def noisy(pair: Pair, rng: np.random.Generator) -> Pair:
    """The moving image under coarse noise that is as strong as the image."""
    grey = cv2.cvtColor(pair.moving, cv2.COLOR_RGB2GRAY).astype(np.float32)
    noise = cv2.GaussianBlur(rng.standard_normal(grey.shape, np.float32), (0, 0), 1.0)
    return pair._replace(moving=grey + noise * (grey.std() / noise.std()))


def errors(pair: Pair, other_weights: dict[str, np.ndarray]) -> list[float]:
    """For each of `_ROWS`. It is infinite if the pair is rejected."""

    def prepared() -> problem.Pair:
        return problem.Pair(Pyramid.of(as_picture(pair.reference)), Pyramid.of(as_picture(pair.moving)), "homography")

    def error(description: Description) -> float:
        own, source = prepared(), by_network if description is LEARNED else by_orientations
        found = by_edges(own, (each.backward for each in source(own)), description)
        return pair.error(None if found is None or found.fault else found.transform.matrix)

    directions, network = error(ORIENTATIONS), error(LEARNED)
    if directions < np.inf:
        return [directions, network, directions, directions]
    with patch.object(learned, "weights", return_value=other_weights):
        return [directions, network, network, error(LEARNED)]


def columns(folder: Path, other_weights: dict[str, np.ndarray]) -> Iterator[list[str]]:
    """The right and wrong answers for clean pairs and for noisy ones, and the answers for unrelated ones."""
    rng, (pairs, floors) = np.random.default_rng(0), zip(*sensor_pairs(folder, turned=False), strict=True)
    for spoiled in pairs, [noisy(each, rng) for each in pairs]:
        found = np.transpose([errors(each, other_weights) for each in spoiled]) - floors
        yield [f"{(row < RIGHT).sum()} / {(row[row < np.inf] > WRONG).sum()}" for row in found]
    unrelated = [each._replace(moving=pairs[number - 7].moving) for number, each in enumerate(pairs)]
    yield [str(count) for count in np.isfinite([errors(each, other_weights) for each in unrelated]).sum(0)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="as for benchmarks.sensors")
    parser.add_argument("correlation", type=Path, help="weights from experiments.matcher.train --correlation")
    arguments = parser.parse_args()
    other_weights = {name: tensor.astype(np.float32) for name, tensor in load_file(arguments.correlation).items()}
    print_row(["Description", "Right / wrong", "Under noise", "Unrelated pairs accepted"], heading=True)
    for row in zip(_ROWS, *columns(arguments.folder, other_weights), strict=True):
        print_row(list(row))


if __name__ == "__main__":
    main()
