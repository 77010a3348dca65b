"""`congeal export`"""

from pathlib import Path
from typing import Annotated

import typer

from congeal.cli import options
from congeal.cli.terminal import reporting, say


def export(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A model from `congeal fit` or `congeal align`.")],
    out: Annotated[Path, typer.Option("--out", "-o", metavar="MODEL.onnx", help="The ONNX file.")],
    channels: Annotated[int, typer.Option(min=1, max=64, help="Of the images that it will get: 1 for grey.")] = 3,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a model as one ONNX graph, to run without Python."""
    with reporting() as progress:
        progress.begin("Loading PyTorch", 1)

        from congeal.runs.export import export_model

        gap = export_model(file, out, channels, progress, overwrite=overwrite)
    say(f"It takes float images (N, {channels}, H, W), and gives aligned, matrix, score and ok.")
    say(f"In onnxruntime its poses are within {gap:.1g} pixels of PyTorch's.")
    say(f"Graph: {out}")
