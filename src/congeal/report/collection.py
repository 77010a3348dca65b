"""The report of `congeal align`."""

from pathlib import Path

from congeal.files.records import Record
from congeal.files.results import IMAGES, read_records
from congeal.report.charts import histogram
from congeal.report.digest import Digest
from congeal.report.page import write_page
from congeal.report.previews import CARD_SIDE, covered, data_url, mean_of, read_previews, size_of

_GALLERY = 12


def write_collection_report(out: Path, folder: Path, features: str | None) -> Digest:
    """Write the page from a finished run's own files."""
    digest = Digest.of(read_records(out))

    def before(record: Record) -> Path:
        return folder / record.file

    def after(record: Record) -> Path:
        return out / IMAGES / (record.output or record.file)

    aligned = digest.sample + digest.weakest
    rejected = [record for record in digest.problems if record.status == "rejected"]
    previews = read_previews([*map(before, aligned + rejected), *map(after, aligned)])

    def card(record: Record) -> dict[str, object]:
        paths = [before(record), after(record)] if record.status == "ok" else [before(record)]
        return {"record": record, "images": [data_url(previews.get(path), CARD_SIDE) for path in paths]}

    both = [record for record in digest.sample if before(record) in previews and after(record) in previews]
    outputs = [previews[after(record)] for record in both]
    shown = [covered(record, size_of(image)) for record, image in zip(both, outputs, strict=True)]
    charts = [
        ("Angle applied, degrees", "angle", 2),
        ("Zoom applied", "zoom", 0.04),
        ("Score", "score", 0.04),
    ]
    write_page(
        out,
        "collection.html",
        name=folder.resolve().name,
        digest=digest,
        features=features,
        averaged=len(both),
        mean_before=data_url(mean_of([previews[before(record)] for record in both])),
        mean_after=data_url(mean_of(outputs, shown)),
        problems=[card(record) for record in digest.problems],
        weakest=[card(record) for record in digest.weakest],
        gallery=[card(record) for record in digest.sample[:_GALLERY]],
        histograms=[histogram(title, digest.column(name), least) for title, name, least in charts if aligned],
    )
    return digest
