"""RATE's Figures 8 to 11: classifiers with and without RATE, on ever more distorted test images.

RATE here is what a user gets: `congeal.fit(images, method="rate").module()`.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

from torch import Tensor

import congeal
from experiments.papers.classifiers import KINDS, STEPS, error, trained_classifier
from experiments.papers.datasets import Labelled
from experiments.papers.distortions import Distortion, fixed_draws
from experiments.papers.harness import Experiment, in_batches, parser

SHARES = (0, 25, 50, 100)
AUGMENTED = "CNN with augmentation"
ROWS = tuple(prefix + kind for prefix in ("", "RATE + ") for kind in (*KINDS, AUGMENTED))

_LEFT_OVER = 0.25  # Behind RATE, augmentation covers this share of the ranges.


def main(argv: Sequence[str] | None = None) -> None:
    options = parser(__doc__, STEPS)
    options.add_argument("--zoom", type=float, default=0.1, help="the paper takes 0.2 for MNIST")
    options.add_argument("--shift", type=float, default=0.1, help="of the width; the paper takes 0.2 for MNIST")
    options.add_argument("--side", type=int, help="resize the images to this")
    options.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    run = Experiment("robustness", arguments := options.parse_args(argv))
    distortion = Distortion(zoom=arguments.zoom, shift=arguments.shift)
    training, (images, labels) = run.data("train", arguments.side), run.data("test", arguments.side)
    tests = {f"{share}%": distortion(images, share / 100, fixed_draws()) for share in SHARES}
    tests["100%, half the shift"] = replace(distortion, shift=distortion.shift / 2)(images, 1, fixed_draws())
    tests["100%, false borders"] = distortion.with_false_borders(images, fixed_draws())

    @cache
    def aligned() -> tuple[Labelled, dict[str, Tensor]]:
        if not (file := run.path(".safetensors")).exists():
            seed, device = arguments.seed, arguments.device
            congeal.fit(training.images, method="rate", transform="affine", seed=seed, device=device).save(file)
        align = partial(in_batches, congeal.load(file, device=arguments.device).module())
        return Labelled(align(training.images), training.labels), {name: align(test) for name, test in tests.items()}

    def measure(row: str) -> dict[str, float]:
        data, seen = aligned() if row.startswith("RATE") else (training, tests)
        if row.endswith(AUGMENTED):
            augment = partial(distortion, share=1 if row == AUGMENTED else _LEFT_OVER)
            network = trained_classifier("CNN", data, run.steps, augment)
        else:
            network = trained_classifier(row.removeprefix("RATE + "), data, run.steps)
        return {name: error(network, test, labels) for name, test in seen.items()}

    rows = {row: run.row(row, partial(measure, row)) for row in arguments.rows}
    lines = {row: [errors[f"{share}%"] for share in SHARES] for row, errors in rows.items()}
    run.plot(lines, SHARES, "Distortion, % of the range", "Error, %")


if __name__ == "__main__":
    main()
