"""A fit: find the common pose of a bounded sample, and train an encoder to predict it where that saves time."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from congeal._version import __version__
from congeal.collection.canvas import Canvas, pinned
from congeal.collection.estimator import REASONS, Packed, PoseEstimator
from congeal.collection.features.base import DINOV2
from congeal.collection.features.thumbnails import Thumbnail
from congeal.collection.finishing import with_datum, with_means
from congeal.collection.model import CommonPose, Model
from congeal.collection.sample import Sample
from congeal.collection.selection import Group, MethodSelection, facing
from congeal.collection.settings import FitSettings
from congeal.collection.shaping import with_atlases
from congeal.collection.storage import pack_estimator, unpack_estimator
from congeal.collection.template.estimator import TemplateEstimator
from congeal.errors import InputError
from congeal.geometry.arrays import Mask, Matrix
from congeal.geometry.transform import mirror
from congeal.geometry.units import Array, distance, pixels_from_units
from congeal.image.picture import Picture
from congeal.progress import Progress, log

if TYPE_CHECKING:
    from congeal.collection.encoder.checkpoint import State
    from congeal.collection.learning import Trainer
    from congeal.nn.distributed import ProcessGroup

_CHECKPOINT_LAYOUT = 5  # Raise this when the stored state changes, so that an older checkpoint is not used.
_ENCODER_PAYS = 2000  # Images. By a rough estimate, its better guesses then save as much time as training takes.
_UNMOVED = 0.015  # Units. Images whose poses differ by less than this were aligned before the fit.


@dataclass(frozen=True)
class Guides:
    """The images that a user may add to a fit. `congeal.fit` describes each."""

    reference: Picture | None = None
    ignored: Mask | None = None
    datum: Mask | None = None


def fit_model(
    count: int,
    load: Callable[[int], Picture],
    settings: FitSettings,
    guides: Guides,
    progress: Progress,
    checkpoint_file: Path | None = None,
    processes: ProcessGroup | None = None,
    *,
    fast: bool = False,
) -> Model:
    """Learn the common pose of `count` images. `load` may raise ImageError, which skips that image.

    `fast` says that the model's fast variant will be used.
    """
    reference, ignored, datum = guides.reference, guides.ignored, guides.datum
    if datum is not None and (settings.groups > 1 or settings.fixed_camera or settings.method == "rate"):
        raise InputError("a datum marks one kind of part, so it cannot be used with groups, a fixed camera or rate")
    if datum is not None and settings.deforms:
        raise InputError("a datum is for measuring a rigid part, so it cannot be used with the nonrigid transform")
    if reference is not None and settings.groups > 1:
        raise InputError("a reference shows the pose of one kind only, so it cannot be used with groups")
    sample = Sample.draw(count, load, settings, ignored, progress)
    fit = _Fit(sample, settings, progress, checkpoint_file, processes, fast or count >= _ENCODER_PAYS)
    members, embeddings = ([], None) if settings.method == "rate" else fit.selected()
    groups = [fit.of_group(each, number) for number, each in enumerate(members)] or [fit.without_template()]
    widest, tallest = (max(group.canvas.size[axis] for group in groups) for axis in (0, 1))
    groups = [replace(group, canvas=group.canvas.padded((widest, tallest))) for group in groups]
    model = Model(
        settings.transform,
        sample.median_side,
        tuple(groups),
        settings.device,
        ignored,
        settings.flips,
        sample.background,
        embeddings,
        sample.marks,
    )
    model = with_means(model, sample, members, exact=datum is None and not settings.deforms)
    if reference is not None:
        model = _pinned_to(model, reference)
    if datum is not None:
        model = with_datum(model, sample, members[0], datum, settings.size)
        model = model if reference is None else _pinned_to(model, reference)
    model = model.resized(settings.size).limited(settings.angle_limit)
    return with_atlases(model, sample, members, reference, settings.stiffness, progress) if settings.deforms else model


@dataclass(frozen=True)
class _Fit:
    sample: Sample
    settings: FitSettings
    progress: Progress
    checkpoint_file: Path | None
    processes: ProcessGroup | None  # Those of `torchrun`, which is only worth using to train encoders.
    for_many: bool

    def selected(self) -> tuple[list[Group], Array | None]:
        """The sample's groups with their poses, and the groups' embeddings if images are assigned by those."""
        resumes = self.checkpoint_file is not None and self.checkpoint_file.exists()
        if resumes or self.processes is not None:
            groups, embeddings = self._unpacked(
                self._trainer.checkpoint.stage("poses", lambda: _packed(*self._select()))
            )
        else:
            groups, embeddings = self._select()
            if any(map(self._needs_encoder, groups)):
                self._trainer.checkpoint.put("poses", _packed(groups, embeddings))
        self._warn(groups[0].poses)
        return groups, embeddings

    def of_group(self, group: Group, number: int) -> CommonPose:
        estimator = group.estimator
        if isinstance(estimator, TemplateEstimator) and self._needs_encoder(group):
            estimator = self._trainer.with_encoder(estimator, number)
            estimator = replace(estimator, examples=None) if estimator.features == DINOV2 else estimator
        shown = facing([self.sample.thumbnails[member] for member in group.members], group.mirrored)
        return self._common_pose(estimator, shown, group.poses)

    def without_template(self) -> CommonPose:
        """Fit the common pose with an encoder alone. It is the pose that most of the inputs have."""
        estimator = self._trainer.without_template(self.sample, self.settings.features)
        width, height = np.median([each.size for each in self.sample.thumbnails], axis=0).round().astype(int).tolist()
        return CommonPose(estimator, Canvas((width, height), pixels_from_units((width, height))))

    @cached_property
    def _trainer(self) -> Trainer:
        """Made on first use, since it imports PyTorch."""
        from congeal.collection.encoder.checkpoint import Checkpoint
        from congeal.collection.learning import Trainer

        settings = self.settings
        checkpoint = Checkpoint(self.checkpoint_file, _identity(self.sample, settings), self.processes)
        return Trainer(settings.transform, settings.seed, settings.device, self.progress, checkpoint)

    def _select(self) -> tuple[list[Group], Array | None]:
        generator = np.random.default_rng(self.settings.seed)
        return MethodSelection(self.sample, self.settings, generator, self.progress, self.for_many).groups()

    def _unpacked(self, state: State) -> tuple[list[Group], Array | None]:
        family, device = self.settings.transform, self.settings.device
        estimators = [unpack_estimator(Packed(*group["estimator"]), family, device) for group in state["groups"]]
        pairs = zip(state["groups"], estimators, strict=True)
        return [Group(**group | {"estimator": estimator}) for group, estimator in pairs], state["embeddings"]

    def _needs_encoder(self, group: Group) -> bool:
        """With DINOv2, an encoder's guess needs a search less often, and its fast variant needs no DINOv2."""
        wanted = (group.estimator.features == DINOV2 and self.for_many) or self.processes is not None
        return wanted and isinstance(group.estimator, TemplateEstimator)

    def _common_pose(self, estimator: PoseEstimator, shown: list[Thumbnail], poses: Matrix) -> CommonPose:
        placed = [thumbnail.in_pixels(pose) for thumbnail, pose in zip(shown, poses, strict=True)]
        extent, sizes = estimator.extent().astype(np.float64), [thumbnail.size for thumbnail in shown]
        return CommonPose(estimator, pinned(placed, sizes, extent, oriented=self.settings.max_angle is not None))

    def _warn(self, poses: Matrix) -> None:
        if self.sample.marks is not None:
            log.warning("Every image has the same content at some pixels, such as a caption. They are ignored.")
        one_size = len({thumbnail.size for thumbnail in self.sample.thumbnails}) == 1
        unmoved = np.quantile(distance(poses, np.median(poses, axis=0)), 0.8) < _UNMOVED
        if one_size and unmoved and not self.settings.fixed_camera:
            log.warning(
                "These images are already aligned. To align a subject that moves under one camera, add --fixed-camera."
            )


def _packed(groups: list[Group], embeddings: Array | None) -> State:
    packed = [vars(group) | {"estimator": list(pack_estimator(group.estimator))} for group in groups]
    return {"groups": packed, "embeddings": embeddings}


def _identity(sample: Sample, settings: FitSettings) -> str:
    """A hash that differs between any two fits that could have different results."""
    digest = hashlib.sha256(f"{__version__} {_CHECKPOINT_LAYOUT} {replace(settings, device='cpu')}".encode())
    for thumbnail in sample.thumbnails:
        digest.update(thumbnail.planes.tobytes())
    return digest.hexdigest()


def _pinned_to(model: Model, reference: Picture) -> Model:
    """The model with its canvas set so that the reference does not move."""
    (answer,) = model.answers([model.thumbnail(reference)])
    thumbnail = answer.thumbnail
    if thumbnail.blank or answer.code:
        fault = "is blank" if thumbnail.blank else REASONS[str(answer.code)][0]
        raise InputError(f"the reference was rejected: {fault}; choose a typical image")
    from_base = model.exact_pose(answer, reference) or thumbnail.in_pixels(answer.pose)
    canvas = Canvas(thumbnail.size, mirror(thumbnail.size) @ from_base if thumbnail.mirrored else from_base)
    return replace(model, groups=(replace(model.groups[0], canvas=canvas),))
