"""Every record as a row for the page's script."""

from __future__ import annotations

import base64
import gzip
import io
import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

from congeal.io.results.records import Record
from congeal.text import printable

State = Literal["error", "rejected", "flagged", "ok"]
"""A flagged record is ok, and has a change or a fault."""


class Column(NamedTuple):
    title: str
    digits: int
    value: Callable[[Record], float | None]


_MOTION = (
    ("Angle, °", 2),
    ("Zoom", 3),
    ("Shift right, px", 2),
    ("Shift down, px", 2),
)  # As `Record.motion` gives them.
SCORE = Column("Score", 2, lambda record: record.score)
ERROR = Column("Error, px", 3, lambda record: record.error_px)
SHIFT_Z = Column("Z, planes", 2, lambda record: record.shift_z)


def state_of(record: Record) -> State:
    miscounted = record.scene_verdict == "fail" and record.verdict is None
    return "flagged" if record.ok and (record.regions or miscounted) else record.status


def name_of(record: Record) -> str:
    """A record's name, which is unique within its run."""
    numbers = ("series", record.series), ("frame", record.frame), ("copy", record.instance)
    file = record.file if record.file.isprintable() else printable(record.file)
    return ", ".join([file, *(f"{word} {number}" for word, number in numbers if number is not None)])


def packed(columns: Sequence[Column], rows: Iterable[tuple[Record, dict[str, Any] | None]], *, motion: bool) -> str:
    """Records with their scenes, as a data URL of gzipped JSON. That is a tenth of the size of plain text."""
    headings = [{"title": title, "digits": digits} for title, digits, *_ in (*columns, *_MOTION * motion)]
    with gzip.GzipFile(fileobj=(content := io.BytesIO()), mode="wb", compresslevel=3, mtime=0) as file:
        file.write(f'{{"columns":{json.dumps(headings)},"rows":['.encode())
        for number, (record, scene) in enumerate(rows):
            moved = (record.motion() or [None] * len(_MOTION)) if motion else ()
            values = *(column.value(record) for column in columns), *moved
            texts = {"code": record.code, "reason": record.reason, "remedy": record.remedy, "note": record.note}
            row = {"name": name_of(record), "state": state_of(record), "scene": scene}
            row |= {key: text if text.isprintable() else printable(text) for key, text in texts.items() if text}
            cells = [None if value is None else round(value, 3) for value in values]
            file.write(b"," * (number > 0) + json.dumps(row | {"values": cells}, separators=(",", ":")).encode())
        file.write(b"]}")
    return "data:application/gzip;base64," + base64.b64encode(content.getvalue()).decode()
