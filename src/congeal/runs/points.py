"""`congeal apply` on a table of points."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from congeal.errors import ImageError, InputError
from congeal.geometry.transform import Transform
from congeal.geometry.volume import leaves_planes
from congeal.io.atomic import write_whole
from congeal.io.listing import identity
from congeal.io.points import POINT_SUFFIXES, Point, PointTable, read_points
from congeal.io.results.records import Record
from congeal.progress import log
from congeal.runs.earlier import EarlierRun, reversed_record
from congeal.runs.imagej import ImageJUnits, require_inside

__all__ = ["POINT_SUFFIXES", "MovedPoints", "Placed", "PointMover", "apply_to_points"]

_UNMATCHED = "it lies on a part that the other image does not show there"


@dataclass(frozen=True)
class MovedPoints:
    """Where the table went, how many points it has, and why some were left empty, by line."""

    path: Path
    count: int
    faults: dict[int, str]


class Placed(NamedTuple):
    """Where a point went. It has no coordinates if it lies on a part that is known not to match."""

    coordinates: list[float] | None
    error: float | None


def apply_to_points(run: Path, path: Path, out: Path, *, inverse: bool, overwrite: bool) -> MovedPoints:
    """Write the table with moved coordinates."""
    earlier = EarlierRun(run)
    records = earlier.frames()
    has = {"z": any(each.shift_z is not None for each in records), "frame": earlier.is_sequence}
    has["series"] = any(each.series is not None for each in records)
    table = read_points(path, [name for name in has if has[name]])
    if has["series"] and "series" not in table.columns:
        raise InputError(f"{path}: the run has several positions, so the table needs a column named series, from 0")
    if "z" not in table.columns and any(leaves_planes(each.mapping) for each in records):
        raise InputError(f"{path}: the run's motion leaves the planes, so the table needs a column named z")
    if has["z"] and "z" not in table.columns:
        log.warning("The run also moved along Z. The table has no column named z, so only x and y are moved.")
    if (
        "file" not in table.columns
        and len(earlier.files) > 1
        and not (earlier.is_sequence and "frame" in table.columns)
    ):
        raise InputError(f"{path}: the run has {len(earlier.files)} files, so the table needs a column named file")
    if earlier.is_stack and "frame" not in table.columns:
        raise InputError(f"{path}: the run is of a stack, so the table needs a column named frame, counted from 0")
    frames = {(each.series, each.frame): each for each in records} if has["frame"] and "frame" in table.columns else {}

    @cache
    def named(cell: str) -> list[Record]:
        if (reference := earlier.reference(name := earlier.name_in(cell))) is not None:
            return [reference]
        return earlier.records_for(name, alone=len(earlier.files) > 1 or not cell)

    def record_for(point: Point) -> Record:
        by_frame = earlier.is_stack or (frames and point.file is None)
        if by_frame and (point.series, point.frame) in frames:
            return frames[point.series, point.frame]
        found = records if by_frame else named(point.file or "")
        if not (own := [record for record in found if record.series in (None, point.series)]):
            raise ImageError(f"the run's series are 0 to {found[-1].series}, not {point.series}")
        if by_frame:
            raise ImageError(f"the run's frames are 0 to {len(own) - 1}, not {point.frame}")
        return own[0]

    rows: dict[int, tuple[Record, list[int]]] = {}
    faults = {}
    for number, point in enumerate(table.points):
        try:
            if point.xy is not None:
                if leaves_planes((record := record_for(point)).mapping) and point.z is None:
                    raise ImageError("it has no z, on which its x and y depend")
                rows.setdefault(id(record), (record, []))[1].append(number)
        except ImageError as error:
            faults[point.line] = _fault(point, error)
    mover, moved = PointMover(run, earlier, table, path), dict[int, Placed]()
    for record, numbers in rows.values():
        points = [table.points[number] for number in numbers]
        try:
            moved |= dict(zip(numbers, mover.through(record, points, inverse=inverse), strict=True))
        except ImageError as error:
            faults |= {point.line: _fault(point, error) for point in points}
    placed = [moved.get(number) for number in range(len(table.points))]
    return mover.written(table, placed, faults, out, overwrite=overwrite)


class PointMover:
    """Moves a table's points, many at once. ImageJ's are converted to pixels first, and back again afterwards."""

    def __init__(self, run: Path, earlier: EarlierRun, table: PointTable, path: Path) -> None:
        self._path, self.digits = path, 4
        self._units = ImageJUnits(run, earlier, clicked=table.has_imagej_clicks) if table.from_imagej else None
        if table.from_imagej:
            log.warning("The table is read as ImageJ's: X and Y are in the image's own unit, and frames count from 1.")
        elif earlier.is_sequence and "Frame" in table.above[-1] and all(point.frame for point in table.points):
            log.warning("Frame is counted from 0. If this table counts from 1, subtract 1 from that column.")

    def through(self, record: Record, points: Sequence[Point], *, inverse: bool) -> list[Placed]:
        """From a record's input to its output, or back. Raises ImageError if it has no transform."""
        if record.mapping is None:
            raise ImageError(f"the run has no transform for it: {record.reason}")
        if leaves_planes(record.mapping):
            return self._in_space(reversed_record(record) if inverse else record, points)
        ends = (self._units.of_input(record), self._units.of_output(record)) if self._units else None
        moved = self._moved(
            reversed_record(record) if inverse else record, points, ends and ends[:: -1 if inverse else 1]
        )
        shift = record.shift_z and (-record.shift_z if inverse else record.shift_z)
        return [
            Placed(xy if xy is None or shift is None or point.z is None else [*xy, point.z + shift], error)
            for (xy, error), point in zip(moved, points, strict=True)
        ]

    def across(self, marked: Record, record: Record, points: Sequence[Point]) -> list[Placed]:
        """From the `marked` image to that of a record whose mapping leads there."""
        ends = (self._units.of_input(marked), self._units.of_input(record)) if self._units else None
        return self._moved(record, points, ends)

    def written(
        self, table: PointTable, placed: Sequence[Placed | None], faults: dict[int, str], out: Path, *, overwrite: bool
    ) -> MovedPoints:
        """Write the table, with each row's place. `faults` says why some have none."""
        rows = zip(table.points, placed, strict=True)
        faults = faults | {
            point.line: _fault(point, _UNMATCHED) for point, each in rows if each and not each.coordinates
        }
        table = table.with_errors([each and each.error for each in placed])
        content = table.encode([each and each.coordinates for each in placed], self.digits)
        path = _write_table(content, self._path, out, overwrite=overwrite)
        return MovedPoints(path, len(placed), dict(sorted(faults.items())))

    def _in_space(self, record: Record, points: Sequence[Point]) -> list[Placed]:
        assert record.mapping is not None and record.errors is not None
        if self._units is not None:
            raise InputError(
                f"{self._path}: for a tilted volume, give x, y and z in voxels from 0, and not ImageJ's table"
            )
        moved = record.mapping.apply([[*(point.xy or ()), point.z or 0] for point in points])
        return list(map(Placed, moved.tolist(), record.errors.at(moved[:, :2]).error.tolist()))

    def _moved(self, record: Record, points: Sequence[Point], ends: Sequence[Transform] | None) -> list[Placed]:
        assert record.mapping is not None
        pixels = np.array([point.xy for point in points], float).reshape(-1, 2)
        if ends is not None:
            require_inside(pixels := ends[0].inverse().apply(pixels), record, self._path)
            self.digits = max(self.digits, math.ceil(3 - math.log10(ends[1].zoom)))  # A thousandth of a pixel.
        moved = record.mapping.apply(pixels)
        coordinates = (moved if ends is None else ends[1].apply(moved)).tolist()
        if record.errors is None:
            return [Placed(xy, None) for xy in coordinates]
        known = record.errors.at(moved)
        rows = zip(coordinates, known.error.tolist(), known.unplaced.tolist(), strict=True)
        return [Placed(None, None) if unplaced else Placed(xy, error) for xy, error, unplaced in rows]


def _fault(point: Point, error: object) -> str:
    return f"{point.file}: {error}" if point.file else str(error)


def _write_table(content: bytes, path: Path, out: Path, *, overwrite: bool) -> Path:
    """Write what became of the table at `path`: to `out` if that names a table, or else into that folder."""
    target = out if out.suffix.lower() in POINT_SUFFIXES else out / path.name
    if identity(target) == identity(path):
        raise InputError(f"{target} is the input; choose another output")
    try:
        if target.exists() and not overwrite and target.read_bytes() != content:
            raise InputError(f"{target} exists; choose another output, or add --overwrite")
        write_whole(target, content)
    except OSError as error:
        raise InputError(f"cannot write to {target}: {error.strerror}; choose another output") from error
    return target
