"""Work spread over every core, with a bounded amount in memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_WORKERS = 16  # Past this, threads mostly wait for each other and for the disk.
_PIXELS_AT_ONCE = 50_000_000  # Registering takes about 25 bytes a pixel.


def worker_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_WORKERS)


def workers_for(size: tuple[int, int]) -> int:
    """How many workers may each hold an image of this size."""
    return max(1, min(worker_count(), _PIXELS_AT_ONCE // (size[0] * size[1])))


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None) -> Iterator[Result]:
    """`map` on threads, in order, never far ahead of its consumer. Decoders and OpenCV release the GIL."""
    workers = workers or worker_count()
    running: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(workers)
    try:
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > 2 * workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
