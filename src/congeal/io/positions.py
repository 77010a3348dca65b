"""Tiles and their stage positions, from Fiji's TileConfiguration.txt or from a table."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np

from congeal.errors import ImageError, InputError
from congeal.geometry.arrays import Matrix
from congeal.image.lazy import Image
from congeal.image.tiles import TileSet
from congeal.io.formats.table import Reading
from congeal.io.listing import Source, without_suffix
from congeal.io.points import read_points
from congeal.io.reading import open_images
from congeal.progress import log

_NUMBER = r"\s*([-+]?[0-9.]+(?:[eE][-+]?[0-9]+)?)\s*"
_FIJI_LINE = re.compile(rf"^\s*([^#;\n][^;\n]*);\s*([0-9]*)\s*;\s*\({_NUMBER},{_NUMBER}[,)]", re.MULTILINE)


def tiles_in(files: Sequence[Source], how: Reading) -> TileSet:
    """A tile for each file, or for each stage position of the only file. Raises InputError if that cannot be read."""
    if len(files) > 1:
        return TileSet(
            [each.name for each in files], partial(_only_image, [each.path.absolute() for each in files], how)
        )
    try:
        images = open_images(files[0].path, how)
    except ImageError as error:
        raise InputError(f"{files[0].path}: {error}") from error
    return TileSet([f"series {number}" for number in range(len(images))], images.__getitem__)


def read_positions(path: Path, names: Sequence[str]) -> Matrix:
    """The position (N, 2) of each named tile, or NaN. A name may lack its folder or its suffix. Raises InputError."""
    try:
        rows = _FIJI_LINE.findall(path.read_text(encoding="utf-8-sig"))
        entries = [(name, series, (float(x), float(y))) for name, series, x, y in rows]
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as that") from error
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error
    if not entries:
        points = read_points(path, ["series"]).points
        entries = [
            (each.file or "", "" if each.series is None else str(each.series), each.xy) for each in points if each.xy
        ]
    aliases: dict[str, set[int]] = {}
    for index, name in enumerate(names):
        for alias in name, PurePosixPath(name).name, without_suffix(PurePosixPath(name).name):
            aliases.setdefault(alias, set()).add(index)
    positions, others = np.full((len(names), 2), np.nan), []
    for name, series, place in entries:
        own = PurePosixPath(name.strip().replace("\\", "/"))
        tried = f"series {series}", str(own), own.name, own.stem
        if found := next((aliases[each] for each in tried if len(aliases.get(each, ())) == 1), None):
            positions[min(found)] = place
        else:
            others.append(name.strip() or f"series {series}" * bool(series))
    if 2 * np.isfinite(positions[:, 0]).sum() < len(names):
        named = f"it names other files, such as {others[0]}" if any(others) else "it has no column named file or series"
        cause = named if others else "it names too few of them"
        raise InputError(f"{path} is not for these tiles, of which the first is {names[0]}: {cause}")
    if others:
        log.warning("%s also names %s and %d more that are not among the tiles.", path, others[0], len(others) - 1)
    return positions


def _only_image(paths: Sequence[Path], how: Reading, index: int) -> Image:
    first, *others = open_images(paths[index], how)
    if others:
        raise ImageError("it holds several positions, so it cannot be one tile; stitch it by itself")
    return first
