"""A fit's first stage: which features suit a sample, what groups it holds, and each group's common pose."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from congeal.collection import calibration, clutter, sorting
from congeal.collection.clutter import PartsJudge
from congeal.collection.congealing import Congealed, congeal
from congeal.collection.dino import BackboneUnavailableError, Dino
from congeal.collection.features import GRADIENTS, Features
from congeal.collection.judges import TemplateJudge
from congeal.collection.matching import average_of_others, match
from congeal.collection.model import known_zooms
from congeal.collection.sample import Sample
from congeal.collection.settings import FEWEST_IMAGES, FitSettings
from congeal.collection.template import Lens
from congeal.collection.thumbnails import Thumbnail, Thumbnails
from congeal.errors import AlignmentError
from congeal.nn.training import choose_device
from congeal.progress import Progress, log

_CLEAR_SCORE = 0.7  # With this median match, gradients leave DINOv2 nothing to add,
_CLEAR_SHARE = 0.8  # provided that they settle this share of the images.
_CLUTTERED_SCORE = 0.72  # A DINOv2 template that matches worse than this is mostly of backgrounds.
_LEAST_EDGES = 0.2


@dataclass(frozen=True)
class Group:
    """Some of a sample's images, by their places in it, each perhaps mirrored, and their poses."""

    judge: TemplateJudge | PartsJudge | None
    members: Tensor
    mirrored: Tensor
    poses: Tensor


def facing(thumbnails: list[Thumbnail], mirrored: Tensor) -> list[Thumbnail]:
    return [each.in_mirror() if flip else each for each, flip in zip(thumbnails, mirrored.tolist(), strict=True)]


@dataclass(frozen=True)
class _Attempt:
    members: Tensor
    mirrored: Tensor
    found: Congealed

    @property
    def settled(self) -> int:
        return int(calibration.accepted(self.found).sum())

    @property
    def clear(self) -> bool:
        return float(self.found.scores.median()) >= _CLEAR_SCORE and self.settled >= _CLEAR_SHARE * len(self.members)


@dataclass(frozen=True)
class Discovery:
    """The cheapest way that works wins: a template of gradients, one of DINOv2's features, then matched parts."""

    sample: Sample
    settings: FitSettings
    generator: torch.Generator
    progress: Progress

    def groups(self) -> tuple[list[Group], Tensor | None]:
        """The groups, and their gists if those must choose among them. Raises if there is no common pose."""
        choice = self.settings.features
        attempts = [] if choice == "dinov2" else self._attempts(GRADIENTS)
        # What differs from a background has no colours or surroundings for DINOv2 to know it by.
        enough = choice == "gradients" or (choice == "auto" and self.settings.fixed_camera)
        if enough or (attempts and all(attempt.clear for attempt in attempts)):
            return self._with_templates(attempts), None
        try:
            self.progress.begin("Loading DINOv2", 1)
            second = self._attempts(Dino.calibrated(self._thumbnails, self.generator))
        except BackboneUnavailableError as error:
            if choice == "dinov2":
                raise
            weak = "Gradients match these images only weakly, so check the result. DINOv2 may do better, but %s."
            log.warning(weak, error)
            return self._with_templates(attempts), None
        if any(map(self._is_cluttered, second)):
            groups = [
                self._with_parts(each) if self._is_cluttered(each) else self._with_template(each) for each in second
            ]
            return groups, self._by_gist[1] if len(groups) > 1 else None
        # On a near tie DINOv2 wins: what gradients accept with so little to go on is more often wrong.
        settled = [sum(attempt.settled for attempt in each) for each in (attempts, second)]
        return self._with_templates(second if settled[1] >= 0.9 * settled[0] else attempts), None

    @cached_property
    def _thumbnails(self) -> Thumbnails:
        return Thumbnails.of(self.sample.thumbnails, choose_device(self.settings.device))

    @cached_property
    def _by_gist(self) -> tuple[Tensor, Tensor]:
        return sorting.clustered(sorting.gists(self._thumbnails), self.settings.groups, self.generator)

    def _attempts(self, features: Features) -> list[_Attempt]:
        """One for each group, or none if the images do not fall into so many."""
        count, flips = self.settings.groups, self.settings.flips
        labels = torch.zeros(len(self._thumbnails))
        if count > 1 and features is GRADIENTS:
            likeness = sorting.likeness(self._thumbnails, features, count, self.progress, flips=flips).amax(0)
            labels = sorting.clustered(likeness - likeness.mean(1, keepdim=True), count, self.generator)[0]
        elif count > 1:
            labels = self._by_gist[0]
        groups = [(labels == group).nonzero()[:, 0].cpu() for group in range(count)]
        return [self._attempt(members, features) for members in groups if min(map(len, groups)) >= FEWEST_IMAGES]

    def _attempt(self, members: Tensor, features: Features) -> _Attempt:
        mirrored = torch.zeros(len(members), dtype=torch.bool)
        if self.settings.flips:
            likeness = sorting.likeness(self._thumbnails[members], features, 1, self.progress, flips=True)
            mirrored = sorting.handedness(likeness).cpu()
        thumbnails, zooms = self._shown(members, mirrored)
        found = congeal(thumbnails, features, self.settings.transform, zooms, self.generator, self.progress)
        log.debug("%s: median score %.2f", features.name, found.scores.median())
        return _Attempt(members, mirrored, found)

    def _shown(self, members: Tensor, mirrored: Tensor) -> tuple[Thumbnails, Tensor | None]:
        shown, device = facing([self.sample.thumbnails[i] for i in members], mirrored), self._thumbnails.planes.device
        return Thumbnails.of(shown, device), known_zooms(
            shown, self.settings.transform, self.sample.median_side, device
        )

    def _is_cluttered(self, attempt: _Attempt) -> bool:
        """Whether DINOv2's template failed. Edges, which played no part in it, have the first word."""
        found = attempt.found
        lens = Lens(GRADIENTS, GRADIENTS.coarse_side, found.fine.lens.reach)
        maps = lens.look(self._shown(attempt.members, attempt.mirrored)[0], found.poses)
        edges = match(maps, average_of_others(maps, maps.new_ones(len(maps)))).median()
        log.debug("edges: median score %.2f", edges)
        if edges < _LEAST_EDGES:  # On a texture DINOv2 aligns the frames, and scores well.
            return True
        return bool(edges < _CLEAR_SCORE and found.scores.median() < _CLUTTERED_SCORE)

    def _with_templates(self, attempts: list[_Attempt]) -> list[Group]:
        if not attempts:
            raise AlignmentError(
                f"these images do not form {self.settings.groups} groups of at least {FEWEST_IMAGES}; ask for fewer"
            )
        return [self._with_template(attempt) for attempt in attempts]

    def _with_template(self, attempt: _Attempt) -> Group:
        accepted = self._most(calibration.accepted(attempt.found))
        thumbnails, zooms = self._shown(attempt.members, attempt.mirrored)
        judge, poses = calibration.calibrate(
            attempt.found, thumbnails, self.settings.transform, zooms, alive=self.settings.fixed_camera
        )
        return Group(judge, attempt.members[accepted], attempt.mirrored[accepted], poses[accepted])

    def _with_parts(self, attempt: _Attempt) -> Group:
        chosen = torch.randperm(len(attempt.members), generator=self.generator)[: clutter.EXEMPLARS].sort().values
        members, device = attempt.members[chosen], self._thumbnails.planes.device
        shown, mirrored = (
            self.sample.larger(members.tolist(), clutter.SIDE),
            torch.zeros_like(members, dtype=torch.bool),
        )
        if self.settings.flips:
            mirrored = clutter.mirrored_in_clutter(Thumbnails.of(shown, device), self.progress).cpu()
        thumbnails = Thumbnails.of(facing(shown, mirrored), device)
        judge, poses, accepted = clutter.learn_parts(thumbnails, self.settings.transform, self.progress)
        accepted = self._most(accepted)
        return Group(judge, members[accepted], mirrored[accepted], poses[accepted])

    def _most(self, accepted: Tensor) -> Tensor:
        if 2 * accepted.sum() <= len(accepted):
            which = "these images have" if self.settings.groups == 1 else "one of the groups has"
            raise AlignmentError(
                f"{which} no common pose: only {int(accepted.sum())} of the {len(accepted)} tried agree on one. "
                "For several kinds of subject, give their number with --groups; "
                "for a large, roughly upright set of many kinds, use --method rate"
            )
        return accepted.cpu()
