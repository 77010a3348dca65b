"""Tables of points, as spreadsheets and other programs save them. Only the coordinates and their errors change."""

from __future__ import annotations

import csv
import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from congeal.errors import InputError
from congeal.io.results.records import as_cell

POINT_SUFFIXES = frozenset({".csv", ".tsv", ".txt"})
_COLUMNS = ("x", "y", "file", "frame", "series", "z")
_MISSING = {"", "nan", "-nan", "na", "n/a", "#n/a", "<na>", "null", "none"}  # As programs spell a lost coordinate.
_ERROR = "error_px"
_DELIMITERS = ",;\t|"
_IMAGEJ_COLUMNS = {"Area", "Mean", "StdDev", "Min", "Max", "XM", "IntDen", "Slice", "Ch", "Counter"}


@dataclass(frozen=True)
class Point:
    """One row. `file` and `frame` are None where the table has no such column."""

    line: int
    cells: list[str]
    xy: tuple[float, float] | None  # None where either is missing.
    file: str | None
    frame: int | None
    series: int | None = None
    z: float | None = None  # Read only for a run that moves along Z.


@dataclass(frozen=True)
class PointTable:
    """The rows under a header that names x and y, and how they were written."""

    delimiter: str
    above: list[list[str]]  # Any title rows, then the header.
    columns: dict[str, int]
    points: list[Point]
    decimal: str
    from_imagej: bool = False  # Its frames count from 1, and its coordinates are in the image's own unit.

    @property
    def has_imagej_clicks(self) -> bool:
        """Whether ImageJ's point tool made it. That counts from a pixel's centre, and centroids from its corner."""
        header = [cell.strip() for cell in self.above[-1]]
        areas = (
            [point.cells[header.index("Area")].strip("0., ") for point in self.points] if "Area" in header else ["?"]
        )
        return "Counter" in header or not any(areas)

    def for_each(self, files: list[str]) -> PointTable:
        """Every row once for each file, which a column names. Lines are counted as they would be written."""
        added = "file" not in self.columns
        columns = {name: column + added for name, column in self.columns.items()} | ({"file": 0} if added else {})
        above, points = [*self.above[:-1], ["file"] * added + self.above[-1]], []
        for line, (file, point) in enumerate(product(files, self.points), start=len(above) + 1):
            cells = [file] * added + point.cells
            cells[columns["file"]] = file
            points.append(replace(point, line=line, cells=cells, file=file))
        return replace(self, above=above, columns=columns, points=points)

    def with_errors(self, errors: Sequence[float | None]) -> PointTable:
        """With a column error_px, if any point has one. The errors that an earlier `apply` wrote are added in."""
        if all(error is None for error in errors):
            return self
        header = self.above[-1] + [_ERROR] * (_ERROR not in self.above[-1])
        column, points = header.index(_ERROR), []
        for point, error in zip(self.points, errors, strict=True):
            cells = [*point.cells, ""][: len(header)]
            if not _is_number(earlier := cells[column].strip() or "0"):
                raise InputError(
                    f"line {point.line}: {_ERROR} is {earlier!r}; rename that column, since apply writes it"
                )
            total = None if error is None else math.hypot(error, float(earlier.replace(",", ".")))
            cells[column] = "" if total is None else f"{float(f'{total:.3g}'):g}".replace(".", self.decimal)
            points.append(replace(point, cells=cells))
        return replace(self, above=[*self.above[:-1], header], points=points)

    def encode(self, moved: Sequence[Sequence[float] | None], digits: int = 4) -> bytes:
        """This table as CSV, with the coordinates (x, y) or (x, y, z) replaced, and empty where there are none."""
        text = io.StringIO()
        writer = csv.writer(text, delimiter=self.delimiter)
        writer.writerows([_as_text(cell) for cell in row] for row in self.above)
        for point, xy in zip(self.points, moved, strict=True):
            cells = [_as_text(cell) for cell in point.cells]
            for axis, name in enumerate("xyz"[: 2 if xy is None else len(xy)]):
                if xy is not None:
                    cells[self.columns[name]] = f"{xy[axis]:z.{digits}f}".replace(".", self.decimal)
                elif not _is_missing(cells[self.columns[name]]):
                    cells[self.columns[name]] = ""
            writer.writerow(cells)
        content = text.getvalue()
        # Excel needs the byte order mark to read UTF-8.
        return content.encode("ascii" if content.isascii() else "utf-8-sig", "backslashreplace")


def read_points(path: Path, wanted: Sequence[str] = ()) -> PointTable:
    """The columns z and series are read only if `wanted`. Raises InputError, naming the line, for an unclear number."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        for delimiter in _DELIMITERS:
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            rows = [(reader.line_num, row) for row in reader if any(map(str.strip, row))]
            for index, (_, row) in enumerate(rows):
                names = [name if name in wanted or name not in ("z", "series") else "" for name in _names(row, wanted)]
                if "x" in names and "y" in names:
                    table = _table(delimiter, [row for _, row in rows[: index + 1]], names, rows[index + 1 :])
                    if numbered := text.startswith(" " + delimiter):  # As ImageJ heads its row numbers.
                        table.above[0][0] = " "
                    header = set(map(str.strip, row))
                    is_imagej = {"X", "Y"} <= header and (numbered or not header.isdisjoint(_IMAGEJ_COLUMNS))
                    return _from_imagej(table) if is_imagej else table
        raise InputError("no row names the columns x and y; add a header such as file,x,y")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from error
    except (OSError, csv.Error, InputError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def _names(header: list[str], wanted: Sequence[str] = ()) -> list[str]:
    """The columns' names in lower case. napari numbers its axes: time is the first, and y and x are the last."""
    names = [cell.strip().casefold() for cell in header]
    axes = sorted(name for name in names if re.fullmatch(r"axis-[0-9]", name))
    if len(axes) < 2 or "x" in names:
        return names
    meanings = ({} if "frame" in names else {axes[0]: "frame"}) | {axes[-2]: "y", axes[-1]: "x"}
    if "z" in wanted and len(axes) > 2 + ("frame" in wanted):
        meanings[axes[-3]] = "z"
    return [meanings.get(name, name) for name in names]


def _from_imagej(table: PointTable) -> PointTable:
    """ImageJ counts from 1, and gives the pages of a stack with no other axis as `Slice`."""
    header, points = [cell.strip() for cell in table.above[-1]], table.points
    if "frame" not in table.columns and "Slice" in header:
        unread = {"z", "series"} - table.columns.keys()
        names = ["frame" if name == "slice" else "" if name in unread else name for name in _names(header)]
        table = _table(table.delimiter, table.above, names, [(point.line, point.cells) for point in points])
    elif "frame" in table.columns and ("Frame" not in header or any(point.frame == 0 for point in points)):
        return table  # Another program, or the user, wrote that column.
    points = [point if point.frame is None else replace(point, frame=point.frame - 1) for point in table.points]
    return replace(table, points=points, from_imagej=True)


def _table(delimiter: str, above: list[list[str]], names: list[str], rows: list[tuple[int, list[str]]]) -> PointTable:
    columns: dict[str, int] = {name: names.index(name) for name in _COLUMNS if name in names}
    if repeated := [name for name in columns if names.count(name) > 1]:
        raise InputError(f"two columns are named {repeated[0]}; rename one")
    rows = [(line, row + [""] * (len(names) - len(row))) for line, row in rows if row != above[-1]]
    for line, row in rows:
        _require_closed_quotes(line, row, delimiter, columns)
    numbers = "".join(row[columns[name]] for _, row in rows for name in "xyz" if name in columns)
    # If the separator is a comma, a comma inside a number could also mark thousands.
    decimal = "," if "," in numbers and "." not in numbers and delimiter != "," else "."

    def number(line: int, name: str, cell: str) -> float:
        try:
            if math.isfinite(value := float(cell.replace(decimal, ".").replace("\N{MINUS SIGN}", "-"))):
                return value
        except ValueError:
            pass
        raise InputError(f"line {line}: {name} is {cell!r}; write it as a plain number, such as 1234{decimal}5")

    def point(line: int, row: list[str]) -> Point:
        if any(map(str.strip, row[len(names) :])):
            raise InputError(f"line {line} has more cells than the header; are its decimal commas unquoted?")
        cells = {name: row[column].strip() for name, column in columns.items()}
        missing = _is_missing(cells["x"]) or _is_missing(cells["y"])
        xy = None if missing else (number(line, "x", cells["x"]), number(line, "y", cells["y"]))
        z = number(line, "z", cells["z"]) if xy and not _is_missing(cells.get("z", "")) else None
        return Point(line, row, xy, cells.get("file"), whole(line, "frame", cells), whole(line, "series", cells), z)

    def whole(line: int, name: str, cells: dict[str, str]) -> int | None:
        if _is_missing(cells.get(name, "")):
            return None
        if not (value := number(line, name, cells[name])).is_integer():
            raise InputError(f"line {line}: {name} is {cells[name]!r}; it must be a whole number, from 0")
        return int(value)

    return PointTable(delimiter, above, columns, [point(line, row) for line, row in rows], decimal)


def _is_missing(cell: str) -> bool:
    return cell.strip().casefold() in _MISSING


def _require_closed_quotes(line: int, row: list[str], delimiter: str, columns: dict[str, int]) -> None:
    """Refuse a cell that holds further rows of points. `line` is the last line of the row."""
    for cell in row:
        for inner in (text.split(delimiter) for text in cell.splitlines()[1:]) if "\n" in cell else ():
            if len(inner) > max(columns["x"], columns["y"]) and all(_is_number(inner[columns[name]]) for name in "xy"):
                first = line - cell.rstrip("\n").count("\n")
                raise InputError(f"line {first} opens a quote that takes in the next rows; close it, or remove it")


def _is_number(cell: str) -> bool:
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return False
    return True


def _as_text(cell: str) -> str:
    return cell if _is_number(cell) else as_cell(cell)
