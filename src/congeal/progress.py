"""Progress of long work, for the terminal and for the callers of the Python functions."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from congeal.errors import InputError

log = logging.getLogger("congeal")

ProgressCallback = Callable[[str, int, int], object]
"""Takes the task's name, the steps done and the most steps that there will be. It may raise, to cancel the work."""


class Progress:
    """A listener that shows nothing. The command line and `CallbackProgress` override it."""

    def begin(self, task: str, total: int) -> None:
        """The task before has ended, and one of at most `total` steps starts."""

    def advance(self, steps: int = 1) -> None:
        """That many steps of the current task are done."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Progress, ()  # A copy that is sent to another process is silent.


class CallbackProgress(Progress):
    """Passes each step to a caller's function, if there is one."""

    def __init__(self, callback: ProgressCallback | None) -> None:
        if callback is not None and not callable(callback):
            raise InputError(f"progress must be a function of (task, done, total), not {callback!r}")
        self._callback, self._task, self._done, self._total = callback, "", 0, 0

    def begin(self, task: str, total: int) -> None:
        self._task, self._done, self._total = task, 0, total
        self.advance(0)

    def advance(self, steps: int = 1) -> None:
        self._done = min(self._done + steps, self._total)
        if self._callback is not None:
            self._callback(self._task, self._done, self._total)


SILENT = Progress()


@contextmanager
def without_notices() -> Iterator[None]:
    """Within the block, this thread's notices are dropped."""
    own = threading.get_ident()

    def from_elsewhere(record: logging.LogRecord) -> bool:
        return record.thread != own or record.levelno < logging.WARNING

    log.addFilter(from_elsewhere)
    try:
        yield
    finally:
        log.removeFilter(from_elsewhere)
