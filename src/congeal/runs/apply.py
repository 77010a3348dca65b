"""`congeal apply` on images: other channels, label masks, and stacks."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from congeal.errors import ImageError, InputError
from congeal.geometry.arrays import Pixels, Size
from congeal.geometry.fields import Strain, displacement, strain
from congeal.geometry.volume import leaves_planes, planar_part
from congeal.geometry.volume_transform import VolumeTransform, for_storage
from congeal.geometry.warp import check_size
from congeal.image.description import Channel, Description
from congeal.image.lazy import Image
from congeal.image.metadata import Metadata
from congeal.image.moved import Moves
from congeal.image.picture import Picture
from congeal.image.views import InMemory, Timeline
from congeal.image.volume import grid_of
from congeal.io.formats.table import TIFF, Reading
from congeal.io.listing import Source, is_folder, list_inputs
from congeal.io.reading import open_images, timelines_of
from congeal.io.results.images import ImageWriter, OutputSettings
from congeal.io.results.layout import DISPLACEMENTS, IMAGES, RECORDS, STRAIN, name_of
from congeal.io.results.records import Record
from congeal.report.applied import write_applied_report
from congeal.report.scenes import LazyPicture
from congeal.report.summary import Summary
from congeal.runs.apply_tiles import apply_to_tiles
from congeal.runs.earlier import EarlierRun, reversed_record, without_transform
from congeal.runs.frames import moves_for
from congeal.runs.mosaic import MosaicFile
from congeal.runs.output import deliver_copies, deliver_positions, written
from congeal.runs.runner import Job, Outputs, RunOptions, start_run
from congeal.runs.settings import fingerprint, stored


@dataclass(frozen=True)
class ApplySettings:
    inverse: bool = False
    labels: bool = False
    displacements: bool = False
    by_order: bool = False
    axes: str | None = None
    strain: bool = False


def apply_to_images(run: Path, path: Path, chosen: dict[str, Any], how: ApplySettings, options: RunOptions) -> Summary:
    """Move a file or a folder as `run` moved the files of the same names. Settings not `chosen` are the run's."""
    earlier, labels = EarlierRun(run, copies=not how.inverse), how.labels
    sources = list_inputs([path], skip=options.out, microscopy="always")
    partners = earlier.in_order([source.name for source in sources]) if how.by_order else None
    fill = earlier.settings["fill"]
    inherited = {
        "interpolation": earlier.settings["interpolation"],
        "fill": fill if fill in ("auto", "edge", "mirror") else float(fill),
    }
    output = OutputSettings(**({"interpolation": "nearest"} if labels else inherited) | chosen)
    if labels and (output.interpolation != "nearest" or output.format == "jpeg"):
        raise InputError("--labels keeps every value as it is, which neither blending nor JPEG can do")
    if earlier.is_stack and output.format in ("png", "jpeg", "webp"):
        raise InputError(f"{output.format.upper()} cannot hold the frames of a stack; use --format tiff")
    if how.strain and not any(record.errors for record in earlier.frames()):
        raise InputError(f"the run in {run} states no errors, so it has no strain; register the images again")
    if (how.displacements or how.strain) and any(leaves_planes(record.mapping) for record in earlier.frames()):
        raise InputError("--displacements and --strain are for motion within planes; volume_matrix has this run's")
    as_mosaic = earlier.is_mosaic and not how.inverse
    if as_mosaic and (
        how.displacements or how.strain or output.valid_masks or output.format not in ("same", "tiff", "zarr")
    ):
        raise InputError("tiles are joined into one OME-TIFF or OME-Zarr, with no masks, displacements or strain")
    reading = Reading.guessing(
        earlier.unnamed_axis, how.axes, strict=earlier.moves_along_z or output.format == "zarr", labels=labels
    )
    settings = {"run": fingerprint(run / RECORDS), "input": path.resolve(), **stored(how), **stored(output)}
    with start_run(options, "apply", settings, [path, run], sources) as runner:
        if as_mosaic:
            mosaic = MosaicFile(output, earlier.settings["flatten"], earlier.settings["transform"] == "homography")
            return apply_to_tiles(runner, earlier, path, sources, partners, reading, mosaic)
        runner.folder.begin()
        moves, writer = earlier.moves() if earlier.is_sequence else [], ImageWriter(options.out.absolute(), output)
        job = _Job(earlier, moves, writer, how, reading, partners, alone=not is_folder(path))
        runner.process(job, sources, 1 if earlier.is_stack else None)  # A stack's pages fill the cores.
        runner.finish(sources)
        return _report(options.out, run, path, sources[0].root, reading, of_stacks=earlier.is_stack)


def _report(out: Path, run: Path, path: Path, folder: Path, reading: Reading, *, of_stacks: bool) -> Summary:
    @cache
    def opened(file: Path) -> list[Timeline]:
        return timelines_of(open_images(file, reading))

    def picture_in(file: Path, record: Record) -> LazyPicture:
        if of_stacks and record.frame is not None:
            with suppress(ImageError):
                return LazyPicture.of_frame((file, record.series), opened(file)[record.series or 0], record.frame)
        return LazyPicture.of_file(file, record.series, replace(reading, labels=False))

    return write_applied_report(
        out,
        run,
        path.resolve().name,
        lambda record: picture_in(folder / record.file, record),
        lambda record: picture_in(out / IMAGES / (record.output or record.file), record),
    )


@dataclass(frozen=True)
class _Job(Job):
    earlier: EarlierRun
    moves: list[Moves]  # Of a sequence.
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
        outputs = self._moved(source, [self._as_own(each, source) for each in found])
        for record in outputs.records:
            for folder, planes, names in self._dense(record):
                image = InMemory.of_planes(planes, "C", Picture(planes[0, ..., None], metadata=Metadata(TIFF.name)))
                image.header = replace(image.header, description=Description(channels=tuple(map(Channel, names))))
                name = f"{folder}/{name_of(record, len(outputs.records))}.tif"
                outputs.files.update(self.writer.write_images(name, [image], TIFF).files)
        return outputs

    def _dense(self, record: Record) -> Iterator[tuple[str, Pixels, Sequence[str]]]:
        """The dense maps that are asked for: the folder of each, its planes, and their names."""
        if record.mapping is None or record.size is None or not (self.how.displacements or self.how.strain):
            return
        check_size(record.size)
        if self.how.displacements:
            yield DISPLACEMENTS, np.moveaxis(displacement(record.mapping, record.size), 2, 0), ()
        if self.how.strain and record.errors is not None and record.input_size is not None:
            found = strain(record.mapping, record.input_size, record.size, record.errors, record.pixel_sizes)
            yield STRAIN, np.array(found), Strain._fields

    def _as_own(self, record: Record, source: Source) -> Record:
        own = reversed_record(record) if self.how.inverse else record
        own = replace(
            own, file=source.name, output=None, regions=None, note=None, anomaly=None, verdict=None, nearest=None
        )
        if len({Path(name).name.partition(".")[0] for name in (record.file, source.name)}) == 1:
            return own
        why = "the run's only file" if self.partners is None else "which has the same place in order"
        return own.noting("partner", file=record.file, why=why)

    def _moved(self, source: Source, records: list[Record]) -> Outputs:
        guessing = self.earlier.settings.get("rejected") == "best-guess"
        moved = any(each.ok or (guessing and each.best_guess is not None) for each in records)
        if records[0].status == "error" or not (moved or self.earlier.is_sequence):
            return Outputs(list(map(without_transform, records)), {})
        images = open_images(source.path, self.reading)
        metadata = images[0].header.metadata
        if self.how.labels and metadata.format == "JPEG" and self.writer.settings.format == "same":
            raise ImageError("saving labels as JPEG would change their values; add --format png", "unwritable")
        if self.earlier.is_stack:
            return self._frames(source, images, records)
        _require_count(len(images), len({record.series for record in records}), "positions")
        if records[0].instance is not None:
            self._require_size(images[0].header.size, records[0])
            return deliver_copies(self.writer, source, images[0], records)
        records = [self._fitted(image, record) for image, record in zip(images, records, strict=True)]
        if self.earlier.is_sequence:
            moves = [
                own._replace(mappings=[each.mapping]) if each.ok else own
                for own, each in zip(self._moves(records), records, strict=True)
            ]
            return written(self.writer, source, images, moves, records)
        placements = [None] if self.how.inverse else self.earlier.placements()
        return deliver_positions(self.writer, source, images, records, placements, guessing=guessing)

    def _fitted(self, image: Image, record: Record) -> Record:
        """The record, if it fits the image. A single plane, such as a projection, is not moved along Z."""
        if isinstance(record.mapping, VolumeTransform):
            own = for_storage(record.mapping, grid_of(image.header))
            record = replace(record, mapping=own, input_size=own.source.shape[:2], input_depth=own.source.shape[2])
        if record.size is not None or self.earlier.is_sequence:
            self._require_size(image.header.size, record)
        if (count := image.header.metadata.images) > 1:
            record = record.noting("first_image", count=count)
        if (depth := image.header.counts.z) == 1 and not leaves_planes(record.mapping):
            return replace(record, mapping=record.mapping and planar_part(record.mapping), input_depth=None, depth=None)
        _require_count(depth, record.input_depth or depth, "planes")
        return record

    def _frames(self, source: Source, images: list[Image], records: list[Record]) -> Outputs:
        _require_count(len(timelines := timelines_of(images)), len(self.moves), "positions")
        firsts = [record for record in records if record.frame == 0]
        for image, timeline, moves, record in zip(images, timelines, self.moves, firsts, strict=True):
            _require_count(timeline.count, len(moves.mappings), "time points")
            self._require_size(image.header.size, record)
            spatial = next((each for each in moves.mappings if isinstance(each, VolumeTransform)), None)
            if spatial and grid_of(image.header).has_other_axes(spatial.target if self.how.inverse else spatial.source):
                raise ImageError(
                    "it stores its axes in another order or direction than the run's input", "size_mismatch"
                )
            if any(map(leaves_planes, moves.mappings)):
                depth = next(each.input_depth for each in records if each.input_depth and each.series == record.series)
                _require_count(timeline.frame(0).header.counts.z, depth, "planes")
        placed = [
            own._replace(axis=timeline.axis) for own, timeline in zip(self._moves(records), timelines, strict=True)
        ]
        return written(self.writer, source, images, placed, records)

    def _moves(self, records: Sequence[Record]) -> list[Moves]:
        """For each stage position of a file of a sequence."""
        by_series, moves = [list(own) for _, own in groupby(records, lambda record: record.series)], []
        for own, (record, *later) in zip(moves_for(records, self.moves), by_series, strict=True):
            errors = [each.errors for each in (record, *later)]
            directed = [each.inverse() if each and self.how.inverse else each for each in own.mappings]
            placement = None if self.how.inverse else own.placement
            moves.append(Moves(directed, self._sizes(record)[1], placement=placement, errors=errors))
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
