"""Reading OME-Zarr (OME-NGFF 0.1 to 0.5): an image, a collection from bioformats2raw, a plate or a well."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from congeal.errors import ImageError
from congeal.geometry.arrays import Pixels
from congeal.image.description import Calibration, Channel, Description
from congeal.image.lazy import Box, Header, Image, Index
from congeal.image.metadata import Metadata
from congeal.io.formats.axes import Axes, named_axes, unknown_axes_error
from congeal.io.formats.damage import decoding
from congeal.io.formats.table import Reading
from congeal.io.formats.units import micrometres, seconds

_LETTERS = {"time": "T", "channel": "C"}


@dataclass(frozen=True)
class ZarrPlace:
    """An image's path in its store, and the store's attributes for it."""

    path: str
    zarr_format: int
    letters: str
    attributes: dict[str, dict[str, Any]]  # Of its own group and of those above it, by their paths.
    has_labels: bool = False


class ZarrImage(Image):
    def __init__(self, path: Path, levels: list[Any], axes: Axes, description: Description, place: Any = None) -> None:
        self._path, self._levels, self._axes = path, levels, axes
        sizes = tuple(level.shape[len(axes.shape) :][1::-1] for level in levels)
        dtype, samples = levels[0].dtype.newbyteorder("="), levels[0].shape[len(axes.shape) + 2 :] or (1,)
        if dtype.kind not in "uif" or samples[0] not in (1, 3, 4):
            raise ImageError(f"its pixels are {samples[0]} values of {dtype}, which is neither grey nor RGB")
        header = Header.of_scan(axes.counts, sizes, dtype, samples[0], description, Metadata("OME-Zarr", place))
        self.header = replace(header, order=axes.order)

    def read(self, index: Index, box: Box, level: int = 0) -> Pixels:
        with decoding(self._path):
            pixels = self._levels[level][(*self._axes.coordinates(index), *box.slices)]
        return np.atleast_3d(pixels).astype(self.header.dtype, copy=False)


def open_zarr(path: Path, how: Reading) -> list[Image]:
    """At most one unnamed axis is guessed, since the output names them all."""
    root = zarr.open(zarr.storage.LocalStore(path, read_only=True), mode="r")
    if isinstance(root, zarr.Array):
        shape = root.shape[: root.ndim - 2 - (how.axes or "").endswith("S")]
        letters = named_axes("Q" * len(shape), shape, how.axes, how.unnamed[:1])
        return [ZarrImage(path, [root], each, Description()) for each in Axes.each(letters, shape)]
    if not (found := [each for group, above in _groups(root, {}) for each in _images(path, group, above, how)]):
        raise ImageError("it holds no OME-Zarr image; give the path of an image or of an array within it")
    return found


def _groups(group: Any, above: dict[str, Any]) -> Iterator[tuple[Any, dict[str, Any]]]:
    """The image groups at and below a group, each with the attributes of the groups that lead to it."""
    own = dict(group.attrs)
    own = own.get("ome", own)  # From version 0.5.
    above = above | {group.path: own}
    if "multiscales" in own:
        yield group, above
        return
    listed = own.get("plate", {}).get("wells") or own.get("well", {}).get("images") or []
    for name in [each["path"] for each in listed] or takewhile(group.__contains__, map(str, count())):
        yield from _groups(group[name], above)


def _images(path: Path, group: Any, attributes: dict[str, Any], how: Reading) -> Iterator[Image]:
    own = attributes[group.path]
    scales = own["multiscales"][0]
    levels = [group[dataset["path"]] for dataset in scales["datasets"]]
    # Axes are letters in version 0.3, and always these five before it.
    listed = [each if isinstance(each, dict) else {"name": each} for each in scales.get("axes", "tczyx")]
    found = "".join(_LETTERS.get(each.get("type", "")) or _letter(each["name"]) for each in listed)
    shape = levels[0].shape[:-2]
    if how.axes is None and not found.endswith("YX"):
        raise unknown_axes_error(
            shape, f"its axes are {', '.join(each['name'] for each in listed)}, and do not end in y and x"
        )
    letters = named_axes(found[:-2], shape, how.axes, how.unnamed[:1])
    levels = [level for level in levels if level.shape[:-2] == shape]  # Others are reduced along Z too.
    steps = np.ones(len(listed))
    for each in (
        *scales["datasets"][0].get("coordinateTransformations", ()),
        *scales.get("coordinateTransformations", ()),
    ):
        steps *= each.get("scale", 1)
    by_letter = {
        letter: (step, each.get("unit")) for letter, step, each in zip(letters + "YX", steps, listed, strict=True)
    }
    sizes = (micrometres(*by_letter.get(letter, (None,))) for letter in "XYZ")
    calibration = Calibration._make([*sizes, seconds(*by_letter.get("T", (None,)))])
    channels = tuple(map(_channel, own.get("omero", {}).get("channels", ())))
    description, places = (
        Description(scales.get("name") or group.path, channels, calibration),
        Axes.each(letters, shape),
    )
    as_stored = letters + "YX" == found and len(places) == 1 and set(letters) <= set("TCZ")
    place = ZarrPlace(group.path, group.metadata.zarr_format, letters, attributes, "labels" in group)
    return (ZarrImage(path, levels, each, description, place if as_stored else None) for each in places)


def _letter(name: str) -> str:
    return name.upper() if name.upper() in tuple("TCZYX") else "Q"


def _channel(entry: dict[str, Any]) -> Channel:
    if not re.fullmatch("[0-9A-Fa-f]{6}", colour := str(entry.get("color"))):
        return Channel(str(entry.get("label") or ""))
    red, green, blue = bytes.fromhex(colour)
    return Channel(str(entry.get("label") or ""), (red, green, blue))
