"""A model as the settings and arrays of a model file. docs/formats.md lists them."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from congeal.collection.canvas import Canvas
from congeal.collection.estimator import Packed, PoseEstimator, Settings, prefixed, under
from congeal.collection.exact import ExactTemplate
from congeal.collection.features.background import Background
from congeal.collection.features.limits import PoseFamily
from congeal.collection.features.marks import CameraMarks
from congeal.collection.features.thumbnails import ENCODER_SIDE
from congeal.collection.mean import MeanImage
from congeal.collection.model import CommonPose, Model
from congeal.errors import InputError
from congeal.geometry.transform import Transform
from congeal.io.models import Arrays, as_damage, read_model, write_model

# By their tags, which are also their packages' names. Most of them import PyTorch, so each is imported when needed.
_ESTIMATORS = {
    "template": "TemplateEstimator",
    "parts": "PartsEstimator",
    "rate": "RateEstimator",
    "encoder": "EncoderEstimator",
    "upright": "UprightEstimator",
}
_ATLASES = {"pixels": "PixelAtlas", "tokens": "TokenAtlas"}


@dataclass(frozen=True)
class PortableModel:
    """A model that can be sent to another machine, where it is put on the device of the same name."""

    model: Model

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (*pack_model(self.model), self.model.device)


def save_model(model: Model, path: Path) -> None:
    write_model(path, *pack_model(model))


def load_model(path: Path, device: str) -> Model:
    """The pose in a model file, which may be an inspector's."""
    settings, arrays = read_model(path)
    with as_damage(path):
        if "inspector" in settings:
            if "pose" not in settings["inspector"]:
                raise InputError(f"{path} is an inspector's model of parts with no common pose; use it with inspect")
            settings, arrays = settings["inspector"]["pose"], under(arrays, "pose.")
        elif "groups" not in settings:
            settings, arrays = _from_format_1(settings, arrays)
        return unpack_model(settings, arrays, device)


def pack_estimator(estimator: PoseEstimator) -> Packed:
    settings, arrays = estimator.pack()
    return Packed(settings | {"estimator": estimator.tag}, arrays)


def unpack_estimator(packed: Packed, family: PoseFamily, device: str) -> PoseEstimator:
    tag = packed.settings.get("estimator") or _tag_in_older_file(packed)
    if tag not in _ESTIMATORS:
        raise InputError(f"this model uses a method that this congeal lacks ({tag}); upgrade congeal")
    return getattr(import_module(f"congeal.collection.{tag}.estimator"), _ESTIMATORS[tag]).unpack(
        packed, family, device
    )


def pack_model(model: Model) -> tuple[Settings, Arrays]:
    settings: Settings = {"transform": model.family, "median_side": model.median_side, "flips": model.flips}
    arrays = {} if model.embeddings is None else {"gists": model.embeddings}
    for number, group in enumerate(model.groups):
        own = _pack_group(group)
        settings.setdefault("groups", []).append(own.settings)
        arrays |= prefixed(own.arrays, f"{number}.")
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    if model.ignored is not None:
        settings["mask_width"] = model.ignored.shape[1]
        arrays["mask"] = np.packbits(model.ignored, axis=1)
    if model.background is not None:
        settings["camera"] = {"size": model.background.size, "crop": model.background.crop}
        arrays["background"] = model.background.median
    if model.marks is not None:
        settings["marks"] = {"size": model.marks.size}
        arrays["marks"] = model.marks.mask
    if model.hints.max_angle is not None:
        settings["max_angle"] = model.hints.max_angle
    return settings, arrays


def unpack_model(settings: Settings, arrays: Arrays, device: str) -> Model:
    ignored = background = marks = None
    if "mask" in arrays:
        ignored = np.unpackbits(arrays.pop("mask"), axis=1, count=settings["mask_width"]).astype(bool)
    if camera := settings.get("camera"):
        background = Background(arrays.pop("background"), tuple(camera["size"]), camera["crop"])
    if "marks" in arrays:
        marks = CameraMarks(arrays.pop("marks"), tuple(settings["marks"]["size"]))
    family = settings["transform"]
    groups = tuple(
        _unpack_group(Packed(own, under(arrays, f"{number}.")), family, device)
        for number, own in enumerate(settings["groups"])
    )
    return Model(
        family,
        settings["median_side"],
        groups,
        device,
        ignored,
        settings["flips"],
        background,
        arrays.get("gists"),
        marks,
    ).limited(settings.get("max_angle"))


def _pack_group(group: CommonPose) -> Packed:
    settings, arrays = pack_estimator(group.estimator)
    settings |= {"size": group.canvas.size, "canvas_from_base": group.canvas.from_base.matrix.tolist()}
    datum = group.exact.mean if group.exact is not None and group.exact.datum else None
    for name, mean in ("mean", group.mean), ("datum", datum):
        if mean is not None:
            settings[name], own = mean.pack()
            arrays |= prefixed(own, f"{name}.")
    if group.atlas is not None:
        atlas = group.atlas.pack()
        settings["atlas"] = atlas.settings | {"kind": group.atlas.tag}
        arrays |= prefixed(atlas.arrays, "atlas.")
    return Packed(settings | ({} if group.exact is None else {"exact": True}), arrays)


def _unpack_group(packed: Packed, family: PoseFamily, device: str) -> CommonPose:
    settings, arrays = packed
    mean, datum = (
        MeanImage.unpack(Packed(settings[name], under(arrays, f"{name}."))) if name in settings else None
        for name in ("mean", "datum")
    )
    measured_on = (datum or mean) if settings.get("exact") else None
    canvas = Canvas(tuple(settings["size"]), Transform(settings["canvas_from_base"]))
    exact = None if measured_on is None else ExactTemplate(measured_on, datum is not None)
    atlas = None
    if own := settings.get("atlas"):
        name = _ATLASES[own["kind"]]
        kind = getattr(import_module(f"congeal.collection.atlas.{own['kind']}"), name)
        atlas = kind.unpack(Packed(own, under(arrays, "atlas.")), device)
    return CommonPose(unpack_estimator(packed, family, device), canvas, mean, exact, atlas)


def _received(settings: Settings, arrays: Arrays, device: str) -> PortableModel:
    return PortableModel(unpack_model(settings, arrays, device))


def _tag_in_older_file(packed: Packed) -> str:
    if "subject" in packed.arrays:
        return "parts"
    return "template" if "templates" in packed.settings else "encoder"


def _from_format_1(settings: Settings, arrays: Arrays) -> tuple[Settings, Arrays]:
    """Format 1 holds one group, whose settings and arrays are at the top level."""
    moved = {name if name == "mask" else f"0.{name}": array for name, array in arrays.items()}
    return settings | {"flips": False, "groups": [{"encoder_side": ENCODER_SIDE} | settings]}, moved
