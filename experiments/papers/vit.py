"""RATE's Figures 18 and 19: a frozen, pretrained ViT, alone and behind three aligners. Only heads learn."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import torch
from torch import Tensor, nn
from torch.nn import functional

import congeal
from congeal.collection.module import AlignerModule
from congeal.collection.storage import load_model
from congeal.nn import BackboneEncoder
from congeal.nn.rate import relative_error
from congeal.nn.sampling import distance, sample
from experiments.papers.classifiers import error
from experiments.papers.datasets import Labelled
from experiments.papers.distortions import Distortion, fixed_draws
from experiments.papers.encoders import moved
from experiments.papers.harness import Experiment, in_batches, parser, train
from experiments.papers.token_head import trained_token_aligner

ROWS = ("ViT", "RATE + ViT", "RATE on DINOv2 + ViT", "RATE on the ViT's own features + ViT")

_BATCH = 128
_ANY_ANGLE, _LIMIT = "any angle", 20  # Degrees, for the other tests.


def main(argv: Sequence[str] | None = None) -> None:
    options = parser(__doc__, 1000)
    options.add_argument("--backbone", default="google/vit-base-patch16-224", help="a name on the hub, or a folder")
    options.add_argument("--side", type=int, default=224, help="pixels across what the backbone sees")
    options.add_argument("--classes", type=int, default=200, help="use only the first so many")
    options.add_argument("--half", action="store_true", help="run the backbone in bfloat16")
    options.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    run = Experiment("vit", arguments := options.parse_args(argv))
    splits = [(data, data.labels < arguments.classes) for data in (run.data("train"), run.data("test"))]
    training, (images, labels) = (Labelled(data.images[kept], data.labels[kept]) for data, kept in splits)
    encoder, distortion = BackboneEncoder.from_pretrained(arguments.backbone).to(run.device), Distortion()
    precision = torch.bfloat16 if arguments.half else torch.float32
    encoder.backbone.requires_grad_(False).eval().to(precision)
    tests = {"clean": images, "distorted": distortion(images, 1, fixed_draws())}
    tests["false borders"] = distortion.with_false_borders(images, fixed_draws())
    tests[_ANY_ANGLE] = Distortion(angle=180)(images, 1, fixed_draws())

    def describe(views: Tensor) -> Tensor:
        def part(batch: Tensor) -> Tensor:
            enlarged = functional.interpolate(batch.expand(-1, 3, -1, -1), arguments.side, mode="bicubic")
            return encoder.backbone(enlarged.to(precision)).float()

        return in_batches(part, views, 32)

    @cache
    def features(name: str) -> Tensor:
        return describe(training.images if name == "train" else tests[name])

    def errors(seen: Tensor, tested: dict[str, Tensor]) -> dict[str, float]:
        run.seed("head")
        head = nn.Linear(seen.shape[1], int(max(training.labels.max(), labels.max())) + 1).to(run.device)
        nn.init.zeros_(head.weight)

        def loss() -> Tensor:
            which = torch.randint(len(seen), (_BATCH,))
            return functional.cross_entropy(head(seen[which]), training.labels[which])

        train(head, loss, run.steps, rate=1e-3)
        return {name: error(head, test, labels) for name, test in tested.items()}

    def behind(aligner: Callable[[float, Tensor], Tensor]) -> dict[str, float]:
        """The classifier is the one that was trained without an aligner."""
        limits = {name: 180 if name == _ANY_ANGLE else _LIMIT for name in tests}
        aligned = {name: in_batches(partial(aligner, limits[name]), test) for name, test in tests.items()}
        return errors(features("train"), {name: describe(views) for name, views in aligned.items()})

    def fitted() -> Callable[[float, Tensor], Tensor]:
        if not (file := run.path(".safetensors")).exists():
            settings = {"max_angle": 180, "seed": arguments.seed, "device": arguments.device}
            congeal.fit(training.images, method="rate", **settings).save(file)
        module = cache(lambda limit: AlignerModule(load_model(file, arguments.device).limited(limit)))
        return lambda limit, batch: module(limit)(batch)

    def as_in_the_paper() -> dict[str, float]:
        transforms = distortion.draw(len(training.images)).to(images)
        original, distorted = features("train"), describe(moved(training.images, transforms))

        def loss() -> Tensor:
            which = torch.randint(len(original), (_BATCH,))
            poses = encoder.decode(original[which])
            pin = distance(poses.mean(0), torch.eye(3, device=run.device))
            return relative_error(poses, encoder.decode(distorted[which]), transforms[which]) + 0.1 * pin

        train(encoder.head, loss, run.steps, rate=3e-4, decay=1.0)
        with torch.no_grad():
            aligned = {name: sample(test, encoder.decode(features(name))) for name, test in tests.items()}
            seen = describe(sample(training.images, encoder.decode(original)))
        run.grid({"Distorted": tests["distorted"][:10], "RATE": aligned["distorted"][:10], "Original": images[:10]})
        return errors(seen, {name: describe(views) for name, views in aligned.items()})

    measures = (
        lambda: errors(features("train"), {name: features(name) for name in tests}),
        lambda: behind(fitted()),
        lambda: behind(trained_token_aligner(training.images, run.steps)),
        as_in_the_paper,
    )
    rows = {row: run.row(row, measures[ROWS.index(row)]) for row in arguments.rows}
    run.plot({row: list(each.values()) for row, each in rows.items()}, list(tests), "Test images", "Error, %")


if __name__ == "__main__":
    main()
