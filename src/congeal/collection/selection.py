"""A fit's first stage: choose the method, sort the sample into groups, and find each group's common pose."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from congeal.collection.estimator import PoseEstimator
from congeal.collection.features.base import Features
from congeal.collection.features.gradients import GRADIENTS
from congeal.collection.features.limits import AngleRange, PoseLimits
from congeal.collection.features.thumbnails import Thumbnail, Thumbnails, limited
from congeal.collection.grouping import exemplar_similarities, handedness, k_means, kinds_among
from congeal.collection.sample import Sample
from congeal.collection.settings import FEWEST_IMAGES, FitSettings
from congeal.collection.template import calibration
from congeal.collection.template.congealing import Congealed, congeal
from congeal.collection.template.validation import Stability, stability
from congeal.errors import AlignmentError, UnavailableError
from congeal.geometry.arrays import Mask, Matrix
from congeal.geometry.units import Array
from congeal.progress import Progress, log

# Shares of the held-out views that must align to their pose. Gradients give a repeatable pose for almost anything,
# so nearly all must. With DINOv2, two kinds of feature must agree, so half is enough: in clutter only a third do.
_SURE, _MOST = 0.9, 0.5
_MOST_DESCRIBED = 64  # Images of a group. DINOv2 is slow, and its template gains little from more.
_MOST_ACCEPTED = 0.8  # With fewer of the images, a stable template may still have missed the subject.


@dataclass(frozen=True)
class Group:
    """One group of a sample: its images' indices, which of them are mirrored, and their poses."""

    estimator: PoseEstimator
    members: Array
    mirrored: Mask
    poses: Matrix
    typical: Array  # Indices into the three arrays above, from the best match to the worst.


def facing(thumbnails: list[Thumbnail], mirrored: Mask) -> list[Thumbnail]:
    return [each.in_mirror() if flip else each for each, flip in zip(thumbnails, mirrored.tolist(), strict=True)]


@dataclass(frozen=True)
class _Attempt:
    members: Array
    mirrored: Mask
    found: Congealed
    stability: Stability
    count: int  # Of the images that were tried, which is more than the members if other kinds were set aside.
    kinds: tuple[int, ...] = ()  # The size of each kind, if several were found.

    @property
    def accepted(self) -> float:
        return int(calibration.accepted(self.found).sum()) / self.count

    @property
    def passes(self) -> bool:
        if self.found.fine.view.features is GRADIENTS:
            among_own = calibration.accepted(self.found).mean()
            return self.usable and self.stability.close >= _SURE and bool(among_own >= _MOST_ACCEPTED)
        return self.usable and self.stability.close > _MOST

    @property
    def nearly_passes(self) -> bool:
        return min(self.accepted, self.stability.rough) >= _MOST_ACCEPTED

    @property
    def usable(self) -> bool:
        """Whether this is good enough when the other methods are ruled out or unavailable."""
        return self.accepted > _MOST and self.stability.rough > _MOST


def _merit(attempts: list[_Attempt]) -> float:
    """An estimate of the share of the images that get a stable pose."""
    shares = [each.accepted * each.stability.close for each in attempts]
    return float(np.average(shares, weights=[each.count for each in attempts]))


@dataclass(frozen=True)
class MethodSelection:
    """Tries a template of gradients, one of DINOv2's features, then matched parts, and tests each without labels."""

    sample: Sample
    settings: FitSettings
    generator: np.random.Generator
    progress: Progress
    thorough: bool = False  # Describe the whole sample with DINOv2, as the training of an encoder needs.

    def groups(self) -> tuple[list[Group], Array | None]:
        """The groups, and their embeddings if images are assigned by those. Raises if there is no common pose."""
        choice = self.settings.features
        first = [] if choice == "dinov2" else self._attempts(GRADIENTS)
        # A difference from the background has no colour and no context, which DINOv2 needs.
        enough = choice == "gradients" or (choice == "auto" and self.settings.fixed_camera)
        if enough or (first and all(map(self._is_conclusive, first))):
            return self._with_templates(first), None
        try:
            self.progress.begin("Loading DINOv2", 1)
            from congeal.collection.features.dino import Dino

            second = self._attempts(Dino.calibrated(self._thumbnails, self.generator, self.settings.device))
        except UnavailableError as error:
            if choice == "dinov2":
                raise
            weaker = "Gradients match these images only weakly. To use them anyway, give --features gradients"
            raise UnavailableError(f"{error}. {weaker}") from error
        tried = [attempts for attempts in (second, first) if attempts]
        # DINOv2 wins a near tie, because weak matches of gradients are more often wrong.
        tried.sort(key=lambda attempts: -_merit(attempts) * (0.9 if attempts is first else 1))
        if passed := next((attempts for attempts in tried if all(each.passes for each in attempts)), None):
            return self._with_templates(passed), None
        # Matched parts cannot tell kinds apart, and would align one kind with another.
        if second and not any(each.kinds for attempts in tried for each in attempts):
            groups = [self._with_template(each) if each.passes else self._with_parts(each) for each in second]
            if all(groups):
                return list(filter(None, groups)), self._by_embedding[1] if len(groups) > 1 else None
        if not tried:
            return self._with_templates([]), None
        # Rough poses for nearly all images are better than none. Anything less may be chance.
        if rough := next((attempts for attempts in tried if all(each.nearly_passes for each in attempts)), None):
            return self._with_templates(rough), None
        nearest = min(itertools.chain(*tried), key=lambda each: (not each.kinds, each.nearly_passes))
        raise AlignmentError(self._no_common_pose(nearest))

    @cached_property
    def _thumbnails(self) -> Thumbnails:
        return Thumbnails(self.sample.thumbnails)

    @cached_property
    def _by_embedding(self) -> tuple[Array, Array]:
        from congeal.collection.features.dino import embeddings

        return k_means(embeddings(self._thumbnails, self.settings.device), self.settings.groups, self.generator)

    def _attempts(self, features: Features) -> list[_Attempt]:
        """Fit a template to each group. The list is empty if the images do not form that many groups."""
        count, flips = self.settings.groups, self.settings.flips
        labels = np.zeros(len(self._thumbnails))
        if count > 1 and features is GRADIENTS:
            similarities = exemplar_similarities(self._thumbnails, features, count, self.progress, flips=flips).max(0)
            labels = k_means(similarities - similarities.mean(1, keepdims=True), count, self.generator)[0]
        elif count > 1:
            labels = self._by_embedding[0]
        groups = [np.flatnonzero(labels == group) for group in range(count)]
        if features is not GRADIENTS and not (self.thorough or self.settings.deforms):
            groups = [np.sort(self.generator.permutation(members)[:_MOST_DESCRIBED]) for members in groups]
        return [self._attempt(members, features) for members in groups if min(map(len, groups)) >= FEWEST_IMAGES]

    def _attempt(self, members: Array, features: Features, kinds: tuple[int, ...] = ()) -> _Attempt:
        mirrored = np.zeros(len(members), bool)
        if self.settings.flips:
            similarities = exemplar_similarities(self._thumbnails[members], features, 1, self.progress, flips=True)
            mirrored = handedness(similarities)
        thumbnails = self._shown(members, mirrored)
        found = congeal(thumbnails, features, self.generator, self.progress)
        # The tests have their own random generator, so that they do not change what is fitted after them.
        generator = np.random.default_rng(self.settings.seed)
        if self.settings.groups == 1 and not (kinds or self.settings.fixed_camera) and found.members.any():
            maps = found.coarse_maps[found.members]
            sets, closest = kinds_among(maps, generator)
            if len(sets) > 1:
                largest = members[found.members][sets[0]]
                alone = self._attempt(largest, features, tuple(map(len, sets)))
                return replace(alone, found=replace(alone.found, outlier_share=(1 + closest) / 2), count=len(members))
        self.progress.begin(f"Testing the pose ({features.name})", 1)
        outcome = stability(found, thumbnails, generator)
        log.debug("%s: median score %.2f, %s", features.name, np.median(found.scores), outcome)
        return _Attempt(members, mirrored, found, outcome, len(members), kinds)

    def _is_conclusive(self, attempt: _Attempt) -> bool:
        """Whether the images are so alike that a slower method has nothing to add."""
        if np.median(attempt.found.scores) >= calibration.STIFF_SCORE and attempt.usable:
            return True  # The template explains all. A round part that fills its frame loses its rim in test views.
        if not attempt.passes or np.median(attempt.found.scores) ** 2 < _MOST:
            return False  # Most of the variance is unexplained, as with faces, so the unusual images would be lost.
        generator = np.random.default_rng(self.settings.seed)
        outcome = stability(attempt.found, self._shown(attempt.members, attempt.mirrored), generator, pairwise=True)
        log.debug("against one image: %s", outcome)
        return outcome.close >= _SURE

    def _shown(self, members: Array, mirrored: Mask) -> Thumbnails:
        shown = facing([self.sample.thumbnails[i] for i in members], mirrored)
        angles = None if self.settings.max_angle is None else AngleRange(0.0, math.radians(self.settings.max_angle))
        return limited(shown, self.settings.transform, self.sample.median_side, angles)

    def _with_templates(self, attempts: list[_Attempt]) -> list[Group]:
        if not attempts:
            raise AlignmentError(
                f"these images do not form {self.settings.groups} groups of at least {FEWEST_IMAGES}; ask for fewer"
            )
        return [self._with_template(attempt) for attempt in attempts]

    def _with_template(self, attempt: _Attempt) -> Group:
        if not attempt.usable:
            raise AlignmentError(self._no_common_pose(attempt))
        if attempt.kinds:
            log.warning(
                "%s Only the largest is aligned. To align each, add --groups %d.",
                _kinds(attempt),
                _groups_needed(attempt),
            )
        elif attempt.stability.close <= _MOST and np.median(attempt.found.scores) < calibration.STIFF_SCORE:
            log.warning("Rotated copies of these images align only roughly, so check the result.")
        accepted = calibration.accepted(attempt.found)
        thumbnails = self._shown(attempt.members, attempt.mirrored)
        estimator, poses = calibration.calibrate(attempt.found, thumbnails, deformable=self.settings.fixed_camera)
        typical = np.argsort(-attempt.found.scores[accepted], stable=True)
        return Group(estimator, attempt.members[accepted], attempt.mirrored[accepted], poses[accepted], typical)

    def _with_parts(self, attempt: _Attempt) -> Group | None:
        from congeal.collection.parts.estimator import PARTS_THUMBNAIL_SIDE
        from congeal.collection.parts.fitting import EXEMPLARS, find_facing, learn_parts

        members, device = np.sort(self.generator.permutation(attempt.members)[:EXEMPLARS]), self.settings.device
        shown, mirrored = self.sample.larger(members.tolist(), PARTS_THUMBNAIL_SIDE), np.zeros(len(members), bool)
        weights = None
        if self.settings.flips:
            mirrored, weights = find_facing(Thumbnails(shown), device, self.progress)
        thumbnails = Thumbnails(facing(shown, mirrored), PoseLimits(self.settings.transform))
        estimator, poses, accepted = learn_parts(thumbnails, device, self.progress)
        if 2 * accepted.sum() <= len(accepted):
            return None
        estimator = replace(estimator, facing=weights)
        return Group(estimator, members[accepted], mirrored[accepted], poses[accepted], np.arange(accepted.sum()))

    def _no_common_pose(self, attempt: _Attempt) -> str:
        if attempt.kinds:
            return f"these images have no common pose. {_kinds(attempt)} Add --groups {_groups_needed(attempt)}"
        which = "these images have" if self.settings.groups == 1 else "one of the groups has"
        why = f"only {round(attempt.accepted * attempt.count)} of the {attempt.count} tried agree on one"
        why = why if attempt.accepted < attempt.stability.rough else "rotated copies align to other poses"
        marks = "" if self.sample.marks is None else " Content that all share, such as black bars, is ignored."
        return (
            f"{which} no common pose: {why}.{marks} For several kinds of subject, give their number with --groups; "
            "for a large, roughly upright set of many kinds, use --method rate"
        )


def _kinds(attempt: _Attempt) -> str:
    *others, last = map(str, attempt.kinds)
    rest = attempt.count - sum(attempt.kinds)
    more = f", and {rest} that match none of them" if rest else ""
    return f"The sample holds {len(attempt.kinds)} kinds of subject, of {', '.join(others)} and {last} images{more}."


def _groups_needed(attempt: _Attempt) -> int:
    """The number of kinds, plus one if many images match none of them."""
    return len(attempt.kinds) + (2 * (attempt.count - sum(attempt.kinds)) >= max(attempt.kinds[-1], 2 * FEWEST_IMAGES))
