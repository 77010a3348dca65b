"""`congeal register` on a reference and moving images."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from congeal.errors import ImageError, InputError
from congeal.geometry.arrays import Size
from congeal.geometry.mapping import Moves, Placement
from congeal.geometry.transform import Transform
from congeal.image.views import PictureSeries
from congeal.io.formats.pillow import as_mask
from congeal.io.listing import Source, absolute, is_folder, list_inputs, without_found
from congeal.image.moved import Moved
from congeal.io.writing import output_name, write_file
from congeal.io.results.images import ImageWriter
from congeal.io.results.journal import Checksum, Entry, stamp_of
from congeal.io.results.layout import REFERENCE
from congeal.io.results.records import Record
from congeal.parallel import workers_for
from congeal.progress import SILENT
from congeal.registration.framing import Framing, frame
from congeal.report.pairs import write_pairs_report
from congeal.report.scenes import Image
from congeal.report.summary import Summary
from congeal.runs.folder import fingerprint
from congeal.runs.merging import merge_rounds
from congeal.runs.output import OutputSettings, deliver_series
from congeal.runs.pairs import Estimate, PairMatcher
from congeal.runs.register_settings import RegisterSettings
from congeal.runs.runner import Job, Outputs, Runner, RunOptions, joint_stamp, start_run
from congeal.text import named


@dataclass(frozen=True)
class PairsCommand:
    """A run's settings. With `best_guess`, a rejected image that has one is written too."""

    settings: RegisterSettings
    moving_mask: Path | None
    best_guess: bool
    output: OutputSettings
    merge: bool = False
    transforms_only: bool = False

    def run(self, reference: Path, moving: Sequence[Path], options: RunOptions) -> Summary:
        """Lay every moving image on the reference, and write the output folder."""
        if is_folder(reference):
            raise InputError(f"the reference must be one image, and {reference} is a folder")
        settings = self.settings
        ignored = None if self.moving_mask is None else as_mask(self.moving_mask)
        matcher = PairMatcher.on(reference, settings, ignored, whole=self.merge)
        if len(matcher.sizes) > 1 and settings.canvas != "reference":
            raise InputError(f"{reference} has several positions, and each keeps its own canvas; leave out --canvas")
        sources = without_found(list_inputs(moving, options.out, microscopy=True), reference, moving)
        # A slide's tiles fill the cores, and take long enough to need a progress bar of their own.
        alone = matcher.has_slides
        matcher = replace(matcher, progress=options.progress if alone else SILENT)
        job = _Job(self, matcher, _places(sources, moving, settings), ImageWriter(options.out.absolute(), self.output))
        inputs = *moving, reference, settings.mask, self.moving_mask
        with start_run(options, "register", self._stored(reference, sources), inputs, sources) as runner:
            workers, size = 1 if alone else workers_for(matcher.sizes[0]), matcher.sizes[0]
            if settings.canvas == "reference":
                runner.folder.found = _found(reference.name, size, frame("reference", size, []))
                runner.folder.begin()
            else:
                planned: dict[str, list[Record]] = defaultdict(list)
                for record in runner.begin_with_plan(sources, partial(_plan, runner, job, sources, workers)):
                    planned[record.file].append(record)
                job = replace(job, planned=planned)
                runner.folder.add(Entry("", "", [], _write_reference(job, _reference_moves(runner, matcher))))
            runner.process(job, sources, workers)
            if self.merge:
                merge_rounds(runner, matcher, _reference_moves(runner, matcher), sources, job.writer)
            runner.finish(sources)
            return self._report(options.out, job, sources[0].root, moving)

    def _report(self, out: Path, job: _Job, folder: Path, moving: Sequence[Path]) -> Summary:
        """It shows the channels that were matched."""
        axes, channel, matcher = self.settings.axes, self.settings.channel, job.matcher

        def image_of(record: Record) -> Image:
            return Image.of_file(folder / record.file, record.series, axes, channel(job.places.get(record.file, 0)))

        references = [
            (Image.of_file(matcher.reference.path, number, axes, channel(0)), size)
            for number, size in enumerate(matcher.sizes)
        ]
        name = named(moving)
        return write_pairs_report(out, name, image_of, references, written=not self.transforms_only)

    def _stored(self, reference: Path, sources: Sequence[Source]) -> dict[str, Any]:
        return {
            "reference": fingerprint(reference),
            "input": sources[0].root.resolve(),
            **self.settings.stored(),
            "moving_mask": fingerprint(self.moving_mask),
            "rejected": "best-guess" if self.best_guess else None,
            "merge": self.merge or None,
            "transforms_only": self.transforms_only or None,
            **asdict(self.output),
        }


@dataclass(frozen=True)
class _Job(Job):
    """Registers and writes inputs. Where the canvas depends on all of them, their records are `planned` first."""

    command: PairsCommand
    matcher: PairMatcher
    places: dict[str, int]
    writer: ImageWriter
    planned: dict[str, list[Record]] | None = None

    task = "Registering"

    def stamp(self, source: Source) -> str:
        return stamp_of(source.path) if self.planned is None else joint_stamp(source, len(self.planned))

    def process(self, source: Source) -> Outputs:
        if self.planned is not None and self.planned[source.name][0].status == "error":
            return Outputs(self.planned[source.name], {})
        series = self.matcher.open(source.path)
        if self.planned is None:
            records = [each.record(source.name) for each in self.matcher.match(series, self.places.get(source.name, 0))]
        else:
            records = self.planned[source.name]
        if self.command.transforms_only:
            return Outputs(records, {})
        guessing, progress = self.command.best_guess, self.matcher.progress
        return deliver_series(self.writer, source, series, records, guessing=guessing, progress=progress)

    def estimate(self, source: Source) -> list[Estimate] | ImageError:
        try:
            return self.matcher.match(self.matcher.open(source.path), self.places.get(source.name, 0))
        except ImageError as error:
            return error.with_traceback(None)  # A traceback would keep the pixels in memory.


def _places(sources: Sequence[Source], moving: Sequence[Path], settings: RegisterSettings) -> dict[str, int]:
    """Where among the arguments each input was given, if that chooses its channel. The reference has place 0."""
    if len(settings.channels) == 1:
        return {}
    given = {absolute(path): place for place, path in enumerate(moving, 1)}
    paths = ((source.name, absolute(source.path)) for source in sources)
    return {name: next(given[each] for each in (path, *path.parents) if each in given) for name, path in paths}


def _plan(runner: Runner, job: _Job, sources: Sequence[Source], workers: int) -> list[Record]:
    """Register every image, and find the canvas that they share."""
    runner.progress.begin("Finding the canvas", len(sources))
    results, matcher = [], job.matcher
    for result in runner.map(job.estimate, sources, workers):
        results.append(result)
        runner.progress.advance()
    found = [(each.verdict, each.input_size) for result in results if isinstance(result, list) for each in result]
    framing = frame(job.command.settings.canvas, matcher.sizes[0], found, tiled=matcher.has_slides)
    runner.folder.found = _found(matcher.reference.path.name, matcher.sizes[0], framing)
    records = []
    for source, result in zip(sources, results, strict=True):
        if isinstance(result, ImageError):
            records.append(Record.failed(source.name, result))
        else:
            records += [each.record(source.name, framing) for each in result]
    return records


def _found(name: str, size: Size, framing: Framing) -> dict[str, Any]:
    return {"reference": {"file": name, "size": size, "origin": framing.from_reference.shift}, "size": framing.size}


def _reference_moves(runner: Runner, matcher: PairMatcher) -> list[Moves]:
    """What puts each series of the reference on its canvas."""
    found = runner.folder.found
    placement = Placement(Transform.translation(*found["reference"]["origin"]))
    return [Moves([placement], size) for size in (tuple(found["size"]), *matcher.sizes[1:])]


def _write_reference(job: _Job, moves: list[Moves]) -> dict[str, Checksum]:
    """Write the reference on the run's canvas."""
    writer, path, (series,) = job.writer, job.matcher.reference.path, job.matcher.reference.series
    if isinstance(series, PictureSeries) and writer.settings.format != "zarr":
        ((placement,), size, _) = moves[0]
        name, content = writer.encode(
            writer.moved_frame(series.whole, placement and placement.mapping, size)[0], path.name
        )
        return writer.write_file(f"{REFERENCE}/{name}", content)
    name = output_name(writer, Source(path.parent, path.name))
    return write_file(writer, f"{REFERENCE}/{name}", [Moved(series, moves[0], writer)], job.matcher.progress)
