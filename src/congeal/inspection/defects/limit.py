"""The score over which a part fails, from the scores of good parts that were held out of the model."""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from congeal.geometry.arrays import Mask
from congeal.geometry.units import Array

_USUAL_RATE = 0.02
_MOST_UNPROMISED = 0.1  # A limit from the log-normal tail never fails more than this share of the examples.
_REACH = 2  # By default the rate is at most this many times lower than the examples can show.
# Good parts' scores are roughly log-normal. This spread is assumed, with the weight of that many examples.
_PRIOR_SPREAD, _PRIOR_WEIGHT = 0.13, 6
# In standard deviations. Good parts' scores have a longer tail than a log-normal one. So an example that is only
# unusual still shows what a good part may look like, though it does not set the limit.
_UNUSUAL, _UNLIKE = 3.5, 5.0
_UNLIKE_UNLABELLED = 2.5  # Faults are expected among unlabelled parts.
_CLIPPED = 1.5  # Taking those out also takes out the good parts' own tail, so the spread that is left is too small.
_CLIPPINGS = 10


@dataclass(frozen=True)
class Limit:
    """A score, and what is known of the share of good parts that exceed it."""

    score: float
    rate: float  # That was aimed at.
    promised: float
    count: int  # Of the held-out scores.
    unlike: int  # Further good examples, whose scores were too high to be believed.
    labelled: bool

    @classmethod
    def of(cls, scores: Array, rate: float | None, unlike: int = 0, *, labelled: bool) -> Limit:
        """By conformal prediction if there are enough good parts, and otherwise from a log-normal tail."""
        every = scores
        scores = scores[usual(scores)] if labelled else scores
        count = len(scores)
        rate = max(_USUAL_RATE, 1 / (_REACH * (count + 1))) if rate is None else rate
        score = _conformal(scores, rate)
        if not labelled:
            score = max(score, in_the_tail(scores, rate, _CLIPPED))
        elif rate * (count + 1) < 1 - 1e-9:  # The highest of so few scores says more about that part than of the rest.
            score = max(_conformal(scores, _MOST_UNPROMISED), in_the_tail(scores, rate))
        promised = max(rate, (1 + int((every > score).sum())) / (len(every) + 1))
        return cls(score, rate, promised, len(every), unlike, labelled)

    def promise(self) -> str:
        """A sentence for the user."""
        aim = f"The limit aims at {_percent(self.rate)} false alarms"
        if not self.labelled:
            return f"{aim}. Without parts that are known to be good, that is an estimate."
        promised = self.promised
        if promised <= self.rate + 1e-9:
            text = f"At most {_percent(promised)} of good parts are expected to fail, by {self.count} held-out ones."
        else:
            text = f"{aim}, but {self.count} good parts can promise only {_percent(promised)}."
            if (enough := math.ceil(1 / self.rate - 1 - 1e-9)) > self.count:
                text += f" To promise that rate, give {enough:,}."
        if self.unlike:
            with_them = (promised * (self.count + 1) + self.unlike) / (self.count + self.unlike + 1)
            text += f" If those left out as unlike are good too, expect up to {_percent(with_them)}."
        return text


def in_the_tail(scores: Array, rate: float = _USUAL_RATE, widening: float = 1) -> float:
    """The score that the share `rate` exceed, if they are log-normal with `widening` times their own spread."""
    logs = np.log(scores + 1e-9)
    spread = widening * _pooled(float(logs.std(ddof=1)), len(logs))
    return math.exp(logs.mean() + NormalDist().inv_cdf(1 - rate) * spread)


def typical(scores: Array, *, labelled: bool) -> Mask:
    """Which parts may serve as examples. Among unlabelled ones, the faults' own share of the spread is taken out."""
    return _within(scores, _UNLIKE, 1) if labelled else _within(scores, _UNLIKE_UNLABELLED, _CLIPPINGS)


def usual(scores: Array) -> Mask:
    """Which good parts may set the limit. If more than the usual rate are unusual, good parts do vary that much."""
    spared = max(round(_USUAL_RATE * len(scores)), 1)
    return _within(scores, _UNUSUAL, 1) | (scores < np.sort(scores)[-spared])


def _within(scores: Array, deviations: float, clippings: int) -> Mask:
    logs = np.log(scores + 1e-9)
    kept = np.ones(len(logs), bool)
    for _ in range(clippings):
        middle = np.median(logs[kept])
        spread = _pooled(float(np.median(np.abs(logs[kept] - middle))) / NormalDist().inv_cdf(0.75), int(kept.sum()))
        kept = logs <= middle + deviations * spread
    return kept


def _conformal(scores: Array, rate: float) -> float:
    """The lowest score that a new good part exceeds with at most that chance, or else the highest."""
    return float(np.sort(scores)[min(math.ceil((len(scores) + 1) * (1 - rate) - 1e-9), len(scores)) - 1])


def _percent(share: float) -> str:
    return f"{100 * share:.2g}%"


def _pooled(spread: float, count: int) -> float:
    return math.sqrt((_PRIOR_WEIGHT * _PRIOR_SPREAD**2 + (count - 1) * spread**2) / (_PRIOR_WEIGHT + count - 1))
