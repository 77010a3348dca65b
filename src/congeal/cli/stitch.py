"""`congeal stitch`"""

from pathlib import Path
from typing import Any

import click

from congeal.cli import options
from congeal.cli.terminal import NOT_ALL_OK, reporting, say, summarise
from congeal.text import counted


@click.command()
@click.argument("tiles", type=options.PATH)
@options.out
@click.option("--positions", type=options.PATH, metavar="FILE", help="Fiji's TileConfiguration.txt, or a table.")
@click.option(
    "--transform",
    type=click.Choice([each for each in options.PAIR_FAMILIES.choices if each != "nonrigid"]),
    default="translation",
    help="homography is for hand-held photos of a flat surface, and matches their exposures.",
)
@click.option("--channel", metavar="CHANNEL", help="Match this channel: a number from 0, or a name.  [default: all]")
@options.flag("--flatten", "Take out the shading that all tiles share.")
@options.axes
@options.max_error
@options.transforms_only
@click.option("--format", type=click.Choice(["tiff", "zarr"]), default="tiff", help="OME-TIFF or OME-Zarr.")
@click.option("--interpolation", type=options.FILTERS, default="cubic", help="nearest also turns blending off.")
@click.option(
    "--fill", type=float, metavar="VALUE", help="What lies outside the tiles.  [default: no-data, or the darkest]"
)
@options.strip_metadata
@options.keep_location
@options.running
def stitch(tiles: Path, out: Path, **chosen: Any) -> None:
    """Join overlapping tiles into one mosaic.

    TILES is a folder of images in any order, or one file with several stage positions.
    """
    with reporting() as progress:
        from congeal.hints import Hints, checked_axes
        from congeal.runs.output import OutputSettings
        from congeal.runs.stitch import StitchCommand

        names = "format", "interpolation", "fill", "strip_metadata", "keep_location"
        command = StitchCommand(
            channel=options.parse_channels(chosen["channel"], 1)[0],
            axes=checked_axes(chosen["axes"]),
            hints=Hints(max_error=chosen["max_error"]),
            output=OutputSettings(**options.given(**{name: chosen[name] for name in names})),
            **{name: chosen[name] for name in ("transform", "positions", "flatten", "transforms_only")},
        )
        summary = command.run(tiles, options.run_options(out, progress, chosen))
    say(f"Placed {summary.counts['ok']:,} of {counted(summary.total, 'tile')}.")
    if not chosen["transforms_only"]:
        say(f"Mosaic: {out / 'mosaic.ome'}{'.zarr' if chosen['format'] == 'zarr' else '.tif'}")
    summarise(summary, out, "tile")
    if not summary.all_ok:
        raise SystemExit(NOT_ALL_OK)
