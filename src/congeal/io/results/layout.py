"""The files that describe a run: `run.json`, `transforms.jsonl`, `transforms.csv` and `regions.csv`."""

import csv
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from congeal._version import __version__
from congeal.errors import InputError
from congeal.io.atomic import replacing, write_whole
from congeal.io.listing import STATE_FOLDER
from congeal.io.results.migration import migrated
from congeal.io.results.records import CSV_COLUMNS, Record, as_cell

RUN_FORMAT = 3
RUN, RECORDS, TABLE, REGIONS = "run.json", "transforms.jsonl", "transforms.csv", "regions.csv"
IMAGES, VALID, REFERENCE, CHANGES, MAPS = "images", "valid", "reference", "changes", "maps"
FIELDS, DISPLACEMENTS, STRAIN = "fields", "displacements", "strain"
PREVIEWS = f"{STATE_FOLDER}/previews"
REPORT, MODEL, MERGED, MOSAIC = "report.html", "model.safetensors", "merged", "mosaic"

REGION_COLUMNS = (
    "file", "visit", "id", "score", "x0", "y0", "x1", "y1", "area", "length", "growth",
    "real_area", "real_length", "real_growth", "unit",
)  # fmt: skip


def parse_json(text: str | bytes) -> Any:
    """JSON has no NaN or infinity, so a run's settings hold those as text. Python's own spellings are read as that."""
    return json.loads(text, parse_constant=str.lower)


def write_run(
    folder: Path,
    command: str,
    settings: dict[str, Any],
    found: dict[str, Any],
    counts: dict[str, int] | None,
    begun: Sequence[str] = (),
) -> None:
    """Write `run.json`. `found` applies to all the records. `counts` is None until the run has finished.

    Until then, `begun` names its inputs, whose outputs may exist although the journal does not list them yet.
    """
    run = {"format": RUN_FORMAT, "congeal": __version__, "command": command, "settings": settings}
    run |= {"found": found, "counts": counts} | ({"begun": begun} if counts is None else {})
    write_whole(folder / RUN, json.dumps(run, indent=2).encode() + b"\n")


def read_run(folder: Path) -> dict[str, Any] | None:
    """The content of `run.json` in the current format, or None if congeal did not make this folder."""
    try:
        run = parse_json((folder / RUN).read_bytes())
        newer = run["congeal"] and run["format"] > RUN_FORMAT
    except (OSError, ValueError, KeyError, TypeError):
        return None
    if newer:
        raise InputError(
            f"{folder} has output format {run['format']}, and this congeal reads up to {RUN_FORMAT}; upgrade congeal"
        )
    return run if run["format"] == RUN_FORMAT else migrated(run, folder)


def write_records(folder: Path, records: Iterable[Record]) -> dict[str, int]:
    """Write both lists of records, and count them by status."""
    counts = Counter({"ok": 0, "rejected": 0, "error": 0})
    with (
        replacing(folder / RECORDS) as lines_path,
        lines_path.open("w", encoding="ascii", newline="") as lines,
        _table(folder / TABLE, CSV_COLUMNS) as rows,
    ):
        for record in records:
            lines.write(json.dumps(record.to_json()) + "\n")
            rows.writerow(record.to_row())
            counts[record.status] += 1
    return dict(counts)


def write_regions(folder: Path, unit: str | None) -> None:
    """Write a row for each region in a finished run's records."""
    with _table(folder / REGIONS, REGION_COLUMNS) as rows:
        for record in read_records(folder):
            for region in record.regions or ():
                box = dict(zip(("x0", "y0", "x1", "y1"), region.box, strict=True))
                cells = vars(region) | box | {"file": as_cell(record.file), "visit": record.visit, "unit": unit}
                rows.writerow([cells[name] for name in REGION_COLUMNS])


@contextmanager
def _table(path: Path, columns: Iterable[str]) -> Iterator[Any]:
    # Excel reads UTF-8 only after its byte order mark.
    with (
        replacing(path) as partial,
        partial.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file,
    ):
        rows = csv.writer(file)
        rows.writerow(columns)
        yield rows


def read_records(folder: Path) -> Iterator[Record]:
    """A finished run's records, one at a time."""
    try:
        with (folder / RECORDS).open("rb") as lines:
            for line in filter(bytes.strip, lines):
                yield Record.from_json(json.loads(line), folder.absolute())
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise InputError(f"cannot read {folder / RECORDS} ({error}); give that run's command again") from error


def name_of(record: Record, records: int) -> str:
    """The name for a record's own file. If its input has several `records`, they share a folder of its name."""
    numbers = [each for each in (record.series, record.frame, record.instance) if each is not None]
    return record.file if records == 1 else f"{record.file}/{'-'.join(map(str, numbers))}"
