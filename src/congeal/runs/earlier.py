"""A finished run, and which of its records a new file or point belongs to."""

from __future__ import annotations

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from heapq import nsmallest
from pathlib import Path, PurePosixPath
from typing import Any, Literal

import numpy as np

from congeal.errors import ImageError, InputError
from congeal.geometry.error_map import EXACT
from congeal.geometry.transform import Transform
from congeal.geometry.volume import leaves_planes, planar_part
from congeal.image.moved import Moves
from congeal.image.placement import Placement
from congeal.io.listing import is_folder, natural_key, without_suffix
from congeal.io.results.layout import read_records, read_run
from congeal.io.results.records import Record, as_cell
from congeal.runs.frames import canvases, moves_of


class EarlierRun:
    """The records of an output folder, by file. A run of `find` is refused unless the caller accepts `copies`."""

    def __init__(self, path: Path, *, copies: bool = False) -> None:
        if (run := read_run(path)) is None:
            raise InputError(f"{path} is not an output folder of congeal: it has no run.json")
        if run["counts"] is None:
            raise InputError(f"the run in {path} did not finish; give its command again first")
        if run["command"] == "find" and not copies:
            raise InputError(
                f"the run in {path} has a transform for each copy of a part, so apply can only cut them out of images"
            )
        self.settings, self._found, self.is_mosaic = run["settings"], run["found"], run["command"] == "stitch"
        self.files: dict[str, list[Record]] = defaultdict(list)
        self._aliases: dict[str, set[str]] = defaultdict(set)
        self._stems: dict[str, set[str]] = defaultdict(set)
        self._in_tables: dict[str, str] = {}
        self._composed: dict[str, str] = {}
        for record in read_records(path):
            self._composed[_composed(record.file)] = record.file
            self._stems[_composed(PurePosixPath(record.file).stem)].add(record.file)
            self._in_tables[as_cell(record.file).encode(errors="backslashreplace").decode()] = record.file
            self.files[record.file].append(record)
            for alias in without_suffix(record.file), record.output:
                self._aliases[_composed(alias or "")].add(record.file)
        self.is_sequence = "reference_frame" in self._found
        self.is_stack = self.is_sequence and len(self.files) == 1 < len(self.frames())  # Its frames are in one file.

    @cached_property
    def moves_along_z(self) -> bool:
        return any(record.shift_z is not None for records in self.files.values() for record in records)

    @property
    def unnamed_axis(self) -> Literal["T", "Z"]:
        """What the first axis that a file does not name was taken for."""
        return "Z" if (self.is_sequence or self.is_mosaic or self.moves_along_z) and not self.is_stack else "T"

    @property
    def reference_grid(self) -> dict[str, Any] | None:
        return self._found.get("reference_grid")

    def origin(self, series: int | None) -> Sequence[float]:
        """Where the reference's first pixel lies on the canvas."""
        canvas = canvases(self._found)[series or 0] if self.is_sequence else self._found.get("reference", {})
        return canvas.get("origin", (0, 0))

    def records_for(self, name: str, *, alone: bool, path: Path | None = None) -> list[Record]:
        """The records of the file with that name, whatever its suffix. A file given `alone` may take the only match.

        Where names repeat in subfolders, as a camera's do, the longest end of `path` that the run knows is used.
        """
        parts = PurePosixPath(name).parts if path is None else path.absolute().parts
        ends = ("/".join(parts[-count:]) for count in range(len(parts), len(PurePosixPath(name).parts) - 1, -1))
        found = next(filter(None, map(self._named, ends)), set())
        if alone and not found:
            found = (
                set(self.files) if len(self.files) == 1 else self._stems.get(_composed(PurePosixPath(name).stem), set())
            )
        if len(found) == 1:
            return self.files[next(iter(found))]
        if found:
            raise ImageError(
                f"it could belong to any of {', '.join(nsmallest(3, found))}; name it as one of them", "unmatched"
            )
        advice = "to pair a folder's files by their order, add --by-order"
        raise ImageError(f"the run has no record of a file of this name, whatever its suffix; {advice}", "unmatched")

    def name_in(self, cell: str) -> str:
        """The name that a table's cell or an argument stands for. congeal's own tables escape some names."""
        if cell in self.files:
            return cell
        return self._in_tables.get(cell) or cell.replace("\\", "/")

    def _named(self, name: str) -> set[str]:
        """The run's files that a name may stand for. congeal's own masks have a suffix added to the whole name."""
        for exact in name, without_suffix(name):
            if own := exact if exact in self.files else self._composed.get(_composed(exact)):
                return {own}
        return self._aliases.get(_composed(name)) or self._aliases.get(_composed(without_suffix(name)), set())

    def reference(self, name: str) -> Record | None:
        """A record for the run's reference, if that is the file named and it has no record of its own."""
        found = self._found.get("reference")
        if found is None or name in self.files or _composed(PurePosixPath(name).name) != _composed(found["file"]):
            return None
        sizes = tuple(found["size"]), tuple(self._found["size"])
        return Record(name, "ok", None, None, *sizes, Transform.translation(*found["origin"]), errors=EXACT)

    def frames(self) -> list[Record]:
        """A sequence's records, series by series and in order of time."""
        records = (record for records in self.files.values() for record in records)
        return sorted(records, key=lambda each: (each.series or 0, each.frame or 0))

    def moves(self) -> list[Moves]:
        """How the frames of each series of a sequence were drawn, rejected ones included."""
        return moves_of(self.frames(), self.settings["rejected"], self._found)

    def path_of(self, record: Record) -> Path:
        """Where the input of a record was when the run read it."""
        given = Path(self.settings.get("input", ""))
        return given if given.name == record.file and not is_folder(given) else given / record.file

    def placements(self) -> list[Placement | None]:
        """Where the canvas lies of each position of a pair's reference."""
        return list(map(Placement.from_json, self._found.get("placements", [None])))

    def in_order(self, names: Sequence[str]) -> dict[str, str]:
        """For each of these names, the run's file that has the same place when both are sorted."""
        if len(names) != len(self.files):
            raise InputError(
                f"--by-order needs one file for each of the run's {len(self.files):,}, and there are {len(names):,}"
            )
        return dict(zip(sorted(names, key=natural_key), sorted(self.files, key=natural_key), strict=True))


def _composed(name: str) -> str:
    """A name with each accent joined to its letter. macOS stores them apart, and a keyboard types them joined."""
    return unicodedata.normalize("NFC", name)


def reversed_record(record: Record) -> Record:
    """The inverse of a record: from the output to the input."""
    if record.size is None:
        return record
    mapping, guess = (None if each is None else each.inverse() for each in (record.mapping, record.best_guess))
    if record.errors is not None and leaves_planes(mapping):
        record = replace(record, errors=record.errors.scaled(float(np.linalg.norm(mapping.volume_matrix[:3, :3], 2))))
    elif record.errors is not None and record.mapping is not None:
        record = replace(record, errors=record.errors.reversed(planar_part(record.mapping)))
    sizes = record.pixel_sizes and (*record.pixel_sizes[2:], *record.pixel_sizes[:2])
    record = replace(record, mapping=mapping, best_guess=guess, input_size=record.size, size=record.input_size)
    return replace(record, input_depth=record.depth, depth=record.input_depth, pixel_sizes=sizes)


def without_transform(record: Record) -> Record:
    """The record of a file that is not moved, since the run did not align the file of that name."""
    reason, remedy = f"the run has no transform for it: {record.reason}", record.remedy or "align that image first"
    return replace(record, status="rejected", size=None, reason=reason, remedy=remedy, best_guess=None)
