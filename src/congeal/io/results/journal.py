"""The log of finished inputs, from which an interrupted run carries on."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from congeal.io.atomic import files_of
from congeal.io.results.records import Record

FLUSHED_BYTES = 2**24  # A larger output is flushed to the disk. For each smaller one, that would take too long.
_BLOCK_BYTES = 2**22


class Checksum(NamedTuple):
    """Shows that an output file or store is as it was written. Earlier releases gave large ones no CRC-32."""

    size: int
    crc: int | None = None

    @classmethod
    def of(cls, path: Path) -> Checksum:
        size, crc = 0, 0
        for each in files_of(path):
            with each.open("rb") as file:
                while block := file.read(_BLOCK_BYTES):
                    size, crc = size + len(block), zlib.crc32(block, crc)
        return cls(size, crc)

    def holds(self, path: Path, *, since: float) -> bool:
        """Whether `path` is unchanged. Its content is read only if it was written to after the time `since`."""
        try:
            statuses = [each.stat() for each in files_of(path)]
        except OSError:
            return False
        if sum(each.st_size for each in statuses) != self.size:
            return False
        return self.crc is None or all(each.st_mtime <= since for each in statuses) or Checksum.of(path) == self


@dataclass(frozen=True)
class Entry:
    """All that one input produced."""

    name: str
    stamp: str  # Changes when the input does.
    records: list[Record]
    outputs: dict[str, Checksum] = field(default_factory=dict)  # By their paths in the folder.


def stamp_of(*paths: Path) -> str:
    """Sizes and times of change. Take it before reading, so that a change during the run shows next time."""
    try:
        return " ".join(map(_stamp, paths))
    except OSError:
        return ""


def _stamp(path: Path) -> str:
    statuses = [each.stat() for each in files_of(path)]
    return f"{sum(each.st_size for each in statuses)}@{max((each.st_mtime_ns for each in statuses), default=0)}"


class Journal:
    """One JSON line for each entry, of which the last for a name counts. Only offsets stay in memory."""

    def __init__(self, path: Path, folder: Path) -> None:
        self._file, self._folder = path.open("a+b"), folder
        self.last_written = path.stat().st_mtime
        self._offsets: dict[str, int] = {}
        self._file.seek(0)
        end = 0
        for line in self._file:
            try:
                name = _parsed(line, self._folder).name
            except (ValueError, LookupError, TypeError, AttributeError):
                break
            if not line.endswith(b"\n"):
                break
            self._offsets[name] = end
            end += len(line)
        if end < path.stat().st_size:
            self._file.truncate(end)  # A kill or a full disk can leave half a line.

    def __iter__(self) -> Iterator[str]:
        return iter(self._offsets)

    def get(self, name: str) -> Entry | None:
        if name not in self._offsets:
            return None
        self._file.seek(self._offsets[name])
        return _parsed(self._file.readline(), self._folder)

    def add(self, entry: Entry) -> None:
        line = json.dumps(vars(entry) | {"records": [record.to_json() for record in entry.records]})
        self._offsets[entry.name] = self._file.seek(0, 2)
        self._file.write(line.encode() + b"\n")
        self._file.flush()

    def clear(self) -> None:
        self._offsets.clear()
        self._file.truncate(0)

    def close(self) -> None:
        with suppress(OSError):  # The write that failed on a full disk has raised already.
            self._file.close()


def _parsed(line: bytes, folder: Path) -> Entry:
    data = json.loads(line)
    outputs = {path: Checksum(*checksum) for path, checksum in data["outputs"].items()}
    return Entry(
        str(data["name"]), data["stamp"], [Record.from_json(record, folder) for record in data["records"]], outputs
    )
