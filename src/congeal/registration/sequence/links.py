"""Measured motions between two frames, or between a frame and the reference: the edges of the graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass

import numpy as np

from congeal.geometry.families import Family
from congeal.geometry.transform import Transform
from congeal.image.pyramid import SMALLEST_SIDE, Pyramid
from congeal.registration.pair.search import PairSearch
from congeal.registration.problem import Pair
from congeal.registration.propose import sources as proposals
from congeal.registration.propose.sources import Proposal, Source
from congeal.registration.sequence.coherence import Shift, shift_between
from congeal.registration.verify.marks import followed_marks

REFERENCE = -1  # In place of a frame's index.

_UNLIKE = 0.5  # A link with less than this share of the coherence that is usual around it joins different scenes.
_STRONG = 0.5  # A coherence that unrelated frames do not reach.
_AROUND = 12  # Links on either side.


@dataclass(frozen=True)
class Motion:
    """The transform that aligns one image with another, and its quality."""

    transform: Transform
    error: float  # A standard error in pixels.
    score: float
    coherence: float | None = None  # Set if only cross-correlation found the motion. None if it was verified.

    @classmethod
    def of(cls, shift: Shift) -> Motion:
        return cls(Transform.translation(*shift.pixels), shift.error, shift.correlation, shift.coherence)


@dataclass(frozen=True)
class Link:
    """The motion that aligns frame `source` with frame `target`."""

    target: int
    source: int
    motion: Motion


def motion_between(
    target: Pyramid,
    source: Pyramid,
    family: Family,
    max_shift: float | None = None,
    sources: Sequence[Source] = proposals.PLAIN,
) -> Motion | None:
    """The motion of the specimen. One that only the camera's marks support is measured again without them."""
    if (motion := measured_motion(target, source, family, max_shift, sources)) is None:
        return None
    if (marks := followed_marks(target, source, motion.transform)) is None:
        return motion
    hidden = marks.at_full_size(target.size)
    return measured_motion(target.without(hidden), source.without(hidden), family, max_shift, sources)


def measured_motion(
    target: Pyramid,
    source: Pyramid,
    family: Family,
    max_shift: float | None = None,
    sources: Sequence[Source] = proposals.PLAIN,
) -> Motion | None:
    """A shift comes from cross-correlation. A freer motion has to pass the verifier, which also checks the rotation."""
    if min(*target.size, *source.size) < SMALLEST_SIDE or target.uniform or source.uniform:
        return None
    shift = shift_between(target, source, max_shift)
    if family == "translation":
        return None if shift is None else Motion.of(shift)
    guesses = (
        [] if shift is None else [Proposal(Transform.translation(*-shift.pixels).matrix, max(source.size) / 50, True)]
    )
    search = PairSearch(Pair(target, source, family))
    search.run(sources, guesses)
    return verified_motion(search)


def verified_motion(search: PairSearch) -> Motion | None:
    if (found := search.answer) is None:
        return None
    return Motion(found.transform, float(np.maximum(found.fit.uncertainty, 1e-3)), found.evidence.score)


def without_cuts(links: list[Link]) -> list[Link]:
    """Drop the links across scene cuts: those whose coherence is far below that of the links around them."""
    between = [link for link in links if link.target != REFERENCE and link.motion.coherence is not None]
    by_gap, cut = defaultdict(list), set()
    for link in between:
        by_gap[link.source - link.target].append(link)
    for series in by_gap.values():
        coherence = np.array([link.motion.coherence for link in series])
        for place, link in enumerate(series):
            if coherence[place] < _UNLIKE * np.median(coherence[max(place - _AROUND, 0) : place + _AROUND + 1]):
                cut.add((link.target, link.source))
    return [link for link in links if (link.target, link.source) not in cut]


def without_stale(links: list[Link]) -> list[Link]:
    """Drop a frame's correlation with the reference if a neighbour matches it better: the reference is outdated."""
    best: dict[int, float] = defaultdict(float)
    for link in links:
        if link.target != REFERENCE:
            for end in link.source, link.target:
                best[end] = max(best[end], link.motion.coherence or 0)
    return [link for link in links if link.target != REFERENCE or (link.motion.coherence or 1) >= best[link.source]]


def corroborated(links: list[Link], fixed: Container[int], frames: int) -> list[Link]:
    """Drop the weak correlations that no other link supports. Chance matches do not repeat from frame to frame."""
    neighbours = defaultdict(set)
    for link in links:
        neighbours[link.source].add(link.target)
        neighbours[link.target].add(link.source)
    common = 2 * len(neighbours[REFERENCE]) > frames

    def holds(link: Link) -> bool:
        if (link.motion.coherence or 1) >= _STRONG or (common and link.target == REFERENCE):
            return True
        ends = link.source, link.target
        on_fixed = any(sum(other in fixed for other in neighbours[end]) > 1 for end in ends if end not in fixed)
        return on_fixed or not neighbours[link.source].isdisjoint(neighbours[link.target])

    return list(filter(holds, links))
