"""From many starting points to the one fit of two volumes that beats all others, or to those that tie."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from congeal.geometry.arrays import Matrix
from congeal.geometry.families import Family
from congeal.geometry.volume_transform import affine
from congeal.registration.volume.evidence import CONVINCING, DECOY, Evidence, beats, examine, repeat_of
from congeal.registration.volume.fitting import Fit, refined
from congeal.registration.volume.scales import Scales
from congeal.registration.volume.search import POLES, THINNEST, RotationSearch

_STARTS, _KEPT = 8, 4  # From each part of the search; and the fits that go on to the next level.
_TILT = 40  # Degrees. Smaller tilts are searched first.
_HOPELESS = 2.0  # A significance on the second level, under which the finer ones are not tried.
_BETTER, _MUCH_BETTER = 0.04, 0.15  # Shares of the score: to beat a rival, and for a mirror image to beat the upright.


@dataclass(frozen=True, eq=False)
class Outcome:
    """The best fit on each level, from the coarsest to the one that verifies it."""

    scales: Scales
    fits: Sequence[Fit]
    evidence: Evidence
    has_rival: bool = False

    @property
    def fit(self) -> Fit:
        return self.fits[-1]

    @property
    def rank(self) -> tuple[bool, bool, float]:
        """A fit of the core alone counts only if none of the whole volume passes."""
        passes = self.evidence.support == "whole"
        return passes, passes and not self.scales.is_core, self.evidence.significance


@dataclass(frozen=True, eq=False)
class Candidates:
    scales: Scales
    family: Family
    is_allowed: Callable[[Matrix], bool]  # Of a backward matrix. Any other wins only if it beats those that are.

    def best(self, by_projection: Callable[[], Matrix | None], *, trusted: bool) -> Outcome | None:
        """Search ever more widely. If the files' poses are `trusted` and verify, no rotated rival is looked for."""
        best: Outcome | None = None
        for candidates, starts in self._stages(by_projection, trusted=trusted):
            earlier = [] if best is None or best.evidence.support == "none" else [best.fit.backward]
            found = candidates._narrowed(starts + earlier) if starts else None
            best = max(filter(None, (best, found)), key=lambda each: each.rank, default=None)
            if best is not None and best.rank[0] and (trusted or best.evidence.significance >= CONVINCING):
                break
        return best

    def _stages(
        self, by_projection: Callable[[], Matrix | None], *, trusted: bool
    ) -> Iterator[tuple[Candidates, list[Matrix]]]:
        fixed, other = self.scales.contents
        if trusted:
            yield self, [np.eye(4)]
        if min(*fixed.extent, *other.extent) < THINNEST * self.scales.search_size:
            # The projection shows neither a reversed order of the planes, nor which side is up.
            start = np.eye(4) if (projected := by_projection()) is None else projected
            yield self, [np.eye(4), *(start @ affine(each, fixed.middle, fixed.middle) for each in POLES)]
            return
        # A holder, a sleeve or the edge of the field may differ between scans, and outweigh all that lies within it.
        for candidates in self._whole_and_core():
            yield from ((candidates, starts) for starts in candidates._nearly_upright())
        if self.family != "translation":
            for linears in self._search.tilts(_TILT, 181), -self._search.tilts(0, 181):
                yield self, self._with_symmetries(self._search.best(linears, 2 * _STARTS))
        yield self, [] if (projected := by_projection()) is None else [projected]

    def _whole_and_core(self) -> Iterator[Candidates]:
        yield self
        if (core := self.scales.of_core()) is not None:
            yield replace(self, scales=core)

    def _nearly_upright(self) -> Iterator[list[Matrix]]:
        if self.family == "translation":
            yield [np.eye(4), *self._search.best(POLES, _STARTS, spin=False)]
            return
        yield self._with_symmetries([np.eye(4), *self._search.best(POLES, _STARTS)], upright_done=True)
        for zoom in [1.0] if self.family == "rigid" else self.scales.zooms:
            yield self._with_symmetries(self._search.best(zoom * self._search.tilts(0, _TILT), _STARTS))

    @cached_property
    def _search(self) -> RotationSearch:
        fixed, other = self.scales.contents
        return RotationSearch(fixed, other, self.scales.search_size)

    def _with_symmetries(self, starts: list[Matrix], *, upright_done: bool = False) -> list[Matrix]:
        """The best starts, and the spins and mirror images of the very best, which a symmetric specimen also fits."""
        if not (fits := self._on_level(0, starts)):
            return []
        linear, kept = (
            max(fits, key=lambda each: each.match.strength).backward[:3, :3],
            [each.backward for each in fits],
        )
        is_upright = math.hypot(*linear[:2, 2]) < abs(linear[2, 2]) * self._search.step / 2
        return kept if is_upright and upright_done else kept + self._search.best(linear @ POLES, _STARTS)

    def _narrowed(self, starts: list[Matrix]) -> Outcome | None:
        rounds: list[list[Fit]] = []
        for index in range(len(self.scales)):
            if not (fits := self._on_level(index, starts)):
                break
            rounds.append(fits)
            starts = [each.backward for each in fits]
            if (
                index == 1 < len(self.scales) - 1
                and len(fits) > 2
                and self._outcome(rounds).evidence.significance < _HOPELESS
            ):
                break
        outcomes = []
        for count in range(len(rounds), 0, -1):
            outcomes.append(self._outcome(rounds[:count]))
            if outcomes[-1].evidence.support == "whole":
                return replace(outcomes[-1], has_rival=self._has_rival(count - 1, rounds[count - 1]))
        return max(outcomes, key=lambda each: each.rank, default=None)

    def _outcome(self, rounds: Sequence[Sequence[Fit]]) -> Outcome:
        fits = [each[0] for each in rounds]
        evidence = examine(self.scales[len(fits) - 1], fits[-1], self.family)
        # The search chose the fit for its coarse structure, so only the finest level is an independent test.
        return Outcome(
            self.scales, fits, evidence._replace(needed=CONVINCING) if len(fits) < len(self.scales) else evidence
        )

    def _on_level(self, index: int, starts: Sequence[Matrix]) -> list[Fit]:
        """The winner, and then the distinct fits that it does not beat. The best that is allowed is always kept."""
        scale, last = self.scales[index], index == len(self.scales) - 1
        family: Family = "rigid" if index == 0 and not last and self.family != "translation" else self.family
        found = (refined(scale, each, family, *((0.01, 10) if last else (0.1, 8))) for each in starts)
        fits: list[Fit] = []
        for fit in sorted(filter(None, found), key=lambda each: -each.match.strength):
            fits += [fit] * all(scale.gap(each, fit) > DECOY for each in fits)
        allowed = [each for each in fits if self.is_allowed(each.backward)]
        if allowed and not beats(scale, fits[0], allowed[0], _MUCH_BETTER):
            fits.sort(key=lambda each: each is not allowed[0])
        tied = [each for each in fits[1:] if not beats(scale, fits[0], each, _BETTER)]
        return list(dict.fromkeys([*fits[:1], *allowed[:1], *sorted(tied, key=lambda each: each not in allowed)]))[
            :_KEPT
        ]

    def _has_rival(self, index: int, fits: Sequence[Fit]) -> bool:
        scale, (best, *rivals) = self.scales[index], fits
        repeat = repeat_of(self.scales.fixed_level(index), scale.blocks.centres[best.match.shown].mean(0))
        if repeat is not None and (fit := refined(scale, best.backward @ repeat, self.family, 0.05, 8)) is not None:
            rivals += [fit] * (scale.gap(best, fit) > DECOY)
        return any(self.is_allowed(each.backward) and not beats(scale, best, each, _BETTER) for each in rivals)


def is_mirrored(backward: Matrix) -> bool:
    return bool(np.linalg.det(backward) < 0)
