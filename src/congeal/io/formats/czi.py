"""Zeiss's CZI, through pylibCZIrw. The tiles of a mosaic are laid out by their stage positions."""

from __future__ import annotations

import re
import threading
import weakref
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from pylibCZIrw import czi

from congeal.geometry.arrays import Pixels
from congeal.image.description import Calibration, Channel, Description, Objective
from congeal.image.lazy import Box, Header, Image, Index
from congeal.image.metadata import Metadata
from congeal.image.placement import Placement
from congeal.io.formats.axes import Axes
from congeal.io.formats.damage import decoding
from congeal.io.formats.table import Reading
from congeal.io.formats.units import coordinate, micrometres, positive, seconds

_TYPES = {"Gray8": "u1", "Gray16": "u2", "Gray32Float": "f4", "Bgr24": "u1", "Bgr48": "u2", "Bgr96Float": "f4"}
_IMAGE = "Metadata/Information/Image"
_WAVELENGTHS, _OPTICS = ("ExcitationWavelength", "EmissionWavelength"), ("NominalMagnification", "LensNA")


class _Document:
    """An open file."""

    def __init__(self, path: Path) -> None:
        self.path, self.file, self.lock = path, czi.CziReader(str(path)), threading.Lock()
        weakref.finalize(self, self.file.close)
        blocks: list[dict[str, int]] = []
        self.file.enumerate_subblocks(lambda _, block: blocks.append(block.coordinate.to_dict()) is None)  # type: ignore[func-returns-value]
        # A file that was cut out of a larger one may count from any number. The library assumes 0.
        self.first = {
            axis: min((each.get(axis, 0) for each in blocks), default=0) for axis in self.file.total_bounding_box
        }
        self.lengths = {axis: end for axis, (_, end) in self.file.total_bounding_box.items() if axis not in "XY"}
        self.kinds = [self.file.get_channel_pixel_type(self.first["C"] + each) for each in range(self.lengths["C"])]


class CziImage(Image):
    def __init__(
        self, document: _Document, axes: Axes, scene: int | None, area: Any, root: ElementTree.Element
    ) -> None:
        self._document, self._axes, self._scene, self._corner = document, axes, scene, (area.x, area.y)
        kinds, description = document.kinds, _description(root, scene)
        samples = 3 if any(kind.startswith("Bgr") for kind in kinds) else 1
        dtype = np.result_type(*map(_TYPES.__getitem__, kinds))
        placement = _placement(root, scene, area, description.calibration)
        metadata = Metadata("CZI", placement=placement).holding("vendor settings")
        self.header = Header.of_scan(axes.counts, ((area.w, area.h),), dtype, samples, description, metadata)

    def read(self, index: Index, box: Box, level: int = 0) -> Pixels:
        places = zip(self._axes.letters, self._axes.coordinates(index), strict=True)
        plane = {letter: self._document.first[letter] + place for letter, place in places}
        with decoding(self._document.path), self._document.lock:
            pixels = self._document.file.read(
                (*box.moved(*self._corner)[:2], *box.size),
                plane,
                self._scene,
                pixel_type=self._document.kinds[index.channel],
            )
        # Colours are stored blue first.
        return np.broadcast_to(pixels[..., ::-1], (*box.size[::-1], self.header.samples)).astype(self.header.dtype)


def open_czi(path: Path, how: Reading) -> list[Image]:
    document = _Document(path)
    file, root = document.file, ElementTree.fromstring(document.file.raw_metadata)
    scenes: dict[Any, Any] = file.scenes_bounding_rectangle_no_pyramid or {
        None: file.total_bounding_rectangle_no_pyramid
    }
    return [
        CziImage(document, each, scene, area, root)
        for scene, area in scenes.items()
        for each in Axes.each("".join(document.lengths), list(document.lengths.values()))
    ]


def _description(root: ElementTree.Element, scene: int | None) -> Description:
    sizes = (micrometres(root.findtext(f"Metadata/Scaling/Items/Distance[@Id='{axis}']/Value"), "m") for axis in "XYZ")
    interval = seconds(root.findtext(f"{_IMAGE}/Dimensions/T/Positions/Interval/Increment"))
    channels = (
        Channel(
            each.get("Name", ""), _colour(each.findtext("Color", "")), *(_number(each, key) for key in _WAVELENGTHS)
        )
        for each in root.findall(f"{_IMAGE}/Dimensions/Channels/Channel")
    )
    names = [each.get("Name", "") for each in _scenes(root, scene)]
    lens, bits = (
        root.find("Metadata/Information/Instrument/Objectives/Objective"),
        _number(root, f"{_IMAGE}/ComponentBitCount"),
    )
    acquired = None
    with suppress(ValueError):
        acquired = datetime.fromisoformat(root.findtext(f"{_IMAGE}/AcquisitionDateAndTime", ""))
    return Description(
        "".join(names[:1]),
        tuple(channels),
        Calibration._make([*sizes, interval]),
        bits=int(bits) if bits else None,
        acquired=acquired,
        objective=None if lens is None else Objective(lens.get("Name", ""), *(_number(lens, key) for key in _OPTICS)),
    )


def _placement(root: ElementTree.Element, scene: int | None, area: Any, calibration: Calibration) -> Placement | None:
    """A scene gives the stage position of its centre."""
    if not (scenes := _scenes(root, scene)):
        return None
    x, y = map(coordinate, scenes[0].findtext("CenterPosition", "").partition(",")[::2])
    if x is None and (point := scenes[0].find("Positions/Position")) is not None:  # As confocal microscopes write it.
        x, y = (coordinate(point.get(axis)) for axis in "XY")
    placement = Placement.on_stage(x, y, None, (calibration.x, calibration.y))
    return placement and placement.shifted((area.w - 1) / 2, (area.h - 1) / 2)


def _scenes(root: ElementTree.Element, scene: int | None) -> list[ElementTree.Element]:
    return root.findall(f"{_IMAGE}/Dimensions/S/Scenes/Scene[@Index='{scene or 0}']")


def _number(element: ElementTree.Element, path: str) -> float | None:
    return positive(element.findtext(path))


def _colour(text: str) -> tuple[int, int, int] | None:
    """From #AARRGGBB."""
    if not (found := re.search("[0-9A-Fa-f]{6}$", text)):
        return None
    red, green, blue = bytes.fromhex(found[0])
    return red, green, blue
