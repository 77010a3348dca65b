"""How long work reports on itself, without knowing who listens."""

import logging

log = logging.getLogger("congeal")


class Progress:
    """A listener that shows nothing. The command line overrides it."""

    def begin(self, task: str, total: int) -> None:
        """The task before has ended, and one of at most `total` steps starts."""

    def advance(self, steps: int = 1) -> None:
        """That many steps of the current task are done."""


SILENT = Progress()
