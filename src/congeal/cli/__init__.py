"""The `congeal` command: one file for each subcommand, which parses, calls and prints.

Each imports its work inside its function, so that `--help` stays quick.
"""

import gc
import os

import click

from congeal._version import __version__
from congeal.cli.align import align
from congeal.cli.apply import apply
from congeal.cli.compare import compare
from congeal.cli.demo import demo
from congeal.cli.export import export
from congeal.cli.find import find
from congeal.cli.fit import fit
from congeal.cli.inspect import inspect
from congeal.cli.register import register
from congeal.cli.stitch import stitch
from congeal.cores import keep_freed_memory


@click.group(
    commands=[demo, align, fit, register, stitch, compare, find, inspect, apply, export],
    context_settings={"show_default": True, "max_content_width": 120},
)
@click.version_option(__version__, message="congeal %(version)s", help="Show the version.")
def app() -> None:
    """Line images up without labels. Start with `congeal demo`."""


def main() -> None:
    # The workers use all cores, so NumPy's own threads would only compete with them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    keep_freed_memory()
    try:
        app(prog_name="congeal")
    finally:
        gc.freeze()  # Collecting the libraries' objects at exit can take longer than a small run.
