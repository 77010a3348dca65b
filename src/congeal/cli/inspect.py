"""`congeal inspect`"""

from pathlib import Path
from typing import Any

import click

from congeal.cli import options
from congeal.cli.terminal import FLAGGED, NAMED, NOT_ALL_OK, reporting, say, summarise
from congeal.text import counted

_LEARNING = "transform", "features", "resolution", "max_angle", "seed"


@click.command()
@click.argument("folder", type=options.PATH)
@options.out
@click.option("--good", type=options.PATH, metavar="FOLDER", help="Good parts to learn from: 4 or more, better 50.")
@click.option("--model", type=options.PATH, metavar="FILE", help="Use what an earlier run learned.")
@click.option("--part", type=options.PATH, metavar="FILE", help="A picture of the part, if an image shows several.")
@click.option("--expect", type=int, metavar="N", help="With --part: an image fails if it holds another number.")
@click.option(
    "--false-alarms",
    type=float,
    metavar="SHARE",
    help="The share of good parts that may fail.  [default: 0.02, or more with few good parts]",
)
@options.flag("--fail-on-defect", "Exit with 4 unless every part passes.")
@click.option("--pixel-size", metavar="SIZE", help="The width of an input's pixel, such as 0.2mm.")
@click.option("--resolution", type=int, metavar="PX", help="Raise it for small faults; it is slower.  [default: 336]")
@options.image("--mask", "White where the images, or the picture of --part, are to be ignored.")
@click.option(
    "--transform",
    type=options.POSE_FAMILIES,
    help="Choose another if the camera's distance or angle varies.  [default: rigid]",
)
@click.option(
    "--features", type=options.FEATURES, help="gradients need no download, and miss more faults.  [default: auto]"
)
@options.max_angle
@options.seed
@options.device
@options.writing
@options.running
def inspect(folder: Path, out: Path, good: Path | None, model: Path | None, **chosen: Any) -> None:
    """Pass or fail each part, and show where its faults are.

    FOLDER holds the parts to judge, or is one image. Without --good or --model, most of them must be good.
    """
    with reporting() as progress:
        if model is not None:
            options.refuse_with_model(chosen | {"good": good}, ("good", "part", "mask", *_LEARNING))
        size, unit = options.parse_pixel_size(chosen["pixel_size"])

        from congeal.runs.inspect import InspectCommand, JudgingSettings, LearningSettings

        learning = LearningSettings(**options.given(**{name: chosen[name] for name in (*_LEARNING, "device")}))
        judging, output = JudgingSettings(chosen["false_alarms"], size), options.output_settings(chosen)
        command = InspectCommand(
            learning, judging, unit, output, good, model, chosen["mask"], chosen["part"], chosen["expect"]
        )
        summary, promise = command.run(folder, options.run_options(out, progress, chosen))
    passed, unjudged = summary.counts["ok"] - summary.changed, summary.troubles.total()
    rest = f", {unjudged:,} could not be judged" if unjudged else ""
    if summary.scenes:
        say(f"Of {counted(summary.scenes, 'picture')}, {summary.scenes - summary.failed_scenes:,} passed.")
    for record in summary.first_failed[:NAMED]:
        say(f"  fail      {record.file}, with {counted(record.copies or 0, 'part')}")
    say(f"Of {counted(summary.total, 'part')}, {passed:,} passed, {summary.changed:,} failed{rest}.")
    for record in summary.most_unusual[: min(summary.changed, NAMED)]:
        copy = "" if record.instance is None else f", copy {record.instance}"
        say(f"  fail      {record.file}{copy}: anomaly {record.anomaly:.2f}")
    if summary.changed > NAMED:
        say(f"  and {summary.changed - NAMED:,} more failed, listed in transforms.csv")
    say(promise)
    summarise(summary, out, "part")
    if chosen["fail_on_defect"] and (passed < summary.total or summary.failed_scenes):
        raise SystemExit(FLAGGED)
    if unjudged:
        raise SystemExit(NOT_ALL_OK)
