"""Files from the Hugging Face hub: from its cache if they are there, and otherwise within a deadline."""

import threading
import time
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any

from filelock import FileLock

from congeal.errors import UnavailableError

_SILENT_SECONDS = 20  # Without any new data. The hub's client would retry for many minutes.
_CHUNK_BYTES = 2**15  # The client reports progress after each. Its own 10 MB would make a slow line look dead.


def cached(repository: str, name: str, revision: str | None) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    path = try_to_load_from_cache(repository, name, revision=revision)
    return Path(path) if isinstance(path, str) else None


def download(repository: str, name: str, revision: str | None) -> Path:
    """Download one file. Raises UnavailableError for any failure, or if no data arrives for too long.

    A process that waits for another's download has no deadline, since that one has.
    """
    from huggingface_hub import constants

    lock = Path(constants.HF_HUB_CACHE, ".locks", f"congeal--{repository.replace('/', '--')}.lock")
    usual, constants.DOWNLOAD_CHUNK_SIZE = constants.DOWNLOAD_CHUNK_SIZE, _CHUNK_BYTES
    try:
        lock.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(lock):
            return cached(repository, name, revision) or _watched(repository, name, revision)
    except OSError as error:
        raise _unavailable(repository, f"{lock.parent.parent}: {error.strerror}") from error
    finally:
        constants.DOWNLOAD_CHUNK_SIZE = usual


def _watched(repository: str, name: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils import tqdm  # type: ignore[attr-defined]

    outcome: Future[str] = Future()
    heard = time.monotonic()

    class Watched(tqdm):
        def update(self, n: Any = 1) -> Any:
            nonlocal heard
            heard = time.monotonic() if n else heard
            return super().update(n)

    def work() -> None:
        try:
            outcome.set_result(hf_hub_download(repository, name, revision=revision, tqdm_class=Watched))
        except Exception as error:  # noqa: BLE001  The client passes on the errors of several network libraries.
            outcome.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    while not outcome.done() and time.monotonic() - heard < _SILENT_SECONDS:
        wait([outcome], timeout=0.2)
    if outcome.done() and outcome.exception() is None:
        return Path(outcome.result())
    error = outcome.exception() if outcome.done() else None
    cause = type(error).__name__ if error else f"no data for {_SILENT_SECONDS} s"
    raise _unavailable(repository, cause) from error


def _unavailable(repository: str, cause: str) -> UnavailableError:
    return UnavailableError(
        f"{repository} is not on this machine and could not be fetched ({cause}); check the network and any proxy, or "
        "copy the Hugging Face cache from a machine that has it"
    )
