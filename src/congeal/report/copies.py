"""The report of `congeal find`."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, islice
from pathlib import Path

import numpy as np

from congeal.geometry.arrays import Matrix
from congeal.image.picture import Picture
from congeal.io.results.layout import IMAGES, TABLE, read_records
from congeal.io.results.records import Record
from congeal.report.charts import histogram
from congeal.report.drawing import Drawing
from congeal.report.page import Card, Report, Section, write_report
from congeal.report.scenes import Layer, LazyPicture, Scene, Shape
from congeal.report.summary import Summary
from congeal.text import counted

_SCENES, _SCENE_SIDE = 6, 900


def write_copies_report(
    out: Path, folder: Path, name: str, scenes: str, part: Picture, outlines: Sequence[Matrix], *, written: bool
) -> Summary:
    """Write the report. `outlines` has one outline for each group, in the part's frame."""
    summary, own = Summary.of(read_records(out)), Layer(LazyPicture.of_picture("part", part), part.size)

    def scene(record: Record) -> Scene | None:
        found = Scene.of(record, LazyPicture.of_file(folder / record.file), out if written else None, own)
        if found is None or record.mapping is None:
            return found
        return replace(found, shapes=[_shape(record, outlines[record.group or 0])], shapes_on_input=True)

    searched = counted(summary.with_copies + summary.troubles.total(), "scene")
    found = f"{counted(summary.counts['ok'], 'copy')} {'was' if summary.counts['ok'] == 1 else 'were'} found"
    report = Report(
        "find",
        f"{name} in {scenes}",
        summary,
        f"{found}, in {summary.with_copies:,} of {searched}.",
        f"Each copy's place and angle are in {TABLE}{f', and its cut-out is in {IMAGES}/' * written}. "
        "Look at the scenes for copies that were missed.",
        scene,
        "A score is the share of the part's edges that a copy shows. Angle and shift align the scene with the part.",
        noun="record",
        states={"ok": "Found", "rejected": "No copy", "error": "Error"},
        labels={"input": "Scene", "aligned": "Copy", "reference": "Part"},
    )
    outlined = Scene(part.size, aligned=own, shapes=[Shape(outlines[0], "")])
    card = Card(name, "Only the edges within the outline count.", Drawing(outlined, ["aligned"]))
    scores = [histogram("Score", summary.values("score"), 0.04)] if summary.weakest else []
    below = [Section("The part", cards=[card], charts=scores)]
    return write_report(out, replace(report, above=[_scenes(out, report)], below=below))


def _shape(record: Record, outline: Matrix) -> Shape:
    """The outline, with a line from its middle to its rightmost corner."""
    assert record.mapping is not None
    outline = np.roll(outline, -outline[:, 0].argmax(), axis=0)
    corners = record.mapping.inverse().apply(np.vstack([outline.mean(0), outline, outline[0]]))
    x, y = corners[0]
    return Shape(corners, str(record.instance), f"at ({x:.1f}, {y:.1f}) · score {record.score:.2f}")


def _scenes(out: Path, report: Report) -> Section:
    """A section with the scenes that have the weakest copies, followed by the first scenes."""
    first = islice(groupby(record.file for record in read_records(out) if record.ok), _SCENES)
    files = list(dict.fromkeys([*(each.file for each in report.summary.weakest), *(file for file, _ in first)]))
    cards = []
    for file, group in groupby((each for each in read_records(out) if each.ok), lambda record: record.file):
        if file in files[:_SCENES]:
            records = list(group)
            scenes = [scene for record in records if (scene := report.scene(record))]
            whole = replace(scenes[0], shapes=[shape for scene in scenes for shape in scene.shapes])
            text = (
                f"{counted(len(records), 'copy')}, with scores from {records[0].score:.2f} to {records[-1].score:.2f}"
            )
            cards.append(Card(file, text, Drawing(whole, ["input"], _SCENE_SIDE), records[0]))
    some = " These scenes have the lowest scores." * (report.summary.with_copies > len(cards))
    text = f"Copies are numbered from the highest score, and a line shows each one's rotation.{some}"
    return Section("The copies", text, cards, wide=True)
