"""`congeal compare`"""

from pathlib import Path
from typing import Any

import click

from congeal.cli import options
from congeal.cli.terminal import FLAGGED, NAMED, NOT_ALL_OK, reporting, say, summarise
from congeal.text import counted


@click.command()
@click.argument("before", type=options.PATH)
@click.argument("afters", type=options.PATH, nargs=-1, required=True, metavar="AFTER...")
@options.out
@click.option("--sensitivity", default=1.0, help="2 finds changes half as strong, and more false ones.")
@click.option("--min-area", type=float, metavar="PIXELS", help="Leave out smaller regions.")
@options.image("--mask", "White where BEFORE is to be ignored.")
@click.option("--pixel-size", metavar="SIZE", help="The width of a pixel of BEFORE, such as 0.2mm.")
@click.option("--model", type=options.PATH, metavar="FILE", help="Bring both to this learned pose first.")
@click.option("--transform", type=options.PAIR_FAMILIES, default="homography", help="How the camera may have moved.")
@options.stiffness
@options.max_shift
@options.max_angle
@options.max_error
@options.flag("--fail-on-change", "Exit with 4 if anything changed.")
@options.writing
@options.running
def compare(before: Path, afters: tuple[Path, ...], out: Path, fail_on_change: bool, **chosen: Any) -> None:
    """Show what changed between inspection visits.

    BEFORE is the earlier picture, or a folder of them. AFTER is a file or a folder for each later visit, oldest first.
    """
    with reporting() as progress:
        size, unit = options.parse_pixel_size(chosen["pixel_size"])

        from congeal.runs.compare import CompareCommand, CompareSettings

        names = "transform", "sensitivity", "min_area", "max_shift", "max_angle", "stiffness", "max_error"
        settings = CompareSettings(**{name: chosen[name] for name in names}, pixel_size=size)
        command = CompareCommand(settings, unit, chosen["mask"], chosen["model"], options.output_settings(chosen))
        summary, missing = command.run(before, afters, options.run_options(out, progress, chosen))
    found = (
        f"{summary.changed:,} changed, in {counted(summary.regions, 'region')}" if summary.changed else "none changed"
    )
    compared = f"Compared {summary.counts['ok']:,} of {counted(summary.total, 'image')}"
    say(f"{compared}: {found}." if summary.counts["ok"] else f"{compared}.")
    for name in missing[:NAMED]:
        say(f"  missing   {name}: it is in BEFORE only")
    if len(missing) > NAMED:
        say(f"  and {len(missing) - NAMED:,} more are missing, listed in run.json")
    summarise(summary, out)
    if fail_on_change and summary.changed:
        raise SystemExit(FLAGGED)
    if missing or not summary.all_ok:
        raise SystemExit(NOT_ALL_OK)
