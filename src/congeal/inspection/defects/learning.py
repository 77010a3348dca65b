"""Learning what a good part looks like, from good examples or from parts that are mostly good."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from congeal.errors import ImageError, InputError, UnavailableError
from congeal.geometry.arrays import Mask
from congeal.geometry.transform import Transform
from congeal.geometry.units import Array
from congeal.image.masks import usable
from congeal.image.picture import Picture
from congeal.inspection.defects.features import PATCH, PatchFeatures
from congeal.inspection.defects.framing import frame
from congeal.inspection.defects.limit import lognormal_quantile, typical, usual
from congeal.inspection.defects.model import UNLIKE, Examples, InspectionModel, digest
from congeal.inspection.defects.scoring import (
    LEAST_SCALES,
    PartFeatures,
    combined,
    detectors_for,
    held_out_maps,
    scores_from_median,
)
from congeal.inspection.defects.settings import FEWEST_EXAMPLES, FEWEST_UNLABELLED, LearningSettings
from congeal.inspection.defects.shades import shades_of
from congeal.inspection.defects.surroundings import contrast_around, limit_around
from congeal.inspection.defects.view import Viewer, eight_bit
from congeal.progress import Progress, log

# Limits on the examples, for the time that learning takes and for the model's memory.
_MOST_EXAMPLES, _MOST_PATCHES = 100, 130_000
_ROUNDS = 3  # Of removing outliers from the examples.
_TRUSTED = 0.6  # The share of unlabelled parts, the most typical ones, that serve as the first examples.
_FEW = 16  # Fewer examples do not show how DINOv2's features change with a shift, so a shifted view of each is added.


@dataclass(frozen=True)
class TrainingSet:
    """Parts to learn from. `load` takes an index into `names`, and may raise ImageError."""

    names: Sequence[str]
    load: Callable[[int], Picture]
    labelled: bool  # Whether all are known to be good.
    aligned: bool = False  # Whether they are cut-outs in one pose.


def learn(
    training: TrainingSet,
    settings: LearningSettings,
    ignored: Mask | None,
    false_alarms: float | None,
    progress: Progress,
) -> InspectionModel:
    """Fit a model. Good examples that cannot be used are named in notices and recorded in the model."""
    left_out: dict[str, str] = {}
    digests = _sample(training, settings, ignored, left_out, progress)
    _require_enough(len(digests), training, left_out)
    features, indices = _features(settings, progress), list(digests)
    framing = frame(
        len(indices),
        lambda member: training.load(indices[member]),
        settings,
        ignored,
        progress,
        aligned=training.aligned,
    )
    verdicts = dict(zip(indices, framing.placed, strict=True))
    left_out |= {training.names[index]: str(verdict.reason) for index, verdict in verdicts.items() if not verdict.ok}
    indices = [index for index in indices if verdicts[index].ok]
    _require_enough(len(indices), training, left_out)

    progress.begin("Computing features", len(indices))
    described, few = [], len(indices) < _FEW and features.weights_sha256 is not None
    for index in indices:
        view = framing.viewer.view(picture := training.load(index), verdicts[index])
        shifted = Transform.translation(PATCH / 2, PATCH / 2) @ view.from_input
        views = list(map(eight_bit, [view.levels, *([framing.viewer.shown(picture, shifted)] if few else [])]))
        jpeg = cv2.imencode(".jpg", views[0][..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()
        contrast = contrast_around(framing.viewer, picture, view)
        highest = 0.0 if contrast is None else float(contrast.max())
        own = np.array(list(map(features.describe, views)), np.float16)
        described.append((own, shades_of(view.levels), view.wanted, jpeg, highest))
        progress.advance()
    patches, shades, wanted, pictures, around = zip(*described, strict=True)
    parts = PartFeatures(np.array(patches), np.array(shades), np.array(wanted))

    used, maps, scales = _calibrated(parts, framing.viewer, progress, labelled=training.labelled)
    left_out |= {training.names[index]: UNLIKE for index in np.compress(~used, indices)}
    if not np.ptp(parts.patches[used, 0], axis=0).any():
        raise InputError("the good parts do not differ at all, so no threshold can be set; photograph each one")
    for name, reason in left_out.items() if training.labelled else ():
        log.warning("%s is left out of the good parts: %s.", name, reason)
    kept = np.compress(used, indices).tolist()
    for index in np.compress(~usual(maps[used].max((1, 2))), kept) if training.labelled else ():
        log.warning("%s differs from the other good parts, and does not set the threshold.", training.names[index])
    examples = Examples(
        [training.names[index] for index in kept],
        [digests[index] for index in kept],
        parts.patches[used],
        parts.shades[used],
        maps[used],
        [picture for picture, keep in zip(pictures, used, strict=True) if keep],
    )
    named = left_out if training.labelled else {}
    return InspectionModel(
        framing.viewer,
        features,
        examples,
        detectors_for(framing.viewer),
        scales,
        training.labelled,
        false_alarms,
        named,
        limit_around(np.compress(used, around).tolist()),
    )


def _sample(
    training: TrainingSet,
    settings: LearningSettings,
    ignored: Mask | None,
    left_out: dict[str, str],
    progress: Progress,
) -> dict[int, str]:
    """The digests of a random choice of usable, distinct images, by their indices."""
    wanted = min(_MOST_EXAMPLES, _MOST_PATCHES // (settings.resolution // PATCH) ** 2)
    found: dict[str, int] = {}
    progress.begin("Reading the parts", min(wanted, len(training.names)))
    for index in np.random.default_rng(settings.seed).permutation(len(training.names)).tolist():
        try:
            seen = usable(picture := training.load(index), ignored)
            if (seen is not None and not seen.any()) or not np.ptp(picture.grey()):
                raise ImageError("the image is blank")
            if (first := found.setdefault(digest(picture), index)) != index:
                raise ImageError(f"it is a copy of {training.names[first]}")
        except ImageError as error:
            left_out[training.names[index]] = str(error)
            continue
        progress.advance()
        if len(found) == wanted:
            break
    return {index: own for own, index in found.items()}


def _require_enough(count: int, training: TrainingSet, left_out: dict[str, str]) -> None:
    faults = "".join(f"; {name}: {reason}" for name, reason in list(left_out.items())[:3])
    if training.labelled and count < FEWEST_EXAMPLES:
        raise InputError(f"inspecting needs at least {FEWEST_EXAMPLES} good parts, and {count} can be used{faults}")
    if not training.labelled and count < FEWEST_UNLABELLED:
        raise InputError(
            f"without labels, inspecting needs at least {FEWEST_UNLABELLED} parts, and {count} can be used{faults}; "
            f"give {FEWEST_EXAMPLES} or more good ones with --good"
        )


def _features(settings: LearningSettings, progress: Progress) -> PatchFeatures:
    if settings.features == "gradients":
        return PatchFeatures(None, settings.device)
    progress.begin("Loading DINOv2", 1)
    try:
        return PatchFeatures.pretrained(settings.device)
    except UnavailableError as error:
        weaker = "To inspect without it, give --features gradients, which misses more faults"
        raise UnavailableError(f"{error}. {weaker}") from error


def _calibrated(
    parts: PartFeatures, viewer: Viewer, progress: Progress, *, labelled: bool
) -> tuple[Mask, Array, Array]:
    """Which parts serve as examples, each part's held-out map against those, and the detectors' scales."""
    used = np.ones(len(parts.patches), bool)
    progress.begin("Setting the threshold", _ROUNDS)
    for number in range(_ROUNDS):
        separate = held_out_maps(parts, used, viewer)
        peaks = separate.max((2, 3)).T
        scales = np.array(
            [lognormal_quantile(each[usual(each) if labelled else typical(each, labelled=False)]) for each in peaks],
            np.float32,
        )
        scales = np.maximum(scales, [LEAST_SCALES.get(name, 0) for name in detectors_for(viewer)], dtype=np.float32)
        maps = combined(separate, scales)
        scores, before = maps.max((1, 2)), used
        progress.advance()
        used = typical(scores, labelled=labelled) if labelled or number else _most_ordinary(parts, viewer, scores)
        if used.sum() < FEWEST_EXAMPLES - 1 or (used == before).all():
            return before, maps, scales
    return used, maps, scales


def _most_ordinary(parts: PartFeatures, viewer: Viewer, scores: Array) -> Mask:
    """Select the most typical parts. Parts that share a fault hide each other's, so the median is checked too."""
    ranks = np.array([scores, scores_from_median(parts, viewer)]).argsort(1).argsort(1).max(0)
    return ranks <= np.quantile(ranks, _TRUSTED)
