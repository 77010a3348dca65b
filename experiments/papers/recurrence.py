"""RATE's Figures 20 to 23: recurrent alignment of faces at any angle, with the error after each round.

With a larger `--side` it is the run of Table 4's encoder. The error is the angle between where a distorted copy ends
up and where the image itself does.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

import congeal
from congeal.nn import RecurrentAligner
from congeal.nn.sampling import angle_of, invert, sample
from experiments.papers.distortions import Distortion, fixed_draws
from experiments.papers.encoders import moved, trained_encoder
from experiments.papers.harness import Experiment, in_batches, parser

ROUNDS = (1, 2, 3, 4)
_SHOWN = 8


def main(argv: Sequence[str] | None = None) -> None:
    options = parser(__doc__, 1500)
    options.add_argument("--side", type=int, default=64)
    options.add_argument("--angle", type=float, default=180, help="degrees to either side")
    options.add_argument("--batch", type=int, default=24)
    options.add_argument("--anchor", type=float, default=1.0, help="with 0, the paper's loss, which zooms in for ever")
    options.add_argument("--copies", type=int, default=10, help="distorted copies of each test image")
    arguments = options.parse_args(argv)
    run, distortion = Experiment(f"recurrence{arguments.side}", arguments), Distortion(angle=arguments.angle)

    training, images = run.data("train", arguments.side, 20_000).images, run.data("test", arguments.side, 200).images
    images = images.repeat(arguments.copies, 1, 1, 1)
    transforms = distortion.draw(len(images), 1, fixed_draws()).to(images)
    distorted = moved(images, transforms)

    def measure() -> dict[str, list[float]]:
        encoder = trained_encoder(training, distortion, run.steps, arguments.batch, arguments.anchor)
        own = in_batches(RecurrentAligner(encoder, ROUNDS[-1]).poses, images, arguments.batch)
        shown, errors = {"Distorted": _small(distorted)}, [angle_of(transforms).abs().rad2deg()]
        for rounds in ROUNDS:
            poses = in_batches(RecurrentAligner(encoder, rounds).poses, distorted, arguments.batch)
            errors.append(angle_of(invert(transforms @ own) @ poses).abs().rad2deg())
            shown[f"Round {rounds}"] = _small(sample(distorted[:_SHOWN], poses[:_SHOWN]))
        run.grid(shown)
        return _summed_up(errors)

    def fitted() -> dict[str, list[float]]:
        module = congeal.fit(training, method="rate", max_angle=arguments.angle, seed=arguments.seed).module()
        own, found = (angle_of(in_batches(module.matrices, each)) for each in (images, distorted))
        return _summed_up([(found + angle_of(transforms) - own).cos().acos().rad2deg()])

    run.row("congeal.fit", fitted)
    run.plot({"RATE": run.row("RATE", measure)["median degrees"]}, (0, *ROUNDS), "Rounds", "Median error, degrees")


def _summed_up(errors: list[Tensor]) -> dict[str, list[float]]:
    return {
        "median degrees": [round(float(each.median()), 1) for each in errors],
        "percent within 10 degrees": [round(100 * float((each < 10).float().mean()), 1) for each in errors],
    }


@torch.no_grad()
def _small(images: Tensor) -> Tensor:
    return functional.interpolate(images[:_SHOWN], 128, mode="bilinear", antialias=True)


if __name__ == "__main__":
    main()
