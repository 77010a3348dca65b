"""`congeal find`"""

from pathlib import Path
from typing import Any

import click

from congeal.cli import options
from congeal.cli.terminal import FLAGGED, NAMED, NOT_ALL_OK, reporting, say, summarise
from congeal.text import counted


@click.command()
@click.argument("part", type=options.PATH)
@click.argument("scenes", type=options.PATH, nargs=-1, required=True, metavar="SCENE...")
@options.out
@click.option(
    "--transform",
    type=click.Choice(["rigid", "similarity"]),
    default="rigid",
    help="similarity also finds copies of half to twice the size.",
)
@options.image("--mask", "White where the part's picture is to be ignored.")
@click.option("--expect", type=int, metavar="N", help="Exit with 4 if a scene holds another number of copies.")
@click.option("--pixel-size", metavar="SIZE", help="The width of a scene's pixel, such as 0.2mm.")
@options.max_angle
@options.min_score
@options.max_error
@options.writing
@options.transforms_only
@options.running
def find(part: Path, scenes: tuple[Path, ...], out: Path, expect: int | None, **chosen: Any) -> None:
    """Find every copy of a part in some scenes, and cut each one out.

    PART is a picture of the part, or a model file. Each SCENE is an image or a folder of them.
    """
    with reporting() as progress:
        output, (size, unit) = options.output_settings(chosen), options.parse_pixel_size(chosen["pixel_size"])

        from congeal.hints import Hints
        from congeal.runs.find import FindCommand

        hints = Hints(None, chosen["max_angle"], chosen["min_score"], chosen["max_error"])
        command = FindCommand(
            chosen["transform"], chosen["mask"], hints, output, chosen["transforms_only"], expect, size, unit
        )
        summary = command.run(part, scenes, options.run_options(out, progress, chosen))
    scenes_searched = counted(summary.with_copies + summary.troubles.total(), "scene")
    say(f"Found {counted(summary.counts['ok'], 'copy')}, in {summary.with_copies:,} of {scenes_searched}.")
    if summary.near_misses:
        say(f"Not counted: {counted(summary.near_misses, 'near miss')}, which the report shows.")
    for record in summary.first_failed[:NAMED]:
        say(f"  fail      {record.file}: {counted(record.copies or 0, 'copy')}, and not {expect:,}")
    if (more := summary.failed_scenes - NAMED) > 0:
        say(f"  and {more:,} more failed, listed in transforms.csv")
    summarise(summary, out, "copy")
    if summary.failed_scenes:
        raise SystemExit(FLAGGED)
    if any(code != "not_found" or expect != 0 for code, _ in summary.troubles):
        raise SystemExit(NOT_ALL_OK)
