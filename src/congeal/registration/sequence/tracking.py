"""The two passes over a sequence: every frame against the reference, then those left over against their neighbours."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

from congeal.errors import ImageError
from congeal.geometry.arrays import Size
from congeal.image.pyramid import SMALLEST_SIDE, Pyramid
from congeal.registration.pair.candidates import Pair
from congeal.registration.pair.matrix import register_pair
from congeal.registration.pair.search import Search
from congeal.registration.propose import sources as proposals
from congeal.registration.propose.sources import Proposal
from congeal.registration.sequence.coherence import Grid, Spectrum, correlated, spectrum
from congeal.registration.sequence.frames import Frames
from congeal.registration.sequence.links import REFERENCE, Link, Motion, motion_between, verified_motion
from congeal.registration.sequence.reference import STEP
from congeal.verdict import BLANK, Verdict

NEIGHBOURS = 3

_SURE = 0.2  # Pixels. Links to its neighbours would add little to a verified frame with a smaller standard error.
_SUDDEN_DROP = 0.75  # Of the score of the frame before.
_RUNNING = 0.9  # The weight that a running mean keeps from one frame to the next.


@dataclass(frozen=True)
class Outcome:
    """One frame's verdict and size, or the error that reading it gave."""

    verdict: Verdict
    size: Size = (0, 0)
    error: ImageError | None = None
    unsure: Motion | None = None  # Onto the reference, if that was verified but leaves room for improvement.

    @property
    def needs_links(self) -> bool:
        hopeless = self.error is not None or self.verdict == BLANK or min(self.size) < SMALLEST_SIDE
        return not hopeless and (not self.verdict.ok or self.unsure is not None)


def on_reference(frames: Frames, reference: Pyramid, indices: Sequence[int]) -> list[Outcome]:
    """Register frames quickly, each starting from where the one before lay."""
    outcomes, before = [], BLANK
    for index in indices:
        try:
            frame = frames(index)
        except ImageError as error:
            outcomes.append(Outcome(BLANK, error=error))
            continue
        if frame.uniform or min(frame.size) < SMALLEST_SIDE or frames.hints.already_aligned:
            outcomes.append(Outcome(register_pair(reference, frame, frames.family, hints=frames.hints), frame.size))
            continue
        guesses = [Proposal(before.transform.inverse().matrix, STEP, unique=True)] if before.transform else []
        search = Search(Pair(reference, frame, frames.family, frames.hints))
        verdict, unsure = search.run(proposals.QUICK, guesses), None
        if search.answer is not None and not search.answer.evidence.clear and search.answer.fit.uncertainty > _SURE:
            unsure = verified_motion(search)
        elif verdict.ok and verdict.score < _SUDDEN_DROP * before.score:
            # The specimen may have moved for the first time, behind marks that no sampled pair revealed.
            hints = replace(frames.hints, min_score=None)
            verdict = register_pair(reference, frame, frames.family, proposals.QUICK, guesses, hints)
        before = verdict if verdict.ok else before
        outcomes.append(Outcome(verdict, frame.size, unsure=unsure))
    return outcomes


def among_neighbours(frames: Frames, reference: Pyramid, run: tuple[range, frozenset[int]]) -> list[Link]:
    """Links from a range of frames to the few before each, wherever either end is in the set of loose frames."""
    indices, loose = run
    recent: deque[tuple[int, Pyramid]] = deque(maxlen=NEIGHBOURS)
    links, mean = [], _RunningMean()
    limit = frames.hints.max_shift and 2 * frames.hints.max_shift  # Two frames may be off in opposite directions.
    for index in range(max(indices[0] - NEIGHBOURS, 0), indices[-1] + 1):
        near_loose = not loose.isdisjoint(range(index - NEIGHBOURS, index + NEIGHBOURS + 1))
        if not near_loose or (frame := frames.usable(index)) is None:
            continue
        found = []
        for other, earlier in recent:
            if index in indices and (index in loose or other in loose):
                sources = proposals.PLAIN if other == recent[-1][0] else proposals.QUICK
                if motion := motion_between(earlier, frame, frames.family, limit, sources):
                    found.append(Link(other, index, motion))
        if frames.family == "translation":
            found += mean.add(index, frame, found, limit)
        if index in indices and index in loose:
            motion = motion_between(reference, frame, frames.family, frames.hints.max_shift, proposals.QUICK)
            if motion is not None:
                found.append(Link(REFERENCE, index, motion))
        links += found if index in indices else []
        recent.append((index, frame))
    return links


class _RunningMean:
    """The spectrum of the last few frames, laid on the newest. It links a frame that no single one of them can."""

    def __init__(self) -> None:
        self._state: tuple[int, Grid, Spectrum] | None = None

    def add(self, index: int, frame: Pyramid, links: Sequence[Link], limit: float | None) -> list[Link]:
        """Take in a frame and its `links`. Gives one more, to the newest frame of the mean, if those lack it."""
        grid = Grid.of(frame, frame)
        own = frame.cached(spectrum, grid)
        if self._state is None or self._state[1] != grid:
            self._state = index, grid, own
            return []
        newest, _, mean = self._state
        motion, more = next((link.motion for link in links if link.target == newest), None), []
        if motion is None and (shift := correlated(mean, own, grid, limit)):
            more = [Link(newest, index, motion := Motion.of(shift))]
        if motion is not None:
            laid = mean.values * grid.phases(-motion.transform.matrix[:2, 2])
            self._state = index, grid, own._replace(values=own.values + _RUNNING * laid)
        elif index - newest > NEIGHBOURS:
            self._state = index, grid, own
        return more
