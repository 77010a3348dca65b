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
    fast: Annotated[bool, typer.Option("--fast", help="Take the encoder's pose as it is, and only check it.")] = False,
    transform: options.PoseFamily = None,
    features: options.Features = None,
    method: options.Method = None,
    reference: options.Reference = None,
    mask: options.Mask = None,
    size: options.Size = None,
    format: options.Format = "same",
    interpolation: options.Interpolation = "cubic",
    fill: options.Fill = "0",
    valid_masks: options.ValidMasks = False,
    seed: options.Seed = None,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
) -> None:
    """Bring a folder of images into one common pose."""
    with reporting() as progress:
        chosen = options.given(transform=transform, features=features, method=method, seed=seed)
        if model is not None and (fixed := [*chosen, *options.given(reference=reference)]):
            raise InputError(f"--{fixed[0]} is fixed when a model is fitted; leave it out, or leave out --model")
        canvas_size, fill_value = options.parse_size(size), options.parse_fill(fill)

        from congeal.collection.fitting import FitSettings
        from congeal.runs.align import Learning, align_folder
        from congeal.runs.output import OutputSettings

        learning = Learning(FitSettings(**chosen, size=canvas_size, device=device), reference, mask)
        output = OutputSettings(format, interpolation, fill_value, valid_masks)
        digest = align_folder(folder, out, learning, model, output, progress, fast=fast, overwrite=overwrite)
    conclude(digest, out)
