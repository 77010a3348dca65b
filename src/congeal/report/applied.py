"""The report of `congeal apply`."""

from pathlib import Path

from congeal.files.results import IMAGES, read_records
from congeal.report.digest import Digest
from congeal.report.page import write_page
from congeal.report.previews import CARD_SIDE, data_url, read_previews

_GALLERY = 12


def write_applied_report(out: Path, folder: Path, name: str) -> Digest:
    """Write the page from a finished run's own files."""
    digest = Digest.of(read_records(out))
    # A stack's file is previewed by its first page, which is not the frame of just any record.
    shown = list({record.file: record for record in reversed(digest.sample)}.values())[::-1][:_GALLERY]
    paths = [(folder / record.file, out / IMAGES / (record.output or record.file)) for record in shown]
    previews = read_previews(path for pair in paths for path in pair)
    write_page(
        out,
        "applied.html",
        name=name,
        digest=digest,
        problems=[{"record": record, "images": []} for record in digest.problems],
        gallery=[
            {"record": record, "images": [data_url(previews.get(path), CARD_SIDE) for path in pair]}
            for record, pair in zip(shown, paths, strict=True)
        ],
    )
    return digest
