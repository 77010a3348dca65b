"""Worker processes, for work in steps so small that threads would spend their time passing the GIL.

Each worker has a pipe of its own, so its death always shows as the end of that pipe. The workers of
`ProcessPoolExecutor` share one, and it waits for ever if one is killed while it writes or while another starts.
"""

from __future__ import annotations

import os
import signal
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, cast

from congeal.cores import keep_freed_memory
from congeal.errors import RunError
from congeal.parallel import Item, Result, in_pool, worker_count

if TYPE_CHECKING:
    from multiprocessing.connection import Connection
    from multiprocessing.context import ForkServerContext, SpawnContext
    from multiprocessing.process import BaseProcess

_LONGEST_TEMPORARY_FOLDER = 64  # Bytes. The fork server puts a socket in it, whose path may have 104 on macOS.
_CALLS_AT_ONCE = 2  # For each worker: one runs while the next waits in its pipe.


class _Worker:
    """One process, which starts at the first call. It answers calls from several threads in their order."""

    def __init__(self, context: ForkServerContext | SpawnContext) -> None:
        self._pipe, self._far_end = context.Pipe()
        self._process: BaseProcess = context.Process(target=_serve, args=(self._far_end,), daemon=True)
        self._sending, self._receiving = threading.Lock(), threading.Lock()

    def call(self, work: Callable[[Item], Result], item: Item) -> Result:
        try:
            with self._sending:
                if not self._far_end.closed:
                    with self._far_end:
                        self._process.start()
                self._pipe.send((work, item))
                self._receiving.acquire()
            try:
                result, error = self._pipe.recv()
            finally:
                self._receiving.release()
        except (EOFError, OSError) as end:
            raise RunError("a worker process died, perhaps for lack of memory; give the same command again") from end
        if error is not None:
            raise error
        return cast("Result", result)

    def close(self) -> None:
        self._pipe.close()
        self._far_end.close()
        if self._process.pid is not None:
            self._process.join()


class ProcessPool:
    """Hands each item to the next worker process that has room for it."""

    def __init__(self, workers: list[_Worker], threads: ThreadPoolExecutor) -> None:
        self._threads = threads
        self._free: SimpleQueue[_Worker] = SimpleQueue()
        for worker in workers * _CALLS_AT_ONCE:
            self._free.put(worker)

    def map(self, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """`map`, in order, and never far ahead of its consumer."""
        return in_pool(self._threads, partial(self._call, work), items)

    def _call(self, work: Callable[[Item], Result], item: Item) -> Result:
        worker = self._free.get()
        try:
            return worker.call(work, item)
        finally:
            self._free.put(worker)


@contextmanager
def process_pool(preload: str) -> Iterator[ProcessPool]:
    """A process for each core. They import the module `preload` at once, while the caller prepares their work."""
    context = _context(preload)
    workers = [_Worker(context) for _ in range(worker_count())]
    threads = ThreadPoolExecutor(_CALLS_AT_ONCE * len(workers))
    try:
        yield ProcessPool(workers, threads)
    finally:
        threads.shutdown(cancel_futures=True)
        for worker in workers:
            worker.close()


def _context(preload: str) -> ForkServerContext | SpawnContext:
    """A running fork server where there can be one, since its workers share their imports."""
    import multiprocessing
    import tempfile

    short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TEMPORARY_FOLDER
    if not short or "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    from multiprocessing import forkserver

    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([preload])
    forkserver.ensure_running()
    return context


def _serve(pipe: Connection) -> None:
    """Answer each (work, item) with (result, error), until the parent closes the pipe."""
    _become_worker()
    with suppress(EOFError, ConnectionError):
        while True:
            work, item = pipe.recv()
            try:
                pipe.send((work(item), None))
            except Exception as error:  # noqa: BLE001 - the parent raises it.
                error.add_note(traceback.format_exc())
                pipe.send((None, error))


def _become_worker() -> None:
    """Use one core, leave Ctrl-C to the parent, and do not outlive it."""
    import multiprocessing

    import cv2

    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    cv2.setNumThreads(1)
    keep_freed_memory()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()
