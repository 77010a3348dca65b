"""`congeal stitch`. It has two passes: find every tile's place, and then write the mosaic."""

from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from congeal.geometry.arrays import Matrix
from congeal.geometry.families import Family
from congeal.hints import NO_HINTS, Hints
from congeal.image.description import ChannelChoice
from congeal.image.tiles import TileSet
from congeal.io.formats.table import Reading
from congeal.io.listing import Source, list_inputs
from congeal.io.positions import read_positions, tiles_in
from congeal.io.results.images import OutputSettings
from congeal.io.results.layout import MOSAIC
from congeal.io.results.records import Record
from congeal.registration.pipeline import stitch
from congeal.report.mosaic import write_mosaic_report
from congeal.report.summary import Summary
from congeal.runs.mosaic import KnownRecords, MosaicFile
from congeal.runs.output import record_of
from congeal.runs.runner import Runner, RunOptions, start_run
from congeal.runs.settings import stored

_WORST_SEAMS = 6


@dataclass(frozen=True)
class StitchCommand:
    """Every option that affects the outputs. All of them are stored in `run.json`."""

    transform: Family = "translation"
    positions: Path | None = None
    channel: ChannelChoice = None
    axes: str | None = None
    flatten: bool = False
    hints: Hints = NO_HINTS
    transforms_only: bool = False
    output: OutputSettings = field(default_factory=OutputSettings)

    def run(self, path: Path, options: RunOptions) -> Summary:
        files = list_inputs([path], options.out, microscopy="alone")
        tiles = tiles_in(files, Reading.guessing("Z", self.axes, strict=False))
        positions = None if self.positions is None else read_positions(self.positions, tiles.names)
        mosaic = MosaicFile(self.output, self.flatten, self.transform == "homography")
        with start_run(
            options, "stitch", {"input": path.resolve(), **stored(self)}, (path, self.positions), files
        ) as runner:
            if not self.transforms_only:
                mosaic.reserve(runner)
            records = runner.begin_with_plan(files, partial(self._plan, runner, files, tiles, positions))
            runner.process(job := KnownRecords(records), files)
            if not self.transforms_only:
                mosaic.write(runner, tiles, records, list(map(job.stamp, files)))
            runner.finish(files, keep_absent=False)
            return write_mosaic_report(options.out, path.resolve().name, tiles, self.channel)

    def _plan(self, runner: Runner, files: list[Source], tiles: TileSet, positions: Matrix | None) -> list[Record]:
        found = stitch(tiles, positions, self.transform, self.channel, self.hints, runner.progress, runner.map)
        records = [
            record_of(files[index % len(files)].name, verdict, found.sizes.get(index, (0, 0)), found.size)
            for index, verdict in enumerate(found.verdicts)
        ]
        runner.folder.require_earlier_inputs({each.file for each in records if each.status == "error"}, MOSAIC)
        runner.folder.found |= {
            "size": found.size,
            "distortion_px": round(found.distortion, 2),
            "camera_angle": found.camera_angle and round(found.camera_angle, 3),
            "seams": len(found.gaps),
            "median_gap_px": round(found.gaps[len(found.gaps) // 2].pixels, 3),
            "worst_seams": [
                {"tiles": each.ends, "gap_px": round(each.pixels, 3), "point": each.point.tolist()}
                for each in found.gaps[:_WORST_SEAMS]
            ],
        }
        return records if len(files) > 1 else [replace(each, series=index) for index, each in enumerate(records)]
