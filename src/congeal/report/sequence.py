"""The report of `congeal register` on a sequence."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from congeal.errors import ImageError
from congeal.geometry.transform import fitted_within
from congeal.imaging.picture import Picture
from congeal.io.results.layout import read_records, read_run
from congeal.io.results.records import Record
from congeal.parallel import in_parallel
from congeal.report.bends import bend_cards
from congeal.report.charts import plot
from congeal.report.page import write_page
from congeal.report.previews import CARD_SIDE, Preview, covered, data_url, laid, mean_of, preview, size_of
from congeal.report.summary import Summary

_AVERAGED = 16
_PICTURED_PROBLEMS = 6
_OTHER_CHARTS = (
    ("Shift applied along Z, planes", "shift_z"),
    ("Angle applied, degrees", "angle"),
    ("Zoom applied", "zoom"),
    ("Score", "score"),
)


def write_sequence_report(out: Path, name: str, reads: Sequence[Callable[[int], Picture]]) -> Summary:
    """Write the page from a finished run's records. `reads` give the input frames of each series."""
    summary = Summary.of(read_records(out))

    def shown(record: Record) -> Preview | None:
        try:
            return preview(reads[record.series or 0](record.frame or 0))
        except ImageError:
            return None

    sample = [record for record in summary.sample if record.series == summary.sample[0].series][:_AVERAGED]
    pairs = [
        (record, image) for record, image in zip(sample, in_parallel(shown, sample), strict=True) if image is not None
    ]
    values: dict[str, object] = {"averaged": len(pairs)}
    if pairs:
        pairs.sort(key=lambda pair: pair[0].frame or 0)
        records, before = zip(*pairs, strict=True)
        size = fitted_within(records[0].size, max(size_of(before[0])))
        after = [laid(image, record, size) for record, image in pairs]
        shifts = np.array([record.motion()[2:] for record in records])
        furthest = int(np.linalg.norm(shifts - shifts[0], axis=1).argmax())
        values |= {
            "mean_before": data_url(mean_of(before)),
            "mean_after": data_url(mean_of(after, [covered(record, size) for record in records])),
            "blinked": [records[0].frame, records[furthest].frame],
            "blink_before": [data_url(before[0]), data_url(before[furthest])],
            "blink_after": [data_url(after[0]), data_url(after[furthest])],
        }
    time, column = summary.column("index"), summary.column
    charts = {"Shift applied, pixels": {"right": column("shift_x"), "down": column("shift_y")}}
    charts |= {title: {"": column(key)} for title, key in _OTHER_CHARTS if len(time) and np.ptp(column(key)) > 1e-9}
    write_page(
        out,
        "sequence.html",
        name=name,
        noun="frame",
        summary=summary,
        laid_on=_laid_on(read_run(out) or {}),
        plots=[plot(title, time, lines, summary.total - 1) for title, lines in charts.items() if len(time)],
        problems=[
            {"record": record, "images": [data_url(shown(record), CARD_SIDE)] if index < _PICTURED_PROBLEMS else []}
            for index, record in enumerate(summary.problems)
        ],
        bends=bend_cards(sample, shown),
        **values,
    )
    return summary


def _laid_on(run: dict[str, Any]) -> str:
    if (given := run["settings"]["reference"]) is not None:
        return given["name"]
    return "a smoothed path" if run["settings"].get("smooth") else f"frame {run['found']['reference_frame']}"
