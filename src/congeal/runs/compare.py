"""`congeal compare`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from congeal.errors import ImageError
from congeal.geometry.arrays import Mask
from congeal.inspection.compare import CompareSettings, compare_pair
from congeal.inspection.tracking import track_regions
from congeal.io.arrays import as_mask, as_picture
from congeal.io.listing import Source
from congeal.io.reading import open_image, read_picture
from congeal.io.results.images import ImageWriter
from congeal.io.results.journal import stamp_of
from congeal.io.results.layout import CHANGES, REGIONS, write_regions
from congeal.io.visits import Visits, pair_up
from congeal.parallel import MemoryBudget
from congeal.report.changes import write_changes_report
from congeal.report.summary import Summary
from congeal.runs.folder import RunFolder
from congeal.runs.output import OutputSettings, deliver, record_of
from congeal.runs.runner import Job, Outputs, RunOptions, start_run
from congeal.runs.settings import stored
from congeal.text import named

if TYPE_CHECKING:
    from congeal.collection.storage import PortableModel

__all__ = ["CompareCommand", "CompareSettings"]

_PIXELS_AT_ONCE = MemoryBudget(30_000_000)  # Comparing takes about 90 bytes a pixel.


@dataclass(frozen=True)
class CompareCommand:
    """A run's settings."""

    settings: CompareSettings
    unit: str | None
    mask: Path | None
    model: Path | None
    output: OutputSettings

    def run(self, before: Path, afters: Sequence[Path], options: RunOptions) -> tuple[Summary, list[str]]:
        """Compare every visit with `before`, and write the output folder. Also names the files that a visit lacks."""
        out, visits = options.out, pair_up(before, afters, options.out)
        if before.is_file():
            as_picture(before)  # One clear error, and not the same one in every record.
        ignored = None if self.mask is None else as_mask(self.mask)
        job = _Job(self.settings, visits.partners, ignored, self._model(), ImageWriter(out.absolute(), self.output))
        settings = {"before": before.resolve(), "input": visits.sources[0].root.resolve(), **stored(self)}
        inputs = [before, *afters, self.mask, self.model, *{each.path for each in visits.partners.values()}]
        with start_run(options, "compare", settings, inputs, visits.sources, extensible=True) as runner:
            runner.folder.reserve(REGIONS)
            runner.folder.found = {"missing": visits.missing}
            runner.folder.begin()
            runner.process(job, visits.sources)
            self._follow(runner.folder, visits)
            runner.finish(visits.sources, keep_absent=False)
            write_regions(out, self.unit)
            summary = write_changes_report(
                out, before, visits.sources[0].root, named(afters), visits.missing, self.unit
            )
        return summary, visits.missing

    def _model(self) -> PortableModel | None:
        if self.model is None:
            return None
        from congeal.collection.storage import PortableModel, load_model

        return PortableModel(load_model(self.model, "auto"))

    def _follow(self, run: RunFolder, visits: Visits) -> None:
        """Number the visits and the regions afresh, since a visit may have been added anywhere."""
        scenes = defaultdict(list)
        for name, partner in visits.partners.items():
            scenes[partner.name].append(name)
        for scene, names in scenes.items():
            entries = [entry for name in names if (entry := run.entry(name))]
            tracked = track_regions([entry.records[0].regions for entry in entries], self.settings.pixel_size)
            for entry, regions in zip(entries, tracked, strict=True):
                record = replace(entry.records[0], before=scene, visit=visits.numbers[entry.name], regions=regions)
                if record != entry.records[0]:
                    run.add(replace(entry, records=[record]))


@dataclass(frozen=True)
class _Job(Job):
    """Compares later files with their partners, and writes them with their change masks."""

    settings: CompareSettings
    partners: dict[str, Source]
    ignored: Mask | None
    model: PortableModel | None
    writer: ImageWriter

    task = "Comparing"

    def stamp(self, source: Source) -> str:
        return stamp_of(*(each.path for each in (source, self.partners.get(source.name)) if each))

    def process(self, source: Source) -> Outputs:
        if source.name not in self.partners:
            raise ImageError("BEFORE has no file of this name, so it was not compared", "unmatched")
        try:
            before = read_picture(self.partners[source.name].path)
        except ImageError as error:
            raise ImageError(f"its BEFORE cannot be used: {error}", error.code) from error
        with _PIXELS_AT_ONCE.taken(before.size[0] * before.size[1]):
            image, model = open_image(source.path), None if self.model is None else self.model.model
            verdict, changes = compare_pair(before, image.flattened(), self.ignored, model, self.settings)
        record = record_of(source.name, verdict, image.header.size, before.size)
        if changes is None:
            return Outputs([record], {})
        record = replace(record, regions=tuple(changes.regions), compared=round(float(changes.compared.mean()), 4))
        mask = self.writer.write_mask(f"{CHANGES}/{source.name}.png", changes.changed)
        records, files = deliver(self.writer, source, image, record, before.metadata.placement)
        return Outputs(records, files | mask)
