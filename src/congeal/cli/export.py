"""`congeal export`"""

from pathlib import Path

import click

from congeal.cli import options
from congeal.cli.terminal import reporting, say


@click.command()
@click.argument("file", type=options.PATH)
@click.option("--out", "-o", type=options.PATH, required=True, metavar="MODEL.onnx", help="The ONNX file.")
@click.option("--channels", type=click.IntRange(1, 64), default=3, help="The input images' channels: 1 for grey.")
@click.option(
    "--images", type=options.PATH, metavar="FOLDER", help="Train the encoder on these.  [default: on the mean image]"
)
@options.overwrite
def export(file: Path, out: Path, channels: int, images: Path | None, overwrite: bool) -> None:
    """Write a model as one ONNX graph, to run without Python.

    FILE is a model from `congeal fit` or `congeal align`.
    """
    with reporting() as progress:
        progress.begin("Loading PyTorch", 1)

        from congeal.runs.export import export_model

        gap = export_model(file, out, channels, images, progress, overwrite=overwrite)
    say(f"It takes float images (N, {channels}, H, W), and gives aligned, matrix, score and ok.")
    say(f"In onnxruntime its poses are within {gap:.1g} pixels of PyTorch's.")
    say(f"Graph: {out}")
