"""`congeal fit`"""

from pathlib import Path
from typing import Any

import click

from congeal.cli import options
from congeal.cli.terminal import reporting, say
from congeal.text import counted


@click.command()
@click.argument("folder", type=options.PATH)
@click.option(
    "--out", "-o", type=options.PATH, required=True, metavar="FILE", help="The model file, such as parts.safetensors."
)
@options.fitting
@options.workers
@options.overwrite
def fit(folder: Path, out: Path, workers: int | None, overwrite: bool, **chosen: Any) -> None:
    """Learn a folder's common pose, for `align --model`.

    The images in FOLDER's subfolders count too.
    """
    with reporting() as progress:
        fit_options = options.fit_options(chosen)

        from congeal.runs.fit import fit_folder

        model = fit_folder(folder, out, fit_options, progress, workers=workers, overwrite=overwrite)
    if model is None:
        return
    width, height = model.size
    poses, features_used = counted(len(model.groups), "pose"), model.features or "no template"
    say(f"Learned {poses} ({model.transform}, {features_used}, {width}x{height} pixels).")
    say(f"Model: {out}")
