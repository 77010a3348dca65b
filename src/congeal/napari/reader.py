"""An output folder as layers. Pixels are read only when they are looked at."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from napari.utils.notifications import show_warning

from congeal.napari.layers import LayerData
from congeal.runs.arrays import LazyImage, is_output_folder, open_outputs


def reader_for(path: str | list[str]) -> Callable[[Any], list[LayerData]] | None:
    """napari's reader protocol. `path` may also be the folder's run.json."""
    if isinstance(path, list):
        return None
    folder = Path(path) if Path(path).is_dir() else Path(path).parent
    return (lambda _: _read(folder)) if is_output_folder(folder) else None


def _read(folder: Path) -> list[LayerData]:
    images, problems, labels = open_outputs(folder)
    for problem in problems:
        show_warning(problem)
    return [layer for image in images for layer in _layers(image, labels)]


def _layers(image: LazyImage, labels: bool) -> Iterator[LayerData]:
    """One layer for each channel, as napari shows them."""
    for number, channel in enumerate(image.channels):
        levels = [level[number] for level in image.levels]
        own = channel.name or f"channel {number}" * (len(image.channels) > 1)
        options = {"name": f"{image.name} {own}".strip(), "multiscale": len(levels) > 1}
        options |= {"scale": list(image.steps.values()), "axis_labels": list(image.steps)}
        options["units"] = ["micrometer" if image.calibrated and axis != "t" else "pixel" for axis in image.steps]
        data = levels if len(levels) > 1 else levels[0]
        if labels and not image.rgb and levels[0].dtype.kind in "iu":
            yield data, options, "labels"
            continue
        if len(image.channels) > 1:  # Channels of one colour would add up to white, so only the first of them shows.
            options |= {"blending": "additive", "colormap": f"#{bytes(channel.colour or (255,) * 3).hex()}"}
            options["visible"] = all(earlier.colour != channel.colour for earlier in image.channels[:number])
        yield data, options | {"rgb": image.rgb}, "image"
