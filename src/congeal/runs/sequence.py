"""`congeal register` on a sequence. It has two passes: find every frame's motion, and then write."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from congeal.errors import BlankReferenceError, ImageError, InputError
from congeal.geometry.arrays import Size
from congeal.geometry.transform import Transform
from congeal.geometry.warp import check_size
from congeal.image.lazy import Image
from congeal.image.moved import Moves
from congeal.image.views import Timeline
from congeal.io.arrays import warn_of_unused
from congeal.io.formats.table import Reading
from congeal.io.listing import Source, is_folder, list_inputs
from congeal.io.reading import open_frame, open_images, timeline_of_files, timelines_of
from congeal.io.results.images import ImageWriter
from congeal.io.results.records import Record
from congeal.io.writing import output_format, writable_size
from congeal.parallel import workers_for
from congeal.progress import SILENT, Progress
from congeal.registration.framing import frame
from congeal.registration.pipeline import Result, Stabilized, stabilize
from congeal.registration.subject import Subject
from congeal.report.sequence import write_sequence_report
from congeal.report.summary import Summary
from congeal.runs.frames import moves_for, moves_of, noted
from congeal.runs.itk import reference_grid
from congeal.runs.output import record_of, written
from congeal.runs.register import RegisterCommand, reference_for
from congeal.runs.runner import Job, Outputs, Runner, RunOptions, joint_stamp, start_run
from congeal.runs.settings import stored
from congeal.verdict import BLANK, Verdict

_FRAMES_FOR_PROCESSES = 100  # Fewer are done before the processes have started.


@dataclass(frozen=True)
class _Input:
    """A folder with a file for each frame, or one file with an image for each stage position."""

    files: list[Source]
    how: Reading
    images: list[Image] | None  # Of the one file.

    def timelines(self) -> list[Timeline]:
        if self.images is None:
            return [timeline_of_files([each.path for each in self.files], self.how)]
        return timelines_of(self.images)


def register_sequence(command: RegisterCommand, path: Path, options: RunOptions) -> Summary:
    """Stabilise the frames in a file or a folder, and write the output folder."""
    files = list_inputs([path], options.out, microscopy="alone")
    writer = None if command.transforms_only else ImageWriter(options.out.absolute(), command.output)
    references = command.open_reference(replace(command.reading("Z" if command.settings.z_drift else "T"), axes=None))
    mask, _ = command.masks()
    try:
        given = _opened(command, path, files)
        timelines = given.timelines()
        if len(timelines) == 1 < len(references):
            warn_of_unused(str(command.reference), len(references))
            references = references[:1]
        subjects = [
            Subject(reference_for(number, len(timelines), references), command.channel_of(0), mask)
            if references
            else None
            for number in range(len(timelines))
        ]
        inputs = path, command.mask, command.moving_mask, command.reference
        with start_run(options, "register", {"input": path.resolve(), **stored(command)}, inputs, files) as runner:
            records = runner.begin_with_plan(files, partial(_plan, runner, command, given, subjects))
            moves = moves_of(records, command.rejected or "copy", runner.folder.found)
            moves = [own._replace(axis=timeline.axis) for own, timeline in zip(moves, timelines, strict=True)]
            runner.process(_Job(given, records, moves, writer, options.progress), files, workers_for(moves[0].size))
            runner.finish(files)
            shown = [each and each.as_reference_for_frames() for each in subjects]
            return write_sequence_report(
                options.out,
                path.resolve().name,
                timelines,
                command.channel_of(-1),
                None if given.images else [each.path for each in files],
                [(each.image, each.channel) if each else None for each in shown],
            )
    except ImageError as error:
        raise InputError(f"{path}: {error}") from error


def _opened(command: RegisterCommand, path: Path, files: list[Source]) -> _Input:
    """Raises ImageError if the one file cannot be read, or written in the chosen format."""
    if is_folder(path):
        return _Input(files, command.reading("Z"), None)
    images = open_images(files[0].path, how := command.reading("T"))
    output_format([each.header for each in images], command.output.format)
    for image in images:
        check_size(image.header.size)
    return _Input(files, how, images)


def _plan(
    runner: Runner, command: RegisterCommand, given: _Input, references: Sequence[Subject | None]
) -> list[Record]:
    """Each stage position is registered by itself, and has its own canvas."""
    records, canvases, timelines = [], list[dict[str, Any]](), given.timelines()
    for number, (timeline, reference) in enumerate(zip(timelines, references, strict=True)):
        with runner.using_processes(__name__, worthwhile=timeline.count >= _FRAMES_FOR_PROCESSES):
            found = _stabilized(runner, command, timeline, reference, among=timelines)
        size = _writable(found.framing.size, command, given)
        canvases.append({"reference_frame": found.anchor, "origin": found.framing.from_reference.shift, "size": size})
        canvases[-1] |= {} if found.placement is None else {"placement": found.placement.to_json()}
        for index, result in enumerate(found.results):
            if given.images and result.verdict.status == "error":  # The file cannot be written without that frame.
                raise ImageError(f"frame {index}: {result.verdict.reason}")
            record = record_of(
                given.files[0 if given.images else index].name, result.verdict, result.input_size, size, index
            )
            records.append(replace(record, series=number if len(timelines) > 1 else None))
    runner.folder.found = canvases[0] | ({"series": canvases} if len(timelines) > 1 else {})
    if references[0] is not None:
        runner.folder.found |= reference_grid(references[0].image.header)
    elif given.images is None and (anchor := canvases[0]["reference_frame"]) is not None:
        runner.folder.found |= reference_grid(timelines[0].frame(anchor).header)
    return records if command.transforms_only else noted(records, command.rejected or "copy")


def _stabilized(
    runner: Runner, command: RegisterCommand, timeline: Timeline, reference: Subject | None, among: Sequence[Timeline]
) -> Stabilized:
    """Stabilise one stage position. One that is blank, or that has one frame, does not stop the others."""
    (mask, moving_mask), alone = command.masks(), reference is None and len(among) > 1

    def unmoved(verdict: Verdict, anchor: int | None) -> Stabilized:
        size = timeline.frame(0).header.size
        return Stabilized([Result(verdict, size)] * timeline.count, frame("reference", size, []), anchor)

    if alone and timeline.count == 1 < max(each.count for each in among):
        return unmoved(Verdict(1.0, Transform.identity()), 0)
    ignored, channel = mask if moving_mask is None else moving_mask, command.channel_of(-1)
    try:
        return stabilize(timeline, command.settings, channel, ignored, reference, runner.progress, runner.map)
    except BlankReferenceError:
        if not alone:
            raise
        return unmoved(BLANK, None)


def _writable(size: Size, command: RegisterCommand, given: _Input) -> Size:
    if given.images is None or size == given.images[0].header.size:
        return size
    return writable_size(output_format([each.header for each in given.images], command.output.format), size)


class _Job(Job):
    """Writes the frames of each input file, unless it has no writer."""

    task = "Writing the frames"

    def __init__(
        self, given: _Input, records: list[Record], moves: list[Moves], writer: ImageWriter | None, progress: Progress
    ) -> None:
        self._given, self._moves, self._writer, self._progress = (
            given,
            moves,
            writer,
            progress if given.images else SILENT,
        )
        self._records: dict[str, list[Record]] = defaultdict(list)
        for record in records:
            self._records[record.file].append(record)

    def stamp(self, source: Source) -> str:
        return joint_stamp(source, len(self._records))

    def process(self, source: Source) -> Outputs:
        records = self._records[source.name]
        if self._writer is None or records[0].status == "error":
            return Outputs(records, {})
        images = self._given.images or [open_frame(source.path, self._given.how)]
        if (count := images[0].header.metadata.images) > 1:
            records = [each.noting("first_image", count=count) for each in records]
        return written(self._writer, source, images, moves_for(records, self._moves), records, self._progress)
