"""Images into OME-Zarr: version 0.4, which most programs read, unless the input had version 0.5."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from congeal.geometry.arrays import Matrix
from congeal.image.lazy import Header, Image
from congeal.image.views import Joined
from congeal.io.formats.ome_xml import ome_xml
from congeal.io.formats.privacy import public
from congeal.io.formats.table import OME_ZARR, Writing
from congeal.io.formats.tiling import Tile, Tiling
from congeal.io.formats.units import micrometres
from congeal.io.formats.zarr import LABELS, OME_GROUP, OME_XML, ZarrPlace
from congeal.parallel import in_parallel

_AXES = {"T": ("time", "second"), "C": ("channel", "")} | dict.fromkeys("ZYX", ("space", "micrometer"))
_STRUCTURE = ("plate", "well", "bioformats2raw.layout", "image-label", LABELS)
_OME_KEYS = (*_STRUCTURE, "multiscales", "omero")
_COLLECTION = {"bioformats2raw.layout": 3}


def write_zarr(path: Path, images: Sequence[Image], how: Writing) -> None:
    """A plate keeps its wells. Other sets of images are laid out as by bioformats2raw."""
    flat = [Joined.separating(each) for each in images]
    places = _places([each.header for each in flat])
    store = zarr.open_group(zarr.storage.LocalStore(path), mode="w", zarr_format=places[0].zarr_format)
    labels = [
        {name: each.image for name, each in image.companions.items()}
        if image.header.metadata.format == OME_ZARR.name
        else {}
        for image in images
    ]
    every = [*flat, *(each for own in labels for each in own.values())]
    how.progress.begin("Writing the OME-Zarr", sum(Tiling(each.header).steps for each in every))
    for image, place, own in zip(flat, places, labels, strict=True):
        _write_image(store, place, image, path, how)
        if own:
            _set_attributes(store, group := f"{place.path}/{LABELS}".lstrip("/"), {LABELS: list(own)}, how)
        for name, label in own.items():
            (stored,), inner = _places([label.header]), f"{group}/{name}"
            attributes = {inner: {"image-label": dict[str, Any]()} | stored.attributes.get(stored.path, {})}
            _write_image(
                store,
                replace(stored, path=inner, attributes=attributes, zarr_format=place.zarr_format),
                label,
                path,
                how,
            )
    if _COLLECTION.keys() <= places[0].attributes.get("", {}).keys():
        _set_attributes(store, OME_GROUP, {"series": [each.path for each in places]}, how)
        xml = ome_xml([each.header for each in flat], [each.ome for each in places], how, planar=False, in_tiff=False)
        (path / OME_GROUP / OME_XML).write_bytes(xml)


def _places(headers: Sequence[Header]) -> list[ZarrPlace]:
    """Where in the store each image goes. The images of a collection are numbered anew, since a label may have gone."""
    places = [each.metadata.native for each in headers]
    if not all(isinstance(place, ZarrPlace) for place in places):
        paths, root = ([""], {}) if len(headers) == 1 else (map(str, range(len(headers))), _COLLECTION)
        origins = (getattr(each, "ome", None) for each in places)
        return [ZarrPlace(path, 2, "TCZ", {"": root}, ome=ome) for path, ome in zip(paths, origins, strict=True)]
    if not all(place.path.isdigit() and "well" not in place.attributes[""] for place in places):
        return places
    return [
        replace(
            place, path=str(number), attributes={"": place.attributes[""], str(number): place.attributes[place.path]}
        )
        for number, place in enumerate(places)
    ]


def _write_image(store: Any, place: ZarrPlace, image: Image, scratch: Path, how: Writing) -> None:
    tiling, is_labels = Tiling(image.header), image.header.metadata.labels
    ranges = _write_levels(store, place, image, tiling, scratch, replace(how, labels=how.labels or is_labels))
    for name, stored in ({place.path: dict[str, Any]()} | place.attributes).items():
        own = {key: value for key, value in stored.items() if not how.stripped or key in _STRUCTURE}
        if name == place.path:
            own["multiscales"] = [_multiscales(tiling, place, how.stripped)]
            if not is_labels:
                own.setdefault("omero", _omero(image.header, ranges))
        _set_attributes(store, name, own, how)


def _set_attributes(store: Any, name: str, values: dict[str, Any], how: Writing) -> None:
    values = values if how.keep_location else public(values)
    if store.metadata.zarr_format == 3:
        ours = {key: value for key, value in values.items() if key in (*_OME_KEYS, "series")} | {"version": "0.5"}
        values = {key: value for key, value in values.items() if key not in ours} | {"ome": ours}
    (store.require_group(name) if name else store).attrs.update(values)


def _write_levels(
    store: Any, place: ZarrPlace, image: Image, tiling: Tiling, scratch: Path, how: Writing
) -> dict[int, tuple[float, float]]:
    """Gives each channel's lowest and highest value on the last level."""
    header, ranges = image.header, dict[int, tuple[float, float]]()
    order, modern = ["TCZ".index(letter) for letter in place.letters], place.zarr_format == 3
    group = store.require_group(place.path) if place.path else store

    def write(array: Any, tile: Tile) -> Tile:
        array[(*(tile.plane[axis] for axis in order), *tile.box.slices)] = tile.pixels[..., 0]
        return tile

    with tiling.levels(image, scratch, how) as levels:
        for number, (size, tiles) in enumerate(zip(tiling.sizes, levels, strict=True)):
            array = group.create_array(
                str(number),
                shape=(*(header.counts[axis] for axis in order), *size[::-1]),
                chunks=(*[1] * len(order), *(min(tiling.side, length) for length in size[::-1])),
                dtype=header.dtype,
                chunk_key_encoding={"name": "default" if modern else "v2", "separator": "/"},
                dimension_names=list(place.letters.lower() + "yx") if modern else None,
                compressors="auto" if modern else {"id": "blosc", "cname": "lz4", "clevel": 5, "shuffle": 1},
            )
            for tile in in_parallel(partial(write, array), tiles):
                if number == len(levels) - 1 and (values := tile.pixels[np.isfinite(tile.pixels)]).size:
                    low, high = ranges.get(tile.plane.channel, (np.inf, -np.inf))
                    ranges[tile.plane.channel] = min(low, float(values.min())), max(high, float(values.max()))
    return ranges


def _multiscales(tiling: Tiling, place: ZarrPlace, stripped: bool) -> dict[str, Any]:
    description, letters, datasets = tiling.header.description, place.letters + "YX", []
    axes, full, start = _coordinates(tiling.header, place)
    for number in range(len(tiling.sizes)):
        scale = full * [2**number if letter in "YX" else 1 for letter in letters]
        # A reduced pixel's centre lies in the middle of those that it averages.
        moves = [{"type": "scale", "scale": scale.tolist()}]
        moves += [{"type": "translation", "translation": (start + (scale - full) / 2).tolist()}]
        datasets.append({"path": str(number), "coordinateTransformations": moves})
    scales = {"name": "" if stripped else description.name, "axes": axes, "datasets": datasets}
    return scales if place.zarr_format == 3 else scales | {"version": "0.4"}


def _coordinates(header: Header, place: ZarrPlace) -> tuple[list[dict[str, Any]], Matrix, Matrix]:
    """The axes, and the first level's scale and translation. An image from an OME-Zarr keeps its units."""
    letters, metadata = place.letters + "YX", header.metadata
    axes = [{"name": letter.lower(), "type": _AXES[letter][0]} for letter in letters]
    if place.axes:
        axes = [made | stored for made, stored in zip(axes, place.axes, strict=True)]
        scale, start = np.array(place.scale), np.array(place.translation)
        scale[-1], scale[-2] = metadata.spacing(scale[-1], scale[-2])
        for letter, step in zip("XYZ", header.description.calibration, strict=False) if metadata.regridded else ():
            if step and letter in letters:
                unit = axes[letters.index(letter)].setdefault("unit", _AXES[letter][1])
                scale[letters.index(letter)] = step / (micrometres(1, unit) or 1)
    else:
        steps = dict(zip("XYZT", header.description.calibration, strict=True))
        axes = [
            axis | ({"unit": _AXES[each][1]} if steps.get(each) else {})
            for axis, each in zip(axes, letters, strict=True)
        ]
        scale, start = np.array([steps.get(letter) or 1.0 for letter in letters]), np.zeros(len(letters))
    if (placement := metadata.placement) is not None and placement.is_on_stage:
        for letter, value in zip("XYZ", (*placement.origin, placement.z), strict=True):
            if letter in letters and value is not None:
                unit = axes[letters.index(letter)].get("unit", "um")
                start[letters.index(letter)] = value / (micrometres(1, unit) or 1)
    return axes, scale, start


def _omero(header: Header, ranges: dict[int, tuple[float, float]]) -> dict[str, Any]:
    channels = []
    for number, channel in enumerate(header.description.listed(header.counts.channel)):
        low, high = ranges.get(number, (0, 1))
        high = high if high > low else low + 1
        window = {"min": min(low, 0), "max": high, "start": low, "end": high}
        colour = bytes(channel.colour or (255, 255, 255)).hex().upper()
        channels.append(
            {"label": channel.name or f"Channel {number}", "color": colour, "window": window, "active": True}
        )
    return {"channels": channels}
