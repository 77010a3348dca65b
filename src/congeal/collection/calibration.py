"""From a congealed sample to a judge: which features to use, and where the limits lie."""

from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor

from congeal.collection.congealing import Congealed, congeal, polish
from congeal.collection.dino import BackboneUnavailableError, Dino
from congeal.collection.features import GRADIENTS, Features
from congeal.collection.judges import Limits, TemplateJudge
from congeal.collection.matching import Family, average, average_of_others, match
from congeal.collection.symmetry import decoys, symmetry_step
from congeal.collection.template import Lens, Template
from congeal.collection.thumbnails import Thumbnails
from congeal.errors import AlignmentError
from congeal.nn.sampling import distance
from congeal.progress import Progress, log

FeatureChoice = Literal["auto", "gradients", "dinov2"]

_CLEAR_SCORE = 0.7  # With this median match, gradients leave DINOv2 nothing to add,
_CLEAR_SHARE = 0.8  # provided that they settle this share of the images.
_TIED = 0.02  # A median margin under this means that other poses fit as well: the subject may be symmetric.
_QUICK_SHARE = 0.75  # Of the median quick score. Higher catches rougher poses, and rejects more good ones.
_OUTLINE_SCORE = 0.85
_OUTLINE_GAP = 0.008  # Units by which detail may pull the median pose off the outline's and still be trusted.


def learn_templates(
    thumbnails: Thumbnails,
    choice: FeatureChoice,
    family: Family,
    zooms: Tensor | None,
    generator: torch.Generator,
    progress: Progress,
) -> tuple[TemplateJudge, Tensor, Tensor]:
    """A judge, the sample's poses, and which of them it accepts. Raises if there is no common pose."""

    def attempt(features: Features) -> Congealed:
        return congeal(thumbnails, features, family, zooms, generator, progress)

    found = attempt(Dino.calibrated(thumbnails, generator) if choice == "dinov2" else GRADIENTS)
    if choice == "auto" and (found.scores.median() < _CLEAR_SCORE or _share(found) < _CLEAR_SHARE):
        try:
            progress.begin("Loading DINOv2", 1)
            second = attempt(Dino.calibrated(thumbnails, generator))
            # On a near tie DINOv2 wins: what gradients accept with so little to go on is more often wrong.
            found = second if _share(second) >= 0.9 * _share(found) else found
        except BackboneUnavailableError as error:
            log.warning(
                "Gradients match these images only weakly, so check the result. DINOv2 may do better, but %s.",
                error,
            )
    if _share(found) <= 0.5:
        raise AlignmentError(
            f"these images have no common pose: only {int(_accepted(found).sum())} of the {len(thumbnails)} "
            "tried agree on one. Put each kind of subject in a folder of its own; "
            "for a large, roughly upright set of many kinds, use --method rate"
        )
    return _judge(found, thumbnails, family, zooms)


def _judge(
    found: Congealed, thumbnails: Thumbnails, family: Family, zooms: Tensor | None
) -> tuple[TemplateJudge, Tensor, Tensor]:
    accepted, symmetry = _accepted(found), _symmetry(found)
    poses, weights = found.poses, accepted.float()
    lens = Lens(GRADIENTS, GRADIENTS.coarse_side, found.fine.lens.reach)
    outlined, maps, _ = polish(lens, thumbnails, poses, weights, family, zooms, looks=2 * GRADIENTS.looks)
    outline = None
    shared = match(maps, average_of_others(maps, weights))[accepted].median() > _OUTLINE_SCORE
    if shared and distance(outlined, poses)[accepted].median() > _OUTLINE_GAP * lens.reach:
        poses, outline = outlined, Template(lens, average(lens.look(thumbnails, outlined), weights))

    maps = lens.look(thumbnails, poses)
    quick = Template(lens, average(maps, weights))
    scores = found.scores[accepted]
    wrong = scores * (1 - found.margins[accepted]) if symmetry is None else scores * 0
    limits = Limits(
        least_score=found.least_score,
        least_margin=_least_margin(found),
        trusted_score=max(float(scores.quantile(0.1)), float(wrong.quantile(0.95))),
        least_quick_score=_QUICK_SHARE * float(match(maps, average_of_others(maps, weights))[accepted].median()),
    )
    judge = TemplateJudge(found.coarse, found.fine, outline, quick, decoys(quick), limits, symmetry)
    return judge if symmetry is None else replace(judge, decoys=judge.decoys[:0]), poses, accepted


def _symmetry(found: Congealed) -> float | None:
    tied = found.members.any() and found.margins[found.members].median() < _TIED
    return symmetry_step(found.fine) if tied else None


def _least_margin(found: Congealed) -> float:
    if not found.members.any() or _symmetry(found) is not None:
        return 0.0
    return float((0.2 * found.margins[found.members].median()).clamp(0.005, 0.03))


def _accepted(found: Congealed) -> Tensor:
    return found.members & (found.margins >= _least_margin(found))


def _share(found: Congealed) -> float:
    return float(_accepted(found).float().mean())
