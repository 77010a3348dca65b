"""Keeping BLAS to one thread. On small matrices its threads wait for each other: for minutes, if a core is busy."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_lock, _limits = threading.Lock(), ExitStack()
_users, _limited = 0, None


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread. The limit is process-wide, so it ends when the last block in any thread does."""
    global _users, _limited
    with _lock:
        _users += 1
        if (libraries := _libraries("scipy.linalg" in sys.modules)) is not _limited:
            _limits.enter_context((_limited := libraries).limit(limits=1))
    try:
        yield
    finally:
        with _lock:
            if not (_users := _users - 1):
                _limits.close()
                _limited = None


@cache
def _libraries(with_scipy: bool) -> Any:
    """The loaded BLAS libraries. NumPy and SciPy each bring their own."""
    return ThreadpoolController().select(user_api="blas")
