"""The part that `find` looks for, from a picture or from a model."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from congeal.errors import InputError
from congeal.geometry.arrays import Mask
from congeal.geometry.transform import mirror
from congeal.hints import Hints
from congeal.image.filters import filled
from congeal.image.picture import Picture
from congeal.io.arrays import as_picture
from congeal.io.formats.table import format_named, unread_reason
from congeal.registration.find.fitting import PartFamily
from congeal.registration.find.part import PartView, PartViews, PreparedPart, views_of

if TYPE_CHECKING:
    from congeal.collection.model import Model


def prepared_part(
    source: Path | Picture | Model, ignored: Mask | None, family: PartFamily, hints: Hints
) -> tuple[PreparedPart, Picture]:
    """The part, and a picture of it."""
    source = _read(source) if isinstance(source, Path) else source
    views, size = part_views(source, ignored)
    if not isinstance(source, Picture):
        source = Picture(views[0].grey[..., None]).warped(views[0].to_frame, size, "linear", "edge")[0]
    return PreparedPart.of(views, size, family, hints), source


def part_views(source: Path | Picture | Model, ignored: Mask | None) -> PartViews:
    """The pictures by which a part is found. A file that has no image's suffix is a model."""
    source = _read(source) if isinstance(source, Path) else source
    if isinstance(source, Picture):
        return PartViews(views_of(source, ignored), source.size)
    if ignored is not None:
        raise InputError("a mask is for a picture of the part, and a model has its own; leave it out")
    return PartViews(_views_of_model(source), source.size)


def _read(path: Path) -> Picture | Model:
    if path.is_dir():
        raise InputError(f"the part must be one picture or a model file, and {path} is a folder")
    if format_named(path.name) or unread_reason(path.name):
        return as_picture(path)
    from congeal.collection.storage import load_model

    return load_model(path, "cpu")


def _views_of_model(model: Model) -> list[PartView]:
    """Each group's mean image, and with flips its mirror image. Their frame is the model's canvas."""
    views = []
    for number, group in enumerate(model.groups):
        if (mean := group.mean) is None:
            raise InputError(
                "this model holds no picture of its subject, since it is of a fixed camera, of the rate method or "
                "from an earlier release; fit it again, or give one aligned image as the part"
            )
        grey, wanted = filled(mean.levels.astype(np.float32), mean.shown.astype(np.float32)), mean.region & mean.shown
        to_frame, own = group.canvas.from_base @ mean.from_base.inverse(), number if len(model.groups) > 1 else None
        views.append(PartView(grey, wanted, to_frame, own))
        if model.flips:
            to_frame @= mirror((grey.shape[1], grey.shape[0]))
            views.append(PartView(grey[:, ::-1].copy(), wanted[:, ::-1].copy(), to_frame, own))
    return views
