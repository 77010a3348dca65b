"""What the terminal shows: progress, notices, a closing summary, and failures with their exit codes."""

from __future__ import annotations

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from congeal.errors import CongealError, RunError
from congeal.progress import Progress, log
from congeal.text import counted, printable

if TYPE_CHECKING:
    from congeal.report.summary import Summary

FAILED, BAD_INPUT, NOT_ALL_OK, FLAGGED, INTERRUPTED = 1, 2, 3, 4, 130
NAMED = 10  # Files that a summary names.
_SECONDS_BETWEEN_LINES = 15


class _Lines(Progress):
    """Progress for a log file: a line for each task, and one now and then while it lasts."""

    def begin(self, task: str, total: int) -> None:
        self._task, self._total, self._done = printable(task), total, 0
        self._begun = self._shown = time.monotonic()
        print(self._task, file=sys.stderr)

    def advance(self, steps: int = 1) -> None:
        self._done += steps
        if (now := time.monotonic()) - self._shown > _SECONDS_BETWEEN_LINES:
            self._shown = now
            left = (now - self._begun) * max(self._total - self._done, 0) / self._done
            print(f"{self._task}: {self._done:,} of {self._total:,}, about {left:,.0f} s left", file=sys.stderr)


class _Bar(Progress):
    """Progress for a person: one bar with the time left."""

    def __init__(self) -> None:
        from rich import console, progress

        self.bars = progress.Progress(
            progress.SpinnerColumn(),
            *progress.Progress.get_default_columns(),
            "left",
            console=console.Console(stderr=True),
            transient=True,
        )
        self._bar = self.bars.add_task("Starting", total=None)

    def begin(self, task: str, total: int) -> None:
        self.bars.reset(self._bar, description=task, total=total)

    def advance(self, steps: int = 1) -> None:
        self.bars.advance(self._bar, steps)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(printable(record.getMessage()), file=sys.stderr)


@contextmanager
def reporting() -> Iterator[Progress]:
    """Show the block's progress and notices. A failure becomes one line and its exit code."""
    log.addHandler(notices := _Notices())
    again = "the same command without --overwrite" if "--overwrite" in sys.argv else "the same command"
    # A decoder's complaint about a file belongs in that file's record.
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)
    try:
        if sys.stderr.isatty():
            with (bar := _Bar()).bars:
                yield bar
        else:
            yield _Lines()
    except CongealError as error:
        _stop(error, FAILED if isinstance(error, RunError) else BAD_INPUT)
    except OSError as error:
        place = f" ({error.filename})" if error.filename else ""
        _stop(f"{error.strerror or error}{place}; fix that, and {again} carries on", FAILED)
    except MemoryError:
        _stop("out of memory; close other programs, or use smaller images", FAILED)
    except KeyboardInterrupt:
        _stop(f"interrupted; {again} carries on where this stopped", INTERRUPTED)
    finally:
        log.removeHandler(notices)


def say(text: str) -> None:
    """Print a line of the result, whatever the terminal can encode."""
    encoding = sys.stdout.encoding or "utf-8"
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding))


def conclude(summary: Summary, out: Path, noun: str = "image") -> None:
    """Print the summary, and exit with 3 unless every record is ok."""
    reference = "" if summary.reference is None else f", to {summary.reference}"
    say(f"Aligned {summary.counts['ok']:,} of {counted(summary.total, noun)}{reference}.")
    summarise(summary, out, noun)
    if not summary.all_ok:
        raise SystemExit(NOT_ALL_OK)


def summarise(summary: Summary, out: Path, noun: str = "image") -> None:
    """Print what is not ok, the notes, and where the report is."""
    for record in summary.problems[:NAMED]:
        frame = "" if record.frame is None else f", frame {record.frame}"
        series = "" if record.series is None else f", series {record.series}"
        say(f"  {record.status:<8}  {record.file}{series}{frame}: {record.reason}")
    if (more := summary.troubles.total() - NAMED) > 0:
        say(f"  and {more:,} more, listed in transforms.csv")
    for remedy in list(dict.fromkeys(record.remedy for record in summary.problems[:NAMED] if record.remedy))[:3]:
        say(f"What to try: {remedy}.")
    for sentence in summary.on_errors(noun):
        say(sentence)
    for note, count in summary.notes.most_common(NAMED):
        say(f"For {counted(count, noun)}, {note}.")
    say(f"Report: {out / 'report.html'}")


def _stop(cause: object, code: int) -> NoReturn:
    print(f"congeal: {printable(cause)}", file=sys.stderr)
    raise SystemExit(code) from None
