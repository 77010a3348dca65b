"""From an input and its verdict to an output image and a record."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from pathlib import PurePosixPath

from congeal.errors import ImageError
from congeal.geometry.arrays import Size
from congeal.geometry.place import NearMiss, in_units
from congeal.geometry.transform import Transform
from congeal.geometry.volume import as_guess
from congeal.geometry.volume_transform import VolumeTransform
from congeal.geometry.warp import Fill
from congeal.image.lazy import Image
from congeal.image.moved import Moves
from congeal.image.placement import Placement
from congeal.io.listing import Source
from congeal.io.results.images import ImageWriter, OutputSettings
from congeal.io.results.records import Record
from congeal.progress import SILENT, Progress
from congeal.runs.runner import Outputs
from congeal.verdict import Verdict

__all__ = [
    "Fill",
    "OutputSettings",
    "deliver",
    "deliver_copies",
    "deliver_positions",
    "of_scene",
    "record_of",
    "written",
]


def record_of(name: str, verdict: Verdict, input_size: Size, size: Size, frame: int | None = None) -> Record:
    record = Record(name, verdict.status, frame, code=verdict.code, reason=verdict.reason, note=verdict.note)
    if verdict.status == "error":
        return record
    record = replace(record, score=round(verdict.score, 4), input_size=input_size, remedy=verdict.remedy)
    if isinstance(volume := verdict.transform or verdict.best_guess, VolumeTransform):
        record = replace(record, input_depth=volume.source.shape[2], depth=volume.target.shape[2])
    if verdict.transform is not None:
        record = replace(record, symmetry=verdict.symmetry, group=verdict.group, mirrored=verdict.mirrored or None)
        return replace(
            record, size=size, mapping=verdict.transform, errors=verdict.errors, pixel_sizes=verdict.pixel_sizes
        )
    guess = verdict.best_guess
    return record if guess is None else replace(record, size=size, best_guess=as_guess(guess))


def of_scene(
    records: Sequence[Record],
    count: int,
    misses: tuple[NearMiss, ...],
    pixel_size: float | None,
    *,
    passed: bool | None,
) -> list[Record]:
    """The records of a scene's `count` copies, or its one rejection, with what is known of the whole scene."""
    outcome = None if passed is None else "pass" if passed else "fail"
    records = [
        replace(each, instance=number if count else None, copies=count, scene_verdict=outcome)
        for number, each in enumerate(records)
    ]
    first, *others = (
        replace(each, real_position=each.position and in_units(each.position, pixel_size)) for each in records
    )
    return [replace(first, near_misses=misses or None), *others]


def deliver(
    writer: ImageWriter, source: Source, image: Image, record: Record, placement: Placement | None = None
) -> Outputs:
    """Write the aligned image if the record is ok. `placement` is that of its canvas."""
    if record.mapping is None or record.size is None:
        return Outputs([record], {})
    return written(
        writer,
        source,
        [image],
        [Moves([record.mapping], record.size, placement=placement, errors=[record.errors])],
        [_with_unused(record, image)],
    )


def deliver_positions(
    writer: ImageWriter,
    source: Source,
    images: Sequence[Image],
    records: Sequence[Record],
    placements: Sequence[Placement | None],
    *,
    guessing: bool,
    progress: Progress = SILENT,
) -> Outputs:
    """Write a file that has a record for each stage position. If one is moved, those that are rejected are copied.

    `placements` has that of each position's canvas, or one for all.
    """
    guessed = [record.best_guess if guessing else None for record in records]
    if not any(record.ok for record in records) and not any(guessed):
        return Outputs(list(records), {})
    moves, noted = [], []
    for record, image, guess, placement in zip(records, images, guessed, cycle(placements), strict=False):
        if (mapping := record.mapping or guess) is not None and record.size is not None:
            moves.append(Moves([mapping], record.size, record.depth, placement=placement, errors=[record.errors]))
            noted.append(record if record.ok else record.noting("guessed"))
        else:
            moves.append(Moves([Transform.identity()], image.header.size))
            noted.append(record.noting("copied", what="position"))
    return written(writer, source, images, moves, noted, progress)


def deliver_copies(writer: ImageWriter, source: Source, scene: Image, records: Sequence[Record]) -> Outputs:
    """Write each copy's cut-out into a folder that is named as the scene, which no other input's output can be."""
    outputs = Outputs([], {})
    for record in records:
        assert record.mapping is not None and record.size is not None
        name = f"{source.name}/{record.instance}{PurePosixPath(source.name).suffix}"
        files, output, notes = writer.write(source._replace(name=name), [scene], [Moves([record.mapping], record.size)])
        outputs.records.append(replace(_with_unused(record, scene).with_notes(notes), output=output or name))
        outputs.files.update(files)
    return outputs


def written(
    writer: ImageWriter,
    source: Source,
    images: Sequence[Image],
    moves: Sequence[Moves],
    records: Sequence[Record],
    progress: Progress = SILENT,
) -> Outputs:
    """Write the file that `records` belong to. If it has one record, a failure takes that record's place."""
    try:
        files, output, notes = writer.write(source, images, moves, progress)
    except ImageError as error:
        if len(records) > 1:
            raise
        return Outputs([Record.failed(records[0].file, error, records[0].frame)], {})
    return Outputs([replace(record.with_notes(notes), output=output) for record in records], files)


def _with_unused(record: Record, image: Image) -> Record:
    return record.with_notes(image.header.unused())
