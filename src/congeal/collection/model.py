"""Everything that a fit learns, and how it turns pictures into verdicts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from congeal.collection.atlas.view import Atlas, Posed
from congeal.collection.canvas import Canvas
from congeal.collection.estimator import REASONS, PoseEstimator
from congeal.collection.exact import ExactTemplate
from congeal.collection.features.background import FRAME_SIDE, Background
from congeal.collection.features.limits import AngleRange, PoseFamily
from congeal.collection.features.marks import CameraMarks, hidden_in
from congeal.collection.features.thumbnails import (
    QUICK_THUMBNAIL_SIDE,
    Thumbnail,
    Thumbnails,
    limited,
    make_thumbnail,
)
from congeal.collection.mean import MeanImage, Placed
from congeal.errors import InputError
from congeal.geometry.arrays import Mask, Matrix, Size
from congeal.geometry.error_map import ErrorMap
from congeal.geometry.transform import Transform, mirrors
from congeal.geometry.units import Array
from congeal.hints import NO_HINTS, Hints
from congeal.image.masks import usable
from congeal.image.picture import Picture
from congeal.registration.refine.grid import ControlGrid, Field
from congeal.verdict import BLANK, Verdict

MIRROR_COST = 0.99  # A subject that looks the same in a mirror is left as it is.
_ANGLE_TOLERANCE = 5.0  # Degrees. The common pose is the mean of a sample, so it is itself a little rotated.


@dataclass(frozen=True)
class CommonPose:
    """How to find the pose of one group's images, and the canvas that they are aligned on."""

    estimator: PoseEstimator
    canvas: Canvas
    mean: MeanImage | None = None
    exact: ExactTemplate | None = None  # Without a datum, it holds the same mean.
    atlas: Atlas | None = None


class Answer(NamedTuple):
    """One group's estimate for one thumbnail, or for its mirror image."""

    group: int
    thumbnail: Thumbnail
    pose: Matrix
    score: float
    code: str | None
    facing: float

    @property
    def merit(self) -> float:
        return self.score * math.exp(self.facing) * (MIRROR_COST if self.thumbnail.mirrored else 1)


@dataclass(frozen=True)
class Model:
    """A common pose for each group, on canvases of one size."""

    family: PoseFamily
    median_side: float  # The median input's longer side in pixels, which fixes the zoom of rigid poses.
    groups: tuple[CommonPose, ...]
    device: str  # Its name. Only DINOv2 and the encoder use it.
    ignored: Mask | None = None
    flips: bool = False
    background: Background | None = None
    embeddings: Array | None = None  # (groups, 384). They choose the group where trying each would be slow.
    marks: CameraMarks | None = None
    hints: Hints = NO_HINTS

    @property
    def size(self) -> Size:
        return self.groups[0].canvas.size

    @property
    def features(self) -> str | None:
        return self.groups[0].estimator.features

    @property
    def transform(self) -> str:
        """As the user chose it."""
        return self.family if self.groups[0].atlas is None else "nonrigid"

    @property
    def thumbnail_side(self) -> int:
        return max(group.estimator.thumbnail_side for group in self.groups)

    @property
    def input_side(self) -> int | None:
        """How many pixels along an image's longer side the model can make use of, or None if all."""
        if any(group.exact or group.atlas for group in self.groups):
            return None
        return FRAME_SIDE if self.background else self.thumbnail_side

    @property
    def is_quick(self) -> bool:
        """Whether an image is estimated at low resolution alone."""
        return self.thumbnail_side <= QUICK_THUMBNAIL_SIDE

    def faster(self) -> Model:
        """The variant that `--fast` uses."""
        if any(each.exact and each.exact.datum for each in self.groups):
            raise InputError("a datum is measured at full resolution, so this model has no fast variant")
        return replace(
            self, groups=tuple(replace(each, estimator=each.estimator.faster(), exact=None) for each in self.groups)
        )

    def resized(self, size: Size | None) -> Model:
        groups = tuple(replace(each, canvas=each.canvas.resized(size, self.family)) for each in self.groups)
        return replace(self, groups=groups)

    def limited(
        self, max_angle: float | None = None, min_score: float | None = None, max_error: float | None = None
    ) -> Model:
        """With a user's limits. Without a `max_angle`, the one that it was fitted with holds."""
        max_angle = self.hints.max_angle if max_angle is None else max_angle
        return replace(self, hints=Hints(None, max_angle, min_score, max_error))

    def thumbnail(self, picture: Picture) -> Thumbnail:
        """As much of a picture as `verdicts` needs."""
        shrink = make_thumbnail if self.background is None else self.background.thumbnail
        colour = any(group.estimator.colour for group in self.groups)
        return shrink(picture, self.thumbnail_side, colour=colour, ignored=hidden_in(picture, self.ignored, self.marks))

    def verdicts(self, pictures: Sequence[Picture], thumbnails: Sequence[Thumbnail] | None = None) -> list[Verdict]:
        """Where each image goes on the canvas, or why it is rejected."""
        answers = self.answers(thumbnails or list(map(self.thumbnail, pictures)))
        return list(map(self._verdict, answers, pictures))

    def placed(self, picture: Picture, thumbnail: Thumbnail, pose: Matrix) -> Placed:
        """A picture at full resolution, facing as its thumbnail does."""
        grey, valid = picture.grey(), usable(picture, hidden_in(picture, self.ignored, self.marks))
        if thumbnail.mirrored:
            grey, valid = grey[:, ::-1].copy(), None if valid is None else valid[:, ::-1].copy()
        return Placed(grey, valid, thumbnail.in_pixels(pose))

    def posed(self, picture: Picture, thumbnail: Thumbnail, pose: Matrix) -> Posed:
        """A picture for an atlas."""
        to_base = thumbnail.in_pixels(pose).inverse()
        if thumbnail.mirrored or self.background:
            to_base @= thumbnail.image_from_crop.inverse()
        return Posed(picture, usable(picture, hidden_in(picture, self.ignored, self.marks)), to_base)

    def exact_pose(self, answer: Answer, picture: Picture) -> Transform | None:
        """The map from the base to the crop's pixels. None if there is an exact template, and it does not fit."""
        if (exact := self.groups[answer.group].exact) is None:
            return answer.thumbnail.in_pixels(answer.pose)
        refined = exact.refined(self.placed(picture, answer.thumbnail, answer.pose), self.family)
        return None if refined is None else refined.from_base

    def _measured_pose(self, answer: Answer, picture: Picture) -> tuple[Transform | None, ErrorMap | None]:
        """The pose as `exact_pose` gives it and, if it is exact, its error in the base."""
        if (exact := self.groups[answer.group].exact) is None:
            return self.exact_pose(answer, picture), None
        return exact.measured(self.placed(picture, answer.thumbnail, answer.pose), self.family)

    def answers(self, thumbnails: Sequence[Thumbnail]) -> list[Answer]:
        """Each image's best match among the groups, mirrored or not."""
        allowed = None
        if self.embeddings is not None:
            from congeal.collection.features.dino import embeddings

            allowed = (embeddings(Thumbnails(thumbnails), self.device) @ self.embeddings.T).argmax(1).tolist()
        answers: list[list[Answer]] = [[] for _ in thumbnails]
        for number, group in enumerate(self.groups):
            which = [index for index in range(len(thumbnails)) if allowed is None or allowed[index] == number]
            if not which:
                continue
            shown = [thumbnails[index].shrunk(group.estimator.thumbnail_side) for index in which]
            shown += [thumbnail.in_mirror() for thumbnail in shown if self.flips]
            batch = limited(shown, self.family, self.median_side, self._angles(group.canvas))
            poses, scores, codes, facings = group.estimator.estimate(batch)
            facings = np.zeros(len(shown)) if facings is None else np.nan_to_num(facings)
            rows = zip(shown, poses, np.nan_to_num(scores).clip(0, 1).tolist(), codes, facings.tolist(), strict=True)
            for place, row in enumerate(rows):
                answers[which[place % len(which)]].append(Answer(number, *row))
        return [max(each, key=lambda answer: answer.merit) for each in answers]

    def _angles(self, canvas: Canvas) -> AngleRange | None:
        most = self.hints.max_angle
        return None if most is None else AngleRange(math.radians(canvas.from_base.angle), math.radians(most))

    def _verdict(self, answer: Answer, picture: Picture) -> Verdict:
        thumbnail, group = answer.thumbnail, self.groups[answer.group]
        if thumbnail.blank:
            return BLANK
        code = answer.code or (None if answer.score else "no_match")
        if not np.isfinite(answer.pose).all() or not np.linalg.det(answer.pose):
            return Verdict.rejected("no_match", *REASONS["no_match"], answer.score)
        exact, errors = (None, None) if code else self._measured_pose(answer, picture)
        if not (code or exact) and group.exact and group.exact.datum:
            code = "no_datum"
        transform = group.canvas.from_image(exact or thumbnail.in_pixels(answer.pose), self.family)
        if thumbnail.mirrored or self.background:
            transform @= thumbnail.image_from_crop.inverse()
        if not (code or self.hints.allow(transform, thumbnail.size, _ANGLE_TOLERANCE)):
            code = "out_of_range"
        if code:
            return Verdict.rejected(code, *REASONS[code], answer.score, transform)
        verdict = Verdict(
            answer.score,
            transform,
            symmetry=group.estimator.symmetry,
            group=answer.group if len(self.groups) > 1 else None,
            mirrored=mirrors(transform),
            errors=errors.carried(group.canvas.from_base) if errors and group.atlas is None else None,
        )
        verdict = verdict if exact else verdict.noting("inexact")
        if group.atlas is not None:
            verdict = _deformed(verdict, group.atlas, group.canvas, self.posed(picture, thumbnail, answer.pose))
        return self.hints.scored(verdict)


def _deformed(verdict: Verdict, atlas: Atlas, canvas: Canvas, image: Posed) -> Verdict:
    size, from_view = atlas.view.size, canvas.from_base @ atlas.view.from_base.inverse()
    if (field := atlas.fit_deformation(image)) is None:
        verdict, field = verdict.noting("matrix_only"), Field.flat(np.eye(3), ControlGrid(size, max(size)))
    return verdict.then(from_view @ field.deformation() @ from_view.inverse())
