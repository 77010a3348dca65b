"""The threshold over which a part fails, from the scores of good parts that were held out of the model."""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from congeal.geometry.arrays import Mask
from congeal.geometry.units import Array

_USUAL_RATE = 0.02
_MOST_FAILED_EXAMPLES = 0.1  # A threshold from the log-normal tail never fails more than this share of the examples.
_REACH = 2  # The default rate is at most this many times lower than the examples can guarantee.
# Good parts' scores are roughly log-normal. The prior for their spread, typical of eight kinds of part, and its weight.
_PRIOR_SPREAD, _PRIOR_WEIGHT = 0.17, 6
# In standard deviations. Good parts' scores have a longer tail than a log-normal one. So an example past the first
# value stays in the model, but does not set the threshold. One past the second is left out.
_UNUSUAL, _UNLIKE = 3.5, 5.0
_UNLIKE_UNLABELLED = 2.5  # Faults are expected among unlabelled parts.
_CLIPPED = 1.5  # Corrects the spread after removing outliers, which also removes the good parts' own tail.
_CLIPPINGS = 10
_FEW = 10  # With fewer examples, the rate depends much on which parts they are.


@dataclass(frozen=True)
class Limit:
    """A threshold on the score, and what is known of its false alarm rate."""

    score: float
    rate: float  # The target false alarm rate.
    promised: float  # The rate that the examples can guarantee.
    count: int  # Of the held-out scores.
    unlike: int  # Further good examples that were left out as outliers.
    labelled: bool

    @classmethod
    def of(cls, scores: Array, rate: float | None, unlike: int = 0, *, labelled: bool) -> Limit:
        """By conformal prediction if a rate is given and there are enough good parts, else from a log-normal tail.

        The highest score depends on one blemished example, and a log-normal tail is too short. By default, with many
        examples, the threshold lies midway between the two.
        """
        every = scores
        scores = scores[usual(scores)] if labelled else scores
        count, is_default = len(scores), rate is None
        rate = max(_USUAL_RATE, 1 / (_REACH * (count + 1))) if rate is None else rate
        score = _conformal(scores, rate)
        if not labelled:
            score = max(score, lognormal_quantile(scores, rate, _CLIPPED))
        elif rate * (count + 1) < 1 - 1e-9:  # The highest of so few scores is too noisy to be the threshold.
            score = _tail(scores, rate)
        elif is_default:
            score = min(score, math.sqrt(score * _tail(scores, rate)))
        promised = max(rate, (1 + int((every > score).sum())) / (len(every) + 1))
        return cls(score, rate, promised, len(every), unlike, labelled)

    def promise(self) -> str:
        """Describe the expected false alarm rate, in sentences for the user."""
        aim = f"The threshold is set for {_percent(self.rate)} false alarms"
        if not self.labelled:
            return f"{aim}. Without parts that are known to be good, that is an estimate."
        promised = self.promised
        if promised <= self.rate + 1e-9:
            text = f"At most {_percent(promised)} of good parts are expected to fail, "
            text += f"based on {self.count} held-out good parts."
        else:
            text = f"{aim}, but with {self.count} good parts the rate may be up to {_percent(promised)}"
            text += ", or more if they happen to be unusually alike." if self.count < _FEW else "."
            if (enough := math.ceil(1 / self.rate - 1 - 1e-9)) > self.count:
                text += f" For {_percent(self.rate)} false alarms, give at least {enough:,} good images."
            else:
                text += f" To guarantee it, and miss more faults, give --false-alarms {self.rate:g}."
        if self.unlike:
            with_them = (promised * (self.count + 1) + self.unlike) / (self.count + self.unlike + 1)
            text += f" If the parts left out as outliers are good too, expect up to {_percent(with_them)}."
        return text


def lognormal_quantile(scores: Array, rate: float = _USUAL_RATE, widening: float = 1) -> float:
    """The score that a share `rate` of parts exceed, under a log-normal fit with its spread scaled by `widening`."""
    logs = np.log(scores + 1e-9)
    spread = widening * _pooled(float(logs.std(ddof=1)), len(logs))
    return math.exp(logs.mean() - NormalDist().inv_cdf(rate) * spread)


def typical(scores: Array, *, labelled: bool) -> Mask:
    """Which parts may serve as examples. For unlabelled parts, sigma clipping removes the faults from the spread."""
    return _within(scores, _UNLIKE, 1) if labelled else _within(scores, _UNLIKE_UNLABELLED, _CLIPPINGS)


def usual(scores: Array) -> Mask:
    """Which good parts may set the threshold. Only the default false alarm rate's share of outliers is dropped."""
    spared = max(round(_USUAL_RATE * len(scores)), 1)
    return _within(scores, _UNUSUAL, 1) | (scores < np.sort(scores)[-spared])


def widening_for(count: int) -> float:
    """The factor for a spread that was measured on few examples, and is itself uncertain, as in Student's t."""
    return math.sqrt((count + 1) / max(count - 2.5, 0.5))


def _tail(scores: Array, rate: float) -> float:
    return max(_conformal(scores, _MOST_FAILED_EXAMPLES), lognormal_quantile(scores, rate))


def _within(scores: Array, deviations: float, clippings: int) -> Mask:
    logs = np.log(scores + 1e-9)
    kept = np.ones(len(logs), bool)
    for _ in range(clippings):
        middle = np.median(logs[kept])
        spread = _pooled(float(np.median(np.abs(logs[kept] - middle))) / NormalDist().inv_cdf(0.75), int(kept.sum()))
        kept = logs <= middle + deviations * widening_for(len(logs)) * spread
    return kept


def _conformal(scores: Array, rate: float) -> float:
    """The lowest score that a new good part exceeds with probability at most `rate`, or else the highest score."""
    return float(np.sort(scores)[min(math.ceil((len(scores) + 1) * (1 - rate) - 1e-9), len(scores)) - 1])


def _percent(share: float) -> str:
    return f"{100 * share:.2g}%"


def _pooled(spread: float, count: int) -> float:
    return math.sqrt((_PRIOR_WEIGHT * _PRIOR_SPREAD**2 + (count - 1) * spread**2) / (_PRIOR_WEIGHT + count - 1))
