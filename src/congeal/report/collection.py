"""The report of `congeal align`."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from congeal.image.picture import Picture
from congeal.io.results.layout import IMAGES, RECORDS, read_records
from congeal.io.results.records import Record
from congeal.report.answer import aligned_answer
from congeal.report.charts import histogram
from congeal.report.drawing import read_previews
from congeal.report.page import Card, Report, Section, write_report
from congeal.report.previews import Preview
from congeal.report.scenes import Layer, LazyPicture, Scene
from congeal.report.sections import SHARPER, deformed_grids, means, weakest
from congeal.report.summary import Summary
from congeal.report.table import SCORE, Column
from congeal.text import counted

_MEAN_SIDE = 400
_HISTOGRAMS = (("Angle applied, degrees", "angle", 2), ("Zoom applied", "zoom", 0.04), ("Score", "score", 0.04))


def write_collection_report(out: Path, folder: Path, features: str | None, *, written: bool) -> Summary:
    """Write the report. Outputs that were not `written` are drawn from the inputs."""
    summary, cards, references = Summary.of(read_records(out)), [], dict[int | None, LazyPicture]()

    def scene(record: Record) -> Scene | None:
        mean = references.get(record.group) if record.ok else None
        reference = Layer(mean, record.size) if mean and record.size else None
        return Scene.of(record, LazyPicture.of_file(folder / record.file), out if written else None, reference)

    for group in sorted(summary.samples, key=lambda group: group or 0):
        scenes = [each for record in summary.samples[group] if (each := scene(record))]
        previews = read_previews((each.input.image for each in scenes if each.input), _MEAN_SIDE)
        if found := means(scenes, previews):
            pictures: dict[str, Preview] = {
                "Before": found.before.astype(np.uint8),
                "After": found.after.astype(np.uint8),
            }
            references[group] = LazyPicture.of_picture(("mean", group), Picture(pictures["After"], found.colour))
            title = "The mean image" if group is None else f"Group {group}: {counted(summary.groups[group], 'image')}"
            cards.append(Card(title, f"The mean of a sample of {counted(found.averaged, 'aligned image')}.", pictures))
    report = Report(
        "align",
        folder.resolve().name,
        summary,
        aligned_answer(summary, "image"),
        f"The aligned images are in {IMAGES}/." if written else f"The transforms are in {RECORDS}.",
        scene,
        f"A score is an image's match with the collection's template or exemplars, from 0 to 1. Features: {features}."
        if features
        else "There is no template: a score says only how sure the encoder is of an image's pose.",
        columns=[SCORE, Column("Group", 0, lambda record: record.group)] if summary.groups else [SCORE],
        labels={"reference": "Mean"},
    )
    charts = [histogram(title, summary.values(name), least) for title, name, least in _HISTOGRAMS if summary.weakest]
    above = [Section("The common pose", SHARPER, cards, wide=True), weakest(report)]
    below = [Section("How the images were moved", charts=charts), deformed_grids(report)]
    return write_report(out, replace(report, above=above, below=below))
