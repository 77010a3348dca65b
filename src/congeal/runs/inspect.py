"""`congeal inspect`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from congeal.api.inspector import load_inspection_model, save_inspection_model
from congeal.collection.finding import part_views
from congeal.errors import InputError
from congeal.geometry.arrays import Mask
from congeal.image.filters import Plane
from congeal.image.picture import Picture
from congeal.image.views import InMemory
from congeal.inspection.defects.learning import TrainingSet, learn
from congeal.inspection.defects.model import Finding, InspectionModel
from congeal.inspection.defects.scenes import judge_scene, learn_from_scenes
from congeal.inspection.defects.settings import JudgingSettings, LearningSettings
from congeal.inspection.defects.storage import PortableInspection
from congeal.io.arrays import as_mask
from congeal.io.formats.table import PNG
from congeal.io.listing import Source, list_images, list_inputs
from congeal.io.reading import open_image, read_picture
from congeal.io.results.images import ImageWriter, OutputSettings
from congeal.io.results.journal import Checksum
from congeal.io.results.layout import MAPS, REGIONS, write_regions
from congeal.io.results.records import Record
from congeal.parallel import one_torch_thread
from congeal.registration.find.part import PartViews, check_count
from congeal.report.defects import write_defects_report
from congeal.report.summary import Summary
from congeal.runs.output import deliver, deliver_copies, of_scene, record_of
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
    part: Path | None = None  # If each input shows several copies of this.
    expect: int | None = None

    def __post_init__(self) -> None:
        check_count(self.expect)

    def run(self, path: Path, options: RunOptions) -> tuple[Summary, str]:
        """Judge a file or a folder, and write the output folder. Also gives the threshold's false-alarm promise."""
        out, sources = options.out, list_inputs([path], skip=options.out)
        examples = sources if self.good is None else list_images(self.good, skip=out)
        given = None if self.model_file is None else load_inspection_model(self.model_file, self.learning.device)
        inputs = path, self.good, self.model_file, self.mask, self.part, *(each.path for each in examples if self.good)
        ignored = None if self.mask is None else as_mask(self.mask)
        part = None if self.part is None else part_views(self.part, ignored)
        if self.expect is not None and part is None and (given is None or given.layout is None):
            raise InputError("--expect counts the copies of a part; learn a model with --part")
        with start_run(options, "inspect", self._stored(path, examples), inputs, sources) as runner:
            runner.folder.reserve(REGIONS)
            model = self._begin(runner, given, examples, part, ignored)
            promise = model.limit(self.judging.false_alarms).promise()
            runner.folder.found = {"promise": promise, "left_out": model.left_out, "features": model.features.name}
            job = _Job(PortableInspection(model), self.judging, ImageWriter(out.absolute(), self.output))
            runner.process(job if model.layout is None else _SceneJob(job, self.expect), sources)
            runner.finish(sources)
            write_regions(out, self.unit)
            name = path.resolve().name
            return write_defects_report(
                out, sources[0].root, name, model, self.judging.false_alarms, self.unit, self.expect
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
            "part": fingerprint(self.part),
            "expect": self.expect,
            **stored(self.output),
        }

    def _begin(
        self,
        runner: Runner,
        given: InspectionModel | None,
        examples: Sequence[Source],
        part: PartViews | None,
        ignored: Mask | None,
    ) -> InspectionModel:
        if given is not None:
            runner.folder.begin()
            return given

        def learned() -> InspectionModel:
            names = [each.name for each in examples]
            training = TrainingSet(names, lambda index: read_picture(examples[index].path), self.good is not None)
            if part is not None:
                return learn_from_scenes(
                    part, training, ignored, self.learning, self.judging.false_alarms, runner.progress
                )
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
        records, files = deliver(self.writer, source, image, _with_finding(record, finding))
        return Outputs(records, files | self.write_heat(source, finding.heat()))

    def write_heat(self, source: Source, heat: Plane) -> dict[str, Checksum]:
        percent = Picture((100 * heat).clip(0, 255).round().astype(np.uint8)[..., None])
        return self.writer.write_images(f"{MAPS}/{source.name}.png", [InMemory.of(percent)], PNG).files


@dataclass(frozen=True)
class _SceneJob(Job):
    each: _Job
    expect: int | None

    task = "Inspecting"

    def process(self, source: Source) -> Outputs:
        one_torch_thread()
        model, settings = self.each.model.model, self.each.settings
        assert model.layout is not None
        scene = judge_scene(model, picture := (image := open_image(source.path)).flattened(), settings, self.expect)
        records = [
            _with_finding(record_of(source.name, verdict, picture.size, model.layout.size), finding)
            for verdict, finding in scene.copies
        ]
        records = of_scene(records, scene.found, scene.near_misses, settings.pixel_size, passed=scene.passed)
        judged, files = deliver_copies(self.each.writer, source, image, [record for record in records if record.ok])
        records = sorted([*judged, *(each for each in records if not each.ok)], key=lambda each: each.instance or 0)
        return Outputs(records, files | self.each.write_heat(source, scene.heat))


def _with_finding(record: Record, finding: Finding | None) -> Record:
    if finding is None:
        return record
    outcome = "pass" if finding.passed else "fail"
    return replace(record, anomaly=finding.anomaly, verdict=outcome, regions=finding.regions, nearest=finding.nearest)
