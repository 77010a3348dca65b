"""The report of `congeal compare`."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from congeal.io.results.layout import REGIONS as REGIONS_FILE
from congeal.io.results.layout import RUN, read_records
from congeal.io.results.records import Record
from congeal.report.answer import left_out
from congeal.report.charts import Plot, plot
from congeal.report.drawing import FIGURE_SIDE, Drawing
from congeal.report.page import Card, Report, Section, write_report
from congeal.report.regions import REGIONS, close_up, shape_of
from congeal.report.scenes import Layer, LazyPicture, Scene
from congeal.report.sections import deformed_grids
from congeal.report.summary import Summary
from congeal.report.table import SCORE, Column, name_of, shown
from congeal.text import counted

_OVERVIEWS, _CLOSE_UPS, _LINES, _MISSING = 2, 9, 6, 24  # The most of each that the summary shows.
_PREVIEW_SIDE = 8192  # A crack may be one pixel wide.


def write_changes_report(
    out: Path, before: Path, later: Path, visits: str, missing: Sequence[str], unit: str | None
) -> Summary:
    """Write the report. `missing` are the files of `before` that a visit lacks."""
    summary, in_folder = Summary.of(read_records(out)), before.is_dir()

    def scene(record: Record) -> Scene | None:
        earlier = LazyPicture.of_file(before / record.before if in_folder and record.before else before)
        size = record.size or record.input_size
        reference = Layer(earlier, size) if size and record.before else None
        shapes = [
            shape_of(region, f"clarity {shown(region.score, 2)}", unit, grown=(record.visit or 0) > 1)
            for region in record.regions or ()
        ]
        found = Scene.of(record, LazyPicture.of_file(later / record.file), out, reference)
        return found and replace(found, shapes=shapes)

    same = summary.counts["ok"] - summary.changed
    answer = f"Of {counted(summary.total, 'pair')}, {summary.changed:,} changed and {same:,} did not."
    if summary.total == 1:
        answer = "Nothing changed." if same else f"It changed, in {counted(summary.regions, 'region')}."
    report = Report(
        "compare",
        f"{visits} against {before.resolve().name}",
        summary,
        (answer if summary.counts["ok"] else "Nothing was compared.") + left_out(summary, "compared"),
        f"Open each changed pair, and judge its regions. All {summary.regions:,} are measured in {REGIONS_FILE}."
        if summary.changed
        else "To look for fainter changes, raise --sensitivity.",
        scene,
        "A change with a clarity of 0.5 is just over the threshold, and 1 is certain. The score rates the alignment.",
        noun="pair",
        notices=_missing(missing),
        columns=[Column("Clearest change", 2, _clearest), REGIONS, Column("Compared, %", 1, _compared), SCORE],
        states={"flagged": "Changed", "ok": "Unchanged", "rejected": "Not compared", "error": "Error"},
        labels={"reference": "Before", "aligned": "After", "input": "After, not aligned"},
        beside=("reference", "aligned"),
        order="highest",
        preview_side=_PREVIEW_SIDE,
    )
    ranked = heapq.nlargest(_CLOSE_UPS, filter(lambda each: each.ok, read_records(out)), lambda r: _clearest(r) or 0)
    growth = [_growth(out, name, unit) for name in dict.fromkeys(each.before for each in ranked[:_OVERVIEWS])]
    sections = [*_pictures(report, ranked), Section("Growth", charts=[each for each in growth if each], wide=True)]
    if summary.total > _OVERVIEWS:  # The ranking comes first.
        return write_report(out, replace(report, below=[*sections, deformed_grids(report)]))
    return write_report(out, replace(report, above=sections, below=[deformed_grids(report)]))


def _clearest(record: Record) -> float | None:
    return max((region.score for region in record.regions or ()), default=None)


def _compared(record: Record) -> float | None:
    return None if record.compared is None else 100 * record.compared


def _missing(names: Sequence[str]) -> list[str]:
    more = f", and {len(names) - _MISSING:,} more, listed in {RUN}" * (len(names) > _MISSING)
    return [f"In BEFORE but not in a later visit, so not compared: {', '.join(names[:_MISSING])}{more}."] * bool(names)


def _pictures(report: Report, ranked: Sequence[Record]) -> list[Section]:
    scenes = [(record, scene) for record in ranked if (scene := report.scene(record))]
    whole = [
        Card(name_of(record), counted(len(scene.shapes), "region"), Drawing(scene, report.beside, FIGURE_SIDE), record)
        for record, scene in scenes[:_OVERVIEWS]
    ]
    regions = [(record, scene, *each) for record, scene in scenes for each in enumerate(record.regions or ())]
    close_ups = [
        Card(
            f"{name_of(record)}, region {region.id}",
            scene.shapes[place].text,
            Drawing(scene, report.beside, box=close_up(region, scene.size)),
            record,
            place,
        )
        for record, scene, place, region in heapq.nlargest(_CLOSE_UPS, regions, lambda each: each[3].score)
    ]
    title = "The pairs that changed most clearly" if report.summary.changed > _OVERVIEWS else "Before and after"
    return [Section(title, cards=whole, wide=True), Section("The clearest regions", cards=close_ups)]


def _growth(out: Path, before: str | None, unit: str | None) -> Plot | None:
    """A plot of the areas of one scene's clearest regions over its visits, or None if it has only one visit."""
    records = [each for each in read_records(out) if each.ok and each.before == before]
    regions = [(record.visit or 0, region) for record in records for region in record.regions or ()]
    if len(records) < 2 or not regions:
        return None
    ids = list(dict.fromkeys(region.id for _, region in sorted(regions, key=lambda each: -each[1].score)))[:_LINES]
    areas = np.full((len(ids), max(record.visit or 0 for record in records) + 1), np.nan)
    areas[:, [0, *(record.visit or 0 for record in records)]] = 0
    for visit, region in regions:
        if region.id in ids:
            areas[ids.index(region.id), visit] += region.real_area or region.area
    title = f"{before}: area at each visit, {'px' if regions[0][1].real_area is None else unit or 'units'}²"
    lines = {f"region {id}": line for id, line in zip(ids, areas, strict=True)}
    return plot(title, lines, lambda visit: f"visit {visit}" if visit else "before", bounds=(0, math.inf))
