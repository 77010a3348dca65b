"""`congeal align` and `congeal fit`."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch

from congeal.collection.fitting import FitSettings, fit_model
from congeal.collection.model import Model
from congeal.collection.storage import load_model, save_model
from congeal.collection.thumbnails import Thumbnail
from congeal.errors import ImageError, InputError
from congeal.files.journal import Entry, stamp_of
from congeal.files.listing import Source, list_images
from congeal.files.masks import as_mask
from congeal.files.models import is_model
from congeal.files.picture import Picture
from congeal.files.reading import as_picture, read_picture
from congeal.files.results import MODEL
from congeal.nn.training import choose_device
from congeal.progress import Progress
from congeal.report.collection import write_collection_report
from congeal.report.digest import Digest
from congeal.runs.folder import claim, fingerprint
from congeal.runs.output import OutputSettings, deliver, failure, record_of
from congeal.runs.workers import work_through

_BATCH = 32
_BATCH_BYTES = 64 * 2**20  # A worker holds about this much of decoded pixels, or one image.


@dataclass(frozen=True)
class Learning:
    """What a fit is told, beside its images."""

    settings: FitSettings
    reference: Path | None = None
    mask: Path | None = None

    def fit(self, sources: Sequence[Source], progress: Progress) -> Model:
        reference = None if self.reference is None else as_picture(self.reference)[0]
        ignored = None if self.mask is None else as_mask(self.mask)
        return fit_model(
            len(sources), lambda i: read_picture(sources[i].path), self.settings, reference, ignored, progress
        )


def fit_folder(folder: Path, file: Path, learning: Learning, progress: Progress, *, overwrite: bool) -> Model:
    """Learn a folder's pose and store it in `file`."""
    sources = list_images(folder)
    if file.is_dir():
        raise InputError(f"{file} is a folder; name the model file, such as {file / MODEL}")
    if file.exists() and not (overwrite and is_model(file)):
        remedy = "add --overwrite to replace it" if is_model(file) else "it is not a model, so choose another name"
        raise InputError(f"{file} exists; {remedy}")
    home = next(parent for parent in file.absolute().parents if parent.exists())
    if not home.is_dir() or not os.access(home, os.W_OK):
        raise InputError(f"cannot write to {home}; choose another place for the model")
    model = learning.fit(sources, progress)
    save_model(model, file)
    return model


def align_folder(
    folder: Path,
    out: Path,
    learning: Learning,
    model_file: Path | None,
    output: OutputSettings,
    progress: Progress,
    *,
    fast: bool,
    overwrite: bool,
) -> Digest:
    """Align a folder to the pose of `model_file`, or to its own, and write the output folder."""
    sources = list_images(folder, skip=out)
    device = choose_device(learning.settings.device)
    model = None if model_file is None else _given_model(model_file, learning, device)
    fit_settings = asdict(learning.settings)
    del fit_settings["device"]  # Where a run is carried on does not change what it is.
    settings = {
        "input": folder.resolve(),
        "model": fingerprint(model_file),
        **(fit_settings if model is None else {"transform": model.family, "size": learning.settings.size}),
        "reference": fingerprint(learning.reference),
        "mask": fingerprint(learning.mask),
        "fast": fast,
        **asdict(output),
    }
    inputs = folder, model_file, learning.reference, learning.mask
    with claim(out, "align", settings, inputs, overwrite=overwrite) as run:
        if model is None and not (run.resumes and (out / MODEL).exists()):
            model = learning.fit(sources, progress)
            run.begin(afresh=True)
            save_model(model, out / MODEL)
        else:
            model = model or load_model(out / MODEL, device)
            run.begin()
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # The workers fill the cores already.
        try:
            work_through(run, sources, _Job(model, out, output, fast), "Aligning", progress, batch=_BATCH)
        finally:
            torch.set_num_threads(threads)
        progress.begin("Writing the report", 1)
        run.finish([source.name for source in sources])
        return write_collection_report(out, folder, model.features)


def _given_model(path: Path, learning: Learning, device: torch.device) -> Model:
    model = load_model(path, device)
    ignored = model.ignored if learning.mask is None else as_mask(learning.mask)
    return replace(model, canvas=model.canvas.resized(learning.settings.size, model.family), ignored=ignored)


@dataclass(frozen=True)
class _Job:
    """Reads, judges and writes a batch of inputs."""

    model: Model
    out: Path
    output: OutputSettings
    fast: bool

    def __call__(self, sources: Sequence[Source]) -> list[Entry]:
        entries: list[Entry] = []
        held: list[tuple[Source, str, Picture, Thumbnail]] = []
        for source in sources:
            stamp = stamp_of(source.path)
            try:
                picture = read_picture(source.path)
                held.append((source, stamp, picture, self.model.thumbnail(picture, fast=self.fast)))
            except ImageError as error:
                entries.append(failure(source, stamp, error))
            if held and (source is sources[-1] or sum(item[2].pixels.nbytes for item in held) > _BATCH_BYTES):
                verdicts = self.model.verdicts([item[3] for item in held], fast=self.fast)
                for (item, item_stamp, image, _), verdict in zip(held, verdicts, strict=True):
                    record = record_of(item.name, verdict, image.size, self.model.canvas.size)
                    entries.append(deliver(item, item_stamp, image, record, self.out, self.output))
                held = []
        return entries
