"""Files that appear whole or not at all."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a hidden path to write to, which becomes `path` if the block succeeds.

    Its name depends only on `path`, so the next attempt reuses whatever a killed one left.
    """
    digest = hashlib.blake2s(os.fsencode(path.name), digest_size=8).hexdigest()
    partial = path.with_name(f".{digest}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield partial
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def write_whole(path: Path, content: bytes) -> None:
    """Write `content` to `path`, making its folder if need be."""
    with replacing(path) as partial:
        partial.write_bytes(content)
