"""A fit's last stage: each group's mean image, which gives exact poses if the group is one rigid object."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from congeal.collection.canvas import Canvas
from congeal.collection.exact import ExactTemplate
from congeal.collection.features.gradients import GRADIENTS
from congeal.collection.features.limits import PoseFamily
from congeal.collection.mean import MeanImage, Placed
from congeal.collection.model import CommonPose, Model
from congeal.collection.sample import Sample
from congeal.collection.selection import Group, facing
from congeal.collection.template.estimator import TemplateEstimator
from congeal.errors import InputError
from congeal.geometry.arrays import Mask, Size
from congeal.geometry.transform import Transform, mirror, mirrors
from congeal.image.masks import has_proportions

_AVERAGED = 8  # Images in the mean. Its noise then adds a sixteenth to a pose's error.
_PROBES = 3
_MARGIN = 0.04  # Of the canvas's longer side, around the subject.


def with_means(model: Model, sample: Sample, members: list[Group], *, exact: bool) -> Model:
    """Add each group's mean image to the model. A fixed camera's model gets none, since its poses are of a crop."""
    groups = list(model.groups)
    for number, own in enumerate(members if model.background is None else ()):
        group, images = groups[number], _typical(model, sample, own)
        estimator, region, from_base = group.estimator, _subject(group), group.canvas.from_base
        # An outline means that fine detail differs between the copies.
        detailed = isinstance(estimator, TemplateEstimator) and estimator.outline is None
        template = None
        if exact and detailed and estimator.features == GRADIENTS.name:
            template = _exact_template(images, region, from_base, model.family, datum=False)
        mean = template.mean if template else MeanImage.of((image() for image in images), region, from_base)
        groups[number] = replace(group, mean=mean, exact=template)
    return replace(model, groups=tuple(groups))


def with_datum(model: Model, sample: Sample, members: Group, datum: Mask, size: Size | None) -> Model:
    """Add a datum to the model. The mask is drawn on the model's canvas, or on that canvas at the output's `size`."""
    (group,) = model.groups
    drawn_size, canvas = (datum.shape[1], datum.shape[0]), group.canvas
    output = canvas.resized(size, model.family)
    drawn_on = canvas if drawn_size == canvas.size else output
    if not has_proportions(datum, drawn_on.size):
        raise InputError(
            f"the datum is {drawn_size[0]}x{drawn_size[1]}, and the output is {output.size[0]}x{output.size[1]}; "
            "draw it on the reference, or on an image that was aligned with the same options"
        )
    if mirrors(canvas.from_base):  # The mean image has the base's handedness.
        canvas = Canvas(canvas.size, mirror(canvas.size) @ canvas.from_base)
    from_drawing = canvas.from_base @ drawn_on.from_base.inverse() @ Transform.resizing(drawn_size, drawn_on.size)
    region = from_drawing.warp(datum, canvas.size, interpolation="nearest")
    exact = _exact_template(_typical(model, sample, members), region, canvas.from_base, model.family, datum=True)
    if exact is None:
        raise InputError(
            "the datum cannot be matched between the images; mark a larger region, with edges in two directions, "
            "that is the same on every part"
        )
    return replace(model, groups=(replace(group, exact=exact),))


def _exact_template(
    images: list[Callable[[], Placed]], region: Mask, from_base: Transform, family: PoseFamily, *, datum: bool
) -> ExactTemplate | None:
    """The mean of the images, once they are registered to the first. None if they are not of one rigid object."""
    first, placed = ExactTemplate(MeanImage.of([images[0]()], region, from_base)), 0
    if not datum and not first.is_rigid([image() for image in images[1 : 1 + _PROBES]], family):
        return None

    def registered() -> Iterator[Placed]:
        nonlocal placed
        for image in filter(None, (first.refined(image(), family) for image in images)):
            placed += 1
            yield image

    mean = MeanImage.of(registered(), region, from_base)
    return ExactTemplate(mean, datum) if 2 * placed > len(images) else None


def _typical(model: Model, sample: Sample, group: Group) -> list[Callable[[], Placed]]:
    """Functions that load the best-matching images. Loading is deferred, since the images may be large."""
    shown = facing([sample.thumbnails[member] for member in group.members], group.mirrored)

    def placed(index: int) -> Placed:
        return model.placed(sample.picture(group.members[index]), shown[index], group.poses[index])

    return [partial(placed, index) for index in group.typical[:_AVERAGED]]


def _subject(group: CommonPose) -> Mask:
    """A mask of the subject on the canvas. It excludes the background, which need not move with the subject."""
    outline = cv2.convexHull(group.canvas.from_base.apply(group.estimator.extent()).round().astype(np.int32))
    region = cv2.fillConvexPoly(np.zeros(group.canvas.size[::-1], np.uint8), outline, 1)
    return cv2.polylines(region, [outline], True, 1, 2 * round(_MARGIN * max(group.canvas.size)) + 1) > 0
