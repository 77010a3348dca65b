"""The report of `congeal compare`."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from congeal.errors import ImageError
from congeal.imaging.picture import Picture
from congeal.imaging.region import Region
from congeal.io.images.reading import read_picture
from congeal.io.results.layout import IMAGES, read_records
from congeal.io.results.records import Record
from congeal.report.bends import bend_cards
from congeal.report.charts import Plot, plot
from congeal.report.page import write_page
from congeal.report.previews import data_url, preview, read_previews
from congeal.report.summary import Summary

_SCENES, _VISITS, _REGIONS, _ROWS = 8, 4, 6, 200  # The most that get pictures, and that the table lists.
_VIEW_SIDE, _CLOSE_UP_SIDE = 1000, 160


def write_changes_report(
    out: Path, before: Path, later: Path, missing: Sequence[str], pixel_size: float | None, unit: str | None
) -> Summary:
    """Write the page from a finished run's own files."""
    summary = Summary.of(read_records(out))
    ranked = heapq.nlargest(_ROWS, (each for each in read_records(out) if each.status == "ok"), key=_clearest)
    scenes: dict[str, list[Record]] = {
        str(name): [] for name in list(dict.fromkeys(r.before for r in ranked))[:_SCENES]
    }
    for record in read_records(out):
        if record.status == "ok" and record.before in scenes:
            scenes[record.before].append(record)
    write_page(
        out,
        "changes.html",
        name=before.resolve().name,
        summary=summary,
        missing=missing,
        problems=[{"record": record, "images": []} for record in summary.problems],
        ranked=ranked,
        bends=bend_cards(ranked, lambda record: read_previews([later / record.file]).get(later / record.file)),
        unit=unit or ("px" if pixel_size is None else "units"),
        scenes=[
            scene
            for name, records in scenes.items()
            if (scene := _scene(out, before / name if before.is_dir() else before, records))
        ],
    )
    return summary


def _clearest(record: Record) -> float:
    return max((region.score for region in record.regions or ()), default=0)


def _scene(out: Path, before: Path, records: Sequence[Record]) -> dict[str, object] | None:
    """The last visit in full, and the clearest changes at each of the latest visits."""
    by_id: dict[int, list[Region]] = defaultdict(list)
    for region in (region for record in records for region in record.regions or ()):
        by_id[region.id].append(region)
    ids = heapq.nlargest(_REGIONS, by_id, key=lambda id: max(region.score for region in by_id[id]))
    shown = records[-_VISITS:]
    views, close_ups = [], []
    try:
        for path in before, *(out / IMAGES / (record.output or record.file) for record in shown):
            picture = read_picture(path)
            views.append(preview(picture, _VIEW_SIDE))
            close_ups.append([_close_up(picture, by_id[id]) for id in ids])
    except ImageError:
        return None
    captions = ["Before", *(f"Visit {record.visit}" for record in shown)]
    return {
        "record": records[-1],
        "before": data_url(views[0], _VIEW_SIDE),
        "after": data_url(views[-1], _VIEW_SIDE),
        "changes": [
            {"region": by_id[id][-1], "pictures": list(zip(captions, pictures, strict=True))}
            for id, pictures in zip(ids, zip(*close_ups, strict=True), strict=True)
        ],
        "growth": _growth(records, ids) if len(records) > 1 and ids else None,
    }


def _close_up(picture: Picture, regions: Sequence[Region]) -> str | None:
    boxes = np.array([region.box for region in regions])
    low, high = boxes[:, :2].min(0), boxes[:, 2:].max(0)
    side = np.minimum(max(round(1.3 * (high - low).max()), 48), picture.size)
    left, top = ((low + high - side) // 2).clip(0, picture.size - side)
    crop = replace(picture, pixels=picture.pixels[top : top + side[1], left : left + side[0]])
    return data_url(preview(crop, _CLOSE_UP_SIDE))


def _growth(records: Sequence[Record], ids: Sequence[int]) -> Plot:
    def area(record: Record, id: int) -> float:
        return sum(region.real_area or region.area for region in record.regions or () if region.id == id)

    visits = [0, *(record.visit or 0 for record in records)]
    lines = {f"region {id}": np.array([0.0, *(area(record, id) for record in records)]) for id in ids}
    return plot("Area at each visit", np.array(visits, float), lines, visits[-1])
