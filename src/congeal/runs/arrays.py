"""A finished run's outputs as Dask arrays, for a viewer."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import dask.array
import numpy as np

from congeal.errors import InputError
from congeal.geometry.arrays import Pixels, Size
from congeal.image.description import Channel
from congeal.image.lazy import Box, Header, Image, Index
from congeal.image.views import Joined
from congeal.io.reading import open_images
from congeal.io.results.layout import IMAGES, REFERENCE, read_records, read_run
from congeal.io.results.records import Record

_MOST_APART = 6  # More files become one stack.
_CHUNK = 2048

Read = Callable[[Index, Box, int], Pixels]


class LazyImage(NamedTuple):
    name: str
    levels: list[Any]  # Largest first. The first axis is that of the channels.
    steps: dict[str, float]  # For each other axis, by its name: in micrometres, or else 1.
    channels: Sequence[Channel]
    rgb: bool
    calibrated: bool


class Outputs(NamedTuple):
    images: list[LazyImage]
    problems: list[str]  # A sentence for each kind of record that is not ok.
    labels: bool  # The images are masks.


def is_output_folder(folder: Path) -> bool:
    return read_run(folder) is not None


def open_outputs(folder: Path) -> Outputs:
    run, records = read_run(folder) or {}, list(read_records(folder))
    failed = Counter((each.reason if each.remedy else each.code, each.remedy) for each in records if not each.ok)
    problems = [
        f"{count} of {len(records)} were not aligned: {why}. What to try: {remedy or 'see report.html'}."
        for (why, remedy), count in failed.most_common()
    ]
    labels = bool(run["settings"].get("labels") or run["settings"].get("from"))
    if "merged" in run["found"]:
        return Outputs(_opened(folder / run["found"]["merged"]), problems, labels)
    named = dict.fromkeys(folder / IMAGES / (each.output or each.file) for each in records)
    if not (paths := [path for path in named if path.exists()]):
        raise InputError(" ".join([f"{folder} holds no aligned images.", *problems]))
    images = [image for path in folder.glob(f"{REFERENCE}/[!.]*") for image in _opened(path)]
    if len(paths) > (1 if "reference_frame" in run["found"] else _MOST_APART):
        return Outputs([*images, *_stacks(folder.resolve().name, paths, _sizes(folder, records))], problems, labels)
    return Outputs([*images, *(image for path in paths for image in _opened(path))], problems, labels)


def _sizes(folder: Path, records: Sequence[Record]) -> dict[Path, Size]:
    return {folder / IMAGES / (each.output or each.file): each.size for each in records if each.ok and each.size}


def _images(path: Path) -> list[Image]:
    """A viewer shows a pixel's samples only if they are RGB or RGBA, so any others become channels."""
    return [each if each.header.colour == "rgb" else Joined.separating(each) for each in open_images(path)]


def _opened(path: Path) -> list[LazyImage]:
    found = _images(path)
    names = [path.name] if len(found) == 1 else [f"{path.name}, series {number}" for number in range(len(found))]
    return [_lazy(name, each.header, each.read) for name, each in zip(names, found, strict=True)]


def _stacks(name: str, paths: Sequence[Path], sizes: dict[Path, Size]) -> list[LazyImage]:
    """One for each size of canvas. A grey file among colour ones is shown in colour, and the reverse in its first."""
    by_size: dict[Size, list[Path]] = {}
    for path in paths:
        by_size.setdefault(sizes.get(path) or _images(path)[0].header.size, []).append(path)

    def read(own: list[Path], header: Header, index: Index, box: Box, level: int) -> Pixels:
        pixels = _images(own[index.time])[0].read(index._replace(time=0), box, 0)
        return pixels[..., np.arange(header.samples) % pixels.shape[2]]

    stacks = []
    for own in by_size.values():
        first = _images(own[0])[0].header
        header = replace(first, counts=first.counts._replace(time=len(own)), sizes=first.sizes[:1])
        stacks.append(_lazy(name, header, partial(read, own, header)))
    return stacks


def _lazy(name: str, header: Header, read: Read) -> LazyImage:
    """Without the axes of time and Z where those have one step."""
    (times, channels, depth), calibration, rgb = header.counts, header.description.calibration, header.samples > 1

    def chunk(level: int, block_info: Any = None) -> Pixels:
        (channel, _), (time, _), (z, _), (top, bottom), (left, right), _ = block_info[None]["array-location"]
        return read(Index(time, channel, z), Box(left, top, right, bottom), level)[None, None, None]

    levels, kept = [], (slice(None), *(slice(None) if count > 1 else 0 for count in (times, depth)), ...)
    for level, (width, height) in enumerate(header.sizes):
        shape = channels, times, depth, height, width, header.samples
        chunks = dask.array.core.normalize_chunks((1, 1, 1, _CHUNK, _CHUNK, -1), shape)
        meta, unique = np.empty((0,) * len(shape), header.dtype), f"congeal-{uuid4()}"
        whole = dask.array.map_blocks(chunk, level, chunks=chunks, dtype=header.dtype, meta=meta, name=unique)[kept]
        levels.append(whole if rgb else whole[..., 0])
    steps = {"t": 1.0} if times > 1 else {}
    steps |= {"z": calibration.z or 1.0} if depth > 1 else {}
    steps |= {"y": calibration.y or 1.0, "x": calibration.x or 1.0}
    return LazyImage(name, levels, steps, header.description.listed(channels), rgb, bool(calibration.x))
