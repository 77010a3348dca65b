"""The two passes over a sequence: every frame against the reference, then those left over against their neighbours."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

from congeal.errors import ImageError
from congeal.geometry.arrays import Size
from congeal.geometry.mapping import Mapping
from congeal.geometry.transform import largest_move
from congeal.image.pyramid import SMALLEST_SIDE, Pyramid
from congeal.registration.error.recent import RecentError
from congeal.registration.pair.matrix import register_pair, register_with_marks
from congeal.registration.pair.search import PairSearch
from congeal.registration.problem import Pair
from congeal.registration.propose import sources as proposals
from congeal.registration.propose.sources import Proposal
from congeal.registration.refine.matrix import Fit
from congeal.registration.sequence.coherence import Grid, Spectrum, correlated, spectrum
from congeal.registration.sequence.frames import Frames
from congeal.registration.sequence.links import REFERENCE, Link, Motion, motion_between, verified_motion
from congeal.registration.sequence.steady import STEP, Steady
from congeal.registration.verify.marks import followed_marks
from congeal.verdict import BLANK, Verdict

NEIGHBOURS = 3

_SURE = 0.2  # Pixels. Links to its neighbours would add little to a verified frame with a smaller standard error.
_RUNNING = 0.9  # The weight that a running mean keeps from one frame to the next.


@dataclass(frozen=True)
class Outcome:
    """One frame's verdict and size."""

    verdict: Verdict
    size: Size = (0, 0)
    unsure: Motion | None = None  # Onto the reference, if that was verified but leaves room for improvement.
    uncertainty: float = math.inf  # The refiner's own standard error, in pixels.

    def noting(self, code: str) -> Outcome:
        """With a note, if it is ok."""
        return replace(self, verdict=self.verdict.noting(code)) if self.verdict.ok else self

    @property
    def needs_links(self) -> bool:
        hopeless = self.verdict.status == "error" or self.verdict == BLANK or min(self.size) < SMALLEST_SIDE
        return not hopeless and (not self.verdict.ok or self.unsure is not None)


def on_reference(frames: Frames, reference: Pyramid, indices: Sequence[int]) -> list[Outcome]:
    """Register frames quickly, each starting from where the one before was found."""
    outcomes, before, errors = [], BLANK, RecentError(reference, frames.family)
    steady: Steady | None = None
    for index in indices:
        try:
            frame = frames(index)
        except ImageError as error:
            outcomes.append(Outcome(Verdict.failed(error)))
            continue
        pair = Pair(reference, frame, frames.family, frames.hints)
        if steady and frame.size == outcomes[-1].size and (followed := steady.followed(pair)):
            verdict, steady = followed
            outcomes.append(Outcome(verdict, frame.size, uncertainty=steady.newest.uncertainty))
        else:
            outcome, fit = _tracked(pair, before.transform)
            verdict = errors.added(outcome.verdict, frame, outcome.uncertainty)
            steady = Steady(fit, verdict, fit) if fit and errors.is_noise and not verdict.notes else None
            outcomes.append(replace(outcome, verdict=verdict))
        before = outcomes[-1].verdict if outcomes[-1].verdict.ok else before
    return outcomes


def tracked(pair: Pair, before: Mapping | None) -> Outcome:
    """Register one frame as a pair would be, but with the quick sources and the transform of the frame `before`."""
    return _tracked(pair, before)[0]


def _tracked(pair: Pair, before: Mapping | None) -> tuple[Outcome, Fit | None]:
    """Also gives the fit, if it is clear and no marks are in question."""
    frame = pair.moving
    if frame.uniform or min(frame.size) < SMALLEST_SIDE or pair.hints.already_aligned:
        return Outcome(register_pair(pair), frame.size), None
    guesses = [] if before is None else [Proposal(before.inverse().matrix, STEP, unique=True)]
    verdict = (search := PairSearch(pair)).run(proposals.QUICK, guesses)
    if (answer := search.answer) is None:
        return Outcome(verdict, frame.size), None
    # Looking for marks takes as long as the search, so it is done only for an answer that may have followed them.
    if (marks := followed_marks(pair.reference, frame, answer.transform)) is not None:
        verdict = register_with_marks(pair, marks, proposals.QUICK, guesses)
    unchanged = (
        verdict.transform is not None and largest_move(verdict.transform.inverse() @ answer.transform, frame.size) < 1
    )
    unsure = unchanged and not answer.evidence.clear and answer.fit.uncertainty > _SURE
    outcome = Outcome(
        verdict,
        frame.size,
        verified_motion(search) if unsure else None,
        answer.fit.uncertainty if unchanged else math.inf,
    )
    return outcome, answer.fit if marks is None and answer.evidence.clear else None


def among_neighbours(frames: Frames, reference: Pyramid, run: tuple[range, frozenset[int]]) -> list[Link]:
    """Links from a range of frames to the few before each, wherever either end is in the set of loose frames."""
    indices, loose = run
    recent: deque[tuple[int, Pyramid]] = deque(maxlen=NEIGHBOURS)
    links, mean = [], _RunningMean()
    for index in range(max(indices[0] - NEIGHBOURS, 0), indices[-1] + 1):
        near_loose = not loose.isdisjoint(range(index - NEIGHBOURS, index + NEIGHBOURS + 1))
        if not near_loose or (frame := frames.usable(index)) is None:
            continue
        earlier = [each for each in recent if index in indices and (index in loose or each[0] in loose)]
        found = _to_earlier(frames, index, frame, earlier, recent[-1][0] if recent else None)
        if frames.family == "translation":
            found += mean.add(index, frame, found, frames.most_between(index - NEIGHBOURS, index))
        if index in indices and index in loose:
            # The first pass has tried the quick sources. What is new here is the start from the coherent bands.
            motion = motion_between(reference, frame, frames.family, frames.hints.max_shift, ())
            if motion is not None:
                found.append(Link(REFERENCE, index, motion))
        links += found if index in indices else []
        recent.append((index, frame))
    return links


def _to_earlier(
    frames: Frames, index: int, frame: Pyramid, earlier: Sequence[tuple[int, Pyramid]], last: int | None
) -> list[Link]:
    """Links to some earlier frames, of which only the `last` is worth a search by keypoints."""
    links: list[Link] = []
    for other, target in reversed(earlier):
        sources = proposals.PLAIN if other == last else proposals.QUICK
        if motion := motion_between(target, frame, frames.family, frames.most_between(other, index), sources):
            links.insert(0, Link(other, index, motion))
        elif links and frames.family != "translation":
            break  # The scene has changed, so frames further back would only cost more failed searches.
    return links


class _RunningMean:
    """The mean spectrum of recent frames, aligned with the newest. It can match a frame that none of them matches."""

    def __init__(self) -> None:
        self._state: tuple[int, Pyramid, Grid, Spectrum] | None = None  # The newest frame, and the mean.

    def add(self, index: int, frame: Pyramid, links: Sequence[Link], limit: float | None) -> list[Link]:
        """Take in a frame and its `links`. Gives one more, to the newest frame of the mean, if those lack it."""
        grid = Grid.of(frame, frame)
        own = frame.cached(spectrum, grid)
        if self._state is None or self._state[2] != grid:
            self._state = index, frame, grid, own
            return []
        newest, earlier, _, mean = self._state
        motion, more = next((link.motion for link in links if link.target == newest), None), []
        shift = correlated(mean, own, grid, limit) if motion is None else None
        if shift and followed_marks(earlier, frame, (found := Motion.of(shift)).transform) is None:
            more = [Link(newest, index, motion := found)]
        if motion is not None:
            aligned = mean.values * grid.phases(-motion.transform.matrix[:2, 2])
            self._state = index, frame, grid, own._replace(values=own.values + _RUNNING * aligned)
        elif index - newest > NEIGHBOURS:
            self._state = index, frame, grid, own
        return more
