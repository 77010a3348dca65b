"""The report of `congeal register` on a reference and moving images."""

from pathlib import Path

import numpy as np

from congeal.io.results.layout import REFERENCE, read_records
from congeal.io.results.records import Record
from congeal.report.bends import bend_cards
from congeal.report.page import write_page
from congeal.report.previews import CARD_SIDE, data_url, laid, read_previews, size_of
from congeal.report.summary import Summary


def write_pairs_report(out: Path, folder: Path, path: Path) -> Summary:
    """Write the page from a finished run's records."""
    summary = Summary.of(read_records(out))
    written = next((out / REFERENCE).glob("[!.]*"), path)
    reference = read_previews([written]).get(written, np.zeros((8, 8, 3), np.uint8))
    aligned = summary.weakest + [record for record in summary.sample if record not in summary.weakest][:6]
    rejected = [record for record in summary.problems if record.status == "rejected"]
    previews = read_previews(folder / record.file for record in aligned + rejected)

    def card(record: Record) -> dict[str, object]:
        before = previews.get(folder / record.file)
        after = None if before is None or not record.ok else laid(before, record, size_of(reference))
        return {"record": record, "images": [data_url(before, CARD_SIDE)], "blink": data_url(after)}

    write_page(
        out,
        "pairs.html",
        name=path.name,
        summary=summary,
        reference=data_url(reference),
        problems=[card(record) for record in summary.problems],
        bends=bend_cards(aligned, lambda record: previews.get(folder / record.file)),
        aligned=[card(record) for record in aligned],
    )
    return summary
