"""`congeal align`."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from congeal.collection.features.thumbnails import Thumbnail
from congeal.collection.model import Model
from congeal.collection.storage import PortableModel, load_model, save_model
from congeal.errors import ImageError, InputError
from congeal.image.lazy import Image
from congeal.image.picture import Picture
from congeal.io.arrays import as_mask
from congeal.io.formats.table import Reading
from congeal.io.listing import Source, list_images
from congeal.io.reading import open_image
from congeal.io.results.images import ImageWriter, OutputSettings
from congeal.io.results.records import Record
from congeal.parallel import one_torch_thread
from congeal.report.collection import write_collection_report
from congeal.report.summary import Summary
from congeal.runs.fit import FitOptions
from congeal.runs.folder import CHECKPOINT
from congeal.runs.output import deliver, record_of
from congeal.runs.runner import Job, Outputs, Runner, RunOptions, start_run
from congeal.runs.settings import fingerprint, stored

_QUICK_BATCH, _CAREFUL_BATCH = 64, 16
_BATCH_BYTES = 64 * 2**20  # A worker holds about this much of decoded pixels, or one image.
_MANY = 600  # From this many quick images on, processes are faster than threads, which wait for the GIL.
_OVERSAMPLING = 2  # A JPEG that is decoded small keeps this many pixels to each of a thumbnail's.


@dataclass(frozen=True)
class AlignCommand:
    """A run's settings. The pose is that of `model_file`, or else it is fitted to the folder."""

    fit: FitOptions
    output: OutputSettings
    model_file: Path | None = None
    fast: bool = False
    transforms_only: bool = False
    min_score: float | None = None
    max_error: float | None = None

    def run(self, folder: Path, options: RunOptions) -> Summary:
        """Align the folder and write the output folder."""
        if self.fast and self.fit.datum is not None:
            raise InputError("a datum is measured at full resolution, so it cannot be used with --fast")
        sources, given = list_images(folder, skip=options.out), self._given_model()
        inputs = folder, self.model_file, self.fit.reference, self.fit.mask, self.fit.datum
        with start_run(options, "align", self._stored(folder, given), inputs, sources) as runner:
            model = PortableModel(self._begin(runner, given, sources))
            job = _Job(self, model, ImageWriter(options.out.absolute(), self.output))
            many = job.model().is_quick and len(sources) >= _MANY and not _uses_gpu()
            with runner.using_processes(__name__, worthwhile=many):
                runner.process(job, sources)
            runner.finish(sources)
            return write_collection_report(options.out, folder, model.model.features, written=not self.transforms_only)

    def _given_model(self) -> Model | None:
        if self.model_file is None:
            return None
        settings = self.fit.settings
        model = load_model(self.model_file, settings.device)
        ignored = model.ignored if self.fit.mask is None else as_mask(self.fit.mask)
        if self.fast:
            model = model.faster()
        return replace(model.resized(settings.size).limited(settings.max_angle), ignored=ignored)

    def _stored(self, folder: Path, given: Model | None) -> dict[str, object]:
        fit_settings = asdict(self.fit.settings) | {"transform": self.fit.settings.choice}
        del fit_settings["deforms"], fit_settings["device"]  # A run may be resumed on another device.
        return {
            "input": folder.resolve(),
            "model": fingerprint(self.model_file),
            **(fit_settings if given is None else {"transform": given.transform, "size": fit_settings["size"]}),
            "reference": fingerprint(self.fit.reference),
            "mask": fingerprint(self.fit.mask),
            "datum": fingerprint(self.fit.datum),
            "max_angle": self.fit.settings.max_angle,
            "min_score": self.min_score,
            "max_error": self.max_error,
            "fast": self.fast,
            "transforms_only": self.transforms_only,
            **stored(self.output),
        }

    def _begin(self, runner: Runner, given: Model | None, sources: Sequence[Source]) -> Model:
        if given is not None:
            runner.folder.begin()
            return given
        learn = partial(self.fit.fit, sources, runner.progress, runner.folder.path / CHECKPOINT, fast=self.fast)
        return runner.begin_with_model(learn, save_model, partial(load_model, device=self.fit.settings.device))


def _uses_gpu() -> bool:
    return bool((torch := sys.modules.get("torch")) and torch.cuda.is_initialized())


class _Input(NamedTuple):
    image: Image
    picture: Picture
    thumbnail: Thumbnail


class _Job(Job):
    """Reads inputs, estimates their poses in batches, and writes them."""

    task = "Aligning"

    def __init__(self, command: AlignCommand, model: PortableModel, writer: ImageWriter) -> None:
        self._command, self._model, self._writer = command, model, writer
        self.batch = _QUICK_BATCH if self.model().is_quick else _CAREFUL_BATCH

    def model(self) -> Model:
        model = self._model.model.limited(min_score=self._command.min_score, max_error=self._command.max_error)
        return model.faster() if self._command.fast else model

    def process_batch(self, sources: Sequence[Source]) -> Iterator[Outputs]:
        one_torch_thread()
        model, held = self.model(), {}
        side = model.input_side if self._command.transforms_only else None
        how = Reading(enough=side and _OVERSAMPLING * side)
        for source in sources:
            try:
                picture = (image := open_image(source.path, how)).flattened()
                held[source] = _Input(image, picture, model.thumbnail(picture))
            except ImageError as error:
                yield from self._finished(model, held)
                yield Outputs([Record.failed(source.name, error)], {})
                held = {}
            if sum(each.picture.pixels.nbytes * each.image.header.counts.time for each in held.values()) > _BATCH_BYTES:
                yield from self._finished(model, held)
                held = {}
        yield from self._finished(model, held)

    def _finished(self, model: Model, held: dict[Source, _Input]) -> Iterator[Outputs]:
        pictures, thumbnails = [each.picture for each in held.values()], [each.thumbnail for each in held.values()]
        verdicts = model.verdicts(pictures, thumbnails) if held else []
        for (source, (image, picture, _)), verdict in zip(held.items(), verdicts, strict=True):
            record = record_of(source.name, verdict, picture.metadata.full_size or picture.size, model.size)
            wanted = not self._command.transforms_only
            yield deliver(self._writer, source, image, record) if wanted else Outputs([record], {})
