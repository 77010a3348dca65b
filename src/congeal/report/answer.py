"""The top of a page: whether the run worked, and what needs a look."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from congeal.io.results.records import Record
from congeal.report.summary import Summary
from congeal.text import counted

_MOST_STRETCHES, _MOST_TROUBLES = 60, 8
_AFTER_AN_ERROR = "repair or replace the file, and give the same command again; it redoes only what is missing"


class Trouble(NamedTuple):
    """The records that have one code and one remedy."""

    total: int
    examples: Sequence[Record]
    remedy: str | None


def troubles(summary: Summary) -> list[Trouble]:
    """The run's problems, grouped by code and remedy, with the most common first."""
    return [
        Trouble(total, summary.examples[code, remedy], _AFTER_AN_ERROR if code == "unreadable" else remedy)
        for (code, remedy), total in summary.troubles.most_common(_MOST_TROUBLES)
    ]


def share_of(count: int, total: int, noun: str, *, each: str, all_: str) -> str:
    """A sentence such as "3 of 9 images were aligned". `each` is the singular verb, and `all_` the plural."""
    if total == 1:
        return f"The {noun} {each}." if count else f"No {noun} {each}."
    if count == total == 2:
        return f"Both {noun}s {all_}."
    if count in (0, total):
        return f"{'All' if count else 'None of the'} {counted(total, noun)} {all_}."
    return f"{count:,} of {counted(total, noun)} {each if count == 1 else all_}."


def aligned_answer(summary: Summary, noun: str) -> str:
    answer = share_of(summary.counts["ok"], summary.total, noun, each="was aligned", all_="were aligned")
    left = summary.troubles.total()
    return answer + f" {left:,} need{'s' * (left == 1)} a look." * (0 < left < summary.total)


def left_out(summary: Summary, what: str) -> str:
    """A sentence that counts the records that are not ok, or an empty string if all are."""
    return f" {summary.troubles.total():,} could not be {what}." * (not summary.all_ok)


def stretches(numbers: Sequence[int]) -> list[range]:
    """Group ascending numbers into ranges of consecutive ones."""
    found: list[range] = []
    for number in numbers:
        found.append(range(found.pop().start if found and found[-1].stop == number else number, number + 1))
    return found


def listed(runs: Sequence[range]) -> str:
    """Write ranges as text, such as "3, 12 to 15"."""
    words = [f"{each[0]} to {each[-1]}" if len(each) > 1 else str(each[0]) for each in runs[:_MOST_STRETCHES]]
    return ", ".join(words) + ", and more in the table below" * (len(runs) > _MOST_STRETCHES)
