"""Work spread over every core, with a bounded amount in memory."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Protocol, TypeVar

from congeal.cores import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_WORKERS = 16  # Past this, threads mostly wait for each other and for the disk.
_PIXELS_AT_ONCE = 50_000_000  # Registering takes about 25 bytes a pixel.
_chosen: int | None = None


class ParallelMap(Protocol):
    """`map`, in order, on workers of some kind. `workers` limits them where each needs much memory."""

    def __call__(
        self, work: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None, /
    ) -> Iterator[Result]: ...


def worker_count() -> int:
    """The user's choice, or else the number of cores that this process may use."""
    return _chosen or min(usable_cores(), _MOST_WORKERS)


@contextmanager
def limited_to(workers: int | None) -> Iterator[None]:
    """Within the block, congeal, OpenCV and PyTorch use at most `workers` threads, by default the usable cores."""
    import cv2

    global _chosen
    before, _chosen, most = _chosen, workers, workers or usable_cores()
    libraries = [(cv2.getNumThreads(), cv2.setNumThreads)]
    if torch := sys.modules.get("torch"):
        libraries.append((torch.get_num_threads(), torch.set_num_threads))
    with ExitStack() as stack:
        for threads, set_threads in libraries:
            stack.callback(set_threads, threads)
            set_threads(min(threads, most))
        try:
            yield
        finally:
            _chosen = before


def limit_torch_threads() -> None:
    """PyTorch counts the machine's cores, whatever the quota. Call this once it is imported."""
    import torch

    if torch.get_num_threads() > (most := _chosen or usable_cores()):
        torch.set_num_threads(most)


def one_torch_thread() -> None:
    """Limit PyTorch to one thread in a worker, since the workers use all cores already."""
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


if hasattr(os, "register_at_fork"):
    # A forked child has none of its parent's OpenMP threads, and PyTorch would wait for them for ever.
    os.register_at_fork(after_in_child=one_torch_thread)


def workers_for(size: tuple[int, int]) -> int:
    """How many workers may each hold an image of this size."""
    return max(1, min(worker_count(), _PIXELS_AT_ONCE // (size[0] * size[1])))


class MemoryBudget:
    """Lets threads start work only while their sizes fit in `total` together. One alone always fits."""

    def __init__(self, total: int) -> None:
        self._total, self._taken, self._changed = total, 0, threading.Condition()

    @contextmanager
    def taken(self, size: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._taken or self._taken + size <= self._total)
            self._taken += size
        try:
            yield
        finally:
            with self._changed:
                self._taken -= size
                self._changed.notify_all()


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None) -> Iterator[Result]:
    """`map` on threads, in order, never far ahead of its consumer. Decoders and OpenCV release the GIL."""
    if (workers := workers or worker_count()) == 1:
        yield from map(work, items)  # In this thread, where Ctrl-C stops it at once.
        return
    pool = ThreadPoolExecutor(workers)
    try:
        yield from in_pool(pool, work, items, workers)
    finally:
        pool.shutdown(cancel_futures=True)


def in_pool(
    pool: Executor, work: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None
) -> Iterator[Result]:
    """`map` on any executor, in order, and never far ahead of its consumer."""
    ahead = 2 * (workers or worker_count())
    running: deque[Future[Result]] = deque()
    for item in items:
        running.append(pool.submit(work, item))
        if len(running) > ahead:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()
