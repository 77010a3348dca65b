"""Images into OME-Zarr: version 0.4, which most programs read, unless the input had version 0.5."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from congeal.image.lazy import Header, Image
from congeal.image.views import Joined
from congeal.io.formats.table import Writing
from congeal.io.formats.tiling import Tile, Tiling
from congeal.io.formats.zarr import ZarrPlace
from congeal.parallel import in_parallel
from congeal.progress import log

_AXES = {"T": ("time", "second"), "C": ("channel", None)} | dict.fromkeys("ZYX", ("space", "micrometer"))
_STRUCTURE = ("plate", "well", "bioformats2raw.layout")


def write_zarr(path: Path, images: Sequence[Image], how: Writing) -> None:
    """Several images keep the groups of the OME-Zarr that they came from, or else are laid out as by bioformats2raw."""
    images = [Joined.separating(each) for each in images]
    places = [each.header.metadata.native for each in images]
    if not all(isinstance(place, ZarrPlace) for place in places):
        paths, root = ([""], {}) if len(images) == 1 else (map(str, range(len(images))), {"bioformats2raw.layout": 3})
        places = [ZarrPlace(each, 2, "TCZ", {"": root}) for each in paths]
    if any(place.has_labels for place in places):
        log.warning("The label images are not copied. Move each with: congeal apply RUN IMAGE/labels/NAME --labels")
    store = zarr.open_group(zarr.storage.LocalStore(path), mode="w", zarr_format=places[0].zarr_format)
    how.progress.begin("Writing the OME-Zarr", sum(Tiling(each.header).steps for each in images))
    for each, place in zip(images, places, strict=True):
        attributes = {
            name: {key: value for key, value in own.items() if not how.stripped or key in _STRUCTURE}
            for name, own in ({place.path: {}} | place.attributes).items()
        }
        tiling, own = Tiling(each.header), attributes[place.path]
        ranges = _write_levels(store, place, each, tiling, path, how)
        own["multiscales"] = [_multiscales(tiling, place, how.stripped)]
        if not how.labels:
            own.setdefault("omero", _omero(each.header, ranges))
        for name, values in attributes.items():
            nested = {"ome": values | {"version": "0.5"}} if place.zarr_format == 3 else values
            (store.require_group(name) if name else store).attrs.update(nested)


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
    description, letters = tiling.header.description, place.letters + "YX"
    steps = dict(zip("XYZT", description.calibration, strict=True))
    axes = [
        {"name": letter.lower(), "type": _AXES[letter][0]} | ({"unit": _AXES[letter][1]} if steps.get(letter) else {})
        for letter in letters
    ]
    full, datasets = np.array([steps.get(letter) or 1.0 for letter in letters]), []
    for number in range(len(tiling.sizes)):
        scale = full * [2**number if letter in "YX" else 1 for letter in letters]
        # A reduced pixel's centre lies in the middle of those that it averages.
        moves = [{"type": "scale", "scale": scale.tolist()}]
        moves += [{"type": "translation", "translation": ((scale - full) / 2).tolist()}]
        datasets.append({"path": str(number), "coordinateTransformations": moves})
    scales = {"name": "" if stripped else description.name, "axes": axes, "datasets": datasets}
    return scales if place.zarr_format == 3 else scales | {"version": "0.4"}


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
