"""A model as the settings and arrays of a model file. docs/formats.md lists them."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from congeal.collection.canvas import Canvas
from congeal.collection.dino import MODEL, Dino
from congeal.collection.encoder import new_encoder
from congeal.collection.features import GRADIENTS, Features
from congeal.collection.judges import Limits, TemplateJudge
from congeal.collection.model import Model
from congeal.collection.template import Lens, Template
from congeal.files.models import read_model, write_model
from congeal.geometry.transform import Transform
from congeal.nn.training import seeded

_TEMPLATES = ("coarse", "fine", "outline", "quick")


def save_model(model: Model, path: Path) -> None:
    settings: dict[str, Any] = {
        "transform": model.family,
        "median_side": model.median_side,
        "encoder_side": model.encoder.shape[0],
        "size": model.canvas.size,
        "canvas_from_base": model.canvas.from_base.matrix.tolist(),
    }
    tensors = {f"encoder.{name}": value for name, value in model.encoder.state_dict().items()}
    if (judge := model.judge) is not None:
        settings |= {"limits": asdict(judge.limits), "symmetry": judge.symmetry, "templates": {}}
        tensors["decoys"] = judge.decoys
        for name in _TEMPLATES:
            if (template := getattr(judge, name)) is not None:
                lens = template.lens
                settings["templates"][name] = {
                    "features": lens.features.name,
                    "side": lens.side,
                    "reach": lens.reach,
                }
                tensors[f"template.{name}"] = template.maps
        if isinstance(dino := judge.fine.lens.features, Dino):
            settings["backbone"] = {"name": MODEL, "sha256": dino.weights_sha256}
            tensors |= {"dinov2.mean": dino.mean, "dinov2.projection": dino.projection}
    arrays = {name: tensor.cpu().contiguous().numpy() for name, tensor in tensors.items()}
    if model.ignored is not None:
        settings["mask_width"] = model.ignored.shape[1]
        arrays["mask"] = np.packbits(model.ignored, axis=1)
    write_model(path, settings, arrays)


def load_model(path: Path, device: torch.device) -> Model:
    settings, arrays = read_model(path)
    ignored = None
    if "mask" in arrays:
        ignored = np.unpackbits(arrays.pop("mask"), axis=1, count=settings["mask_width"]).astype(bool)
    tensors = {name: torch.tensor(array, device=device) for name, array in arrays.items()}
    with seeded(torch.Generator()):
        encoder = new_encoder(settings["transform"], settings["encoder_side"]).to(device).eval().requires_grad_(False)
    encoder.load_state_dict(
        {name.removeprefix("encoder."): value for name, value in tensors.items() if name.startswith("encoder.")}
    )
    canvas = Canvas(tuple(settings["size"]), Transform(settings["canvas_from_base"]))
    judge = _judge(settings, tensors) if "templates" in settings else None
    return Model(settings["transform"], settings["median_side"], canvas, encoder, judge, ignored)


def _judge(settings: dict[str, Any], tensors: dict[str, Tensor]) -> TemplateJudge:
    features: dict[str, Features] = {GRADIENTS.name: GRADIENTS}
    if "backbone" in settings:
        features[Dino.name] = Dino(tensors["dinov2.mean"], tensors["dinov2.projection"], settings["backbone"]["sha256"])
    templates = {
        name: Template(Lens(features[lens["features"]], lens["side"], lens["reach"]), tensors[f"template.{name}"])
        for name, lens in settings["templates"].items()
    }
    return TemplateJudge(
        coarse=templates["coarse"],
        fine=templates["fine"],
        outline=templates.get("outline"),
        quick=templates["quick"],
        decoys=tensors["decoys"],
        limits=Limits(**settings["limits"]),
        symmetry=settings["symmetry"],
    )
