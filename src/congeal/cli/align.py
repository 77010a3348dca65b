"""`congeal align`"""

from pathlib import Path
from typing import Annotated

import typer

from congeal.cli import options
from congeal.cli.terminal import conclude, reporting
from congeal.errors import InputError


def align(
    folder: options.Folder,
    out: options.Out,
    model: Annotated[Path | None, typer.Option(metavar="FILE", help="Use a pose that was learned earlier.")] = None,
    fast: Annotated[bool, typer.Option("--fast", help="Estimate at low resolution only.")] = False,
    transform: options.PoseFamilyOption = None,
    features: options.Features = None,
    method: options.Method = None,
    fixed_camera: options.FixedCamera = False,
    flips: options.Flips = False,
    groups: options.Groups = None,
    reference: options.Reference = None,
    mask: options.Mask = None,
    max_angle: options.MaxAngle = None,
    min_score: options.MinScore = None,
    size: options.Size = None,
    format: options.Format = "same",
    interpolation: options.Interpolation = "cubic",
    fill: options.Fill = "0",
    valid_masks: options.ValidMasks = False,
    strip_metadata: options.StripMetadata = False,
    transforms_only: Annotated[
        bool, typer.Option("--transforms-only", help="Write the records and no images.")
    ] = False,
    seed: options.Seed = None,
    device: options.Device = "auto",
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Bring a folder of images into one common pose."""
    with reporting() as progress:
        chosen = options.given(transform=transform, features=features, method=method, groups=groups, seed=seed)
        chosen |= options.given(fixed_camera=fixed_camera or None, flips=flips or None)
        if model is not None and (fixed := [*chosen, *options.given(reference=reference)]):
            raise InputError(
                f"--{fixed[0].replace('_', '-')} is fixed when a model is fitted; leave it out, or leave out --model"
            )
        if transforms_only and valid_masks:
            raise InputError("--transforms-only writes no images, so it takes no --valid-masks")
        canvas_size, fill_value = options.parse_size(size), options.parse_fill(fill)

        from congeal.hints import Hints
        from congeal.runs.align import AlignCommand
        from congeal.runs.fit import FitOptions, FitSettings
        from congeal.runs.output import OutputSettings
        from congeal.runs.runner import RunOptions

        fit = FitOptions(FitSettings(**chosen, size=canvas_size, device=device, max_angle=max_angle), reference, mask)
        output = OutputSettings(format, interpolation, fill_value, valid_masks, strip_metadata)
        command = AlignCommand(fit, output, model, fast, transforms_only, Hints(min_score=min_score).min_score)
        summary = command.run(folder, RunOptions(out, progress, overwrite, workers, scheduler))
    conclude(summary, out)
