"""`congeal find`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from congeal.collection.finding import prepared_part
from congeal.geometry.place import check_pixel_size
from congeal.hints import Hints
from congeal.io.arrays import as_mask
from congeal.io.listing import Source, list_inputs, without_found
from congeal.io.reading import open_image
from congeal.io.results.images import ImageWriter, OutputSettings
from congeal.registration.find.fitting import PartFamily
from congeal.registration.find.part import PreparedPart, check_count
from congeal.report.copies import FindRun, write_copies_report
from congeal.report.summary import Summary
from congeal.runs.output import deliver_copies, of_scene, record_of
from congeal.runs.runner import Job, Outputs, RunOptions, start_run
from congeal.runs.settings import fingerprint, stored
from congeal.text import named


@dataclass(frozen=True)
class FindCommand:
    """A run's settings."""

    transform: PartFamily
    mask: Path | None
    hints: Hints
    output: OutputSettings
    transforms_only: bool = False
    expect: int | None = None
    pixel_size: float | None = None
    unit: str | None = None

    def __post_init__(self) -> None:
        check_count(self.expect)
        check_pixel_size(self.pixel_size)

    def run(self, part_file: Path, scenes: Sequence[Path], options: RunOptions) -> Summary:
        """Find the part in every scene, and write the output folder."""
        ignored = None if self.mask is None else as_mask(self.mask)
        part, shown = prepared_part(part_file, ignored, self.transform, self.hints)
        sources = without_found(list_inputs(scenes, options.out), part_file, scenes)
        settings = {"part": fingerprint(part_file), "input": sources[0].root.resolve(), **stored(self)}
        writer = None if self.transforms_only else ImageWriter(options.out.absolute(), self.output)
        with start_run(options, "find", settings, (*scenes, part_file, self.mask), sources) as runner:
            outlines = [part.outline(group) for group in dict.fromkeys(group for _, group in part.frames)]
            runner.folder.found = {"size": part.size, "outlines": [each.round(2).tolist() for each in outlines]}
            runner.folder.begin()
            runner.process(_Job(part, writer, self.expect, self.pixel_size), sources)
            runner.finish(sources)
            run = FindRun(part_file.name, named(scenes), shown, outlines, writer is not None, self.expect, self.unit)
            return write_copies_report(options.out, sources[0].root, run)


@dataclass(frozen=True)
class _Job(Job):
    part: PreparedPart
    writer: ImageWriter | None
    expect: int | None
    pixel_size: float | None

    task = "Finding"

    def process(self, source: Source) -> Outputs:
        scene = (image := open_image(source.path)).flattened()
        verdicts, misses = self.part.find(scene)
        records = [record_of(source.name, verdict, scene.size, self.part.size) for verdict in verdicts]
        count = sum(record.ok for record in records)
        passed = None if self.expect is None else count == self.expect
        records = of_scene(records, count, misses, self.pixel_size, passed=passed)
        return (
            Outputs(records, {})
            if self.writer is None or not count
            else deliver_copies(self.writer, source, image, records)
        )
