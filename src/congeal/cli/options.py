"""Options that several commands share, and the settings that they make."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import click

from congeal.errors import InputError

if TYPE_CHECKING:
    from congeal.progress import Progress
    from congeal.runs.fit import FitOptions
    from congeal.runs.output import Fill, OutputSettings
    from congeal.runs.runner import RunOptions

Command = TypeVar("Command", bound=Callable[..., None])
Decorator = Callable[[Any], Any]

PATH = click.Path(path_type=Path, readable=False)  # The commands give better messages about a bad path.
PAIR_FAMILIES = click.Choice(["translation", "rigid", "similarity", "affine", "homography", "nonrigid"])
POSE_FAMILIES = click.Choice(["rigid", "similarity", "affine"])
FEATURES = click.Choice(["auto", "gradients", "dinov2"])
FILTERS = click.Choice(["nearest", "linear", "cubic", "lanczos"])


def flag(name: str, help: str) -> Decorator:
    return click.option(name, is_flag=True, help=help)


def image(name: str, help: str) -> Decorator:
    return click.option(name, type=PATH, metavar="IMAGE", help=help)


def together(*decorators: Decorator) -> Callable[[Command], Command]:
    """Several options as one decorator."""

    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


out = click.option("--out", "-o", type=PATH, required=True, metavar="OUT", help="The output folder.")
overwrite = flag("--overwrite", "Start afresh, removing only what congeal wrote before.")
workers = click.option(
    "--workers", type=click.IntRange(1, 256), metavar="N", help="How many cores to use.  [default: all available]"
)
running = together(
    workers, click.option("--scheduler", metavar="ADDRESS", help="Share the work on a Dask cluster."), overwrite
)

max_shift = click.option(
    "--max-shift", type=float, metavar="PX", help="An image's centre moves at most this far. 0: already aligned."
)
max_angle = click.option("--max-angle", type=float, metavar="DEG", help="The largest rotation of an image.")
min_score = click.option("--min-score", type=float, metavar="S", help="The lowest score to accept, from 0 to 1.")
max_error = click.option("--max-error", type=float, metavar="PX", help="Reject what may be off by more than this.")
stiffness = click.option(
    "--stiffness", type=float, metavar="PX", help="For nonrigid: the shortest deformation.  [default: from the data]"
)
seed = click.option("--seed", type=int, help="The same seed gives the same result.  [default: 0]")
device = click.option("--device", default="auto", metavar="NAME", help="auto, cpu, cuda or cuda:N.")

fitting = together(
    click.option(
        "--transform",
        type=click.Choice([*POSE_FAMILIES.choices, "nonrigid"]),
        help="rigid keeps the pixel size, for measuring.  [default: similarity]",
    ),
    stiffness,
    click.option(
        "--features",
        type=FEATURES,
        help="auto fetches DINOv2 only when gradients are not enough.  [default: auto]",
    ),
    click.option(
        "--method",
        type=click.Choice(["template", "rate"]),
        help="rate learns from a large, mostly upright set of many kinds.  [default: template]",
    ),
    flag("--fixed-camera", "Align what moves, not the background."),
    flag("--flips", "Mirror the subjects that face the other way."),
    click.option("--groups", type=int, metavar="N", help="How many kinds of subject there are.  [default: 1]"),
    image("--reference", "Bring all to this image's pose and size."),
    image("--mask", "White where the images are to be ignored."),
    image("--datum", "White where the pose is to be measured, drawn on the reference or on an aligned image."),
    max_angle,
    click.option("--size", metavar="WxH", help="The output's size, such as 640x480, or 224 for a square."),
    seed,
    device,
)

FORMATS = ["same", "png", "jpeg", "tiff", "webp"]
format = click.option("--format", type=click.Choice(FORMATS), default="same", help="The output images' format.")
microscopy_format = click.option(
    "--format",
    type=click.Choice([*FORMATS, "zarr", "nifti", "mrc"]),
    default="same",
    help="The output format. zarr is OME-Zarr.",
)
axes = click.option("--axes", metavar="ORDER", help="The axes, such as TZYX, if a TIFF or Zarr does not name them.")
valid_masks = flag("--valid-masks", "Also write where each output shows its input.")
strip_metadata = flag("--strip-metadata", "Leave out EXIF and descriptions, which may hold names.")
keep_location = flag("--keep-location", "Keep GPS positions and serial numbers in the outputs.")
transforms_only = flag("--transforms-only", "Write the records and no images.")
drawing = together(
    click.option("--interpolation", type=FILTERS, default="cubic", help="How pixels are resampled."),
    click.option(
        "--fill",
        default="auto",
        metavar="VALUE",
        help="What lies outside the input: a pixel value, edge or mirror.  [default: no-data, or the darkest]",
    ),
    valid_masks,
    strip_metadata,
    keep_location,
)
writing = together(format, drawing)


FIXED_BY_A_FIT = "transform", "features", "method", "groups", "seed", "fixed_camera", "flips", "stiffness"


def refuse_with_model(chosen: dict[str, Any], names: tuple[str, ...]) -> None:
    """Raise InputError if one of the options that a model fixes was given."""
    for name in names:
        if chosen[name] is not None and chosen[name] is not False:
            raise InputError(
                f"--{name.replace('_', '-')} is fixed when a model is fitted; leave it out, or leave out --model"
            )


def fit_options(chosen: dict[str, Any]) -> FitOptions:
    """The fit's options, from those of the `fitting` decorator."""
    size = parse_size(chosen["size"])

    from congeal.runs.fit import FitOptions, FitSettings

    settings = given(**{name: chosen[name] for name in (*FIXED_BY_A_FIT, "device", "max_angle")})
    return FitOptions(FitSettings.of(**settings, size=size), chosen["reference"], chosen["mask"], chosen["datum"])


def output_settings(chosen: dict[str, Any]) -> OutputSettings:
    """The output settings, from the options of the `writing` decorator."""
    if chosen.get("transforms_only") and chosen["valid_masks"]:
        raise InputError("--transforms-only writes no images, so it takes no --valid-masks")

    from congeal.runs.output import OutputSettings

    names = "format", "interpolation", "valid_masks", "strip_metadata", "keep_location"
    return OutputSettings(**{name: chosen[name] for name in names}, fill=parse_fill(chosen["fill"]))


def run_options(out: Path, progress: Progress, chosen: dict[str, Any]) -> RunOptions:
    """The run's options, from those of the `running` decorator."""
    from congeal.runs.runner import RunOptions

    return RunOptions(out, progress, chosen["overwrite"], chosen["workers"], chosen["scheduler"])


def parse_size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (found := re.fullmatch(r"([0-9]{1,9})(?:\s*[xX,]\s*([0-9]{1,9}))?", text.strip())):
        raise InputError(f"--size must be like 640x480 or 224, not {text!r}")
    return int(found[1]), int(found[2] or found[1])


def parse_channels(text: str | None, inputs: int) -> tuple[int | str | None, ...]:
    """One channel for all inputs, or one for each: a number, or else a name."""
    if text is None:
        return (None,)
    choices = [each.strip() for each in text.split(",")]
    if len(choices) not in (1, inputs):
        raise InputError(f"--channel has {len(choices)} entries; give one, or one for each of the {inputs} inputs")
    return tuple(int(each) if re.fullmatch(r"[-+]?[0-9]{1,9}", each) else each for each in choices)


def parse_fill(text: str) -> Fill:
    if text in ("auto", "edge", "mirror"):
        return cast("Fill", text)
    try:
        return float(text)
    except ValueError:
        raise InputError(f"--fill must be a number, auto, edge or mirror, not {text!r}") from None


def given(**options: object) -> dict[str, Any]:
    """The options that the user set."""
    return {name: value for name, value in options.items() if value is not None}


def parse_pixel_size(text: str | None) -> tuple[float | None, str | None]:
    if text is None:
        return None, None
    if not (found := re.fullmatch(r"([0-9]*\.?[0-9]+(?:[eE][-+]?[0-9]+)?)\s*([^\W\d_]{1,12})?", text.strip())):
        raise InputError(f"--pixel-size must be like 0.2 or 0.2mm, not {text!r}")
    return float(found[1]), found[2]
