"""The `congeal` command: one file for each subcommand, which parses, calls and prints.

Each imports its work inside its function, so that `--help` stays quick.
"""

import gc
import os
from typing import Annotated

import typer

from congeal._version import __version__
from congeal.cli.align import align
from congeal.cli.apply import apply
from congeal.cli.compare import compare
from congeal.cli.demo import demo
from congeal.cli.export import export
from congeal.cli.fit import fit
from congeal.cli.register import register
from congeal.cores import keep_freed_memory

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (demo, align, fit, register, compare, apply, export):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"congeal {__version__}")
        raise typer.Exit


@app.callback()
def _congeal(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Line images up without labels. Start with `congeal demo`."""


def main() -> None:
    # The workers fill the cores, so NumPy's own threads would only spin against them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    keep_freed_memory()
    try:
        app(prog_name="congeal")
    finally:
        gc.freeze()  # Collecting the libraries' objects at exit can take longer than a small run.
