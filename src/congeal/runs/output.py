"""From an input and its verdict to an output image and a record."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from congeal.errors import ImageError
from congeal.geometry.arrays import Size
from congeal.geometry.mapping import Moves, Placement
from congeal.geometry.transform import Transform, global_part
from congeal.image.picture import Picture
from congeal.image.lazy import Series
from congeal.io.listing import Source
from congeal.io.writing import write_image
from congeal.io.results.images import ImageWriter, OutputSettings, Written
from congeal.io.results.records import Record
from congeal.progress import SILENT, Progress
from congeal.runs.runner import Outputs
from congeal.verdict import Verdict

__all__ = ["GUESSED", "OutputSettings", "deliver", "deliver_copies", "deliver_series", "outputs_of", "record_of"]

GUESSED = "the match failed verification, and the output follows the best guess, which may be wrong"
_COPIED = "the motion is unknown, so the position was copied unmoved"


def record_of(name: str, verdict: Verdict, input_size: Size, size: Size, frame: int | None = None) -> Record:
    score = round(verdict.score, 4)
    if verdict.transform is None:
        return Record(
            name,
            "rejected",
            frame,
            score,
            input_size,
            None if verdict.best_guess is None else size,
            code=verdict.code,
            reason=verdict.reason,
            remedy=verdict.remedy,
            best_guess=None if verdict.best_guess is None else global_part(verdict.best_guess),
            note=verdict.note,
        )
    pose = verdict.transform, verdict.symmetry, verdict.group, verdict.mirrored or None
    return Record(name, "ok", frame, score, input_size, size, *pose, note=verdict.note, shift_z=verdict.shift_z)


def deliver(writer: ImageWriter, source: Source, picture: Picture, record: Record, *, guessed: bool = False) -> Outputs:
    """Write the aligned image if the record is ok. If it is to be `guessed`, write it by its best guess."""
    mapping = record.best_guess if guessed else record.mapping
    if mapping is None or record.size is None:
        return Outputs([record], {})
    moved = writer.moved(picture, mapping, record.size)
    return outputs_of([record.noting(GUESSED) if guessed else record], lambda: writer.write(source, *moved))


def deliver_series(
    writer: ImageWriter,
    source: Source,
    series: Sequence[Series],
    records: Sequence[Record],
    *,
    guessing: bool,
    progress: Progress = SILENT,
) -> Outputs:
    """The same for a file with a record for each series. If one is written, those that are rejected are copied."""
    moves, noted = [], []
    for record, each in zip(records, series, strict=True):
        if record.placement is not None and record.size is not None:
            moves.append(Moves([record.placement], record.size, record.depth))
            noted.append(record)
        elif guessing and record.best_guess is not None and record.size is not None:
            moves.append(Moves([Placement(record.best_guess)], record.size))
            noted.append(record.noting(GUESSED))
        else:
            moves.append(Moves([Placement(Transform.identity())], each.header.size))
            noted.append(record.noting(_COPIED))
    if all(_COPIED in (record.note or "") for record in noted):
        return Outputs(list(records), {})
    return outputs_of(noted, lambda: write_image(writer, source, series, moves, progress=progress))


def deliver_copies(writer: ImageWriter, source: Source, scene: Picture, records: Sequence[Record]) -> Outputs:
    """Write each copy's cut-out into a folder that is named as the scene, which no other input's output can be."""
    outputs = Outputs([], {})
    for record in records:
        assert record.mapping is not None and record.size is not None
        name = f"{source.name}/{record.instance}{PurePosixPath(source.name).suffix}"
        written = writer.write(source._replace(name=name), *writer.moved(scene, record.mapping, record.size))
        outputs.records.append(replace(written.added_to(record), output=written.output or name))
        outputs.files.update(written.files)
    return outputs


def outputs_of(records: Sequence[Record], write: Callable[[], Written]) -> Outputs:
    """Write the file that `records` belong to. If it holds one image, a failure becomes that image's record."""
    try:
        written = write()
    except ImageError as error:
        if len(records) > 1:
            raise
        return Outputs([Record.failed(records[0].file, error, records[0].frame)], {})
    return Outputs([written.added_to(record) for record in records], written.files)
