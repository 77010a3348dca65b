"""`congeal find`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from congeal.collection.finding import prepared_part
from congeal.hints import Hints
from congeal.io.arrays import as_mask
from congeal.io.listing import Source, list_inputs, without_found
from congeal.io.reading import open_image
from congeal.io.results.images import ImageWriter, OutputSettings
from congeal.registration.find.fitting import PartFamily
from congeal.registration.find.part import PreparedPart
from congeal.report.copies import write_copies_report
from congeal.report.summary import Summary
from congeal.runs.output import deliver_copies, record_of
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
            runner.process(_Job(part, writer), sources)
            runner.finish(sources)
            return write_copies_report(
                options.out, sources[0].root, part_file.name, named(scenes), shown, outlines, written=writer is not None
            )


@dataclass(frozen=True)
class _Job(Job):
    part: PreparedPart
    writer: ImageWriter | None

    task = "Finding"

    def process(self, source: Source) -> Outputs:
        scene = (image := open_image(source.path)).flattened()
        records = [record_of(source.name, verdict, scene.size, self.part.size) for verdict in self.part.find(scene)]
        copies = [replace(record, instance=instance) for instance, record in enumerate(records) if record.ok]
        if copies and self.writer is not None:
            return deliver_copies(self.writer, source, image, copies)
        return Outputs(copies or records, {})
