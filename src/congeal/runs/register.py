"""`congeal register` on a reference and moving images."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from congeal.errors import ImageError, InputError
from congeal.geometry.arrays import Mask, Size
from congeal.geometry.families import TransformChoice
from congeal.geometry.transform import Transform
from congeal.hints import NO_HINTS, Hints, check_stiffness
from congeal.imaging.picture import Picture
from congeal.imaging.pyramid import Pyramid
from congeal.io.images.reading import as_mask, as_picture, read_picture
from congeal.io.listing import Source, list_inputs, without_found
from congeal.io.results.images import ImageWriter
from congeal.io.results.journal import Entry, stamp_of
from congeal.io.results.layout import REFERENCE
from congeal.io.results.records import Record
from congeal.parallel import workers_for
from congeal.registration.engine import register_images
from congeal.registration.framing import Canvas, Framing, frame
from congeal.registration.pair import check_reference
from congeal.report.pairs import write_pairs_report
from congeal.report.previews import preview
from congeal.report.summary import Summary
from congeal.runs.folder import RunFolder, fingerprint
from congeal.runs.output import OutputSettings, deliver, record_of
from congeal.runs.runner import Job, Outputs, Runner, RunOptions, joint_stamp, start_run
from congeal.verdict import Verdict


@dataclass(frozen=True)
class RegisterSettings:
    """The settings that pairs and sequences share."""

    transform: TransformChoice
    canvas: Canvas = "reference"
    channel: int | None = None
    mask: Path | None = None
    hints: Hints = NO_HINTS
    stiffness: float | None = None

    def __post_init__(self) -> None:
        check_stiffness(self.transform, self.stiffness)

    def stored(self) -> dict[str, Any]:
        chosen = {"transform": self.transform, "canvas": self.canvas, "channel": self.channel}
        return chosen | {"mask": fingerprint(self.mask), "stiffness": self.stiffness} | asdict(self.hints)

    def ignored(self) -> Mask | None:
        return None if self.mask is None else as_mask(self.mask)


@dataclass(frozen=True)
class PairsCommand:
    """A run's settings. With `best_guess`, a rejected image that has one is written too."""

    settings: RegisterSettings
    moving_mask: Path | None
    best_guess: bool
    output: OutputSettings

    def run(self, reference: Path, moving: Sequence[Path], options: RunOptions) -> Summary:
        """Lay every moving image on the reference, and write the output folder."""
        if reference.is_dir():
            raise InputError(f"the reference must be one image, and {reference} is a folder")
        picture, _ = as_picture(reference)
        sources = without_found(list_inputs(moving, options.out), reference, moving)
        fixed = Pyramid.of(picture.channel(self.settings.channel), self.settings.ignored())
        check_reference(fixed, reference)
        ignored = None if self.moving_mask is None else as_mask(self.moving_mask)
        job = _Job(self, fixed, ignored, ImageWriter(options.out.absolute(), self.output))
        inputs = *moving, reference, self.settings.mask, self.moving_mask
        with start_run(options, "register", self._stored(reference, sources), inputs, sources) as runner:
            if self.settings.canvas == "reference":
                runner.folder.found = _found(reference.name, picture.size, frame("reference", picture.size, []))
                runner.folder.begin()
            else:
                records = runner.begin_with_plan(sources, partial(_plan, runner, job, sources, reference.name))
                job = replace(job, planned={record.file: record for record in records})
                picture = _write_reference(runner.folder, job.writer, picture, reference.name)
            shown = preview(picture)
            del picture
            runner.process(job, sources, workers_for(fixed.size))
            runner.finish(sources)
            return write_pairs_report(options.out, sources[0].root, reference.name, shown)

    def _stored(self, reference: Path, sources: Sequence[Source]) -> dict[str, Any]:
        return {
            "reference": fingerprint(reference),
            "input": sources[0].root.resolve(),
            **self.settings.stored(),
            "moving_mask": fingerprint(self.moving_mask),
            "rejected": "best-guess" if self.best_guess else None,
            **asdict(self.output),
        }


@dataclass(frozen=True)
class _Job(Job):
    """Registers and writes inputs. Where the canvas depends on all of them, their records are `planned` first."""

    command: PairsCommand
    reference: Pyramid
    ignored: Mask | None
    writer: ImageWriter
    planned: dict[str, Record] | None = None

    task = "Registering"

    def stamp(self, source: Source) -> str:
        return stamp_of(source.path) if self.planned is None else joint_stamp(source, len(self.planned))

    def process(self, source: Source) -> Outputs:
        if self.planned is not None and self.planned[source.name].status == "error":
            return Outputs([self.planned[source.name]], {})
        picture = read_picture(source.path)
        if self.planned is None:
            record = record_of(source.name, self._register(picture), picture.size, self.reference.size)
        else:
            record = self.planned[source.name]
        guessed = self.command.best_guess and record.best_guess is not None
        return deliver(self.writer, source, picture, record, guessed=guessed)

    def estimate(self, source: Source) -> tuple[Verdict, Size] | ImageError:
        try:
            picture = read_picture(source.path)
            return self._register(picture), picture.size
        except ImageError as error:
            return error.with_traceback(None)  # A traceback would keep the pixels in memory.

    def _register(self, picture: Picture) -> Verdict:
        settings = self.command.settings
        try:
            channel = picture.channel(settings.channel)
        except InputError as error:
            raise ImageError(str(error), "no_channel") from error
        moving = Pyramid.of(channel, self.ignored)
        return register_images(self.reference, moving, settings.transform, settings.stiffness, settings.hints)


def _plan(runner: Runner, job: _Job, sources: Sequence[Source], reference: str) -> list[Record]:
    """Register every image, and find the canvas that they share."""
    runner.progress.begin("Finding the canvas", len(sources))
    results, size = [], job.reference.size
    for result in runner.map(job.estimate, sources, workers_for(size)):
        results.append(result)
        runner.progress.advance()
    framing = frame(job.command.settings.canvas, size, [each for each in results if not isinstance(each, ImageError)])
    runner.folder.found = _found(reference, size, framing)
    return [
        Record.failed(source.name, result)
        if isinstance(result, ImageError)
        else record_of(source.name, framing.placed(result[0]), result[1], framing.size)
        for source, result in zip(sources, results, strict=True)
    ]


def _found(name: str, size: Size, framing: Framing) -> dict[str, Any]:
    return {"reference": {"file": name, "size": size, "origin": framing.from_reference.shift}, "size": framing.size}


def _write_reference(folder: RunFolder, writer: ImageWriter, reference: Picture, name: str) -> Picture:
    """Write the reference on the run's canvas, and return it."""
    origin, size = Transform.translation(*folder.found["reference"]["origin"]), folder.found["size"]
    moved, _ = reference.warped(origin, size, "nearest", writer.settings.fill)
    name, content = writer.encode(moved, name)
    folder.add(Entry("", "", [], writer.write_file(f"{REFERENCE}/{name}", content)))
    return moved
