"""Zeiss's CZI, through pylibCZIrw. The tiles of a mosaic are laid out by their stage positions."""

from __future__ import annotations

import re
import threading
import weakref
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from pylibCZIrw import czi

from congeal.geometry.arrays import Pixels
from congeal.image.description import Calibration, Channel, Description
from congeal.image.lazy import Box, Header, Image, Index
from congeal.image.metadata import Metadata
from congeal.io.formats.axes import Axes
from congeal.io.formats.damage import decoding
from congeal.io.formats.table import Reading
from congeal.io.formats.units import micrometres, seconds

_TYPES = {"Gray8": "u1", "Gray16": "u2", "Gray32Float": "f4", "Bgr24": "u1", "Bgr48": "u2", "Bgr96Float": "f4"}


class _Document:
    """An open file."""

    def __init__(self, path: Path) -> None:
        self.path, self.file, self.lock = path, czi.CziReader(str(path)), threading.Lock()
        weakref.finalize(self, self.file.close)


class CziImage(Image):
    def __init__(self, document: _Document, axes: Axes, scene: int | None, area: Any, description: Description) -> None:
        self._document, self._axes, self._scene, self._corner = document, axes, scene, (area.x, area.y)
        kinds = document.file.pixel_types.values()
        samples = 3 if any(kind.startswith("Bgr") for kind in kinds) else 1
        dtype = np.result_type(*map(_TYPES.__getitem__, kinds))
        self.header = Header.of_scan(axes.counts, ((area.w, area.h),), dtype, samples, description, Metadata("CZI"))

    def read(self, index: Index, box: Box, level: int = 0) -> Pixels:
        plane = dict(zip(self._axes.letters, self._axes.coordinates(index), strict=True))
        with decoding(self._document.path), self._document.lock:
            pixels = self._document.file.read((*box.moved(*self._corner)[:2], *box.size), plane, self._scene)
        # Colours are stored blue first.
        return np.broadcast_to(pixels[..., ::-1], (*box.size[::-1], self.header.samples)).astype(self.header.dtype)


def open_czi(path: Path, how: Reading) -> list[Image]:
    document = _Document(path)
    file, root = document.file, ElementTree.fromstring(document.file.raw_metadata)
    lengths = {letter: end for letter, (_, end) in file.total_bounding_box.items() if letter not in "XY"}
    scenes: dict[Any, Any] = file.scenes_bounding_rectangle_no_pyramid or {
        None: file.total_bounding_rectangle_no_pyramid
    }
    return [
        CziImage(document, each, scene, area, _description(root, scene))
        for scene, area in scenes.items()
        for each in Axes.each("".join(lengths), list(lengths.values()))
    ]


def _description(root: ElementTree.Element, scene: int | None) -> Description:
    dimensions = "Metadata/Information/Image/Dimensions"
    sizes = (micrometres(root.findtext(f"Metadata/Scaling/Items/Distance[@Id='{axis}']/Value"), "m") for axis in "XYZ")
    interval = seconds(root.findtext(f"{dimensions}/T/Positions/Interval/Increment"))
    channels = (
        Channel(each.get("Name", ""), _colour(each.findtext("Color", "")))
        for each in root.findall(f"{dimensions}/Channels/Channel")
    )
    names = [each.get("Name", "") for each in root.findall(f"{dimensions}/S/Scenes/Scene[@Index='{scene}']")]
    return Description("".join(names[:1]), tuple(channels), Calibration._make([*sizes, interval]))


def _colour(text: str) -> tuple[int, int, int] | None:
    """From #AARRGGBB."""
    if not (found := re.search("[0-9A-Fa-f]{6}$", text)):
        return None
    red, green, blue = bytes.fromhex(found[0])
    return red, green, blue
