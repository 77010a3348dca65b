"""The report of `congeal find`."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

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
from congeal.report.table import SCORE, Column
from congeal.text import counted

_SCENES, _SCENE_SIDE = 6, 900


class FindRun(NamedTuple):
    name: str  # Of the part.
    scenes: str
    part: Picture
    outlines: Sequence[Matrix]  # One for each group, in the part's frame.
    written: bool  # Whether the copies were cut out.
    expect: int | None
    unit: str | None


def write_copies_report(out: Path, folder: Path, run: FindRun) -> Summary:
    summary, own = Summary.of(read_records(out)), Layer(LazyPicture.of_picture("part", run.part), run.part.size)

    def scene(record: Record) -> Scene | None:
        found = Scene.of(record, LazyPicture.of_file(folder / record.file), out if run.written else None, own)
        return found and replace(found, shapes=shapes_of(record, run.outlines), shapes_on_input=True)

    searched = counted(summary.with_copies + summary.troubles.total(), "scene")
    found = f"{counted(summary.counts['ok'], 'copy')} {'was' if summary.counts['ok'] == 1 else 'were'} found"
    failed = f" In {counted(summary.failed_scenes, 'scene')}, the count is not {run.expect}."
    report = Report(
        "find",
        f"{run.name} in {run.scenes}",
        summary,
        f"{found}, in {summary.with_copies:,} of {searched}.{failed * bool(summary.failed_scenes)}",
        f"Each copy's position and turn are in {TABLE}{f', and its cut-out is in {IMAGES}/' * run.written}. "
        "Look at the scenes for copies that were missed.",
        scene,
        "A score is the share of the part's edges that a copy shows. The position is that of the middle of the part's "
        "picture, and the turn is clockwise.",
        noun="record",
        columns=_columns(run.unit, real=any(record.real_position for record in summary.weakest)),
        motion=False,
        states={"ok": "Found", "flagged": "Wrong count", "rejected": "No copy", "error": "Error"},
        labels={"input": "Scene", "aligned": "Copy", "reference": "Part"},
    )
    outlined = Scene(run.part.size, aligned=own, shapes=[Shape(run.outlines[0], "")])
    card = Card(run.name, "Only the edges within the outline count.", Drawing(outlined, ["aligned"]))
    scores = [histogram("Score", summary.values("score"), 0.04)] if summary.weakest else []
    below = [Section("The part", cards=[card], charts=scores)]
    return write_report(out, replace(report, above=[_scenes(out, report)], below=below))


def shapes_of(record: Record, outlines: Sequence[Matrix]) -> list[Shape]:
    """A copy's outline, with a line from its middle to its rightmost corner, and those of any near misses."""
    shapes = [
        Shape(each.best_guess.inverse().apply(outlines[0]), "?", f"not counted: {each.reason}", minor=True)
        for each in record.near_misses or ()
    ]
    if record.mapping is None or record.position is None:
        return shapes
    outline = np.roll(own := outlines[record.group or 0], -own[:, 0].argmax(), axis=0)
    corners = record.mapping.inverse().apply(np.vstack([outline.mean(0), outline, outline[0]]))
    x, y = record.position
    text = f"at ({x:.1f}, {y:.1f}) · turn {record.turn:z.1f}° · score {SCORE.text(record)}"
    return [Shape(corners, str(record.instance), text), *shapes]


def _columns(unit: str | None, *, real: bool) -> list[Column]:
    def along(title: str, name: str, axis: int) -> Column:
        return Column(title, 2, lambda record: (getattr(record, name) or (None, None))[axis])

    kinds = [("px", "position"), *[(unit or "in units", "real_position")] * real]
    places = [along(f"{axis}, {own}", name, index) for own, name in kinds for index, axis in enumerate("xy")]
    count = Column("Copies in the scene", 0, lambda record: record.copies)
    return [SCORE, *places, Column("Turn, °", 2, lambda record: record.turn), count]


def _scenes(out: Path, report: Report) -> Section:
    """A section with the scenes that have a wrong count, near misses or the weakest copies, and then the first."""
    summary = report.summary
    missed = islice((record.file for record in read_records(out) if record.near_misses), _SCENES)
    first = islice((record.file for record in read_records(out) if record.instance == 0), _SCENES)
    files = [*(each.file for each in summary.first_failed), *missed, *(each.file for each in summary.weakest), *first]
    files, cards = list(dict.fromkeys(files))[:_SCENES], {}
    for file, group in groupby(read_records(out), lambda record: record.file):
        if file in files and (scenes := list(filter(None, map(report.scene, records := list(group))))):
            whole = replace(scenes[0], shapes=[shape for scene in scenes for shape in scene.shapes])
            cards[file] = Card(file, _caption(records), Drawing(whole, ["input"], _SCENE_SIDE), records[0])
    some = " These are the most doubtful scenes. The table has every scene's count." * (
        summary.with_copies > len(cards)
    )
    misses = " A blue outline with a question mark is a near miss, which was not counted." * bool(summary.near_misses)
    text = f"Copies are numbered from the highest score, and a line shows each one's rotation.{misses}{some}"
    return Section("The copies", text, [cards[file] for file in files if file in cards], wide=True)


def _caption(records: Sequence[Record]) -> str:
    first, last = records[0], records[-1]
    text = (
        f"{counted(len(records), 'copy')}, with scores from {SCORE.text(first)} to {SCORE.text(last)}"
        if first.ok
        else "No copy"
    )
    return f"{text}, and {counted(len(first.near_misses), 'near miss')}" if first.near_misses else text
