"""What the terminal and a report show of any number of records."""

from __future__ import annotations

import heapq
import math
import random
from array import array
from bisect import insort
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import zip_longest

import numpy as np
from numpy.typing import NDArray

from congeal.io.results.records import Record
from congeal.report.deformations import largest_deformation
from congeal.text import counted

_LISTED = 24
_WEAKEST = 6
_SAMPLED = 48
_EXAMPLES = 3
_LEAST_PREVIEWED, _PREVIEWED_SHARE = 300, 0.1  # More previews would slow a long run by over a twentieth.
_COLUMNS = (
    "index",
    "score",
    "angle",
    "zoom",
    "shift_x",
    "shift_y",
    "anomaly",
    "shift_z",
    "concern",
    "error",
    "deformation",
)

Kind = tuple[str, str | None]
"""A kind of problem: its code and its remedy."""


@dataclass
class Summary:
    """Counts and numbers for all records, and a bounded choice of the records themselves."""

    counts: Counter[str] = field(default_factory=Counter)
    notes: Counter[str] = field(default_factory=Counter)
    groups: Counter[int] = field(default_factory=Counter)
    with_copies: int = 0  # Scenes in which a part was found.
    scenes: int = 0  # Those that were searched.
    near_misses: int = 0
    failed_scenes: int = 0  # Those with a wrong count or a faulty copy,
    first_failed: list[Record] = field(default_factory=list)  # and the first record of the first of them.
    changed: int = 0  # The number of records with regions.
    regions: int = 0  # The total number of regions.
    problems: list[Record] = field(default_factory=list)  # The first that are not ok.
    problem_places: array[int] = field(default_factory=lambda: array("q"))  # The indices of all that are not ok.
    troubles: Counter[Kind] = field(default_factory=Counter)
    examples: dict[Kind, list[Record]] = field(default_factory=dict)  # The first few records of each kind.
    reference: str | None = None  # What the frames of a sequence were registered to, in words.
    moves_along_z: bool = False
    moves_in_space: bool = False
    partly_matched: int = 0  # The number of records with unmatched regions.
    deformations: dict[str, float] = field(default_factory=dict)  # The largest of each, by its field file.
    most_deformed: list[Record] = field(default_factory=list)
    least_exact: list[Record] = field(default_factory=list)  # Those with unmatched regions first.
    weakest: list[Record] = field(default_factory=list)
    most_unusual: list[Record] = field(default_factory=list)  # By their anomaly.
    closest_passes: list[Record] = field(default_factory=list)
    samples: dict[int | None, list[Record]] = field(default_factory=dict)  # Random ok records, by group.
    numbers: array[float] = field(default_factory=lambda: array("d"))

    @classmethod
    def of(cls, records: Iterable[Record]) -> Summary:
        summary, chance = cls(), random.Random(0)
        for record in records:
            summary._add(record, chance)
        return summary

    @property
    def sample(self) -> list[Record]:
        """The groups' samples, interleaved."""
        return [record for turn in zip_longest(*self.samples.values()) for record in turn if record]

    @property
    def total(self) -> int:
        return self.counts.total()

    @property
    def all_ok(self) -> bool:
        return self.counts["ok"] == self.total

    def values(self, name: str) -> NDArray[np.float64]:
        """The named value of each ok record."""
        return np.frombuffer(self.numbers).reshape(-1, len(_COLUMNS))[:, _COLUMNS.index(name)].copy()

    def line(self, name: str) -> NDArray[np.float64]:
        """One value for each record, which is NaN unless that is ok."""
        line = np.full(self.total, np.nan)
        line[self.values("index").astype(int)] = self.values(name)
        return line

    def on_errors(self, noun: str) -> list[str]:
        """Sentences on how exact the ok records are. There are none if no error is stated."""
        if not len(errors := self.values("error")[self.values("error") > 0]):
            return []
        typical, largest = (f"{each:g}" for each in np.quantile(errors, [0.5, 1], method="higher"))
        sizes = (
            f"{largest} px"
            if typical == largest
            else f"{typical} px for a typical {noun}, and {largest} px for the worst"
        )
        partly = (
            f"In {counted(self.partly_matched, noun)}, a part does not match the reference. The report outlines it."
        )
        return [f"With 95% confidence, the error is under {sizes}.", *[partly] * bool(self.partly_matched)]

    def previewed(self) -> set[int]:
        """The indices of the records that get previews: in a long run, the doubtful ones and an even sample."""
        count = max(_LEAST_PREVIEWED, round(_PREVIEWED_SHARE * self.total))
        doubtful = self.values("index")[np.argsort(-self.values("concern"))[: max(self.changed, _LISTED)]]
        spread = range(0, self.total, -(-self.total // count) or 1)
        return {*self.problem_places[:count], *doubtful[:count].astype(int).tolist(), *spread}

    def _deformation(self, record: Record) -> float:
        if record.field is None or (largest := largest_deformation(record)) is None:
            return math.nan
        self.deformations[record.field] = largest
        insort(self.most_deformed, record, key=lambda each: -self.deformations[str(each.field)])
        del self.most_deformed[_WEAKEST:]
        return largest

    def _add(self, record: Record, chance: random.Random) -> None:
        index = self.total
        self.counts[record.status] += 1
        self.with_copies += record.instance == 0
        self.near_misses += len(record.near_misses or ())
        self.scenes += record.copies is not None and not record.instance
        if record.scene_verdict == "fail" and not record.instance:
            self.failed_scenes += 1
            self.first_failed += [record][: _LISTED - len(self.first_failed)]
        if record.regions:
            self.changed += 1
            self.regions += len(record.regions)
        if record.group is not None:
            self.groups[record.group] += 1
        if record.mirrored:
            self.notes["the subject faced the other way, and was mirrored"] += 1
        if record.note:
            self.notes[record.note] += 1
        if record.symmetry is not None:
            step = f"every {record.symmetry:.4g} degrees" if record.symmetry else "at every angle"
            self.notes[f"the subject looks the same {step}, so its angle is one of several that fit"] += 1
        if (motion := record.motion()) is None:
            self.problem_places.append(index)
            self.troubles[kind := (str(record.code), record.remedy)] += 1
            if len(examples := self.examples.setdefault(kind, [])) < _EXAMPLES:
                examples.append(record)
            if len(self.problems) < _LISTED:
                self.problems.append(record)
            return
        score, clearest = record.score or 0, max((region.score for region in record.regions or ()), default=0)
        concern = record.anomaly or clearest or -score
        self.numbers.extend([index, score, *motion, record.anomaly or 0, record.shift_z or 0, concern])
        self.numbers.extend([math.nan if record.error_px is None else record.error_px, self._deformation(record)])
        self.partly_matched += bool(record.unmatched)
        if record.errors is not None:
            insort(self.least_exact, record, key=lambda each: (not each.unmatched, -(each.error_px or 0)))
            del self.least_exact[_WEAKEST:]
        self.moves_along_z |= record.shift_z is not None
        self.moves_in_space |= record.tilt is not None
        if record.anomaly is not None:
            insort(self.most_unusual, record, key=lambda each: -(each.anomaly or 0))
            del self.most_unusual[_LISTED:]
        if record.verdict == "pass":
            insort(self.closest_passes, record, key=lambda each: -(each.anomaly or 0))
            del self.closest_passes[_EXAMPLES:]
        if len(self.weakest) < _WEAKEST or (record.score or 0) < (self.weakest[-1].score or 0):
            self.weakest = heapq.nsmallest(_WEAKEST, [*self.weakest, record], key=lambda each: each.score or 0)
        sample = self.samples.setdefault(record.group, [])
        seen = self.counts["ok"] if record.group is None else self.groups[record.group]
        if len(sample) < _SAMPLED:
            sample.append(record)
        elif (place := chance.randrange(seen)) < _SAMPLED:
            sample[place] = record
