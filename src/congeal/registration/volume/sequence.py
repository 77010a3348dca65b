"""Drift along Z in a time-lapse whose projections have been registered."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from congeal.errors import ImageError
from congeal.geometry.transform import Transform
from congeal.image.depth import Volume
from congeal.parallel import ParallelMap, workers_for
from congeal.progress import Progress
from congeal.registration.sequence.frames import Frames
from congeal.registration.sequence.solver import CHAINED
from congeal.registration.sequence.tracking import NEIGHBOURS, Outcome
from congeal.registration.volume.pair import LEAST_DEPTH, Stack, shift_between, with_depth, with_z_note
from congeal.verdict import Verdict

_PROBES = 4


@dataclass(frozen=True)
class Volumes:
    """A sequence's Z stacks. It can be sent to a process if its functions can."""

    frames: Frames
    read: Callable[[int], Volume]
    anchor: int | None
    given: Callable[[], Volume] | None = None  # The reference, if it is not the frame `anchor`.

    def stack(self, index: int) -> Stack:
        return Stack(self.read(index), self.frames.prepared)

    @cached_property
    def reference(self) -> Stack:
        if self.given is None:
            return self.stack(self.anchor or 0)
        return Stack(self.given(), lambda picture: self.frames.reference(picture, None))

    def require_depth(self) -> None:
        require_depth(self.read(self.anchor or 0), "each time point")
        require_depth(self.reference.volume, "the reference")

    def on_reference(self, frame: tuple[int, Verdict]) -> Verdict:
        index, verdict = frame
        if index == self.anchor or not verdict.ok:
            return replace(verdict, shift_z=0.0 if verdict.ok else None)
        family = None if self.frames.hints.already_aligned else self.frames.family
        return with_depth(verdict, self.reference, self.stack(index), family)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "reference"}


def require_depth(volume: Volume, name: object) -> None:
    if volume.depth < LEAST_DEPTH:
        raise ImageError(
            f"following Z needs stacks of at least {LEAST_DEPTH} planes, and {name} has {volume.depth}; "
            "if its axes are named wrongly, give them with --axes",
            "no_planes",
        )


def along_z(
    outcomes: Sequence[Outcome], volumes: Volumes, progress: Progress, parallel_map: ParallelMap, *, corrected: bool
) -> list[Outcome]:
    """The frames with their drift along Z if that is to be corrected, and otherwise with a note where there is one."""
    return _with_z_drift(outcomes, volumes, progress, parallel_map) if corrected else _with_z_notes(outcomes, volumes)


def _with_z_drift(
    outcomes: Sequence[Outcome], volumes: Volumes, progress: Progress, parallel_map: ParallelMap
) -> list[Outcome]:
    """Each ok frame with its shift along Z, or else rejected."""
    progress.begin("Finding the drift along Z", len(outcomes))
    flat, verdicts = [each.verdict for each in outcomes], []
    for verdict in parallel_map(volumes.on_reference, enumerate(flat), workers_for(volumes.reference.size)):
        verdicts.append(verdict)
        progress.advance()
    start = volumes.anchor or 0
    for order in range(start, len(flat)), range(start, -1, -1):
        _chain(order, flat, verdicts, volumes)
    return [replace(outcome, verdict=verdict) for outcome, verdict in zip(outcomes, verdicts, strict=True)]


def _chain(order: range, flat: Sequence[Verdict], verdicts: list[Verdict], volumes: Volumes) -> None:
    """Place each frame that no longer matches the reference along Z by the last one that was placed."""
    last: tuple[int, Stack] | None = None
    for index in order:
        own = volumes.stack(index) if flat[index].ok and not verdicts[index].ok else None
        if own is not None and last is not None and abs(index - last[0]) <= NEIGHBOURS:
            before, mapping = verdicts[last[0]], flat[index].transform or Transform.identity()
            if before.transform and (shift := shift_between(last[1], own, before.transform.inverse() @ mapping)):
                placed = replace(flat[index], shift_z=round((before.shift_z or 0) + shift.planes, 4))
                verdicts[index] = placed if CHAINED in (placed.note or "") else placed.noting(CHAINED)
        following = index + order.step
        if verdicts[index].ok and following in order and not verdicts[following].ok:
            last = index, own or volumes.stack(index)


def _with_z_notes(outcomes: Sequence[Outcome], volumes: Volumes) -> list[Outcome]:
    """Only a few frames are looked at."""
    noted = list(outcomes)
    try:
        probes = volumes.frames.spread(_PROBES + 1) if volumes.reference.volume.depth >= LEAST_DEPTH else []
    except ImageError:  # The file does not say which axis is Z.
        return noted
    for index in probes:
        if index != volumes.anchor and (verdict := outcomes[index].verdict).ok:
            noted[index] = replace(noted[index], verdict=with_z_note(verdict, volumes.reference, volumes.stack(index)))
    return noted
