"""RATE's Tables 1 and 2: which factors the encoder learns, and in which order, against the test's.

The encoders are trained by the paper's own loss, and applied once.
"""

from collections.abc import Sequence
from functools import partial
from itertools import permutations

from congeal.nn import RecurrentAligner
from experiments.papers.classifiers import STEPS, error, trained_classifier
from experiments.papers.datasets import Labelled
from experiments.papers.distortions import Distortion, fixed_draws
from experiments.papers.encoders import trained_encoder
from experiments.papers.harness import Experiment, in_batches, parser

ORDERS = ("RS", "RSTK", *map("".join, permutations("RST")))


def main(argv: Sequence[str] | None = None) -> None:
    options = parser(__doc__, STEPS)
    options.add_argument("--shift", type=float, default=0.05, help="of the width; the paper's figures match 0.05")
    run = Experiment("ablation", arguments := options.parse_args(argv))
    training, (images, labels) = run.data("train"), run.data("test")
    distortions = {order: Distortion(shift=arguments.shift, order=order) for order in ORDERS}
    tests = {"none": images} | {order: each(images, 1, fixed_draws()) for order, each in distortions.items()}

    def alone() -> dict[str, float]:
        network = trained_classifier("CNN", training, run.steps)
        return {name: error(network, test, labels) for name, test in tests.items()}

    def with_rate(order: str) -> dict[str, float]:
        encoder = trained_encoder(training.images, distortions[order], run.steps)
        align = partial(in_batches, RecurrentAligner(encoder, rounds=1))
        network = trained_classifier("CNN", Labelled(align(training.images), training.labels), run.steps)
        return {name: error(network, align(test), labels) for name, test in tests.items()}

    rows = {"CNN": run.row("CNN", alone)}
    rows |= {f"RATE {order}": run.row(order, partial(with_rate, order)) for order in ORDERS}
    run.plot({row: list(errors.values()) for row, errors in rows.items()}, list(tests), "Test distortion", "Error, %")


if __name__ == "__main__":
    main()
