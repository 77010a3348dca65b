"""Which files of a folder are inputs, and in what order."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from typing import Any, Literal, NamedTuple

from congeal.errors import InputError
from congeal.io.formats.table import format_named, is_zarr, suffix_of, unread_reason
from congeal.progress import log

STATE_FOLDER = ".congeal"
"""Every output folder holds this, which keeps it from being read as part of a folder around it."""

Microscopy = Literal["never", "alone", "always"]
"""When a folder's slides and vendors' files are inputs. Beside their own exports, they would repeat frames."""

_NAMED = 10


class Source(NamedTuple):
    """An input file: its name in the records, with `/`, under the folder that the name starts from."""

    root: Path
    name: str

    @property
    def path(self) -> Path:
        return self.root / self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return Source, (self.root.absolute(), self.name)  # Another process has another working folder.


def list_images(folder: Path, skip: Path | None = None, *, microscopy: Microscopy = "never") -> list[Source]:
    """The images in and below `folder`, in natural order, without hidden files, outputs or `skip`.

    A notice names the files that hold images and are not among them.
    """
    if not os.path.isdir(folder):
        raise InputError(f"{folder} is not a folder" if os.path.lexists(folder) else f"{folder} does not exist")
    names, vendors, skipped = [], [], {}
    try:
        for name in walk(folder, skip):
            if (kind := (format := format_named(name)) and format.kind) == "picture":
                names.append(name)
            elif kind == "microscope" and microscopy != "never":
                vendors.append(name)
            elif reason := unread_reason(name):
                skipped[name] = reason
    except OSError as error:
        raise InputError(f"cannot list {error.filename}: {error.strerror}") from error
    if names and microscopy == "alone":
        skipped |= dict.fromkeys(vendors, "the folder's ordinary images are the frames; register such a file by itself")
    else:
        names += vendors
    if not names:
        unread = next((f"{folder / name}: {reason}" for name, reason in sorted(skipped.items())), None)
        raise InputError(unread or f"{folder} holds no images (JPEG, PNG, TIFF, WebP, BMP, HEIC and the like)")
    for reason in dict.fromkeys(skipped.values()):
        own = sorted((name for name in skipped if skipped[name] == reason), key=natural_key)
        more = f" and {len(own) - _NAMED:,} more" * (len(own) > _NAMED)
        log.warning("Skipped %s%s in %s: %s.", ", ".join(own[:_NAMED]), more, folder, reason)
    return [Source(folder, name) for name in sorted(names, key=natural_key)]


def list_inputs(paths: Sequence[Path], skip: Path | None = None, *, microscopy: Microscopy = "never") -> list[Source]:
    """Files and the images of folders, named from the one folder given or else from their common parent."""
    given = {absolute(path): path for path in paths}
    if len(given) == 1 and is_folder(paths[0]):
        return list_images(paths[0], skip, microscopy=microscopy)
    roots = common_parents(list(given))
    sources: dict[str, Source] = {}
    for path, spelled in given.items():
        root = Path(roots[path.anchor])
        is_file = os.path.lexists(path) and not is_folder(path)
        listed = [] if is_file else list_images(spelled, skip, microscopy=microscopy)
        for each in [path / source.name for source in listed] or [path]:
            source = Source(root, each.relative_to(root).as_posix())
            if sources.setdefault(source.name, source) != source:
                raise InputError(f"inputs on two drives are both named {source.name}; rename one, or run them apart")
    return list(sources.values())


def is_folder(path: Path) -> bool:
    """Whether it is a folder of inputs. A Zarr store is one input."""
    return os.path.isdir(path) and not is_zarr(path)


def without_found(sources: Sequence[Source], reference: Path, given: Sequence[Path]) -> list[Source]:
    """Drop the reference or the part from a folder's inputs, unless it was also named as an input."""
    own = None if reference in given else identity(reference)
    others = [each for each in sources if not (own and each.path.name == reference.name and identity(each.path) == own)]
    if not others:
        raise InputError(f"there is no image but {reference.name} itself")
    return others


def absolute(path: Path) -> Path:
    """An absolute path without "..". Links before a ".." are resolved, as the system does, and the others are kept."""
    parts = path.absolute().parts
    last = max((index + 1 for index, part in enumerate(parts) if part == ".."), default=1)
    return Path(os.path.realpath(Path(*parts[:last])) if last > 1 else parts[0], *parts[last:])


def common_parents(paths: Sequence[PurePath]) -> dict[str, PurePath]:
    """For each drive, by its anchor, the deepest folder that holds all of its paths."""
    roots: dict[str, PurePath] = {}
    for path in paths:
        root = roots.get(path.anchor, path.parent)
        roots[path.anchor] = next(each for each in (root, *root.parents) if path.parent.is_relative_to(each))
    return roots


def identity(path: Path) -> tuple[int, int] | None:
    """A key that all names of one file or folder share, through links or letter case. None if it is absent."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino or hash(os.path.realpath(path))  # Some network drives number no files.


def walk(folder: Path, skip: Path | None = None) -> Iterator[str]:
    """The names of the files in and below `folder`, through links, without hidden files, output folders or `skip`."""
    return _walk(folder, "", {identity(skip)} if skip else set())


def natural_key(name: str) -> str:
    """Sorts frame2 before frame10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name.casefold()) + "\0" + name


def _walk(folder: Path, prefix: str, barred: set[tuple[int, int] | None]) -> Iterator[str]:
    barred = barred | {identity(folder)}  # A link back to an enclosing folder would never end.
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith("."):
                continue
            is_store = entry.name.lower().endswith(".zarr") and is_zarr(folder / entry.name)
            if is_store or not (os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()):
                yield prefix + entry.name
            elif identity(path := folder / entry.name) not in barred and not os.path.lexists(path / STATE_FOLDER):
                yield from _walk(path, f"{prefix}{entry.name}/", barred)


def without_suffix(name: str) -> str:
    """A name with its folders, but without its last suffix."""
    return name.removesuffix(suffix_of(name))
