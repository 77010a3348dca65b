"""`congeal apply` on a run of `stitch`: the mosaic of other channels or labels of the same tiles."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from congeal.errors import ImageError, InputError
from congeal.image.lazy import Header
from congeal.image.tiles import TileSet
from congeal.io.formats.table import Reading
from congeal.io.listing import Source
from congeal.io.positions import tiles_in
from congeal.io.results.records import Record
from congeal.registration.pipeline import kind_of, require_one_kind
from congeal.report.mosaic import write_mosaic_report
from congeal.report.summary import Summary
from congeal.runs.earlier import EarlierRun, without_transform
from congeal.runs.mosaic import KnownRecords, MosaicFile
from congeal.runs.runner import Runner


def apply_to_tiles(
    runner: Runner,
    earlier: EarlierRun,
    path: Path,
    files: list[Source],
    partners: Mapping[str, str] | None,
    how: Reading,
    mosaic: MosaicFile,
) -> Summary:
    """`partners` names the run's file for each of the `files`, if they are not paired by their names."""
    tiles, records, kinds = tiles_in(files, how), [], {}
    for index in range(len(tiles)):
        name, series = files[index % len(files)].name, index if len(tiles) > len(files) else None
        try:
            found = earlier.files[partners[name]] if partners else earlier.records_for(name, alone=len(files) == 1)
            records.append(replace(_fitting(found, series, tiles, header := tiles[index].header), file=name))
            kinds[index] = kind_of(header)
        except ImageError as error:
            records.append(replace(Record.failed(name, error), series=series))
    require_one_kind(tiles, kinds)
    if (size := next((each.size for each in records if each.size), None)) is None:
        raise InputError(f"the run has a place for none of these tiles; {records[0].file}: {records[0].reason}")
    runner.folder.found["size"] = size
    mosaic.reserve(runner)
    runner.begin_with_plan(files, lambda: records)
    runner.process(job := KnownRecords(records), files)
    mosaic.write(runner, tiles, records, list(map(job.stamp, files)))
    runner.finish(files, keep_absent=False)
    return write_mosaic_report(runner.folder.path, path.resolve().name, tiles, None)


def _fitting(found: list[Record], series: int | None, tiles: TileSet, header: Header) -> Record:
    """The record for a tile, among those of its file's partner. Raises ImageError if the two differ."""
    if len(found) != (count := 1 if series is None else len(tiles)):
        raise ImageError(f"it has {count} positions, and the run has {len(found)}", "size_mismatch")
    if (record := found[series or 0]).size is None:
        return without_transform(record)
    if record.input_size != header.size:
        raise ImageError(
            "it is {}x{}, and the run's tile is {}x{}".format(*header.size, *record.input_size or ()), "size_mismatch"
        )
    return record
