"""`congeal fit`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from congeal.collection.fitting import Guides, fit_model
from congeal.collection.model import Model
from congeal.collection.settings import FitSettings
from congeal.collection.storage import save_model
from congeal.errors import InputError
from congeal.io.arrays import as_mask, as_picture, as_region
from congeal.io.atomic import beside
from congeal.io.listing import Source, list_images
from congeal.io.models import is_model
from congeal.io.reading import read_picture
from congeal.io.results.layout import MODEL
from congeal.parallel import limited_to
from congeal.progress import SILENT, Progress

if TYPE_CHECKING:
    from congeal.nn.distributed import ProcessGroup

__all__ = ["FitOptions", "FitSettings", "fit_folder"]


@dataclass(frozen=True)
class FitOptions:
    """The options of a fit."""

    settings: FitSettings
    reference: Path | None = None
    mask: Path | None = None
    datum: Path | None = None

    def fit(
        self,
        sources: Sequence[Source],
        progress: Progress,
        checkpoint: Path,
        processes: ProcessGroup | None = None,
        *,
        fast: bool = False,
    ) -> Model:
        """A stopped fit carries on from `checkpoint`. The caller removes that once the model is safe."""
        guides = Guides(
            None if self.reference is None else as_picture(self.reference),
            None if self.mask is None else as_mask(self.mask),
            None if self.datum is None else as_region(self.datum),
        )
        return fit_model(
            len(sources),
            lambda i: read_picture(sources[i].path),
            self.settings,
            guides,
            progress,
            checkpoint,
            processes,
            fast=fast,
        )


def fit_folder(
    folder: Path, file: Path, options: FitOptions, progress: Progress, *, workers: int | None, overwrite: bool
) -> Model | None:
    """Learn a folder's pose and store it in `file`. Under `torchrun`, only the first process gives the model."""
    sources = list_images(folder)
    if file.is_dir():
        raise InputError(f"{file} is a folder; name the model file, such as {file / MODEL}")
    if file.exists() and not (overwrite and is_model(file)):
        remedy = "add --overwrite to replace it" if is_model(file) else "it is not a model, so choose another name"
        raise InputError(f"{file} exists; {remedy}")
    home = next(parent for parent in file.absolute().parents if parent.exists())
    if not home.is_dir() or not os.access(home, os.W_OK):
        raise InputError(f"cannot write to {home}; choose another place for the model")
    checkpoint = beside(file, "fit")
    with limited_to(workers), _processes() as processes:
        first = processes is None or not processes.rank
        model = options.fit(sources, progress if first else SILENT, checkpoint, processes)
    if not first:
        return None
    save_model(model, file)
    checkpoint.unlink(missing_ok=True)
    return model


def _processes() -> AbstractContextManager[ProcessGroup | None]:
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return nullcontext()
    from congeal.nn.distributed import launched_processes

    return launched_processes()
