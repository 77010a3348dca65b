"""RATE's Figures 12 to 15: turned copies of one image, as STN, IC-STN and RATE align them.

Each row also gets a number: how far apart two distorted copies of a test image end up, in aligned pixels.
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from congeal.nn import RecurrentAligner
from congeal.nn.sampling import distance, invert, sample
from experiments.papers.classifiers import STEPS, trained_classifier
from experiments.papers.distortions import Distortion, fixed_draws
from experiments.papers.encoders import moved, trained_encoder
from experiments.papers.harness import Experiment, in_batches, parser

_COPIES = 10


def main(argv: Sequence[str] | None = None) -> None:
    options = parser(__doc__, STEPS)
    options.add_argument("--side", type=int, help="resize the images to this")
    run = Experiment("grids", arguments := options.parse_args(argv))
    training, images = run.data("train", arguments.side), run.data("test", arguments.side, 1000).images
    distortion, draws = Distortion(angle=45), fixed_draws()
    copies = distortion(images[:1].expand(_COPIES, -1, -1, -1), 1, draws)
    twice = [distortion.draw(len(images), 1, draws).to(images) for _ in range(2)]

    def measure(row: str) -> dict[str, object]:
        if row == "RATE":
            aligner = RecurrentAligner(trained_encoder(training.images, distortion, run.steps))
        else:
            aligner = trained_classifier(f"{row} + CNN", training, run.steps, distortion)[0]
        ends = [invert(transforms) @ in_batches(aligner.poses, moved(images, transforms)) for transforms in twice]
        apart = float(gap(*ends).median()) * images.shape[-1] / 2
        return {"pixels apart": round(apart, 2), "poses": in_batches(aligner.poses, copies).tolist()}

    rows: dict[str, Tensor] = {"Distorted": copies}
    for row in ("STN", "IC-STN", "RATE"):
        rows[row] = sample(copies, torch.tensor(run.row(row, partial(measure, row))["poses"]).to(copies))
    run.grid(rows)


def gap(first: Tensor, second: Tensor) -> Tensor:
    """How far apart two poses lay one image, in the aligned view: in the image itself, zooming in would shrink it."""
    return distance(invert(first) @ second, torch.eye(3).to(first))


if __name__ == "__main__":
    main()
