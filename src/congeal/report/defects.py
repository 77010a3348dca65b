"""The report of `congeal inspect`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path

import cv2
import numpy as np

from congeal.geometry.transform import global_part
from congeal.image.picture import Picture
from congeal.image.region import Region
from congeal.inspection.defects.limit import Limit
from congeal.inspection.defects.model import InspectionModel
from congeal.io.results.layout import MAPS, read_records
from congeal.io.results.layout import REGIONS as REGIONS_FILE
from congeal.io.results.records import Record
from congeal.report.answer import left_out, share_of
from congeal.report.charts import around_limit
from congeal.report.drawing import FIGURE_SIDE, Drawing
from congeal.report.page import Card, Report, Section, write_report
from congeal.report.previews import Levels
from congeal.report.regions import REGIONS, shape_of
from congeal.report.scenes import Layer, LazyPicture, Scene, Shape
from congeal.report.summary import Summary
from congeal.report.table import Column, shown
from congeal.text import counted

_WORST = 6
_ANOMALY = Column("Anomaly", 2, lambda record: record.anomaly)


def write_defects_report(
    out: Path,
    folder: Path,
    name: str,
    model: InspectionModel,
    false_alarms: float | None,
    unit: str | None,
    expect: int | None,
) -> Summary:
    """Each part is shown as it was judged, beside the good part that is most like it."""
    summary, viewer, limit = Summary.of(read_records(out)), model.viewer, model.limit(false_alarms)
    examples = zip(model.examples.names, model.examples.pictures, strict=True)
    good = {
        name: Layer(LazyPicture(name, partial(_decoded, jpeg), levels=Levels()), viewer.size) for name, jpeg in examples
    }

    def scene(record: Record) -> Scene | None:
        image, size = LazyPicture.of_file(folder / record.file), record.input_size
        if record.mapping is None or size is None or record.size is None:
            return Scene.of(record, image, None)
        to_view = viewer.from_input(global_part(record.mapping), record.size)
        heat = replace(LazyPicture.of_file(out / MAPS / f"{record.file}.png"), levels=Levels())
        shapes = [
            shape_of(region, f"anomaly {shown(anomaly, 2)}", unit, to_view) for region, anomaly in _regions(record)
        ]
        part, tint = Layer(image, size, to_view), Layer(heat, size, to_view)
        return Scene(viewer.size, Layer(image, size), part, good.get(str(record.nearest)), tint, shapes)

    judged = summary.counts["ok"]
    outcome = "failed" if summary.changed else "passed"
    answer = share_of(summary.changed or judged, judged, "part", each=outcome, all_=outcome)
    if summary.failed_scenes:
        answer = f"{summary.failed_scenes:,} of {counted(summary.scenes, 'picture')} failed. {answer}"
    report = Report(
        "inspect",
        name,
        summary,
        (answer if judged else "No part passed.") + left_out(summary, "judged, and did not pass"),
        f"Open each failed part, and check its fault. The faults are measured in {REGIONS_FILE}."
        if summary.changed
        else "Check the pictures that failed."
        if summary.failed_scenes
        else "Check the closest passes.",
        scene,
        "The anomaly measures how much a part's worst place differs from the good parts, in structure, colour or "
        "brightness. Over 1, the part fails.",
        noun="part",
        notices=[f"{file} is left out of the good parts: {reason}." for file, reason in model.left_out.items()],
        columns=[_ANOMALY, REGIONS],
        motion=False,
        states={"flagged": "Failed", "ok": "Passed", "rejected": "Not judged", "error": "Error"},
        labels={"aligned": "Part", "reference": "Nearest good part"},
        beside=("aligned", "reference"),
        order="highest",
    )
    failed = [each for each in summary.most_unusual[:_WORST] if each.verdict == "fail"]
    expected = model.layout.copies if expect is None and model.layout else expect
    red = "Red shows where a part differs from the good ones."
    above = [
        *([_pictures(out, folder, summary, expected)] if summary.failed_scenes else []),
        Section("The clearest faults", f"{red} A part fails if its anomaly is over 1.", _cards(report, failed)),
        Section(
            "The closest passes",
            "If one of these has a fault, raise --false-alarms.",
            _cards(report, summary.closest_passes),
        ),
        _threshold(summary, model, limit),
    ]
    return write_report(out, replace(report, above=above))


def _regions(record: Record) -> Iterator[tuple[Region, float | None]]:
    """Each region with its anomaly. Its score is that on a scale from 0 to 1, and the first has the part's own."""
    for index, region in enumerate(record.regions or ()):
        yield region, region.score / max(1 - region.score, 1e-4) if index else record.anomaly


def _cards(report: Report, records: Sequence[Record]) -> list[Card]:
    return [report.card(record, f"Anomaly {_ANOMALY.text(record)}") for record in records]


def _threshold(summary: Summary, model: InspectionModel, limit: Limit) -> Section:
    rows = {"judged part": summary.values("anomaly"), "good example": model.scores / limit.score}
    charts = [around_limit(f"{counted(len(values), noun)}, by anomaly", values) for noun, values in rows.items()]
    text = "A gap between the bars on the two sides means that the verdicts do not depend on the exact threshold."
    return Section("How far the threshold can be trusted", f"{limit.promise()} {text}", charts=charts, wide=True)


def _pictures(out: Path, folder: Path, summary: Summary, expected: int | None) -> Section:
    """The first pictures that failed, with the frame of each part and the faults."""
    files, cards = {each.file for each in summary.first_failed[:_WORST]}, []
    for file, group in groupby(read_records(out), lambda record: record.file):
        if file in files and (size := (records := list(group))[0].input_size):
            shapes = [shape for record in records for shape in _shapes(record)]
            scene = Scene(size, Layer(LazyPicture.of_file(folder / file), size), shapes=shapes, shapes_on_input=True)
            failed = sum(record.verdict != "pass" for record in records if record.copies)
            count, misses = records[0].copies or 0, len(records[0].near_misses or ())
            facts = {
                counted(count, "part"): True,
                f"{expected} expected": expected not in (None, count),
                f"{failed:,} did not pass": failed > 0,
                counted(misses, "near miss"): misses > 0,
            }
            text = " · ".join(fact for fact, holds in facts.items() if holds)
            cards.append(Card(file, text, Drawing(scene, ["input"], FIGURE_SIDE)))
    text = "A picture fails if a part fails, or if the count is wrong. Blue marks a part that passed."
    return Section("The pictures that failed", text, cards, wide=True)


def _shapes(record: Record) -> list[Shape]:
    """A mark on a copy, and on each near miss."""
    angles = np.linspace(0, 2 * np.pi, 24)
    ring = np.c_[np.cos(angles), np.sin(angles)] * max(record.input_size or (0,)) / 60
    shapes = [Shape(ring + each.position, "?") for each in record.near_misses or ()]
    shapes += [Shape(np.array(region.outline, float), "") for region in record.regions or ()]
    if record.position is not None:
        shapes.append(Shape(ring + record.position, str(record.instance), minor=record.verdict == "pass"))
    return shapes


def _decoded(jpeg: bytes, side: int) -> Picture:
    return Picture(np.asarray(cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR_RGB)), "rgb")
