"""`congeal inspect`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from congeal.api.inspector import load_inspection_model, save_inspection_model
from congeal.image.picture import Picture
from congeal.image.views import InMemory
from congeal.inspection.defects.learning import TrainingSet, learn
from congeal.inspection.defects.model import InspectionModel
from congeal.inspection.defects.settings import JudgingSettings, LearningSettings
from congeal.inspection.defects.storage import PortableInspection
from congeal.io.arrays import as_mask
from congeal.io.formats.table import PNG
from congeal.io.listing import Source, list_images, list_inputs
from congeal.io.reading import open_image, read_picture
from congeal.io.results.images import ImageWriter, OutputSettings
from congeal.io.results.layout import MAPS, REGIONS, write_regions
from congeal.parallel import one_torch_thread
from congeal.report.defects import write_defects_report
from congeal.report.summary import Summary
from congeal.runs.output import deliver, record_of
from congeal.runs.runner import Job, Outputs, Runner, RunOptions, start_run
from congeal.runs.settings import fingerprint, fingerprint_of_all, stored

__all__ = ["InspectCommand", "JudgingSettings", "LearningSettings"]


@dataclass(frozen=True)
class InspectCommand:
    """A run's settings. Without a folder of `good` parts or a `model_file`, it learns from its inputs."""

    learning: LearningSettings
    judging: JudgingSettings
    unit: str | None
    output: OutputSettings
    good: Path | None = None
    model_file: Path | None = None
    mask: Path | None = None

    def run(self, path: Path, options: RunOptions) -> tuple[Summary, str]:
        """Judge a file or a folder, and write the output folder. Also gives the threshold's false-alarm promise."""
        out, sources = options.out, list_inputs([path], skip=options.out)
        examples = sources if self.good is None else list_images(self.good, skip=out)
        given = None if self.model_file is None else load_inspection_model(self.model_file, self.learning.device)
        inputs = path, self.good, self.model_file, self.mask, *(each.path for each in examples if self.good)
        with start_run(options, "inspect", self._stored(path, examples), inputs, sources) as runner:
            runner.folder.reserve(REGIONS)
            model = self._begin(runner, given, examples)
            promise = model.limit(self.judging.false_alarms).promise()
            runner.folder.found = {"promise": promise, "left_out": model.left_out, "features": model.features.name}
            runner.process(
                _Job(PortableInspection(model), self.judging, ImageWriter(out.absolute(), self.output)), sources
            )
            runner.finish(sources)
            write_regions(out, self.unit)
            name = path.resolve().name
            return write_defects_report(
                out, sources[0].root, name, model, self.judging.false_alarms, self.unit
            ), promise

    def _stored(self, path: Path, examples: Sequence[Source]) -> dict[str, object]:
        learning = asdict(self.learning)
        del learning["device"]  # A run may be resumed on another device.
        return {
            "input": path.resolve(),
            "model": fingerprint(self.model_file),
            "good": self.good and fingerprint_of_all(examples),
            **(learning if self.model_file is None else {}),
            "mask": fingerprint(self.mask),
            **stored(self.judging),
            "unit": self.unit,
            **stored(self.output),
        }

    def _begin(self, runner: Runner, given: InspectionModel | None, examples: Sequence[Source]) -> InspectionModel:
        if given is not None:
            runner.folder.begin()
            return given

        def learned() -> InspectionModel:
            names, ignored = [each.name for each in examples], None if self.mask is None else as_mask(self.mask)
            training = TrainingSet(names, lambda index: read_picture(examples[index].path), self.good is not None)
            return learn(training, self.learning, ignored, self.judging.false_alarms, runner.progress)

        load = partial(load_inspection_model, device=self.learning.device)
        return runner.begin_with_model(learned, save_inspection_model, load, of_inputs=self.good is None)


@dataclass(frozen=True)
class _Job(Job):
    model: PortableInspection
    settings: JudgingSettings
    writer: ImageWriter

    task = "Inspecting"

    def process(self, source: Source) -> Outputs:
        one_torch_thread()
        model, picture = self.model.model, (image := open_image(source.path)).flattened()
        verdict, finding = model.judge(picture, self.settings)
        record = record_of(source.name, verdict, picture.size, model.viewer.canvas(picture.size))
        if finding is None:
            return Outputs([record], {})
        outcome = "pass" if finding.passed else "fail"
        record = replace(
            record, anomaly=finding.anomaly, verdict=outcome, regions=finding.regions, nearest=finding.nearest
        )
        percent = Picture((100 * finding.heat()).clip(0, 255).round().astype(np.uint8)[..., None])
        heat_map = self.writer.write_images(f"{MAPS}/{source.name}.png", [InMemory.of(percent)], PNG).files
        records, files = deliver(self.writer, source, image, record)
        return Outputs(records, files | heat_map)
