"""Drift along Z in a time-lapse whose projections have been registered."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from congeal.errors import ImageError
from congeal.geometry.error_map import EXACT
from congeal.geometry.volume import VolumeMap, planar_part, z_part
from congeal.image.description import ChannelChoice
from congeal.image.views import Timeline
from congeal.parallel import ParallelMap, workers_for
from congeal.progress import Progress
from congeal.registration.sequence.frames import Frames
from congeal.registration.sequence.tracking import NEIGHBOURS, Outcome
from congeal.registration.volume.pair import (
    Planes,
    depth_errors,
    must_follow_z,
    require_depth,
    shift_between,
    with_depth,
)
from congeal.verdict import Verdict


@dataclass(frozen=True)
class Volumes:
    """A sequence's Z stacks. It can be sent to a process if its timeline can."""

    frames: Frames
    timeline: Timeline
    channel: ChannelChoice
    anchor: int | None
    given: Callable[[], Planes] | None = None  # The reference, if it is not the frame `anchor`.

    def planes(self, index: int) -> Planes:
        return Planes(self.timeline.frame(index), self.channel, self.frames.prepared)

    @cached_property
    def reference(self) -> Planes:
        return self.planes(self.anchor or 0) if self.given is None else self.given()

    def require_depth(self) -> None:
        require_depth(self.planes(self.anchor or 0).image.header, "each time point")
        require_depth(self.reference.image.header, "the reference")

    def on_reference(self, frame: tuple[int, Verdict]) -> Verdict:
        index, verdict = frame
        if verdict.transform is None:
            return verdict
        if index == self.anchor:
            return replace(verdict, transform=VolumeMap(verdict.transform, 0.0))
        family = None if self.frames.hints.already_aligned else self.frames.family
        try:
            return with_depth(verdict, self.reference, self.planes(index), family)
        except ImageError as error:
            return Verdict.failed(error)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "reference"}


def with_z_drift(
    outcomes: Sequence[Outcome], volumes: Volumes, progress: Progress, parallel_map: ParallelMap, *, required: bool
) -> list[Outcome]:
    """Each ok frame with its shift along Z, or else rejected.

    Unless that is `required`, all planes stay in place if most frames show too little to measure it.
    """
    progress.begin("Finding the drift along Z", len(outcomes))
    flat, verdicts = [each.verdict for each in outcomes], []
    for verdict in parallel_map(volumes.on_reference, enumerate(flat), workers_for(volumes.reference.size)):
        verdicts.append(verdict)
        progress.advance()
    start = volumes.anchor or 0
    for order in range(start, len(flat)), range(start, -1, -1):
        _chain(order, flat, verdicts, volumes)
    lost = [index for index, each in enumerate(verdicts) if each.code == "no_depth"]
    mostly_lost = bool(lost) and len(lost) >= sum(each.ok for each in verdicts) - (volumes.anchor is not None)
    if not required and mostly_lost and not must_follow_z(flat[lost[0]], volumes.reference, volumes.planes(lost[0])):
        return [each.noting("no_z") for each in outcomes]
    return [replace(outcome, verdict=verdict) for outcome, verdict in zip(outcomes, verdicts, strict=True)]


def _chain(order: range, flat: Sequence[Verdict], verdicts: list[Verdict], volumes: Volumes) -> None:
    """Register each frame that does not match the reference along Z to the last frame that was placed."""
    last: tuple[int, Planes] | None = None
    for index in order:
        own, mapping = None, flat[index].transform
        if mapping and verdicts[index].status == "rejected" and last and abs(index - last[0]) <= NEIGHBOURS:
            own, before = volumes.planes(index), verdicts[last[0]].transform
            if before and (shift := shift_between(last[1], own, planar_part(before).inverse() @ mapping)):
                placed = VolumeMap(mapping, round((z_part(before) or 0) + shift.planes, 4))
                errors = (flat[index].errors or EXACT).plus(depth_errors(shift)).plus(verdicts[last[0]].errors)
                verdicts[index] = replace(flat[index], transform=placed, errors=errors).noting("chained")
        following = index + order.step
        if verdicts[index].ok and following in order and not verdicts[following].ok:
            last = index, own or volumes.planes(index)
