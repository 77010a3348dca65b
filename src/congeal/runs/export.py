"""`congeal export`."""

from pathlib import Path

from congeal.collection.export import exported, require_onnx
from congeal.collection.learning import as_one_network
from congeal.collection.storage import load_model
from congeal.errors import InputError
from congeal.io.atomic import write_whole
from congeal.io.listing import list_images
from congeal.io.reading import read_picture
from congeal.progress import Progress


def export_model(
    file: Path, out: Path, channels: int, images: Path | None, progress: Progress, *, overwrite: bool
) -> float:
    """Write the graph. Gives the pixels by which onnxruntime's poses differed from PyTorch's."""
    model = load_model(file, "cpu")
    if out.suffix.lower() != ".onnx" or out.is_dir():
        raise InputError(f"name the output file with .onnx, such as {file.stem}.onnx, and not {out}")
    if out.exists() and not overwrite:
        raise InputError(f"{out} exists; add --overwrite to replace it")
    require_onnx()
    sources = [] if images is None else list_images(images)
    model = as_one_network(
        model, progress, len(sources), (lambda index: read_picture(sources[index].path)) if sources else None
    )
    progress.begin("Exporting", 1)
    content, gap = exported(model, channels)
    try:
        write_whole(out, content)
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}; choose another output") from error
    return gap
