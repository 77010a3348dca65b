"""A non-rigid fit's last stage: each group's common shape."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from congeal.collection.atlas.pixels import PixelAtlas
from congeal.collection.atlas.view import Atlas, Posed
from congeal.collection.features.base import DINOV2
from congeal.collection.model import Model
from congeal.collection.sample import Sample
from congeal.collection.selection import Group, facing
from congeal.image.picture import Picture
from congeal.progress import Progress

_MEMBERS = 32


def with_atlases(
    model: Model,
    sample: Sample,
    members: list[Group],
    reference: Picture | None,
    length: float | None,
    progress: Progress,
) -> Model:
    """Add an atlas to each group. Its shape is the group's mean shape, or the reference's if there is one."""
    progress.begin("Finding the common shape", sum(min(len(group.typical), _MEMBERS) for group in members))
    groups, pinned = [], reference is not None
    for pose, group in zip(model.groups, members, strict=True):
        images = _readers(model, sample, group, progress)
        if reference is not None:
            (answer,) = model.answers([model.thumbnail(reference)])
            images.insert(0, partial(model.posed, reference, answer.thumbnail, answer.pose))
        extent, from_base = pose.estimator.extent(), pose.canvas.from_base
        if model.features == DINOV2:
            from congeal.collection.atlas.tokens import TokenAtlas

            atlas: Atlas = TokenAtlas.learn(images, extent, from_base, length, model.device, pinned=pinned)
        else:
            atlas = PixelAtlas.learn(images, extent, from_base, length, pinned=pinned)
        groups.append(replace(pose, atlas=atlas))
    return replace(model, groups=tuple(groups))


def _readers(model: Model, sample: Sample, group: Group, progress: Progress) -> list[Callable[[], Posed]]:
    shown = facing([sample.thumbnails[member] for member in group.members], group.mirrored)

    def posed(index: int) -> Posed:
        progress.advance()
        return model.posed(sample.picture(group.members[index]), shown[index], group.poses[index])

    return [partial(posed, index) for index in group.typical[:_MEMBERS]]
