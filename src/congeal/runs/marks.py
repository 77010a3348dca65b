"""`congeal apply --from`: what was marked on one image, carried to all through their common frame."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from congeal.errors import ImageError, InputError
from congeal.geometry.error_map import UNMATCHED, ErrorMap
from congeal.image.lazy import Image
from congeal.io.formats.table import Reading
from congeal.io.listing import Source
from congeal.io.points import read_points
from congeal.io.reading import open_image
from congeal.io.results.images import ImageWriter
from congeal.io.results.layout import RECORDS
from congeal.io.results.records import Record
from congeal.report.applied import write_marks_report
from congeal.report.summary import Summary
from congeal.runs.earlier import EarlierRun, without_transform
from congeal.runs.output import OutputSettings, deliver
from congeal.runs.points import MovedPoints, Placed, PointMover
from congeal.runs.runner import Job, Outputs, RunOptions, start_run
from congeal.runs.settings import fingerprint, stored


def carry_points(run: Path, path: Path, marked: str, out: Path, *, overwrite: bool) -> MovedPoints:
    """Write the table's rows again for every image of the run, in that image's own pixels."""
    earlier, table = EarlierRun(run), read_points(path)
    own, records = _from_marked(earlier, marked)
    if len({point.file for point in table.points}) > 1:
        raise InputError(f"{path} has points of several files, and --from takes those of one")
    mover, marks = PointMover(run, earlier, table, path), table.points
    table, present = table.for_each([record.file for record in records]), [each for each in marks if each.xy]
    moved: list[Placed | None] = []
    faults: dict[int, str] = {}
    for record in records:
        if record.mapping is None:
            rows = table.points[len(moved) : len(moved) + len(marks)]
            faults |= {point.line: f"{record.file}: {record.reason}" for point in rows}
        places = iter([] if record.mapping is None else mover.across(own, record, present))
        moved += [next(places, None) if each.xy else None for each in marks]
    return mover.written(table, moved, faults, out, overwrite=overwrite)


def carry_mask(
    run: Path, path: Path, marked: str, options: RunOptions, *, strip_metadata: bool, keep_location: bool
) -> Summary:
    """Write the mask resampled into every image of the run, without blending its values."""
    earlier = EarlierRun(run)
    own, records = _from_marked(earlier, marked)
    try:
        mask = open_image(path, Reading(labels=True))
    except ImageError as error:
        raise InputError(f"{path}: {error}") from error
    if (size := mask.header.size) != own.input_size:
        raise InputError(f"{path} is {size[0]}x{size[1]}, which is not the size of {own.file}")
    output = OutputSettings(
        "nearest",
        format="tiff" if mask.header.metadata.format == "TIFF" else "png",
        strip_metadata=strip_metadata,
        keep_location=keep_location,
    )
    inputs = Path(earlier.settings.get("input", run))
    sources = [Source(inputs, record.file) for record in records]
    settings = {"run": fingerprint(run / RECORDS), "input": fingerprint(path), "from": own.file, **stored(output)}
    with start_run(options, "apply", settings, [path, run], sources) as runner:
        runner.folder.begin()
        writer = ImageWriter(options.out.absolute(), output)
        runner.process(_Job(mask, {record.file: record for record in records}, writer), sources)
        runner.finish(sources)
        return write_marks_report(options.out, run, inputs, path.name)


@dataclass(frozen=True)
class _Job(Job):
    mask: Image
    records: dict[str, Record]
    writer: ImageWriter

    task = "Carrying"

    def stamp(self, source: Source) -> str:
        return ""  # The images are not read.

    def process(self, source: Source) -> Outputs:
        return deliver(self.writer, source, self.mask, self.records[source.name])


def _from_marked(earlier: EarlierRun, marked: str) -> tuple[Record, list[Record]]:
    """The marked image's record, and for each image a record with the map from the marked one to it."""
    if earlier.is_stack:
        raise InputError("--from names one of a run's files, and this run is of a single stack")
    if any(record.series is not None or record.shift_z is not None for record in earlier.frames()):
        raise InputError(
            "--from carries flat marks between single images, and this run has positions or a shift along Z"
        )
    try:
        name = earlier.name_in(marked)
        own = earlier.reference(name) or earlier.records_for(name, alone=True)[0]
    except ImageError as error:
        raise InputError(f"--from {marked}: {error}") from error
    if (common_from_marked := own.mapping) is None:
        raise InputError(f"--from {marked}: it was not aligned ({own.reason}); mark another image")

    def carried(record: Record) -> Record:
        if record.mapping is None:
            return without_transform(record)
        if (record.group, record.before) != (own.group, own.before):
            reason, remedy = f"it is of another kind than {own.file}", "mark an image of its own kind too"
            return Record(record.file, "rejected", code="other_group", reason=reason, remedy=remedy)
        try:
            mapping = record.mapping.inverse() @ common_from_marked
            errors = _carried_errors(own, record)
        except ImageError as error:
            return Record.failed(record.file, error, record.frame)
        sizes = own.input_size, record.input_size
        plain = Record(record.file, "ok", record.frame, record.score, *sizes, mapping, record.symmetry, record.group)
        return replace(plain, errors=errors)

    return own, [carried(record) for (record,) in earlier.files.values()]


def _carried_errors(marked: Record, record: Record) -> ErrorMap | None:
    """The error of the map from the marked image to a record's input."""
    if record.errors is None or record.mapping is None:
        return None
    common = record.errors.plus(marked.errors)
    if marked.errors is not None:  # What is unplaced in the marked image has no place in any other.
        unplaced = marked.errors.at(common.points()).unplaced
        common = common.with_states(np.where(unplaced, np.uint8(UNMATCHED), common.places().state))
    return common.reversed(record.mapping)
