"""A classifier that was trained upright, behind `congeal.fit(method="rate", max_angle=...)`, beside augmentation.

The limit on the angle does not change what a fit learns, so one fit serves both limits.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache, partial
from unittest.mock import patch

import torch
from torch import Tensor, nn

import congeal
from congeal.collection.model import Model
from congeal.collection.module import AlignerModule, PoseFinder
from congeal.collection.rate import polar_training as losses
from congeal.collection.storage import load_model
from congeal.nn.sampling import angle_of
from experiments.papers.classifiers import STEPS, error, over_candidates, trained_classifier
from experiments.papers.datasets import Labelled
from experiments.papers.distortions import Distortion, fixed_draws
from experiments.papers.encoders import moved
from experiments.papers.harness import Experiment, in_batches, parser

PAPERS, ANY_ANGLE = Distortion(shift=0.05), Distortion(angle=180, shift=0.05)
ROWS = (
    "CNN", "CNN with augmentation", "CNN with augmentation at any angle", "RATE + CNN", "RATE to 180 + CNN",
    "RATE to 180 + CNN, none in place", "RATE to 180 + CNN, averaged", "RATE to 180 + CNN, trained behind it",
    "Verdicts",
    "CNN with augmentation, longer", "CNN with augmentation at any angle, longer",
)  # fmt: skip

_LONGER = 3  # About the time of a fit and a classifier together.
_WRONG = 20  # Degrees.


def partly_rotated(images: Tensor, share: float) -> Tensor:
    chosen = torch.rand(len(images), 1, 1, 1, generator=torch.Generator().manual_seed(2)).to(images) < share
    return torch.where(chosen, Distortion(180, 0, 0)(images, 1, fixed_draws()), images) if share else images


def main(argv: Sequence[str] | None = None) -> None:
    options = parser(__doc__, STEPS)
    options.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    options.add_argument("--anchor-only", action="store_true", help="train the aligner without RATE's loss")
    options.add_argument("--rotated", type=float, default=0, help="the share of the aligner's images at any angle")
    run = Experiment("upright", arguments := options.parse_args(argv))
    training, (images, labels) = run.data("train"), run.data("test")
    turns = ANY_ANGLE.draw(len(images), 1, fixed_draws()).to(images)
    tests = {"clean": images, "distorted": PAPERS(images, 1, fixed_draws()), "any angle": moved(images, turns)}

    @cache
    def plain() -> nn.Module:
        run.seed("CNN")
        return trained_classifier("CNN", training, run.steps)

    def model(max_angle: float) -> Model:
        if not (file := run.path(".safetensors")).exists():
            begun = time.perf_counter()
            settings = {"features": "gradients", "max_angle": 180, "seed": arguments.seed, "device": arguments.device}
            with patch.multiple(losses, NOT_UPRIGHT=0, RELATIVE=0) if arguments.anchor_only else nullcontext():
                congeal.fit(partly_rotated(training.images, arguments.rotated), method="rate", **settings).save(file)
            print(f"The fit took {time.perf_counter() - begun:.0f} s.")
        return load_model(file, arguments.device).limited(max_angle)

    def errors(network: Callable[[Tensor], Tensor], without: str = "") -> dict[str, float]:
        return {name: error(network, test, labels) for name, test in tests.items() if name != without}

    def augmented(distortion: Distortion, times: int = 1) -> dict[str, float]:
        return errors(trained_classifier("CNN", training, times * run.steps, distortion))

    def trained_behind() -> dict[str, float]:
        """The classifier meets the errors that the aligner leaves, on one turned copy of each image."""
        aligner = AlignerModule(model(180), in_place=0)
        seen = Labelled(in_batches(lambda batch: aligner(ANY_ANGLE(batch)), training.images), training.labels)
        return errors(over_candidates(aligner, trained_classifier("CNN", seen, run.steps)), without="distorted")

    def verdicts() -> dict[str, float]:
        finder = PoseFinder(model(180))

        def judged(batch: Tensor) -> Tensor:
            poses, _, good = finder(batch, checked=True)
            return torch.stack([angle_of(poses), good.to(poses)], dim=1)

        angles, good = in_batches(judged, tests["any angle"]).unbind(1)
        agreement = (angles - angle_of(turns)).cos()
        wrong = agreement < torch.tensor(_WRONG).deg2rad().cos()
        shares = {"wrong": wrong, "ok": good, "wrong of those that are ok": wrong[good > 0]}
        shares["twice as wrong"] = (agreement < torch.tensor(2 * _WRONG).deg2rad().cos())[good > 0]
        return {name: round(100 * float(each.float().mean()), 2) for name, each in shares.items()}

    measures = (
        lambda: errors(plain()),
        partial(augmented, PAPERS),
        partial(augmented, ANY_ANGLE),
        lambda: errors(nn.Sequential(AlignerModule(model(30)), plain()), without="any angle"),
        lambda: errors(nn.Sequential(AlignerModule(model(180)), plain()), without="distorted"),
        lambda: errors(nn.Sequential(AlignerModule(model(180), in_place=0), plain()), without="distorted"),
        lambda: errors(over_candidates(AlignerModule(model(180)), plain()), without="distorted"),
        trained_behind,
        verdicts,
        partial(augmented, PAPERS, _LONGER),
        partial(augmented, ANY_ANGLE, _LONGER),
    )
    for row in arguments.rows:
        run.row(row, measures[ROWS.index(row)])


if __name__ == "__main__":
    main()
