"""The two-stage fit: congeal a bounded sample, then teach an encoder its poses."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np
import torch

from congeal.collection.calibration import FeatureChoice, learn_templates
from congeal.collection.canvas import Canvas, pinned
from congeal.collection.encoder import SIDE, SMALL_SIDE, estimate, rate_lesson, template_lesson, train
from congeal.collection.judges import REASONS
from congeal.collection.matching import Family
from congeal.collection.model import THUMBNAIL_SIDE, Model, in_pixels, known_zooms
from congeal.collection.thumbnails import Thumbnail, Thumbnails, make_thumbnail
from congeal.errors import ImageError, InputError, require_choice
from congeal.files.picture import Picture
from congeal.geometry.warp import Mask, Size, check_size
from congeal.nn.training import choose_device
from congeal.progress import Progress

Method = Literal["template", "rate"]

FEWEST_IMAGES = 3
# A template gains little from more images than this. RATE's loss alone needs thousands.
_SAMPLE = {"template": 200, "rate": 8000}
_PINNING_SAMPLE = 512


@dataclass(frozen=True)
class FitSettings:
    """A user's choices. `congeal.fit` describes each."""

    transform: Family = "similarity"
    features: FeatureChoice = "auto"
    method: Method = "template"
    size: Size | None = None
    seed: int = 0
    device: str = "auto"

    def __post_init__(self) -> None:
        require_choice("transform", self.transform, get_args(Family))
        require_choice("features", self.features, get_args(FeatureChoice))
        require_choice("method", self.method, get_args(Method))
        if self.method == "rate" and self.features != "auto":
            raise InputError("the rate method has no template, so it takes no choice of features")
        if not 0 <= self.seed < 2**63:
            raise InputError(f"the seed must be from 0 to 2**63 - 1, not {self.seed}")
        if self.size is not None:
            check_size(self.size)
        choose_device(self.device)


@torch.no_grad()
def fit_model(
    count: int,
    load: Callable[[int], Picture],
    settings: FitSettings,
    reference: Picture | None,
    ignored: Mask | None,
    progress: Progress,
) -> Model:
    """Learn the common pose of `count` images. `load` may raise ImageError, which skips that image."""
    generator = torch.Generator().manual_seed(settings.seed)
    device, family = choose_device(settings.device), settings.transform
    sample = _draw_sample(count, load, settings, ignored, generator, progress)
    thumbnails = Thumbnails.of(sample, device)
    median_side = float(np.median([max(thumbnail.size) for thumbnail in sample]))
    if settings.method == "rate":
        judge, lesson = None, rate_lesson(len(sample), thumbnails.planes.shape[-1])
        encoder = train(thumbnails, thumbnails.upright(), family, lesson, generator, progress)
        sample, poses = sample[:_PINNING_SAMPLE], estimate(encoder, thumbnails[:_PINNING_SAMPLE])
    else:
        zooms = known_zooms(sample, family, median_side, device)
        judge, poses, accepted = learn_templates(thumbnails, settings.features, family, zooms, generator, progress)
        sample = [thumbnail for thumbnail, kept in zip(sample, accepted, strict=True) if kept]
        poses = poses[accepted]
        encoder = train(
            thumbnails[accepted], poses, family, template_lesson(poses, judge.symmetry), generator, progress
        )

    placed = [in_pixels(thumbnail, pose) for thumbnail, pose in zip(sample, poses.cpu(), strict=True)]
    canvas = pinned(placed, [thumbnail.size for thumbnail in sample], None if judge is None else judge.fine)
    model = Model(family, median_side, canvas, encoder, judge, ignored)
    if reference is not None:
        canvas = _reference_canvas(model, reference)
    return replace(model, canvas=canvas.resized(settings.size, family))


def _draw_sample(
    count: int,
    load: Callable[[int], Picture],
    settings: FitSettings,
    ignored: Mask | None,
    generator: torch.Generator,
    progress: Progress,
) -> list[Thumbnail]:
    """Thumbnails of usable images, drawn at random and kept in the collection's order."""
    wanted = min(count, _SAMPLE[settings.method])
    side = None if settings.method == "rate" else THUMBNAIL_SIDE
    colour = settings.method == "template" and settings.features != "gradients"
    progress.begin("Reading a sample", wanted)
    sample: dict[int, Thumbnail] = {}
    fault = ""
    for index in torch.randperm(count, generator=generator).tolist():
        if len(sample) == wanted:
            break
        try:
            picture = load(index)
            side = side or (SMALL_SIDE if max(picture.size) < 1.5 * SMALL_SIDE else SIDE)
            thumbnail = make_thumbnail(picture, side, colour=colour, ignored=ignored)
        except ImageError as error:
            fault = f" ({error})"
            continue
        if thumbnail.blank:
            fault = fault or " (others are blank)"
        else:
            sample[index] = thumbnail
            progress.advance()
    if len(sample) < FEWEST_IMAGES:
        raise InputError(
            f"a common pose needs at least {FEWEST_IMAGES} usable images, and there are {len(sample)}{fault}"
        )
    return [sample[index] for index in sorted(sample)]


def _reference_canvas(model: Model, reference: Picture) -> Canvas:
    """The canvas on which the reference stays where it is."""
    thumbnail = model.thumbnail(reference, fast=False)
    judged = model.judgement([thumbnail], fast=False)
    if thumbnail.blank or judged.codes[0]:
        fault = "is blank" if thumbnail.blank else REASONS[str(judged.codes[0])]
        raise InputError(f"the reference was rejected: {fault}; choose a typical image")
    return Canvas(reference.size, in_pixels(thumbnail, judged.poses[0].cpu()))
