"""A fit's last stage: give an exact template to each group that is one rigid thing, or to the user's datum."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from congeal.collection.canvas import Canvas
from congeal.collection.exact import AVERAGED, ExactTemplate, Placed
from congeal.collection.features.gradients import GRADIENTS
from congeal.collection.model import CommonPose, Model
from congeal.collection.sample import Sample
from congeal.collection.selection import Group, facing
from congeal.collection.template.estimator import TemplateEstimator
from congeal.errors import InputError
from congeal.geometry.arrays import Mask, Size
from congeal.geometry.transform import Transform, mirror, mirrors
from congeal.imaging.masks import has_proportions

_MARGIN = 0.04  # Of the canvas's longer side, around the subject.


def with_exact_templates(model: Model, sample: Sample, members: list[Group]) -> Model:
    groups = list(model.groups)
    for number, (group, own) in enumerate(zip(model.groups, members, strict=False)):
        estimator = group.estimator
        # An outline means that fine detail differs between the copies.
        detailed = isinstance(estimator, TemplateEstimator) and estimator.outline is None
        if detailed and estimator.features == GRADIENTS.name and model.background is None:
            blank = ExactTemplate.blank(group.canvas.size, group.canvas.from_base, _subject(group), datum=False)
            groups[number] = replace(group, exact=_averaged(blank, model, sample, own))
    return replace(model, groups=tuple(groups))


def with_datum(model: Model, sample: Sample, members: Group, datum: Mask, size: Size | None) -> Model:
    """The datum is drawn on the model's canvas, or on that canvas at the output's `size`."""
    (group,) = model.groups
    drawn_size, canvas = (datum.shape[1], datum.shape[0]), group.canvas
    output = canvas.resized(size, model.family)
    drawn_on = canvas if drawn_size == canvas.size else output
    if not has_proportions(datum, drawn_on.size):
        raise InputError(
            f"the datum is {drawn_size[0]}x{drawn_size[1]}, and the output is {output.size[0]}x{output.size[1]}; "
            "draw it on the reference, or on an image that was aligned with the same options"
        )
    if mirrors(canvas.from_base):  # The mean faces as the base does.
        canvas = Canvas(canvas.size, mirror(canvas.size) @ canvas.from_base)
    from_drawing = canvas.from_base @ drawn_on.from_base.inverse() @ Transform.resizing(drawn_size, drawn_on.size)
    region = from_drawing.warp(datum, canvas.size, interpolation="nearest")
    exact = _averaged(ExactTemplate.blank(canvas.size, canvas.from_base, region, datum=True), model, sample, members)
    if exact is None:
        raise InputError(
            "the datum cannot be matched between the images; mark a larger region, with edges in two directions, "
            "that is the same on every part"
        )
    return replace(model, groups=(replace(group, exact=exact),))


def _averaged(blank: ExactTemplate, model: Model, sample: Sample, group: Group) -> ExactTemplate | None:
    shown = facing([sample.thumbnails[member] for member in group.members], group.mirrored)

    def placed(index: int) -> Placed:
        return model.placed(sample.picture(group.members[index]), shown[index], group.poses[index])

    return ExactTemplate.of([partial(placed, index) for index in group.typical[:AVERAGED]], blank, model.family)


def _subject(group: CommonPose) -> Mask:
    """Where the canvas shows the subject. The ground behind it need not move with it."""
    outline = cv2.convexHull(group.canvas.from_base.apply(group.estimator.extent()).round().astype(np.int32))
    region = cv2.fillConvexPoly(np.zeros(group.canvas.size[::-1], np.uint8), outline, 1)
    return cv2.polylines(region, [outline], True, 1, 2 * round(_MARGIN * max(group.canvas.size)) + 1) > 0
