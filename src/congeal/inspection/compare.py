"""A BEFORE picture, and what any later picture shows against it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING

import cv2
import numpy as np

from congeal.errors import InputError
from congeal.geometry.arrays import Mask
from congeal.geometry.families import TransformChoice
from congeal.geometry.mapping import Mapping, is_projective
from congeal.geometry.place import check_pixel_size
from congeal.hints import Hints
from congeal.image.masks import usable
from congeal.image.picture import Picture
from congeal.image.profiles import in_one_profile
from congeal.image.pyramid import Pyramid
from congeal.image.region import Region
from congeal.inspection.areas import Areas, unlike_areas
from congeal.inspection.clipping import find_clipping
from congeal.inspection.evidence import change_evidence
from congeal.inspection.regions import find_regions
from congeal.inspection.stripes import across_stripes
from congeal.registration.error.estimate import with_error
from congeal.registration.models import TransformModel, model_named
from congeal.registration.pair.matrix import register_pair
from congeal.registration.pair.nonrigid import register_nonrigid_near
from congeal.registration.pair.retries import register_matrix
from congeal.registration.pair.search import PairSearch
from congeal.registration.problem import Pair
from congeal.registration.propose.sources import Proposal
from congeal.registration.verify.gate import Claim, judge
from congeal.registration.verify.reasons import with_other_transform
from congeal.verdict import Verdict

if TYPE_CHECKING:
    from congeal.collection.model import Model

_EDGE = np.ones((9, 9), np.uint8)  # Near a picture's edge, bending and resampling show what is not there.
_FEWEST_PIXELS = 400
_LEAST_ALIKE = 0.2  # With less of the structure in common, light and noise cannot be told from change.
_MOST_NOISE = 0.5  # Of the picture's spread. Past this, even a change of full contrast would not count.

_REASONS = {
    "small_overlap": ("it shows almost none of BEFORE", "take it again from where BEFORE was taken"),
    "too_unlike": (
        "it differs from BEFORE nearly everywhere, so changes cannot be told apart",
        "look at the pair yourself; --mask what is expected to differ, or take it again in the same light",
    ),
    "no_match": ("it is of another group than its BEFORE, or its mirror image", "check that the files belong together"),
}


@dataclass(frozen=True)
class CompareSettings:
    """A user's choices. `congeal.compare` describes each."""

    transform: TransformChoice = "homography"
    sensitivity: float = 1.0
    pixel_size: float | None = None
    min_area: float | None = None
    max_shift: float | None = None
    max_angle: float | None = None
    stiffness: float | None = None
    max_error: float | None = None

    def __post_init__(self) -> None:
        model_named(self.transform, self.stiffness)
        if not 0.1 <= self.sensitivity <= 10:
            raise InputError(f"the sensitivity must be from 0.1 to 10, not {self.sensitivity}")
        check_pixel_size(self.pixel_size)
        if self.min_area is not None and not (isinstance(self.min_area, Real) and 0 <= self.min_area < math.inf):
            raise InputError(f"the min area must be a number of pixels, 0 or more, not {self.min_area!r}")
        self.hints()

    @property
    def model(self) -> TransformModel:
        return model_named(self.transform, self.stiffness)

    def hints(self) -> Hints:
        return Hints(self.max_shift, self.max_angle, max_error=self.max_error)


@dataclass(frozen=True)
class Changes:
    """What one later picture shows, in BEFORE's pixels."""

    regions: list[Region]
    changed: Mask
    compared: Mask


def compare_pair(
    before: Picture, after: Picture, ignored: Mask | None, model: Model | None, settings: CompareSettings
) -> tuple[Verdict, Changes | None]:
    """Register `after` to `before` and, if that succeeds, find what changed."""
    before, after = in_one_profile(before, after)
    family = "homography" if settings.model.deforms else settings.model.family
    pair = Pair(Pyramid.of(before, ignored), Pyramid.of(after), family, settings.hints())
    verdict = _placed(before, after, ignored, pair, model, settings)
    if verdict.errors is None:
        verdict = with_error(verdict, pair.reference, pair.moving, family).without_note("deformed")
    verdict = pair.hints.scored(replace(verdict, errors=verdict.errors and verdict.errors.without_unmatched()))
    del pair  # The search for changes needs the memory of its pyramids.
    if verdict.transform is None:
        return with_other_transform(verdict, settings.transform), None
    aligned, compared = _aligned(before, after, verdict.transform, ignored)
    if compared.sum() < _FEWEST_PIXELS:
        return _rejected("small_overlap", verdict), None
    explained, lost = find_clipping(before.grey(), aligned.grey(), compared)
    if model is None:
        areas = unlike_areas(before.grey(), aligned.grey(), (compared & ~lost).astype(np.float32))
    else:  # Two copies of one part differ in their texture, and lie on different backgrounds.
        areas = Areas(np.zeros_like(compared), np.zeros_like(compared), 1.0)
    if areas.alike < _LEAST_ALIKE or (compared & ~areas.suspect & ~lost).sum() < _FEWEST_PIXELS:
        return _rejected("too_unlike", verdict), None
    evidence = change_evidence(
        before, aligned, compared, areas.suspect | lost, deformed=not is_projective(verdict.transform)
    )
    if evidence.noise > _MOST_NOISE:
        return _rejected("too_unlike", verdict), None
    evidence.residual[explained] = evidence.texture[explained] = 0
    regions, changed = find_regions(evidence, areas, compared, settings.sensitivity, settings.min_area or 0)
    return verdict, Changes(regions, changed, compared & ~lost)


def _rejected(code: str, placed: Verdict) -> Verdict:
    return Verdict.rejected(code, *_REASONS[code], placed.score, placed.transform)


def _aligned(before: Picture, after: Picture, transform: Mapping, ignored: Mask | None) -> tuple[Picture, Mask]:
    """`after` in the frame of `before`, and where both can be looked at."""
    aligned, shown = after.warped(transform, before.size, "cubic", "edge")
    compared = cv2.erode(shown.view(np.uint8), _EDGE, borderValue=(0,)) > 0
    if (wanted := usable(before, ignored)) is not None:
        compared &= wanted
    return aligned, compared


def _placed(
    before: Picture, after: Picture, ignored: Mask | None, pair: Pair, model: Model | None, settings: CompareSettings
) -> Verdict:
    deforms = settings.model.deforms
    if model is not None and not pair.hints.already_aligned:
        verdict = _through_common_pose(before, after, pair, model)
    elif (
        deforms
        and (verdict := settings.model.fit_pair(pair.reference, pair.moving, pair.hints)).code != "partial_match"
    ):
        return verdict
    else:
        verdict = _by_matrix(before, after, ignored, pair)
    if not deforms or verdict.transform is None:
        return verdict
    deformed = register_nonrigid_near(pair, verdict.transform, settings.stiffness)
    return deformed if deformed.ok else verdict.noting("matrix_only")


def _by_matrix(before: Picture, after: Picture, ignored: Mask | None, pair: Pair) -> Verdict:
    verdict = register_matrix(pair)
    if verdict.code in ("no_match", "ambiguous"):
        return across_stripes(pair) or verdict
    if verdict.code != "partial_match" or verdict.best_guess is None:
        return verdict
    # The part that does not match may be the change. The rest then has to pass the verifier by itself.
    aligned, compared = _aligned(before, after, verdict.best_guess, ignored)
    areas = unlike_areas(before.grey(), aligned.grey(), compared.astype(np.float32))
    if areas.alike < _LEAST_ALIKE:
        return verdict
    rest = replace(pair, reference=pair.reference.without(areas.suspect))
    again = PairSearch(rest).run((), [Proposal(verdict.best_guess.inverse().matrix, max(before.size) / 200)])
    return again if again.ok else verdict


def _through_common_pose(before: Picture, after: Picture, pair: Pair, model: Model) -> Verdict:
    ours, theirs = model.verdicts([before, after])
    if ours.transform is None:
        return replace(ours, reason=f"its BEFORE was rejected: {ours.reason}", best_guess=None)
    if theirs.transform is None:
        return replace(theirs, best_guess=None)  # That leads to the common pose, and not to BEFORE.
    if (ours.group, ours.mirrored) != (theirs.group, theirs.mirrored):
        return _rejected("no_match", Verdict(0.0))
    through_pose = ours.transform.inverse() @ theirs.transform
    # Two pictures of one object share texture, which places them more exactly than any common pose can.
    guess = Proposal(through_pose.inverse().matrix, max(before.size) / 50, unique=True)
    exact = register_pair(pair, (), [guess])
    if exact.ok:
        return exact
    verdict = judge(Claim(through_pose, after.size, min(ours.score, theirs.score)), pair.hints)
    return replace(verdict, symmetry=ours.symmetry) if verdict.ok else verdict
