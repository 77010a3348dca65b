"""Atomic writing: a file or a Zarr folder appears whole or not at all."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_BROWSERS_FILES = {".DS_Store", "Thumbs.db", "desktop.ini", ".directory"}


def beside(path: Path, suffix: str) -> Path:
    """A hidden path next to `path`. Its name is fixed, so the next attempt finds what a killed one left."""
    return path.with_name(f".{hashlib.blake2s(os.fsencode(path.name), digest_size=8).hexdigest()}.{suffix}")


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a hidden path to write a file or a folder to, which becomes `path` if the block succeeds.

    If `durable`, a file is flushed to the disk first, so that even a power cut cannot leave it incomplete.
    """
    partial = beside(path, "partial")
    if not path.parent.is_dir():
        path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield partial
        if partial.is_dir():
            remove(path)
        elif durable:
            with partial.open("rb+") as file:
                os.fsync(file)
        partial.replace(path)
    except BaseException:
        remove(partial)
        raise


def remove(path: Path) -> None:
    """Remove a file or a folder. A folder is renamed first, so that a partly removed one never looks complete."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    shutil.rmtree(hidden := beside(path, "removed"), ignore_errors=True)
    shutil.rmtree(path.replace(hidden))


def files_of(path: Path) -> list[Path]:
    """A file itself, or all files in and below a folder but those that file browsers leave there."""
    if not path.is_dir():
        return [path]
    found = (each for each in path.rglob("*") if each.name not in _BROWSERS_FILES and not each.name.startswith("._"))
    return sorted(each for each in found if each.is_file())


def write_whole(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Write `content` to `path`, making its folder if need be."""
    with replacing(path, durable=durable) as partial:
        partial.write_bytes(content)
