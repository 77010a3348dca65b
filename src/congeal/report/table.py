"""Every record as a row for the page's script."""

from __future__ import annotations

import base64
import gzip
import io
import json
from collections.abc import Callable, Iterable, Sequence
from decimal import ROUND_HALF_UP, Decimal
from typing import Any, Literal, NamedTuple

from congeal.io.results.records import Record
from congeal.text import printable

State = Literal["error", "rejected", "flagged", "ok"]
"""A flagged record is ok, and has a change or a fault."""


class Column(NamedTuple):
    title: str
    digits: int | None  # After the point. None shows a value as the record has it.
    value: Callable[[Record], float | None]

    def text(self, record: Record) -> str:
        return shown(self.value(record), self.digits)


_MOTION = (
    ("Angle, °", 2),
    ("Zoom", 3),
    ("Shift right, px", 2),
    ("Shift down, px", 2),
)  # As `Record.motion` gives them.
SCORE = Column("Score", 2, lambda record: record.score if record.ok else record.score or None)
ERROR = Column("Error, px", None, lambda record: record.error_px)
TILT = Column("Tilt, °", 2, lambda record: record.tilt)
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
    headings: list[dict[str, Any]] = [
        {"title": title, "digits": digits} for title, digits, *_ in (*columns, *_MOTION * motion)
    ]
    with gzip.GzipFile(fileobj=(content := io.BytesIO()), mode="wb", compresslevel=3, mtime=0) as file:
        file.write(f'{{"columns":{json.dumps(headings)},"rows":['.encode())
        for number, (record, scene) in enumerate(rows):
            moved = (record.motion() or [None] * len(_MOTION)) if motion else ()
            values = *(column.value(record) for column in columns), *moved
            texts = {"code": record.code, "reason": record.reason, "remedy": record.remedy, "note": record.note}
            row = {"name": name_of(record), "state": state_of(record), "scene": scene}
            row |= {key: text if text.isprintable() else printable(text) for key, text in texts.items() if text}
            cells = [_cell(value, each["digits"]) for value, each in zip(values, headings, strict=True)]
            file.write(b"," * (number > 0) + json.dumps(row | {"values": cells}, separators=(",", ":")).encode())
        file.write(b"]}")
    return "data:application/gzip;base64," + base64.b64encode(content.getvalue()).decode()


def shown(value: float | None, digits: int | None) -> str:
    """A value as the page's script shows it. That rounds a tie upwards, which Python's formats do not."""
    if (value := _cell(value, digits)) is None or digits is None:
        return "" if value is None else f"{value:g}"
    return f"{Decimal(value).quantize(Decimal(10) ** -digits, ROUND_HALF_UP):z}"


def _cell(value: float | None, digits: int | None) -> float | None:
    """With two more digits than are shown, by which the table is sorted."""
    return value if value is None or digits is None else round(value, digits + 2)
