"""`congeal align`"""

from pathlib import Path
from typing import Any

import click

from congeal.cli import options
from congeal.cli.terminal import conclude, reporting


@click.command()
@click.argument("folder", type=options.PATH)
@options.out
@click.option("--model", type=options.PATH, metavar="FILE", help="Use a pose that was learned earlier.")
@options.flag("--fast", "Estimate at low resolution only.")
@options.fitting
@options.min_score
@options.max_error
@options.writing
@options.transforms_only
@options.running
def align(folder: Path, out: Path, model: Path | None, fast: bool, **chosen: Any) -> None:
    """Bring a folder of images into one common pose.

    The images in FOLDER's subfolders count too.
    """
    with reporting() as progress:
        if model is not None:
            options.refuse_with_model(chosen, (*options.FIXED_BY_A_FIT, "reference", "datum"))
        fit, output = options.fit_options(chosen), options.output_settings(chosen)

        from congeal.hints import Hints
        from congeal.runs.align import AlignCommand

        limits = Hints(min_score=chosen["min_score"], max_error=chosen["max_error"])
        command = AlignCommand(fit, output, model, fast, chosen["transforms_only"], limits.min_score, limits.max_error)
        summary = command.run(folder, options.run_options(out, progress, chosen))
    conclude(summary, out)
