"""`congeal apply` on images: other channels, label masks, and stacks."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, replace
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

from congeal.errors import ImageError, InputError
from congeal.geometry.arrays import Size
from congeal.geometry.fields import displacement
from congeal.geometry.mapping import Moves, Placement
from congeal.geometry.warp import check_size
from congeal.image.views import PictureSeries
from congeal.image.picture import Picture
from congeal.image.lazy import Series
from congeal.io.formats.pillow_writing import encode
from congeal.io.listing import Source, is_folder, list_inputs
from congeal.io.reading import ImageFile
from congeal.io.writing import write_image
from congeal.io.results.images import ImageWriter, OutputSettings
from congeal.io.results.layout import DISPLACEMENTS, RECORDS, name_of
from congeal.io.results.records import Record
from congeal.io.sequences.formats import Reading, open_file
from congeal.io.sequences.frames import FrameSource
from congeal.progress import SILENT
from congeal.report.applied import write_applied_report
from congeal.report.scenes import Image
from congeal.report.sequence import frame_image
from congeal.report.summary import Summary
from congeal.runs.earlier import EarlierRun, reversed_record, without_transform
from congeal.runs.folder import fingerprint
from congeal.runs.frames import moves_for
from congeal.runs.output import deliver_copies, deliver_series, outputs_of
from congeal.runs.runner import Job, Outputs, RunOptions, start_run


@dataclass(frozen=True)
class ApplySettings:
    inverse: bool = False
    labels: bool = False
    displacements: bool = False
    by_order: bool = False
    axes: str | None = None

    def stored(self) -> dict[str, Any]:
        """A setting that an earlier release lacks is left out unless it is used."""
        return {name: value for name, value in asdict(self).items() if value or name in ("inverse", "labels")}


def apply_to_images(run: Path, path: Path, chosen: dict[str, Any], how: ApplySettings, options: RunOptions) -> Summary:
    """Move a file or a folder as `run` moved the files of the same names. Settings not `chosen` are the run's."""
    earlier, labels = EarlierRun(run, copies=not how.inverse), how.labels
    sources = list_inputs([path], skip=options.out, microscopy=True)
    partners = earlier.in_order([source.name for source in sources]) if how.by_order else None
    fill = earlier.settings["fill"]
    inherited = {
        "interpolation": earlier.settings["interpolation"],
        "fill": fill if fill in ("edge", "mirror") else float(fill),
    }
    output = OutputSettings(**({"interpolation": "nearest"} if labels else inherited) | chosen)
    if labels and (output.interpolation != "nearest" or output.format == "jpeg"):
        raise InputError("--labels keeps every value as it is, which neither blending nor JPEG can do")
    writer = ImageWriter(options.out.absolute(), output)
    reading = Reading(None, how.axes, labels, for_zarr=output.format == "zarr")
    if earlier.is_stack:
        with suppress(ImageError), open_file(sources[0], reading) as series:
            series[0].sink(writer)  # Refuse an impossible format before anything is changed.
    settings = {"run": fingerprint(run / RECORDS), "input": path.resolve()} | how.stored()
    with start_run(options, "apply", settings | asdict(output), [path, run], sources) as runner:
        runner.folder.begin()
        moves = earlier.moves() if earlier.is_sequence else []
        job = _Job(earlier, moves, writer, how, reading, partners, alone=not is_folder(path))
        runner.process(job, sources, 1 if earlier.is_stack else None)  # A stack's pages fill the cores.
        runner.finish(sources)
        return _report(options.out, path, sources[0].root, reading, of_stacks=earlier.is_stack)


def _report(out: Path, path: Path, folder: Path, reading: Reading, *, of_stacks: bool) -> Summary:
    with ExitStack() as files:

        @cache
        def opened(name: str) -> list[FrameSource]:
            return files.enter_context(open_file(Source(folder, name), reading))

        def image_of(record: Record) -> Image:
            if of_stacks and record.frame is not None:
                with suppress(ImageError):
                    return frame_image(opened(record.file)[record.series or 0], record.frame, record.series)
            return Image.of_file(folder / record.file, record.series, reading.axes)

        return write_applied_report(out, path.resolve().name, image_of)


@dataclass(frozen=True)
class _Job(Job):
    earlier: EarlierRun
    moves: list[Moves]
    writer: ImageWriter
    how: ApplySettings
    reading: Reading
    partners: dict[str, str] | None  # The run's file for each input, if not by its name.
    alone: bool

    task = "Applying"

    def process(self, source: Source) -> Outputs:
        if self.partners is None:
            found = self.earlier.records_for(source.name, alone=self.alone, path=source.path)
        else:
            found = self.earlier.files[self.partners[source.name]]
        records = [self._as_own(each, source) for each in found]
        outputs = self._frames(source, records) if self.earlier.is_stack else self._image(source, records)
        for record in outputs.records if self.how.displacements else ():
            if record.mapping is not None and record.size is not None:
                check_size(record.size)
                name = f"{DISPLACEMENTS}/{name_of(record, len(outputs.records))}.tif"
                field = Picture(displacement(record.mapping, record.size), "channels")
                outputs.files.update(self.writer.write_file(name, encode(field, name, "tiff")[1]))
        return outputs

    def _as_own(self, record: Record, source: Source) -> Record:
        namesakes = len({Path(name).name.partition(".")[0] for name in (record.file, source.name)}) == 1
        why = "the run's only file" if self.partners is None else "which has the same place in order"
        note = None if namesakes else f"the transform is that of {record.file}, {why}"
        record = reversed_record(record) if self.how.inverse else record
        return replace(
            record, file=source.name, output=None, regions=None, note=note, anomaly=None, verdict=None, nearest=None
        )

    def _image(self, source: Source, records: list[Record]) -> Outputs:
        record, in_sequence = records[0], self.earlier.is_sequence
        guessing = self.earlier.settings.get("rejected") == "best-guess"
        moved = any(each.ok or (guessing and each.best_guess is not None) for each in records)
        if record.status == "error" or not (moved or in_sequence):
            return Outputs(list(map(without_transform, records)), {})
        all_pages = in_sequence or record.shift_z is not None
        series = ImageFile(source.path, self.how.axes, self.how.labels, all_pages).series
        picture = series[0].whole if isinstance(series[0], PictureSeries) else None
        if self.how.labels and picture and picture.metadata.format == "JPEG" and self.writer.settings.format == "same":
            raise ImageError("saving labels as JPEG would change their values; add --format png", "unwritable")
        if record.instance is not None:
            if picture is None or self.writer.settings.format == "zarr":
                raise ImageError("copies are cut only out of ordinary images, and not as OME-Zarr", "unwritable")
            self._require_size(picture.size, record)
            return deliver_copies(self.writer, source, picture, records)
        _require_count(len(series), len(records), "positions")
        records = [self._fitted(each, own) for each, own in zip(series, records, strict=True)]
        if not in_sequence:
            return deliver_series(self.writer, source, series, records, guessing=guessing)
        moves = self._moves(records, [series[0].header.counts.z])
        return outputs_of(records, lambda: write_image(self.writer, source, series, moves, frame=True))

    def _fitted(self, series: Series, record: Record) -> Record:
        """The record, if it fits the series. A single plane, such as a projection, is not moved along Z."""
        if record.size is not None or self.earlier.is_sequence:
            self._require_size(series.header.size, record)
        if (depth := series.header.counts.z) == 1:
            return replace(record, shift_z=None, input_depth=None, depth=None)
        _require_count(depth, record.input_depth or depth, "planes")
        return record

    def _frames(self, source: Source, records: list[Record]) -> Outputs:
        with open_file(source, self.reading) as series:
            _require_count(len(series), len(self.moves), "positions")
            firsts = [record for record in records if record.frame == 0]
            for frames, moves, record in zip(series, self.moves, firsts, strict=True):
                _require_count(len(frames), len(moves.placements), "time points")
                self._require_size(frames.read(0).size, record)
            along_z = any(record.shift_z for record in records)
            placed = self._moves(records, [frames.volume(0).depth if along_z else 1 for frames in series])
            return outputs_of(records, lambda: series[0].sink(self.writer).write(source, placed, SILENT))

    def _moves(self, records: Sequence[Record], depths: Sequence[int]) -> list[Moves]:
        """For each series of a file of a sequence, which has that many Z planes."""
        firsts = [next(own) for _, own in groupby(records, lambda record: record.series)]
        moves = []
        for (placements, _, _), record, depth in zip(moves_for(records, self.moves), firsts, depths, strict=True):
            flat = (each if each is None or depth > 1 else Placement(each.mapping) for each in placements)
            directed = [each.inverse() if each and self.how.inverse else each for each in flat]
            moves.append(Moves(directed, self._sizes(record)[1]))
        return moves

    def _sizes(self, record: Record) -> tuple[Size, Size]:
        """Of the input that the transform was found for, and of the output."""
        assert record.input_size
        if record.size is not None:
            return record.input_size, record.size
        canvas = self.moves[record.series or 0].size  # A rejected frame with no best guess has only its own size.
        return (canvas, record.input_size) if self.how.inverse else (record.input_size, canvas)

    def _require_size(self, size: Size, record: Record) -> None:
        expected, target = self._sizes(record)
        if size != expected:
            sizes = f"it is {size[0]}x{size[1]}, and the transform is for {expected[0]}x{expected[1]}"
            raise ImageError(sizes + ("; is --inverse the right way round?" if size == target else ""), "size_mismatch")


def _require_count(own: int, expected: int, things: str) -> None:
    if own != expected:
        raise ImageError(f"it has {own} {things}, and the run has {expected}", "size_mismatch")
