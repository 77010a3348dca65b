"""RATE's Figures 18 and 19: a frozen, pretrained ViT, alone and behind two aligners. Only heads learn."""

import math
import zlib
from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional

import congeal
from congeal.collection.module import AlignerModule
from congeal.collection.storage import load_model
from congeal.nn import BackboneEncoder
from congeal.nn.rate import relative_error
from congeal.nn.sampling import distance, sample
from experiments.papers.classifiers import error, over_candidates
from experiments.papers.datasets import Labelled
from experiments.papers.distortions import Distortion, fixed_draws
from experiments.papers.encoders import moved
from experiments.papers.harness import Experiment, in_batches, parser, train

ROWS = ("ViT", "RATE + ViT", "RATE + ViT, averaged", "RATE on the ViT's own features + ViT")

_BATCH = 128
_ANY_ANGLE, _LIMIT = "any angle", 20  # Degrees, for the other tests.


def main(argv: Sequence[str] | None = None) -> None:
    options = parser(__doc__, 1000)
    options.add_argument("--backbone", default="google/vit-base-patch16-224", help="a name on the hub, or a folder")
    options.add_argument("--side", type=int, default=224, help="pixels across what the backbone sees")
    options.add_argument("--classes", type=int, default=200, help="use only the first so many")
    options.add_argument("--half", action="store_true", help="run the backbone in bfloat16")
    options.add_argument("--no-false-borders", action="store_true", help="leave that test out")
    options.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    run = Experiment("vit", arguments := options.parse_args(argv))
    splits = [(data, data.labels < arguments.classes) for data in (run.data("train"), run.data("test"))]
    training, (images, labels) = (Labelled(data.images[kept], data.labels[kept]) for data, kept in splits)
    encoder, distortion = BackboneEncoder.from_pretrained(arguments.backbone).to(run.device), Distortion()
    precision = torch.bfloat16 if arguments.half else torch.float32
    encoder.backbone.requires_grad_(False).eval().to(precision)
    tests = {"clean": images, "distorted": distortion(images, 1, fixed_draws())}
    if not arguments.no_false_borders:
        tests["false borders"] = distortion.with_false_borders(images, fixed_draws())
    tests[_ANY_ANGLE] = Distortion(angle=180)(images, 1, fixed_draws())

    def describe(views: Tensor) -> Tensor:
        def part(batch: Tensor) -> Tensor:
            enlarged = functional.interpolate(batch.expand(-1, 3, -1, -1), arguments.side, mode="bicubic")
            return encoder.backbone(enlarged.to(precision)).float()

        return in_batches(part, views, 32)

    @cache
    def features(name: str) -> Tensor:
        """These are the same for all seeds, and take most of the time."""
        key = f"{arguments.backbone} {arguments.side} {precision} {training.images.shape} {images.shape} {name}"
        if not (file := run.path("").with_name(f"vit-{arguments.data.name}-{zlib.crc32(key.encode())}.pt")).exists():
            torch.save(describe(training.images if name == "train" else tests[name]), file)
        return torch.load(file, run.device)

    def trained_head(seen: Tensor) -> nn.Module:
        run.seed("head")
        head = nn.Linear(seen.shape[1], int(max(training.labels.max(), labels.max())) + 1).to(run.device)
        nn.init.zeros_(head.weight)

        def loss() -> Tensor:
            which = torch.randint(len(seen), (_BATCH,))
            return functional.cross_entropy(head(seen[which]), training.labels[which])

        train(head, loss, run.steps, rate=1e-3)
        return head

    def errors(seen: Tensor, tested: dict[str, Tensor]) -> dict[str, float]:
        head = trained_head(seen)
        return {name: error(head, test, labels) for name, test in tested.items()}

    def aligner(test: str) -> AlignerModule:
        if not (file := run.path(".safetensors")).exists():
            settings = {"max_angle": 180, "seed": arguments.seed, "device": arguments.device}
            congeal.fit(training.images, method="rate", **settings).save(file)
        return AlignerModule(load_model(file, arguments.device).limited(180 if test == _ANY_ANGLE else _LIMIT))

    def behind() -> dict[str, float]:
        """The classifier is the one that was trained without an aligner."""
        aligned = {name: describe(in_batches(aligner(name), test, 32)) for name, test in tests.items()}
        return errors(features("train"), aligned)

    def averaged() -> dict[str, float]:
        module, head = aligner(_ANY_ANGLE), trained_head(features("train"))
        classify = over_candidates(module, lambda views: head(describe(views)))
        return {_ANY_ANGLE: error(classify, tests[_ANY_ANGLE], labels)}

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
        behind,
        averaged,
        as_in_the_paper,
    )
    rows = {row: run.row(row, measures[ROWS.index(row)]) for row in arguments.rows}
    lines = {row: [each.get(name, math.nan) for name in tests] for row, each in rows.items()}
    run.plot(lines, list(tests), "Test images", "Error, %")


if __name__ == "__main__":
    main()
