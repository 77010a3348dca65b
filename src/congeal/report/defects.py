"""The report of `congeal inspect`."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np

from congeal.geometry.transform import Transform, global_part
from congeal.inspection.defects.model import InspectionModel
from congeal.io.results.layout import MAPS, read_records
from congeal.io.results.records import Record
from congeal.report.page import write_page
from congeal.report.previews import CARD_SIDE, Preview, data_url, read_previews, size_of
from congeal.report.summary import Summary

_SIDE = 900  # Of the input, before it is cropped to the part.
_HEAT = np.array([255, 40, 40])
_FAINTEST, _FULL, _OPACITY = 80, 150, 0.55  # Percent of the limit; and the tint at the second.
_BARS = 40


def write_defects_report(
    out: Path, folder: Path, name: str, model: InspectionModel, false_alarms: float | None, unit: str | None
) -> Summary:
    """Write the page from a finished run's own files."""
    summary, viewer, limit = Summary.of(read_records(out)), model.viewer, model.limit(false_alarms)
    examples = dict(zip(model.examples.names, model.examples.pictures, strict=True))

    def card(record: Record) -> dict[str, object]:
        assert record.mapping is not None and record.input_size is not None
        size, paths = record.input_size, (folder / record.file, out / MAPS / f"{record.file}.png")
        from_input, previews = viewer.from_input(global_part(record.mapping), size), read_previews(paths, _SIDE)

        def viewed(image: Preview) -> Preview:
            return (from_input @ Transform.resizing(size_of(image), size)).warp(image, viewer.size, fill="edge")

        part, heat = (viewed(previews[path]) if path in previews else None for path in paths)
        good: Any = cv2.imdecode(np.frombuffer(examples[str(record.nearest)], np.uint8), cv2.IMREAD_COLOR_RGB)
        return {
            "record": record,
            "images": [data_url(each, max(viewer.size)) for each in (part, _tinted(part, heat), good)],
            "outlines": [
                " ".join(f"{x:.0f},{y:.0f}" for x, y in from_input.apply(region.outline))
                for region in record.regions or ()
            ],
        }

    rejected = read_previews(folder / record.file for record in summary.problems if record.status == "rejected")
    rows = {"Judged": summary.column("anomaly"), "Good examples": model.scores / limit.score}
    edges = np.linspace(0, 2, _BARS + 1) + 1e-4  # A part at the limit passes.
    write_page(
        out,
        "defects.html",
        name=name,
        noun="part",
        summary=summary,
        promise=limit.promise(),
        left_out=model.left_out,
        size=viewer.size,
        unit=unit,
        histograms={title: np.histogram(values.clip(edges[0], 2), edges)[0].tolist() for title, values in rows.items()},
        worst=[card(record) for record in summary.most_unusual],
        problems=[
            {"record": record, "images": [data_url(rejected.get(folder / record.file), CARD_SIDE)]}
            for record in summary.problems
        ],
    )
    return summary


def _tinted(part: Preview | None, heat: Preview | None) -> Preview | None:
    if part is None or heat is None:
        return None
    opacity = _OPACITY * ((heat.astype(np.float32) - _FAINTEST) / (_FULL - _FAINTEST)).clip(0, 1)
    return (part + (_HEAT - part) * opacity).astype(np.uint8)
