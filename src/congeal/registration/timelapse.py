"""A time-lapse of volumes that move in three dimensions. Each time point is registered to one, and then let go."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from congeal.errors import BlankReferenceError, ChannelError, ImageError, InputError
from congeal.geometry.error_map import OF_REFERENCE
from congeal.geometry.volume_transform import VolumeTransform
from congeal.image.volume import grid_of
from congeal.parallel import ParallelMap, workers_for
from congeal.progress import Progress
from congeal.registration.sequence.steps import within_steps
from congeal.registration.sequence.tracking import NEIGHBOURS, Outcome
from congeal.registration.settings import Settings
from congeal.registration.subject import Subject
from congeal.verdict import Verdict


@dataclass(frozen=True)
class _Frames:
    """It can be sent to a process if its members can."""

    subject: Callable[[int], Subject]
    register: Callable[[Subject, Subject], Verdict]
    reference: Subject
    anchor: int | None

    def outcome(self, index: int, onto: Subject | None = None) -> Outcome:
        try:
            header = (frame := self.subject(index)).image.header
            if index == self.anchor:
                unmoved = VolumeTransform(np.eye(4), grid_of(header), grid_of(header))
                return Outcome(Verdict(1.0, unmoved, errors=OF_REFERENCE), header.size)
            return Outcome(self.register(onto or self.reference, frame), header.size)
        except ImageError as error:
            return Outcome(Verdict.failed(error), (0, 0))


def follow_volumes(
    count: int,
    subject: Callable[[int], Subject],
    reference: Subject | None,
    settings: Settings,
    register: Callable[[Subject, Subject], Verdict],
    progress: Progress,
    parallel_map: ParallelMap,
) -> tuple[list[Outcome], int | None]:
    """Each frame's outcome, and the frame that stays in place. Raises InputError if no frame can serve as that."""
    if count < (2 if reference is None else 1):
        raise InputError("a sequence needs at least 2 frames; to register one image to another, give both")
    if reference is not None and settings.reference_frame is not None:
        raise InputError("give a reference or a reference frame, and not both")
    anchor = None
    if reference is None:
        anchor, reference = _anchor(count, subject, settings.reference_frame)
    frames, header, outcomes = _Frames(subject, register, reference, anchor), reference.image.header, []
    progress.begin("Registering the volumes", count)
    for outcome in parallel_map(
        frames.outcome, range(count), workers_for((header.size[0], header.size[1] * header.counts.z))
    ):
        outcomes.append(outcome)
        progress.advance()
    for order in range(anchor or 0, count), range(anchor or 0, -1, -1):
        _chain(order, outcomes, frames, settings)
    return within_steps(outcomes, anchor, settings.hints.max_step), anchor


def _anchor(count: int, subject: Callable[[int], Subject], chosen: int | None) -> tuple[int, Subject]:
    """The chosen frame, or else the first that can be read and shows anything."""
    if chosen is not None and not 0 <= chosen < count:
        raise InputError(f"the reference frame must be from 0 to {count - 1}, not {chosen}")
    for index in range(count) if chosen is None else [chosen]:
        try:
            volume = (frame := subject(index)).volume()
            if not (volume.is_blank or (chosen is None and volume.is_noise)):
                return index, frame
        except ImageError as error:
            if chosen is not None or isinstance(error, ChannelError):
                raise InputError(f"frame {index}: {error}") from error
    raise BlankReferenceError("every frame is blank or unreadable" if chosen is None else f"frame {chosen} is blank")


def _chain(order: range, outcomes: list[Outcome], frames: _Frames, settings: Settings) -> None:
    """Register each frame that no longer matches the reference to the last frame that was placed."""
    last = None
    for index in order:
        lost = outcomes[index].verdict.code in ("no_match", "partial_match", "imprecise")
        if lost and last is not None and last != frames.anchor and abs(index - last) <= NEIGHBOURS:
            before, step = outcomes[last].verdict, frames.outcome(index, frames.subject(last)).verdict
            if before.transform is not None and step.transform is not None and step.errors is not None:
                chained = replace(
                    step, transform=before.transform @ step.transform, errors=step.errors.plus(before.errors)
                )
                outcomes[index] = replace(outcomes[index], verdict=settings.hints.scored(chained.noting("chained")))
        last = index if outcomes[index].verdict.ok else last
