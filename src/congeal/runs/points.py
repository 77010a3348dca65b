"""`congeal apply` on a table of points."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from congeal.errors import ImageError, InputError
from congeal.image.lazy import Header
from congeal.io.atomic import write_whole
from congeal.io.listing import identity
from congeal.io.points import POINT_SUFFIXES, Point, PointTable, read_points
from congeal.io.reading import open_images
from congeal.io.results.records import Record
from congeal.progress import log
from congeal.runs.earlier import EarlierRun, reversed_record

__all__ = ["POINT_SUFFIXES", "MovedPoints", "apply_to_points", "require_pixels", "write_table"]


@dataclass(frozen=True)
class MovedPoints:
    """Where the table went, how many points it has, and why some were left empty, by line."""

    path: Path
    count: int
    faults: dict[int, str]


def apply_to_points(run: Path, path: Path, out: Path, *, inverse: bool, overwrite: bool) -> MovedPoints:
    """Write the table with moved coordinates."""
    earlier = EarlierRun(run)
    records = earlier.frames()
    has = {"z": any(each.shift_z is not None for each in records), "frame": earlier.is_sequence}
    has["series"] = any(each.series is not None for each in records)
    table = read_points(path, [name for name in has if has[name]])
    if has["series"] and "series" not in table.columns:
        raise InputError(f"{path}: the run has several positions, so the table needs a column named series, from 0")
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

    require_pixels(table, path, earlier, list(earlier.files)[:1])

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

    moved: list[list[float] | None] = []
    faults = {}
    for point in table.points:
        moved.append(None)
        try:
            record = reversed_record(record_for(point)) if inverse else record_for(point)
            if record.mapping is None:
                raise ImageError(f"the run has no transform for it: {record.reason}")
            if point.xy is not None:
                z = [] if point.z is None or record.shift_z is None else [point.z]
                moved[-1] = record.mapping.apply([*point.xy, *z]).tolist()
        except ImageError as error:
            faults[point.line] = f"{point.file}: {error}" if point.file else str(error)
    return MovedPoints(write_table(table.encode(moved), path, out, overwrite=overwrite), len(moved), faults)


def require_pixels(table: PointTable, path: Path, earlier: EarlierRun, files: list[str]) -> None:
    """Refuse an ImageJ table if any of the run's input `files` has a unit, since ImageJ then measures in that."""
    if not table.from_imagej:
        if earlier.is_sequence and "Frame" in table.above[-1] and all(point.frame for point in table.points):
            log.warning("Frame is counted from 0. If this table counts from 1, subtract 1 from that column.")
        return
    root = Path(earlier.settings.get("input", ""))
    for image in (root if earlier.is_stack else root / file for file in files):
        with suppress(ImageError):
            if _has_scale(open_images(image)[0].header):
                raise InputError(
                    f"{path} is from ImageJ, and {image.name} has a pixel size, so X and Y may not be pixels; measure "
                    "without the scale, then name the columns x, y and frame, with frames counted from 0"
                )
    log.warning("The table is read as ImageJ's: X and Y are taken as pixels, and frames count from 1.")


def _has_scale(header: Header) -> bool:
    """Whether ImageJ would measure in other units than pixels. It ignores the dpi of formats other than TIFF."""
    resolution = header.metadata.resolution if header.metadata.format == "TIFF" else None
    return bool(header.description.calibration.x) or (resolution is not None and resolution[:2] != (1, 1))


def write_table(content: bytes, path: Path, out: Path, *, overwrite: bool) -> Path:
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
