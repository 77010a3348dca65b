"""The saved state of a fit. An interrupted fit resumes from it, and ends with the same result."""

from __future__ import annotations

import io
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from congeal.io.atomic import write_whole
from congeal.nn.distributed import SINGLE_PROCESS, ProcessGroup

State = dict[str, Any]
"""Tensors, arrays, numbers and text, in lists and dictionaries."""

_SECONDS_BETWEEN_SAVES = 5


class Checkpoint:
    """Named states in a file, or nowhere if `path` is None. A file from another `fit` is not used."""

    def __init__(self, path: Path | None = None, fit: str = "", processes: ProcessGroup | None = None) -> None:
        processes = processes or SINGLE_PROCESS
        self.processes, self._path, self._saved = processes, path if processes.rank == 0 else None, time.monotonic()
        stored: State = processes.on_first(
            lambda: torch.load(path, "cpu", weights_only=True) if path and path.exists() else {}
        )
        self._states: State = stored if stored.get("fit") == fit else {"fit": fit}

    def get(self, name: str) -> State | None:
        """The named state, or None. A state that was read from the file has tensors in place of arrays."""
        return self._states.get(name)

    def put(self, name: str, state: State) -> None:
        self._states[name] = state
        if self._path is not None:
            torch.save(_converted(self._states, np.ndarray, torch.tensor), content := io.BytesIO())
            write_whole(self._path, content.getvalue())
        self._saved = time.monotonic()

    def put_if_due(self, name: str, state: Callable[[], State]) -> None:
        if self._path is not None and time.monotonic() - self._saved > _SECONDS_BETWEEN_SAVES:
            self.put(name, state())

    def stage(self, name: str, compute: Callable[[], State]) -> State:
        """The stored state, or else a new one, which the first process computes. It holds arrays, and no tensors."""
        if name not in self._states:
            self.put(name, self.processes.on_first(compute))
        return _converted(self._states[name], torch.Tensor, torch.Tensor.numpy)


def _converted(state: Any, kind: type, convert: Callable[[Any], Any]) -> Any:
    if isinstance(state, dict):
        return {name: _converted(value, kind, convert) for name, value in state.items()}
    if isinstance(state, list):
        return [_converted(value, kind, convert) for value in state]
    return convert(state) if isinstance(state, kind) else state
