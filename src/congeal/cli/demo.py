"""`congeal demo`"""

from pathlib import Path

import click

from congeal.cli import options
from congeal.cli.terminal import conclude, reporting, say


@click.command()
@click.option("--out", "-o", type=options.PATH, default="congeal-demo", metavar="OUT", help="The output folder.")
@options.overwrite
def demo(out: Path, overwrite: bool) -> None:
    """Draw a collection of parts, then align it. Needs no network."""
    with reporting() as progress:
        from congeal.runs.demo import run_demo

        folder, summary = run_demo(out, progress, overwrite=overwrite)
    say(f"The inputs are drawn, not photographed. They are in {folder}")
    conclude(summary, out)
    say("Next, on your own images: congeal align FOLDER -o OUT")
