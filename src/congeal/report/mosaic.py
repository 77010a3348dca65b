"""The report of `congeal stitch`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from congeal.errors import ImageError
from congeal.geometry.mapping import Mapping
from congeal.geometry.transform import Transform, corners
from congeal.image.description import ChannelChoice
from congeal.image.lazy import step_for
from congeal.image.picture import Picture
from congeal.image.tiles import TileSet
from congeal.io.reading import open_images
from congeal.io.results.layout import RECORDS, read_records, read_run
from congeal.io.results.records import Record
from congeal.report.answer import share_of
from congeal.report.drawing import Drawing
from congeal.report.page import Card, Report, Section, write_report
from congeal.report.previews import Levels, Preview
from congeal.report.scenes import Layer, LazyPicture, Scene, Shape
from congeal.report.summary import Summary
from congeal.report.table import SCORE, Column, name_of

_MOSAIC_SIDE, _CROP, _ZOOM = 1400, 64, 3
_MOST_NUMBERED = 200


def write_mosaic_report(out: Path, name: str, tiles: TileSet, channel: ChannelChoice) -> Summary:
    records, found = list(read_records(out)), (read_run(out) or {})["found"]
    summary, numbers = Summary.of(records), {name_of(each): number for number, each in enumerate(records)}
    size, whole = tuple(found["size"]), None
    if "mosaic" in found:
        overview = cache(partial(_overview, out / found["mosaic"], channel))
        whole = Layer(LazyPicture("mosaic", lambda _: overview()), size)

    def scene(record: Record) -> Scene | None:
        if record.input_size is None:
            return None
        number = numbers[name_of(record)]
        own = Layer(LazyPicture(number, lambda _: tiles[number].projection(channel)), record.input_size)
        shapes = _outline(record, str(number))
        return Scene(size, own, whole, shapes=shapes) if whole and shapes else Scene(own.size, own)

    report = Report(
        "stitch",
        name,
        summary,
        share_of(summary.counts["ok"], summary.total, "tile", each="was placed", all_="were placed"),
        f"The mosaic is {found['mosaic']}." if whole else f"The transforms are in {RECORDS}.",
        scene,
        "A score is the share of a tile's overlaps that agrees, times how closely it does. An error is relative to the "
        "middle tile. x and y are those of the tile's first pixel.",
        noun="tile",
        columns=[Column("Tile", 0, lambda record: numbers[name_of(record)]), SCORE, *map(_place, range(2))],
        motion=False,
        states={"ok": "Placed", "rejected": "Rejected", "error": "Error"},
        labels={"input": "Tile", "aligned": "Mosaic"},
        notices=_shared(found),
    )
    cards = []
    if whole:
        shapes = [
            each
            for i, record in enumerate(records)
            for each in _outline(record, str(i) * (len(records) <= _MOST_NUMBERED))
        ]
        for title, own in ("The mosaic", []), ("The tiles", shapes):
            cards.append(Card(title, "", Drawing(Scene(size, aligned=whole, shapes=own), ["aligned"], _MOSAIC_SIDE)))
    guessed = " A blue outline is a place that was not verified." * any(each.best_guess for each in records)
    mosaic = Section("The mosaic", f"It has {size[0]:,} by {size[1]:,} pixels.{guessed}", cards, wide=True)
    seams = [card for each in found.get("worst_seams", ()) if (card := _seam(each, records, tiles, channel))]
    text = "Each shows its worst point, in both tiles, and as magenta and green, which make grey where they agree."
    return write_report(out, replace(report, above=[mosaic, Section("The worst seams", text, seams)]))


def _overview(path: Path, channel: ChannelChoice) -> Picture:
    (image,) = open_images(path)
    return image.projection(channel, step_for(image.header.size, 4_000_000, 2048))


def _shared(found: dict[str, Any]) -> list[str]:
    """Sentences on what all tiles have in common."""
    if "seams" not in found:
        return []
    words = [f"The two views of a point typically lie {found['median_gap_px']:.2f} px apart."]
    if found["distortion_px"]:
        words.append(f"The lens's distortion, of up to {found['distortion_px']:.1f} px, was corrected.")
    if found["camera_angle"] is not None:
        words.append(f"The stage's axes lie at {found['camera_angle']:z.2f}° to the camera's.")
    return [" ".join(words)]


def _outline(record: Record, label: str) -> list[Shape]:
    if (mapping := record.mapping or record.best_guess) is None or record.input_size is None:
        return []
    return [Shape(Transform(mapping.matrix).apply(corners(record.input_size)), label, name_of(record), not record.ok)]


def _place(axis: int) -> Column:
    def place(record: Record) -> float | None:
        return None if record.mapping is None else Transform(record.mapping.matrix).shift[axis]

    return Column(f"{'xy'[axis]}, px", 2, place)


def _seam(seam: dict[str, Any], records: Sequence[Record], tiles: TileSet, channel: ChannelChoice) -> Card | None:
    ends = [records[tile] for tile in seam["tiles"]]
    first, second = (each.mapping or each.best_guess for each in ends)
    with suppress(ImageError):
        if first is not None and second is not None:
            view = Transform.similarity(0, _ZOOM) @ Transform.translation(*(_CROP / 2 - first.apply(seam["point"])))
            crops = [
                _stretched(Picture(tiles[tile].projection(channel).grey()[..., None]), view @ mapping)
                for tile, mapping in zip(seam["tiles"], (first, second), strict=True)
            ]
            pictures = {f"Tile {tile}": crop for tile, crop in zip(seam["tiles"], crops, strict=True)}
            pictures["Both"] = np.dstack([*crops, crops[0]]) * np.minimum(*crops).astype(bool)
            return Card(" and ".join(map(name_of, ends)), f"Typically {seam['gap_px']:.2f} px apart", pictures)
    return None


def _stretched(picture: Picture, mapping: Mapping) -> Preview:
    moved, valid = picture.warped(mapping, (_CROP * _ZOOM,) * 2)
    low, high = np.percentile(moved.pixels[valid], (0.5, 99.5)).tolist() if valid.any() else (0, 1)
    return Levels(low, high).applied(moved.pixels).clip(min=1) * valid[..., None]
