"""`congeal apply` on images: other channels, label masks, and stacks."""

from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from congeal.errors import ImageError, InputError
from congeal.geometry.arrays import Size
from congeal.geometry.fields import displacement
from congeal.geometry.mapping import Mapping
from congeal.imaging.picture import Picture
from congeal.io.images.reading import read_picture
from congeal.io.images.writing import encode
from congeal.io.listing import Source, list_inputs
from congeal.io.results.images import ImageWriter, OutputSettings
from congeal.io.results.layout import DISPLACEMENTS, RECORDS, name_of
from congeal.io.results.records import Record
from congeal.io.sequences.formats import open_file
from congeal.progress import SILENT
from congeal.report.applied import write_applied_report
from congeal.report.summary import Summary
from congeal.runs.earlier import EarlierRun, reversed_record, without_transform
from congeal.runs.folder import fingerprint
from congeal.runs.output import deliver, deliver_copies, outputs_of
from congeal.runs.runner import Job, Outputs, RunOptions, start_run


def apply_to_images(
    run: Path,
    path: Path,
    chosen: dict[str, Any],
    options: RunOptions,
    *,
    inverse: bool,
    labels: bool,
    displacements: bool,
) -> Summary:
    """Move a file or a folder as `run` moved the files of the same names. Settings not `chosen` are the run's."""
    earlier, sources = EarlierRun(run, copies=not inverse), list_inputs([path], skip=options.out)
    fill = earlier.settings["fill"]
    inherited = {
        "interpolation": earlier.settings["interpolation"],
        "fill": fill if fill in ("edge", "mirror") else float(fill),
    }
    output = OutputSettings(**({"interpolation": "nearest"} if labels else inherited) | chosen)
    if labels and (output.interpolation != "nearest" or output.format == "jpeg"):
        raise InputError("--labels keeps every value as it is, which neither blending nor JPEG can do")
    writer = ImageWriter(options.out.absolute(), output)
    if earlier.is_stack:
        with suppress(ImageError), open_file(sources[0]) as frames:
            frames.sink(writer)  # Refuse an impossible format before anything is changed.
    settings = {"run": fingerprint(run / RECORDS), "input": path.resolve(), "inverse": inverse, "labels": labels}
    settings |= {"displacements": True} if displacements else {}
    with start_run(options, "apply", settings | asdict(output), [path, run], sources) as runner:
        runner.folder.begin()
        stand_ins = earlier.placements() if earlier.is_sequence else []
        job = _Job(earlier, stand_ins, writer, inverse, labels, displacements, alone=path.is_file())
        runner.process(job, sources, 1 if earlier.is_stack else None)  # A stack's pages fill the cores.
        runner.finish(sources)
        return write_applied_report(options.out, sources[0].root, path.resolve().name)


@dataclass(frozen=True)
class _Job(Job):
    earlier: EarlierRun
    placements: list[Mapping | None]
    writer: ImageWriter
    inverse: bool
    labels: bool
    displacements: bool
    alone: bool

    task = "Applying"

    def process(self, source: Source) -> Outputs:
        found = self.earlier.records_for(source.name, alone=self.alone, path=source.path)
        records = [self._as_own(each, source) for each in found]
        outputs = self._frames(source, records) if self.earlier.is_stack else self._image(source, records)
        for record in outputs.records if self.displacements else ():
            if record.mapping is not None and record.size is not None:
                name = f"{DISPLACEMENTS}/{name_of(record, len(outputs.records))}.tif"
                field = Picture(displacement(record.mapping, record.size), "channels")
                outputs.files.update(self.writer.write_file(name, encode(field, name, "tiff")[1]))
        return outputs

    def _as_own(self, record: Record, source: Source) -> Record:
        namesakes = len({Path(name).name.partition(".")[0] for name in (record.file, source.name)}) == 1
        note = None if namesakes else f"the transform is that of {record.file}, the run's only file"
        record = reversed_record(record) if self.inverse else record
        return replace(
            record, file=source.name, output=None, regions=None, note=note, anomaly=None, verdict=None, nearest=None
        )

    def _image(self, source: Source, records: list[Record]) -> Outputs:
        record = records[0]
        guessed = record.best_guess is not None and self.earlier.settings.get("rejected") == "best-guess"
        if record.status == "error" or not (record.ok or guessed or self.earlier.is_sequence):
            return Outputs([without_transform(record)], {})
        picture = read_picture(source.path, labels=self.labels, all_pages=self.earlier.is_sequence)
        if self.labels and picture.metadata.format == "JPEG" and self.writer.settings.format == "same":
            raise ImageError("saving labels as JPEG would change their values; add --format png", "unwritable")
        size = self._checked(picture.size, record)
        if record.instance is not None:
            return deliver_copies(self.writer, source, picture, records)
        if not self.earlier.is_sequence:
            return deliver(self.writer, source, picture, record, guessed=guessed)
        moved = self.writer.moved_frame(picture, self._placement(record), size)
        return outputs_of([record], lambda: self.writer.write(source, *moved))

    def _frames(self, source: Source, records: list[Record]) -> Outputs:
        with open_file(source, labels=self.labels) as frames:
            if len(frames) != len(records):
                raise ImageError(f"it has {len(frames)} time points, and the run has {len(records)}", "size_mismatch")
            size, placed = self._checked(frames.read(0).size, records[0]), list(map(self._placement, records))
            return outputs_of(records, lambda: frames.sink(self.writer).write(source, placed, size, SILENT))

    def _placement(self, record: Record) -> Mapping | None:
        placed = self.placements[record.frame or 0]
        return placed.inverse() if self.inverse and placed is not None else placed

    def _checked(self, size: Size, record: Record) -> Size:
        """The output's size, if the input's is the one that the transform was found for."""
        expected, target = record.input_size, record.size
        if record.size is None:  # A rejected frame with no best guess has only its own size.
            expected, target = (self.earlier.canvas, expected) if self.inverse else (expected, self.earlier.canvas)
        assert expected and target
        if size != expected:
            sizes = f"it is {size[0]}x{size[1]}, and the transform is for {expected[0]}x{expected[1]}"
            raise ImageError(sizes + ("; is --inverse the right way round?" if size == target else ""), "size_mismatch")
        return target
