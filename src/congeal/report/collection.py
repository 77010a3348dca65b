"""The report of `congeal align`."""

from pathlib import Path

from congeal.geometry.transform import fitted_within
from congeal.io.results.layout import IMAGES, read_records
from congeal.io.results.records import Record
from congeal.report.bends import bend_cards
from congeal.report.charts import histogram
from congeal.report.page import write_page
from congeal.report.previews import CARD_SIDE, SIDE, covered, data_url, laid, mean_of, read_previews, size_of
from congeal.report.summary import Summary

_GALLERY = 12


def write_collection_report(out: Path, folder: Path, features: str | None, *, written: bool) -> Summary:
    """Write the page from a finished run's own files. Outputs that were not `written` are drawn from the inputs."""
    summary = Summary.of(read_records(out))

    def before(record: Record) -> Path:
        return folder / record.file

    def after(record: Record) -> Path:
        return out / IMAGES / (record.output or record.file)

    aligned = summary.sample + summary.weakest
    rejected = [record for record in summary.problems if record.status == "rejected"]
    previews = read_previews([*map(before, aligned + rejected), *map(after, aligned if written else [])])
    for record in aligned:
        if not written and record.size and before(record) in previews:
            previews[after(record)] = laid(previews[before(record)], record, fitted_within(record.size, SIDE))

    def card(record: Record) -> dict[str, object]:
        paths = [before(record), after(record)] if record.status == "ok" else [before(record)]
        return {"record": record, "images": [data_url(previews.get(path), CARD_SIDE) for path in paths]}

    def means(group: int | None) -> dict[str, object]:
        both = [record for record in summary.samples[group] if before(record) in previews and after(record) in previews]
        outputs = [previews[after(record)] for record in both]
        shown = [covered(record, size_of(image)) for record, image in zip(both, outputs, strict=True)]
        images = mean_of([previews[before(record)] for record in both]), mean_of(outputs, shown)
        return {"group": group, "count": len(both), "before": data_url(images[0]), "after": data_url(images[1])}

    charts = [
        ("Angle applied, degrees", "angle", 2),
        ("Zoom applied", "zoom", 0.04),
        ("Score", "score", 0.04),
    ]
    write_page(
        out,
        "collection.html",
        name=folder.resolve().name,
        summary=summary,
        features=features,
        means=[means(group) for group in sorted(summary.samples, key=lambda group: group or 0)],
        problems=[card(record) for record in summary.problems],
        weakest=[card(record) for record in summary.weakest],
        bends=bend_cards(summary.sample, lambda record: previews.get(before(record))),
        gallery=[card(record) for record in summary.sample[:_GALLERY]],
        histograms=[histogram(title, summary.column(name), least) for title, name, least in charts if aligned],
    )
    return summary
