"""Several parts in one picture: each copy is found, cut out and judged, and the picture is judged by their count."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from congeal.errors import ImageError, InputError
from congeal.geometry.arrays import Mask, Size
from congeal.geometry.place import NearMiss
from congeal.geometry.transform import Transform, corners, global_part
from congeal.image.filters import Plane
from congeal.image.picture import Picture
from congeal.inspection.defects.heat import regions_of
from congeal.inspection.defects.layout import Layout
from congeal.inspection.defects.learning import TrainingSet, learn
from congeal.inspection.defects.model import Finding, InspectionModel
from congeal.inspection.defects.settings import JudgingSettings, LearningSettings
from congeal.progress import Progress, log
from congeal.registration.find.part import PartViews, PreparedPart
from congeal.verdict import Verdict

_ENOUGH = 200  # Copies to choose the examples from.
_MARGIN = 0.12  # Of the part's length. What lies further from its outline belongs to its neighbours.


class JudgedScene(NamedTuple):
    """Transforms and regions are in the scene's pixels."""

    copies: list[tuple[Verdict, Finding | None]]  # Or one verdict that rejects the scene.
    found: int
    near_misses: tuple[NearMiss, ...]
    heat: Plane
    passed: bool


def learn_from_scenes(
    views: PartViews,
    scenes: TrainingSet,
    ignored: Mask | None,
    settings: LearningSettings,
    false_alarms: float | None,
    progress: Progress,
) -> InspectionModel:
    """Learn from the copies in some pictures. If all good pictures hold as many, later ones must too.

    `ignored` is a mask of the part's picture, at any scale.
    """
    layout = Layout(*views, "rigid" if settings.transform == "rigid" else "similarity", settings.max_angle)
    part = layout.part
    cut_outs, counts = dict[str, Picture](), list[int]()
    progress.begin("Finding the parts", len(scenes.names))
    for index in np.random.default_rng(settings.seed).permutation(len(scenes.names)).tolist():
        progress.advance()
        if len(cut_outs) >= _ENOUGH:
            continue
        try:
            scene = scenes.load(index)
            copies = [each for each in part.find(scene).verdicts if each.ok]
        except ImageError as error:
            log.warning("%s is left out: %s.", scenes.names[index], error)
            continue
        counts.append(len(copies))
        cut_outs |= {
            f"{scenes.names[index]}, copy {k}": _cut_out(scene, each, part.size) for k, each in enumerate(copies)
        }
    if not cut_outs:
        raise InputError("no copy of the part was found to learn from; check its picture with `congeal find`")
    examples = TrainingSet(list(cut_outs), list(cut_outs.values()).__getitem__, scenes.labelled, aligned=True)
    model = learn(examples, settings, _beside(part, ignored), false_alarms, progress)
    number = counts[0] if scenes.labelled and len(set(counts)) == 1 else None
    return replace(model, layout=replace(layout, copies=number))


def judge_scene(model: InspectionModel, scene: Picture, settings: JudgingSettings, expected: int | None) -> JudgedScene:
    """Without an expected count, a near miss fails the picture, since it may be a broken part."""
    assert model.layout is not None
    (verdicts, near_misses), heat = model.layout.part.find(scene), np.zeros(scene.size[::-1], np.float32)
    count, copies = sum(each.ok for each in verdicts), list[tuple[Verdict, Finding | None]]()
    for found in verdicts:
        if found.transform is None:
            copies.append((replace(found, best_guess=None), None))
            continue
        verdict, finding = model.score(_cut_out(scene, found, model.layout.size), settings.false_alarms)
        if finding is None:
            copies.append((replace(verdict, best_guess=global_part(found.transform)), None))
            continue
        from_scene = global_part(found.transform)
        own, (left, top) = _in_scene(finding.heat(), from_scene, scene.size)
        window = heat[top : top + len(own), left : left + own.shape[1]]
        np.maximum(window, own, out=window)
        finding = finding._replace(
            view_from_input=finding.view_from_input @ from_scene,
            input_size=scene.size,
            regions=() if finding.passed else regions_of(own, settings.pixel_size, (left, top)),
        )
        copies.append((found.with_notes(verdict.without_note("no_pose").notes), finding))
    expected = model.layout.copies if expected is None else expected
    complete = count > 0 and not near_misses if expected is None else count == expected
    passed = complete and all(finding is not None and finding.passed for _, finding in copies[:count])
    return JudgedScene(copies, count, near_misses, heat, passed)


def _cut_out(scene: Picture, copy: Verdict, size: Size) -> Picture:
    assert copy.transform is not None
    return scene.warped(copy.transform, size, "cubic", "edge")[0]


def _beside(part: PreparedPart, ignored: Mask | None) -> Mask | None:
    """The pixels of a cut-out that do not belong to the part, or are masked."""
    outline = np.vstack([part.outline(group) for _, group in part.frames])
    hull = cv2.convexHull(outline.round().astype(np.int32))
    outside = cv2.fillConvexPoly(np.ones(part.size[::-1], np.uint8), hull, 0)
    beside = cv2.distanceTransform(outside, cv2.DIST_L2, 3) > _MARGIN * np.ptp(outline, axis=0).max()
    if ignored is not None:
        beside |= cv2.resize(ignored.astype(np.uint8), part.size, interpolation=cv2.INTER_NEAREST) > 0
    return beside if beside.any() else None


def _in_scene(heat: Plane, from_scene: Transform, size: Size) -> tuple[Plane, tuple[int, int]]:
    """A cut-out's heat map in a window of the scene, and that window's top left corner."""
    box = from_scene.inverse().apply(corners((heat.shape[1], len(heat))))
    left, top = np.floor(box.min(0)).clip(0, np.subtract(size, 1)).astype(int).tolist()
    right, bottom = np.ceil(box.max(0) + 1).clip((left + 1, top + 1), size).astype(int).tolist()
    to_window = Transform.translation(-left, -top) @ from_scene.inverse()
    return to_window.warp(heat, (right - left, bottom - top), interpolation="linear", fill=0), (left, top)
