"""From an input and its verdict to an output image and a record."""

import errno
from dataclasses import dataclass, replace
from pathlib import Path

from congeal.alignment import Verdict
from congeal.errors import ImageError
from congeal.files.atomic import write_whole
from congeal.files.journal import Entry
from congeal.files.listing import Source
from congeal.files.picture import Picture
from congeal.files.records import Record
from congeal.files.results import IMAGES
from congeal.files.writing import Format, encode
from congeal.geometry.warp import Fill, Interpolation, Size, check_resampling


@dataclass(frozen=True)
class OutputSettings:
    """How aligned images are drawn and stored."""

    format: Format = "same"
    interpolation: Interpolation = "cubic"
    fill: Fill = 0.0

    def __post_init__(self) -> None:
        check_resampling(self.interpolation, self.fill)


def record_of(name: str, verdict: Verdict, input_size: Size, size: Size, frame: int | None = None) -> Record:
    score = round(verdict.score, 4)
    if verdict.transform is None:
        return Record(name, "rejected", frame, score, input_size, code=verdict.code, reason=verdict.reason)
    return Record(name, "ok", frame, score, input_size, size, verdict.transform, verdict.symmetry)


def failure(source: Source, stamp: str, error: ImageError) -> Entry:
    return Entry(source.name, stamp, [Record.failed(source.name, error)])


def deliver(
    source: Source,
    stamp: str,
    picture: Picture,
    verdict: Verdict,
    size: Size,
    out: Path,
    settings: OutputSettings,
) -> Entry:
    """Write the aligned image, if the verdict allows one."""
    record = record_of(source.name, verdict, picture.size, size)
    if picture.metadata.pages > 1:
        record = replace(record, note=f"only the first of its {picture.metadata.pages} pages was used")
    if verdict.transform is None:
        return Entry(source.name, stamp, [record])
    try:
        moved, _ = picture.warped(verdict.transform, size, settings.interpolation, settings.fill)
        name, content = encode(moved, source.name, settings.format)
        _write(source, out, name, content)
    except ImageError as error:
        return failure(source, stamp, error)
    record = record if name == source.name else replace(record, output=name)
    return Entry(source.name, stamp, [record], {f"{IMAGES}/{name}": len(content)})


def _write(source: Source, out: Path, name: str, content: bytes) -> None:
    try:
        if name != source.name and (source.root / name).exists():
            raise ImageError(f"its output would replace that of {name}; rename one of them", "unwritable")
        write_whole(out / IMAGES / name, content)
    except OSError as error:
        if error.errno != errno.ENAMETOOLONG:
            raise
        raise ImageError("its output's name would be too long; shorten it", "unwritable") from error
