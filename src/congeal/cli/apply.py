"""`congeal apply`"""

from itertools import islice
from pathlib import Path
from typing import Any

import click

from congeal.cli import options
from congeal.cli.terminal import NAMED, NOT_ALL_OK, conclude, reporting, say
from congeal.errors import InputError
from congeal.text import counted


@click.command()
@click.argument("run", type=options.PATH)
@click.argument("path", type=options.PATH, metavar="INPUT", required=False)
@click.option(
    "--out", "-o", type=options.PATH, required=True, metavar="OUT", help="The output folder, or a CSV for points."
)
@options.flag("--inverse", "Go from the run's outputs back to its inputs.")
@click.option("--from", "marked", metavar="FILE", help="INPUT was marked on this image: carry it to all.")
@click.option(
    "--export", type=click.Choice(["itk"]), help="Write the transforms for another program. It needs no INPUT."
)
@options.flag("--labels", "The images are label masks: make no new values.")
@options.flag("--displacements", "Also write each image's dense displacement field, as a TIFF.")
@options.flag("--strain", "Also write each image's Green-Lagrange strain and its error, as a TIFF.")
@options.flag("--by-order", "Pair files with the run's by their order, and not by their names.")
@options.axes
@options.microscopy_format
@click.option("--interpolation", type=options.FILTERS, help="[default: the run's]")
@click.option("--fill", metavar="VALUE", help="A value, auto, edge or mirror.  [default: the run's]")
@options.valid_masks
@options.strip_metadata
@options.keep_location
@options.running
def apply(
    run: Path,
    path: Path | None,
    out: Path,
    export: str | None,
    inverse: bool,
    marked: str | None,
    labels: bool,
    displacements: bool,
    strain: bool,
    by_order: bool,
    axes: str | None,
    format: str,
    interpolation: str | None,
    fill: str | None,
    valid_masks: bool,
    strip_metadata: bool,
    keep_location: bool,
    **running: Any,
) -> None:
    """Reuse a run's transforms on other channels, masks or points.

    RUN is the output folder of an earlier command. INPUT is an image, a stack, a folder whose files are named as the
    run's, or a CSV of points.
    """
    from congeal.runs.points import POINT_SUFFIXES

    dense = "--displacements" if displacements else "--strain" if strain else None
    if export is not None:
        others = (
            marked or labels or dense or by_order or axes or interpolation or fill or valid_masks or format != "same"
        )
        _export(run, path, out, alone=not others, inverse=inverse, overwrite=running["overwrite"])
        return
    if path is None:
        raise click.UsageError("Missing argument 'INPUT'.")
    with reporting():
        if marked is not None and (
            inverse or by_order or axes or valid_masks or dense or format != "same" or interpolation or fill
        ):
            raise InputError("--from keeps the marks as they are, so it takes no --inverse and no output options")
        if (is_table := path.suffix.lower() in POINT_SUFFIXES and not path.is_dir()) and dense:
            raise InputError(f"{dense} writes a field for each image, so INPUT must be images and not points")
        if is_table and (by_order or axes):
            raise InputError("--by-order and --axes are for images, and INPUT is a table of points")
    if is_table:
        _points(run, path, marked, out, inverse=inverse, overwrite=running["overwrite"])
        return
    with reporting() as progress:
        from congeal.hints import checked_axes
        from congeal.runs.apply import ApplySettings, apply_to_images
        from congeal.runs.marks import carry_mask

        fill_value = None if fill is None else options.parse_fill(fill)
        chosen = options.given(format=format, interpolation=interpolation, fill=fill_value, valid_masks=valid_masks)
        chosen |= {"strip_metadata": strip_metadata, "keep_location": keep_location}
        run_options = options.run_options(out, progress, running)
        if marked is None:
            how = ApplySettings(inverse, labels, displacements, by_order, checked_axes(axes), strain)
            summary = apply_to_images(run, path, chosen, how, run_options)
        else:
            summary = carry_mask(
                run, path, marked, run_options, strip_metadata=strip_metadata, keep_location=keep_location
            )
    conclude(summary, out)


def _export(run: Path, path: Path | None, out: Path, *, alone: bool, inverse: bool, overwrite: bool) -> None:
    with reporting():
        from congeal.runs.itk import export_to_itk

        if not alone:
            raise InputError("--export moves no image, so it takes no option but --inverse and --overwrite")
        done = export_to_itk(run, path, out, inverse=inverse, overwrite=overwrite)
    say(f"Wrote {counted(done.written, 'transform')} for ITK.")
    for name, why in islice(done.left_out.items(), NAMED):
        say(f"  {name} has none: {why}")
    say(f"Transforms: {out}")
    if done.left_out:
        raise SystemExit(NOT_ALL_OK)


def _points(run: Path, path: Path, marked: str | None, out: Path, *, inverse: bool, overwrite: bool) -> None:
    with reporting():
        from congeal.runs.marks import carry_points
        from congeal.runs.points import apply_to_points

        if marked is None:
            moved = apply_to_points(run, path, out, inverse=inverse, overwrite=overwrite)
        else:
            moved = carry_points(run, path, marked, out, overwrite=overwrite)
    say(f"Moved {moved.count - len(moved.faults):,} of {counted(moved.count, 'point')}.")
    for line, fault in islice(moved.faults.items(), NAMED):
        say(f"  line {line} is left empty: {fault}")
    say(f"Points: {moved.path}")
    if moved.faults:
        raise SystemExit(NOT_ALL_OK)
