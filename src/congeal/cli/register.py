"""`congeal register`"""

from pathlib import Path
from typing import Any

import click

from congeal.cli import options
from congeal.cli.terminal import conclude, reporting, say
from congeal.errors import InputError


@click.command()
@click.argument("paths", type=options.PATH, nargs=-1, required=True, metavar="REFERENCE MOVING... | SEQUENCE")
@options.out
@click.option("--transform", type=options.PAIR_FAMILIES, help="[default: homography; translation for a sequence]")
@options.stiffness
@options.image("--mask", "White where the reference, or every frame, is to be ignored.")
@options.image("--moving-mask", "The same for the moving images.")
@click.option(
    "--channel",
    metavar="CHANNEL",
    help="Estimate on this channel: a number from 0, or a name. Or one for each input, as in 0,2,DAPI.  [default: all]",
)
@options.flag("--z-drift", "Also move Z stacks along Z.")
@options.axes
@options.flag("--merge", "Also write the channels of all images as one pyramidal OME-TIFF.")
@options.transforms_only
@click.option("--smooth", type=float, metavar="SECONDS", help="Remove only quicker motion: shake, and not a pan.")
@click.option(
    "--reference-frame", type=int, help="The frame, from 0, that stays in place.  [default: the first good one]"
)
@options.image("--reference", "Lay every frame of a sequence on this image.")
@options.max_shift
@options.max_angle
@options.min_score
@click.option(
    "--rejected",
    type=click.Choice(["copy", "blank", "interpolate", "best-guess"]),
    help="What is written for a rejected frame. best-guess also serves pairs.  [default: copy]",
)
@click.option(
    "--canvas",
    type=click.Choice(["reference", "common", "union"]),
    default="reference",
    help="common crops to what all images show; union widens to what any shows.",
)
@options.microscopy_format
@options.drawing
@options.running
def register(
    paths: tuple[Path, ...],
    out: Path,
    moving_mask: Path | None,
    reference_frame: int | None,
    reference: Path | None,
    rejected: Any,
    **chosen: Any,
) -> None:
    """Lay images on a reference, or hold a time-lapse still.

    Give a REFERENCE image, then files or folders to lay on it. Or give one SEQUENCE: a multi-page TIFF, a folder
    of frames, a video, an OME-Zarr, or an ND2 or CZI file. Images may be whole slides.
    """
    sequence = len(paths) == 1
    with reporting() as progress:
        if sequence and moving_mask is not None:
            raise InputError("a sequence has no --moving-mask; --mask applies to every frame")
        if not sequence and (reference is not None or reference_frame is not None):
            raise InputError("--reference and --reference-frame are for a sequence, given as the only input")
        if not sequence and rejected not in (None, "best-guess"):
            raise InputError(f"--rejected {rejected} is for a sequence, given as the only input")
        if sequence and (chosen["merge"] or chosen["transforms_only"]):
            raise InputError("--merge and --transforms-only are for a reference and the images to lay on it")
        if not sequence and chosen["smooth"] is not None:
            raise InputError("--smooth is for a sequence, given as the only input")
        if chosen["merge"] and chosen["format"] not in ("same", "tiff", "zarr"):
            raise InputError(f"--merge writes OME-TIFF or OME-Zarr, so it takes no --format {chosen['format']}")
        channels = options.parse_channels(chosen["channel"], len(paths))

        from congeal.hints import Hints, checked_axes
        from congeal.runs.register_settings import RegisterSettings

        output, run_options = options.output_settings(chosen), options.run_options(out, progress, chosen)
        family: Any = chosen["transform"] or ("translation" if sequence else "homography")
        hints = Hints(chosen["max_shift"], chosen["max_angle"], chosen["min_score"])
        volume = chosen["z_drift"], checked_axes(chosen["axes"])
        settings = RegisterSettings(
            family, chosen["canvas"], channels, chosen["mask"], hints, chosen["stiffness"], *volume
        )
        if sequence:
            from congeal.runs.sequence import SequenceCommand

            command = SequenceCommand(
                settings, reference_frame, reference, rejected or "copy", output, chosen["smooth"]
            )
            summary = command.run(paths[0], run_options)
        else:
            from congeal.runs.register import PairsCommand

            pairs = PairsCommand(
                settings, moving_mask, bool(rejected), output, chosen["merge"], chosen["transforms_only"]
            )
            summary = pairs.run(paths[0], paths[1:], run_options)
    if chosen["merge"]:
        say(f"Merged: {out / 'merged' / 'merged.ome'}{'.zarr' if chosen['format'] == 'zarr' else '.tif'}")
    conclude(summary, out, "frame" if sequence else "image")
