"""Reading OME-Zarr (OME-NGFF 0.1 to 0.5): an image, a collection from bioformats2raw, a plate or a well."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, takewhile
from pathlib import Path
from typing import Any, Literal
from xml.etree import ElementTree

import numpy as np
import zarr

from congeal.errors import ImageError
from congeal.geometry.arrays import Pixels
from congeal.image.description import Calibration, Channel, Description
from congeal.image.lazy import Box, Companion, Header, Image, Index
from congeal.image.metadata import Metadata
from congeal.image.placement import Placement
from congeal.io.formats.axes import Axes, named_axes, unknown_axes_error
from congeal.io.formats.chunks import RUN_BYTES, PlaneRuns
from congeal.io.formats.damage import decoding
from congeal.io.formats.ome import OmeImage, is_specimen
from congeal.io.formats.privacy import public
from congeal.io.formats.table import OME_ZARR, Reading, is_zarr
from congeal.io.formats.units import coordinate, micrometres, seconds

_LETTERS = {"time": "T", "channel": "C"}
_BLOSC_HEADER = struct.Struct("<BxBxI4xI")
LABELS, OME_GROUP, OME_XML = "labels", "OME", "METADATA.ome.xml"


@dataclass(frozen=True)
class ZarrPlace:
    """An image's path in its store, and the store's attributes for it."""

    path: str
    zarr_format: Literal[2, 3]
    letters: str
    attributes: dict[str, dict[str, Any]]  # Of its own group and of those above it, by their paths.
    axes: tuple[dict[str, Any], ...] = ()  # As stored, with the first level's `scale` and `translation` along each.
    scale: tuple[float, ...] = ()
    translation: tuple[float, ...] = ()
    ome: OmeImage | None = None


class _CheckedStore(zarr.storage.LocalStore):
    """Blosc stores noise uncompressed. If such a chunk was cut short, it reads past its end without an error."""

    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Any:
        chunk = await super().get(key, prototype, byte_range)
        if chunk is not None and byte_range is None and len(chunk) >= _BLOSC_HEADER.size:
            version, flags, plain, stored = _BLOSC_HEADER.unpack(chunk[: _BLOSC_HEADER.size].to_bytes())
            if version == 2 and flags & 2 and stored == plain + _BLOSC_HEADER.size > len(chunk):
                raise ValueError(f"the chunk {key} was cut short")
        return chunk


class ZarrImage(Image):
    def __init__(
        self,
        path: Path,
        levels: list[Any],
        axes: Axes,
        description: Description,
        metadata: Metadata,
        labels: dict[str, Companion] | None = None,
    ) -> None:
        self._path, self._levels, self._axes, self._labels = path, levels, axes, labels or {}
        sizes = tuple(level.shape[len(axes.shape) :][1::-1] for level in levels)
        dtype, samples = levels[0].dtype.newbyteorder("="), levels[0].shape[len(axes.shape) + 2 :] or (1,)
        if dtype.kind not in "uif" or samples[0] not in (1, 3, 4):
            raise ImageError(f"its pixels are {samples[0]} values of {dtype}, which is neither grey nor RGB")
        header = Header.of_scan(axes.counts, sizes, dtype, samples[0], description, metadata)
        self.header, self._runs = replace(header, order=axes.order), PlaneRuns()

    @property
    def companions(self) -> dict[str, Companion]:
        return self._labels

    def read(self, index: Index, box: Box, level: int = 0) -> Pixels:
        array, place, axis = self._levels[level], self._axes.coordinates(index), self._axes.letters.rfind("Z")
        whole = box.size == self.header.sizes[level]
        plane_bytes = math.prod(array.shape[len(place) :]) * array.dtype.itemsize * self.header.counts.channel
        depth = min(array.chunks[axis], RUN_BYTES // plane_bytes) if whole and axis >= 0 else 1
        with decoding(self._path):
            if depth > 1:
                start = place[axis] - place[axis] % depth
                run = (*place[:axis], slice(start, start + depth), *place[axis + 1 :])
                pixels = self._runs.get((level, str(run)), lambda: array[run])[place[axis] - start].copy()
            else:
                pixels = array[(*place, *box.slices)]
        return np.atleast_3d(pixels).astype(self.header.dtype, copy=False)


def open_zarr(path: Path, how: Reading) -> list[Image]:
    """At most one unnamed axis is guessed, since the output names them all."""
    root, plain = (
        zarr.open(_CheckedStore(path, read_only=True), mode="r"),
        Metadata(OME_ZARR.name, labels=how.labels),
    )
    if isinstance(root, zarr.Array):
        shape = root.shape[: root.ndim - 2 - (how.axes or "").endswith("S")]
        letters = named_axes("Q" * len(shape), shape, how.axes, how.unnamed[:1])
        metadata = plain.holding("attributes", present=dict(root.attrs))
        return [ZarrImage(path, [root], each, Description(), metadata) for each in Axes.each(letters, shape)]
    if not (groups := list(_groups(root, {}))):
        raise ImageError("it holds no OME-Zarr image; give the path of an image or of an array within it")
    described = [(*each, ome) for each, ome in zip(groups, _ome_images(path, len(groups)), strict=True)]
    specimens = [each for each in described if is_specimen(_name(*each))] or described
    plain = plain.holding("label and macro images", present=len(specimens) < len(groups))
    plain = plain.holding("tables and other arrays", present=_has_others(path, groups))
    return [image for each in specimens for image in _images(path, *each, how, plain)]


def _attributes(group: Any) -> dict[str, Any]:
    """OME's own, which have a key of their own from version 0.5, together with any others."""
    own = dict(group.attrs)
    return own.pop("ome", {}) | own


def _groups(group: Any, above: dict[str, Any]) -> Iterator[tuple[Any, dict[str, Any]]]:
    """The image groups at and below a group, each with the attributes of the groups that lead to it."""
    above = above | {group.path: (own := _attributes(group))}
    if "multiscales" in own:
        yield group, above
        return
    listed = own.get("plate", {}).get("wells") or own.get("well", {}).get("images") or []
    names = [each["path"] for each in listed] or (
        _attributes(group[OME_GROUP]).get("series") if OME_GROUP in group else None
    )
    for name in names or takewhile(group.__contains__, map(str, count())):
        yield from _groups(group[name], above)


def _ome_images(path: Path, groups: int) -> Sequence[OmeImage | None]:
    """Each group's part of a collection's OME-XML, if that describes them all."""
    if not (file := path / OME_GROUP / OME_XML).is_file():
        return [None] * groups
    document = ElementTree.parse(file).getroot()
    images = [OmeImage(document, each) for each in document.iterfind("{*}Image") if each.find("{*}Pixels") is not None]
    return images if len(images) == groups else [None] * groups


def _name(group: Any, attributes: dict[str, Any], ome: OmeImage | None) -> str:
    in_xml = "" if ome is None or ome.element is None else ome.element.get("Name", "")
    return str(attributes[group.path]["multiscales"][0].get("name") or in_xml)


def _has_others(path: Path, groups: Sequence[tuple[Any, dict[str, Any]]]) -> bool:
    """Whether the store has members beside its images, their levels and their labels."""
    levels = (
        f"{group.path}/{each['path']}"
        for group, above in groups
        for each in above[group.path]["multiscales"][0]["datasets"]
    )
    parents = {path / name for _, above in groups for name in above}
    known = {each for level in (path / name.lstrip("/") for name in levels) for each in (level, *level.parents)}
    members = (each for parent in parents for each in parent.iterdir() if each.name not in (LABELS, OME_GROUP))
    return any(each not in known and is_zarr(each) for each in members)


def _images(
    path: Path, group: Any, attributes: dict[str, Any], ome: OmeImage | None, how: Reading, metadata: Metadata
) -> Iterator[Image]:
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
    scale, translation = _coordinates(scales, len(listed))
    units = [each.get("unit") for each in listed]
    steps = dict(zip(letters + "YX", zip(scale, units, strict=True), strict=True))
    sizes = (micrometres(*steps.get(letter, (None,))) for letter in "XYZ")
    calibration = Calibration._make([*sizes, seconds(*steps.get("T", (None,)))])
    channels = tuple(map(_channel, own.get("omero", {}).get("channels", ())))
    description = Description(_name(group, attributes, ome) or group.path, channels, calibration)
    places, labels = Axes.each(letters, shape), _labels(path, group, how)
    metadata = replace(
        metadata, labels=how.labels or "image-label" in own, aspect=scale[-2] / scale[-1] if scale[-1] else None
    )
    if translation is not None:
        starts = {
            letter: coordinate(start, unit or "um")
            for letter, start, unit in zip(steps, translation, units, strict=False)
        }
        spacing = calibration.x or scale[-1], calibration.y or scale[-2]
        metadata = replace(metadata, placement=Placement.on_stage(starts["X"], starts["Y"], starts.get("Z"), spacing))
    metadata = metadata if ome is None else ome.added_to(metadata)
    metadata = replace(metadata, private=metadata.private or public(attributes) != attributes)
    if letters + "YX" == found and len(places) == 1 and set(letters) <= set("TCZ"):
        stored = tuple(listed), scale, translation or (0.0,) * len(scale)
        metadata = replace(
            metadata, native=ZarrPlace(group.path, group.metadata.zarr_format, letters, attributes, *stored, ome)
        )
    kept_by = [OME_ZARR.name] * (len(places) == 1)
    metadata = metadata.holding("label images", *kept_by, present=labels).holding(
        "plate layout", *kept_by, present="plate" in attributes.get("", ())
    )
    return (ZarrImage(path, levels, each, description, metadata, labels if kept_by else None) for each in places)


def _coordinates(scales: dict[str, Any], axes: int) -> tuple[tuple[float, ...], tuple[float, ...] | None]:
    """The first level's scale, and its translation if it has one."""
    moves = [*scales["datasets"][0].get("coordinateTransformations", ()), *scales.get("coordinateTransformations", ())]
    scale, translation = np.ones(axes), np.zeros(axes)
    for each in moves:
        scale, translation = (
            scale * each.get("scale", 1),
            translation * each.get("scale", 1) + each.get("translation", 0),
        )
    return tuple(scale.tolist()), tuple(translation.tolist()) if translation.any() else None


def _labels(path: Path, group: Any, how: Reading) -> dict[str, Companion]:
    """An image's label images, by their names."""
    if LABELS not in group:
        return {}
    labels, plain = {}, Metadata(OME_ZARR.name)
    for name in _attributes(group[LABELS]).get(LABELS) or sorted(group[LABELS].group_keys()):
        if name in group[LABELS] and "multiscales" in (own := _attributes(label := group[LABELS][name])):
            labels[name] = Companion(
                next(_images(path, label, {label.path: own}, None, replace(how, labels=True, axes=None), plain))
            )
    return labels


def _letter(name: str) -> str:
    return name.upper() if name.upper() in tuple("TCZYX") else "Q"


def _channel(entry: dict[str, Any]) -> Channel:
    if not re.fullmatch("[0-9A-Fa-f]{6}", colour := str(entry.get("color"))):
        return Channel(str(entry.get("label") or ""))
    red, green, blue = bytes.fromhex(colour)
    return Channel(str(entry.get("label") or ""), (red, green, blue))
