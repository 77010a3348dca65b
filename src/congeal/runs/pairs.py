"""`congeal register` on a reference and moving images."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from congeal.errors import BlankReferenceError, ImageError, InputError
from congeal.geometry.arrays import Mask, Size
from congeal.geometry.transform import Transform
from congeal.image.lazy import TIME, Image
from congeal.image.moved import Moved, Moves
from congeal.image.placement import Placement
from congeal.image.views import Frame
from congeal.io.formats.table import Reading
from congeal.io.listing import Source, absolute, list_inputs, without_found
from congeal.io.reading import open_images
from congeal.io.results.images import ImageWriter
from congeal.io.results.journal import Entry, stamp_of
from congeal.io.results.layout import MERGED, REFERENCE
from congeal.io.results.records import Record
from congeal.parallel import workers_for
from congeal.progress import SILENT, Progress
from congeal.registration.framing import Framing, frame
from congeal.registration.pipeline import Result, register, require_reference
from congeal.registration.subject import Subject
from congeal.report.pairs import write_pairs_report
from congeal.report.scenes import LazyPicture
from congeal.report.summary import Summary
from congeal.report.volumes import LazyVolume
from congeal.runs.itk import reference_grid
from congeal.runs.merging import merge_rounds, require_mergeable
from congeal.runs.output import deliver_positions, record_of
from congeal.runs.register import RegisterCommand, reference_for
from congeal.runs.runner import Job, Outputs, Runner, RunOptions, joint_stamp, start_run
from congeal.runs.settings import stored
from congeal.text import named


def register_pairs(command: RegisterCommand, moving: Sequence[Path], options: RunOptions) -> Summary:
    """Register every moving image to the command's reference, and write the output folder."""
    assert command.reference is not None
    how = command.reading("Z" if command.settings.z_drift else "T")
    how = replace(how, unnamed="") if command.merge and not command.settings.z_drift else how
    references, (mask, moving_mask) = command.open_reference(how), command.masks()
    first, several = Subject(references[0], command.channel_of(0), mask), len(references) > 1
    with suppress(*[BlankReferenceError] * several):  # One empty position does not stop the others.
        require_reference(first, command.settings, command.reference)
    if several and command.settings.canvas != "reference":
        raise InputError(
            f"{command.reference} has several positions, and each keeps its own canvas; leave out --canvas"
        )
    sources = without_found(list_inputs(moving, options.out, microscopy="always"), command.reference, moving)
    unreadable = require_mergeable(references, sources, how, command.settings) if command.merge else ()
    # A slide's tiles use all cores, and take long enough to need a progress bar of their own.
    size, alone = first.image.header.size, first.step > 1 or first.image.header.is_slide
    writer, places = ImageWriter(options.out.absolute(), command.output), _places(command, sources, moving)
    job = _Job(command, how, references, first, moving_mask, places, writer, options.progress if alone else SILENT)
    settings = {"input": sources[0].root.resolve(), **stored(command)}
    inputs = *moving, command.reference, command.mask, command.moving_mask
    with start_run(options, "register", settings, inputs, sources) as runner:
        workers = 1 if alone else workers_for((size[0], size[1] * first.image.header.counts.z))
        if command.merge:
            runner.folder.require_earlier_inputs(unreadable, MERGED)
        if command.settings.canvas == "reference":
            runner.folder.found = _found(command.reference, references, frame("reference", size, []))
            runner.folder.begin()
            job = replace(job, placements=_placements(runner))
        else:
            planned: dict[str, list[Record]] = defaultdict(list)
            for record in runner.begin_with_plan(sources, partial(_plan, runner, job, sources, workers)):
                planned[record.file].append(record)
            job = replace(job, planned=planned, placements=_placements(runner))
            placed = [Frame(each, TIME, 0) for each in _on_canvas(runner, job)]
            name, format = writer.name_and_format(command.reference.name, placed)
            runner.folder.add(
                Entry("", "", [], writer.write_images(f"{REFERENCE}/{name}", placed, format, job.progress).files)
            )
        runner.process(job, sources, workers)
        if command.merge:
            merge_rounds(runner, command.reference.name, _on_canvas(runner, job), sources, how, writer)
        runner.finish(sources)
        return _report(options.out, job, sources[0].root, named(moving))


@dataclass(frozen=True)
class _Job(Job):
    """Registers and writes inputs. Where the canvas depends on all of them, their records are `planned` first."""

    command: RegisterCommand
    how: Reading
    references: list[Image]
    first: Subject  # The first of those, which is prepared only once.
    moving_mask: Mask | None
    places: dict[str, int]
    writer: ImageWriter
    progress: Progress
    planned: dict[str, list[Record]] | None = None
    placements: Sequence[Placement | None] = (None,)  # Of the canvas of each of the reference's positions.

    task = "Registering"

    def stamp(self, source: Source) -> str:
        return stamp_of(source.path) if self.planned is None else joint_stamp(source, len(self.planned))

    def process(self, source: Source) -> Outputs:
        if self.planned is not None and self.planned[source.name][0].status == "error":
            return Outputs(self.planned[source.name], {})
        images = open_images(source.path, self.how)
        records = self.planned[source.name] if self.planned else self.records(source, self._results(source, images))
        if self.command.transforms_only:
            return Outputs(records, {})
        guessing = self.command.rejected == "best-guess"
        return deliver_positions(
            self.writer, source, images, records, self.placements, guessing=guessing, progress=self.progress
        )

    def estimate(self, source: Source) -> list[Result] | ImageError:
        try:
            return self._results(source, open_images(source.path, self.how))
        except ImageError as error:
            return error.with_traceback(None)  # A traceback would keep the pixels in memory.

    def records(self, source: Source, results: Sequence[Result], size: Size | None = None) -> list[Record]:
        """One for each stage position, on a canvas of `size` or else on its reference's."""
        records = []
        for number, result in enumerate(results):
            canvas = size or reference_for(number, len(results), self.references).header.size
            record = record_of(source.name, result.verdict, result.input_size, canvas)
            input_depth, depth = result.depths or (record.input_depth, record.depth)
            series = number if len(results) > 1 else None
            records.append(replace(record, series=series, input_depth=input_depth, depth=depth))
        return records

    def _results(self, source: Source, images: Sequence[Image]) -> list[Result]:
        channel, results = self.command.channel_of(self.places.get(source.name, 0)), []
        for number, image in enumerate(images):
            own = reference_for(number, len(images), self.references)
            reference = self.first if own is self.first.image else replace(self.first, image=own)
            results.append(
                register(reference, Subject(image, channel, self.moving_mask), self.command.settings, self.progress)
            )
        return results


def _places(command: RegisterCommand, sources: Sequence[Source], moving: Sequence[Path]) -> dict[str, int]:
    """Where among the arguments each input was given, if that chooses its channel. The reference has place 0."""
    if not isinstance(command.channel, tuple):
        return {}
    given = {absolute(path): place for place, path in enumerate(moving, 1)}
    paths = ((source.name, absolute(source.path)) for source in sources)
    return {name: next(given[each] for each in (path, *path.parents) if each in given) for name, path in paths}


def _plan(runner: Runner, job: _Job, sources: Sequence[Source], workers: int) -> list[Record]:
    """Register every image, and find the canvas that they share."""
    runner.progress.begin("Finding the canvas", len(sources))
    estimates, header = [], job.first.image.header
    for estimate in runner.map(job.estimate, sources, workers):
        estimates.append(estimate)
        runner.progress.advance()
    found = [(each.verdict, each.input_size) for results in estimates if isinstance(results, list) for each in results]
    framing = frame(job.command.settings.canvas, header.size, found, tiled=header.is_slide)
    assert job.command.reference is not None
    runner.folder.found, records = _found(job.command.reference, job.references, framing), []
    for source, results in zip(sources, estimates, strict=True):
        if isinstance(results, ImageError):
            records.append(Record.failed(source.name, results))
        else:
            records += job.records(source, [each.placed(framing) for each in results], framing.size)
    return records


def _found(path: Path, references: Sequence[Image], framing: Framing) -> dict[str, Any]:
    reference = {"file": path.name, "size": references[0].header.size, "origin": framing.from_reference.shift}
    placements = [each and each.to_json() for each in (framing.placement(image.header) for image in references)]
    found = {"reference": reference, "size": framing.size} | reference_grid(references[0].header)
    return found | ({"placements": placements} if any(placements) else {})


def _placements(runner: Runner) -> list[Placement | None]:
    return list(map(Placement.from_json, runner.folder.found.get("placements", [None])))


def _on_canvas(runner: Runner, job: _Job) -> list[Moved]:
    """Each position of the reference on its canvas."""
    found = runner.folder.found
    sizes = [tuple(found["size"]), *(each.header.size for each in job.references[1:])]
    shift = Transform.translation(*found["reference"]["origin"])
    return [
        Moved(image, Moves([shift], size), job.writer.settings)
        for image, size in zip(job.references, sizes, strict=True)
    ]


def _report(out: Path, job: _Job, folder: Path, name: str) -> Summary:
    """Write the report, which shows the channels that were matched."""
    command, reference = job.command, job.command.reference
    assert reference is not None

    def picture_of(record: Record) -> LazyPicture:
        channel = command.channel_of(job.places.get(record.file, 0))
        return LazyPicture.of_file(folder / record.file, record.series, job.how, channel)

    def volumes_of(record: Record) -> tuple[LazyVolume, LazyVolume]:
        own = LazyVolume.of_file(
            folder / record.file, record.series, job.how, command.channel_of(job.places.get(record.file, 0))
        )
        return own, LazyVolume.of_file(reference, record.series, job.how, command.channel_of(0))

    references = [
        (LazyPicture.of_file(reference, number, job.how, command.channel_of(0)), image.header.size)
        for number, image in enumerate(job.references)
    ]
    return write_pairs_report(out, name, picture_of, references, volumes_of, written=not command.transforms_only)
