"""The checks that keep a run from replacing or removing an input, or a file that congeal did not write."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from congeal.errors import ImageError, InputError
from congeal.image.lazy import Box, Image
from congeal.io.formats.table import is_zarr
from congeal.io.listing import Source, identity, walk, without_suffix
from congeal.io.reading import open_images
from congeal.io.results.journal import Checksum, Journal
from congeal.io.results.layout import (
    CHANGES,
    DISPLACEMENTS,
    FIELDS,
    IMAGES,
    MAPS,
    MERGED,
    MOSAIC,
    REFERENCE,
    STRAIN,
    VALID,
    read_records,
    read_run,
)
from congeal.io.writing import ADDED_SUFFIXES

IMAGE_FOLDERS = (IMAGES, VALID, REFERENCE, CHANGES, MAPS, FIELDS, DISPLACEMENTS, STRAIN, MERGED)
_TILE = 4096


def require_inputs_outside(out: Path, inputs: Iterable[Path]) -> None:
    """Refuse an input that is `out`, or lies in one of the folders that a run writes images to, or holds `out`."""
    if store := next(filter(is_zarr, (real := Path(os.path.realpath(out)), *real.parents)), None):
        raise InputError(f"{out} would lie inside the Zarr store {store.name}; choose another output folder")
    own, folders = identity(out), {identity(out / name) for name in IMAGE_FOLDERS} - {None}
    for given in inputs if own else ():
        real = Path(os.path.realpath(given))
        if identity(real) == own or not folders.isdisjoint(map(identity, (real, *real.parents))):
            raise _among_inputs(out)


def require_own_images(out: Path, inputs: Sequence[Path], sources: Sequence[Source], journal: Journal) -> None:
    """Refuse if an image in `out` is an input, or would be replaced or removed although congeal did not write it."""
    folders = [folder for folder in IMAGE_FOLDERS if os.path.isdir(out / folder)]
    mosaic = journal.get(f"/{MOSAIC}")
    present = [f"{folder}/{name}" for folder in folders for name in walk(out / folder)]
    if not (present := present + [name for name in (mosaic.outputs if mosaic else ()) if os.path.lexists(out / name)]):
        return
    identities = {identity(out / name) for name in present} - {None}
    if any(identity(path) in identities for path in (*inputs, *(source.path for source in sources))):
        raise _among_inputs(out)
    written = {name: each for entry in filter(None, map(journal.get, journal)) for name, each in entry.outputs.items()}
    wanted, references = {source.name.casefold() for source in sources}, {path.name.casefold() for path in inputs}
    begun = _begun(out, journal)
    for name in present:
        folder, names = name.partition("/")[0], _input_names(name)
        if name in written:
            if begun.isdisjoint(names) and _was_edited(out / name, written[name], journal.last_written):
                raise not_ours(out / name)
        elif folder == MERGED:
            if not begun and name.startswith(f"{MERGED}/{MERGED}."):
                raise not_ours(out / name)
        elif folder == REFERENCE:
            if not begun and not references.isdisjoint(map(str.casefold, names)):
                raise not_ours(out / name)
        elif begun.isdisjoint(names) and not wanted.isdisjoint(map(str.casefold, names)):
            raise not_ours(out / name)


def _was_edited(path: Path, checksum: Checksum, written: float) -> bool:
    """Whether an output has changed and is still a sound image. One that is damaged may be written again."""
    try:
        return not checksum.holds(path, since=written) and all(map(_is_sound, open_images(path)))
    except (OSError, ImageError):
        return False


def _is_sound(image: Image) -> bool:
    """Whether all of it can be read. Raises ImageError if not."""
    boxes = list(Box(0, 0, *image.header.size).tiles(_TILE))
    return all(image.read(index, box).size for index in image.header.indices() for box in boxes)


def _begun(out: Path, journal: Journal) -> set[str]:
    """The inputs whose outputs congeal may have written, although the journal does not list them."""
    if (run := read_run(out)) is None:
        return set()
    if run["counts"] is not None:  # A folder that was copied without its hidden files has no journal.
        return set() if any(True for _ in journal) else {record.file for record in read_records(out)}
    return set(run["begun"])


def _input_names(output: str) -> tuple[str, ...]:
    """The names that the input of an output may have: a change of format adds a suffix, and a mask one more.

    A cut-out lies in a folder that is named as its scene.
    """
    names = [output.partition("/")[2]]
    while len(names) < 4 and names[-1].endswith((*ADDED_SUFFIXES, ".npz")):
        names.append(without_suffix(names[-1]))
    return *names, names[0].rpartition("/")[0]


def is_inside(name: str) -> bool:
    """Whether a name from a journal stays within the output folder."""
    path = Path(name)
    return bool(path.parts) and not path.anchor and ".." not in path.parts


def not_ours(path: Path) -> InputError:
    return InputError(f"{path} was not made by congeal, and could be lost; move it, or choose another output folder")


def _among_inputs(out: Path) -> InputError:
    return InputError(f"writing to {out} would put outputs among the inputs; choose another output folder")
