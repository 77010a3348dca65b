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
@click.option(
    "--transform",
    type=options.PAIR_FAMILIES,
    help="[default: homography; affine for volumes; translation for a sequence]",
)
@options.stiffness
@options.image("--mask", "White where the reference, or every frame, is to be ignored.")
@options.image("--moving-mask", "White where the moving images, or the frames, are to be ignored.")
@click.option(
    "--channel",
    metavar="CHANNEL",
    help="Estimate on this channel: a number from 0, or a name. Or one for each input, as in 0,2,DAPI.  [default: all]",
)
@options.flag("--z-drift", "Take an unnamed axis as Z, and only shift along it: no tilt.")
@options.flag("--planar", "Keep each plane of a Z stack where it is.")
@options.axes
@options.flag("--merge", "Also write the channels of all images as one pyramidal OME-TIFF.")
@options.transforms_only
@click.option("--smooth", type=float, metavar="SECONDS", help="Remove only faster motion: shake, but not a pan.")
@click.option("--frame-rate", type=float, metavar="HZ", help="For --smooth.  [default: the input's own]")
@click.option(
    "--reference-frame", type=int, help="The frame, from 0, that stays in place.  [default: the first good one]"
)
@options.image("--reference", "Register every frame of a sequence to this image.")
@options.max_shift
@options.max_angle
@click.option("--max-step", type=float, metavar="PX", help="The most that the specimen moves from frame to frame.")
@options.min_score
@options.max_error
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
def register(paths: tuple[Path, ...], out: Path, **chosen: Any) -> None:
    """Register images to a reference, or stabilise a time-lapse.

    Give a REFERENCE image, then the files or folders to register to it. Or give one SEQUENCE: a multi-page TIFF, a
    folder of frames, a video, an OME-Zarr, or an ND2, CZI or NIfTI file. Images may be volumes or whole slides.
    """
    sequence = len(paths) == 1
    with reporting() as progress:
        _refuse_misplaced(chosen, sequence=sequence)
        channels = options.parse_channels(chosen["channel"], len(paths) + (chosen["reference"] is not None))
        from congeal.runs.register import Hints, RegisterCommand, Settings, checked_axes

        transform: Any = chosen["transform"] or ("translation" if sequence else "homography")
        hints = Hints(*(chosen[name] for name in ("max_shift", "max_angle", "min_score", "max_error", "max_step")))
        names = "stiffness", "canvas", "z_drift", "reference_frame", "smooth", "frame_rate", "planar"
        command = RegisterCommand(
            Settings(transform, hints=hints, **{name: chosen[name] for name in names}),
            reference=chosen["reference"] if sequence else paths[0],
            channel=channels if len(channels) > 1 else channels[0],
            axes=checked_axes(chosen["axes"]),
            rejected=chosen["rejected"] or ("copy" if sequence else None),
            output=options.output_settings(chosen),
            **{name: chosen[name] for name in ("mask", "moving_mask", "merge", "transforms_only")},
        )
        if sequence:
            from congeal.runs.sequence import register_sequence

            summary = register_sequence(command, paths[0], options.run_options(out, progress, chosen))
        else:
            from congeal.runs.pairs import register_pairs

            summary = register_pairs(command, paths[1:], options.run_options(out, progress, chosen))
    if chosen["merge"]:
        say(f"Merged: {out / 'merged' / 'merged.ome'}{'.zarr' if chosen['format'] == 'zarr' else '.tif'}")
    conclude(summary, out, "frame" if sequence else "image")


def _refuse_misplaced(chosen: dict[str, Any], *, sequence: bool) -> None:
    """Refuse an option that has no meaning for these inputs."""
    for name in () if sequence else ("reference", "reference_frame", "smooth", "frame_rate", "max_step"):
        if chosen[name] is not None:
            raise InputError(f"--{name.replace('_', '-')} is for a sequence, given as the only input")
    if not sequence and chosen["rejected"] not in (None, "best-guess"):
        raise InputError(f"--rejected {chosen['rejected']} is for a sequence, given as the only input")
    if sequence and chosen["moving_mask"] is not None and chosen["reference"] is None:
        raise InputError("without --reference, a sequence has no --moving-mask; --mask applies to every frame")
    if sequence and chosen["merge"]:
        raise InputError("--merge is for a reference and the images to register to it")
    if chosen["merge"] and chosen["format"] not in ("same", "tiff", "zarr"):
        raise InputError(f"--merge writes OME-TIFF or OME-Zarr, so it takes no --format {chosen['format']}")
