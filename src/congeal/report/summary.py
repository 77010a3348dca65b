"""What the terminal and a report show of any number of records."""

from __future__ import annotations

import heapq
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

_LISTED = 24
_WEAKEST = 6
_SAMPLED = 48


@dataclass
class Summary:
    """Counts and numbers for all records, and a bounded choice of the records themselves."""

    counts: Counter[str] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)  # By code.
    notes: Counter[str] = field(default_factory=Counter)
    groups: Counter[int] = field(default_factory=Counter)
    with_copies: int = 0  # Scenes in which a part was found.
    changed: int = 0  # Records with regions,
    regions: int = 0  # and how many those have.
    problems: list[Record] = field(default_factory=list)  # The first that are not ok.
    weakest: list[Record] = field(default_factory=list)
    most_unusual: list[Record] = field(default_factory=list)  # By their anomaly.
    samples: dict[int | None, list[Record]] = field(default_factory=dict)  # Ok ones at random, by group.
    numbers: array[float] = field(default_factory=lambda: array("d"))

    @classmethod
    def of(cls, records: Iterable[Record]) -> Summary:
        summary, chance = cls(), random.Random(0)
        for record in records:
            summary._add(record, chance)
        return summary

    @property
    def sample(self) -> list[Record]:
        """The groups' samples, taken in turn."""
        return [record for turn in zip_longest(*self.samples.values()) for record in turn if record]

    @property
    def total(self) -> int:
        return self.counts.total()

    @property
    def all_ok(self) -> bool:
        return self.counts["ok"] == self.total

    def column(self, name: str) -> NDArray[np.float64]:
        """One value for each ok record."""
        columns = ("index", "score", "angle", "zoom", "shift_x", "shift_y", "anomaly", "shift_z")
        return np.array(self.numbers).reshape(-1, len(columns))[:, columns.index(name)]

    def _add(self, record: Record, chance: random.Random) -> None:
        index = self.total
        self.counts[record.status] += 1
        self.with_copies += record.instance == 0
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
            self.reasons[str(record.code)] += 1
            if len(self.problems) < _LISTED:
                self.problems.append(record)
            return
        self.numbers.extend([index, record.score or 0, *motion, record.anomaly or 0, record.shift_z or 0])
        if record.anomaly is not None:
            insort(self.most_unusual, record, key=lambda each: -(each.anomaly or 0))
            del self.most_unusual[_LISTED:]
        if len(self.weakest) < _WEAKEST or (record.score or 0) < (self.weakest[-1].score or 0):
            self.weakest = heapq.nsmallest(_WEAKEST, [*self.weakest, record], key=lambda each: each.score or 0)
        sample = self.samples.setdefault(record.group, [])
        seen = self.counts["ok"] if record.group is None else self.groups[record.group]
        if len(sample) < _SAMPLED:
            sample.append(record)
        elif (place := chance.randrange(seen)) < _SAMPLED:
            sample[place] = record
