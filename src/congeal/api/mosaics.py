"""The Python call for tiles: `stitch`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from congeal.api.alignment import Alignment
from congeal.api.arguments import Opener, array_axes, frame_openers, is_path
from congeal.api.rendering import Rendering, format_for
from congeal.errors import InputError, require_choice
from congeal.geometry.arrays import Matrix, Size
from congeal.geometry.families import FAMILIES, Family
from congeal.geometry.transform import Transform
from congeal.geometry.warp import Interpolation
from congeal.hints import Hints, checked_axes
from congeal.image.lazy import Image
from congeal.image.mosaic import Mosaic as MosaicImage
from congeal.image.mosaic import Piece
from congeal.image.moved import Resampling
from congeal.image.tiles import TileSet
from congeal.io.arrays import Given
from congeal.io.formats.table import OME_TIFF, Reading
from congeal.io.listing import list_inputs
from congeal.io.positions import read_positions, tiles_in
from congeal.progress import CallbackProgress, ProgressCallback
from congeal.registration import pipeline


@dataclass(frozen=True, eq=False)
class Mosaic:
    """The result of `congeal.stitch`. Its pixels are drawn only when they are asked for.

    Attributes:
        tiles: An `Alignment` for each tile, in order. Its transform leads to the mosaic's pixels.

    Examples:
        >>> mosaic = congeal.stitch([data.gravel()[:200, :200], data.gravel()[:200, 150:350]])
        >>> mosaic.ok, mosaic.size, round(mosaic.tiles[1].transform.shift[0])
        (True, (350, 200), 150)
    """

    tiles: tuple[Alignment, ...]
    _rendering: Rendering = field(repr=False)
    _image: MosaicImage = field(repr=False)

    @property
    def ok(self) -> bool:
        """Whether every tile's place was verified."""
        return all(each.ok for each in self.tiles)

    @property
    def size(self) -> Size:
        """The mosaic's (width, height)."""
        return self._rendering.size

    @property
    def image(self) -> Any:
        """The mosaic, as the same kind of array as the tiles. Raises InputError if it is too large for one."""
        return self._drawn

    @cached_property
    def _drawn(self) -> Any:
        return self._rendering.drawn(Transform.identity())[0]

    def save(self, path: str | os.PathLike[str], *, keep_location: bool = False) -> None:
        """Write the mosaic piece by piece, so that it need not fit in memory.

        Args:
            path: The file. Its suffix chooses the format: .ome.tif and .zarr give a pyramid.
            keep_location: Keep a GPS position and serial numbers, if the tiles have any.

        Raises:
            InputError: The suffix is unknown, that format cannot hold the mosaic, or a tile can no longer be read.

        Examples:
            >>> congeal.stitch([data.gravel()[:200, :200], data.gravel()[:200, 150:350]]).save("mosaic.ome.tif")
        """
        rendering = self._rendering
        if format_for(Path(path), self._image.header) is OME_TIFF:
            rendering = replace(rendering, source=Given.of_file(self._image.with_outside_marked()))
        rendering.save(Transform.identity(), Path(path), keep_location=keep_location)


def stitch(
    tiles: str | os.PathLike[str] | Iterable[Any],
    *,
    positions: str | os.PathLike[str] | ArrayLike | None = None,
    transform: Family = "translation",
    channel: int | str | None = None,
    flatten: bool = False,
    axes: str | None = None,
    interpolation: Interpolation = "cubic",
    fill: float | None = None,
    max_error: float | None = None,
    progress: ProgressCallback | None = None,
) -> Mosaic:
    """Join overlapping tiles into one mosaic. No order, grid or overlap has to be given.

    Args:
        tiles: A folder, a file with several stage positions, or an iterable of paths, arrays, PIL images or tensors.
        positions: Hints: each tile's (x, y) on the stage, or a file of them. Their axes, signs and unit may be wrong.
        transform: How tiles move against each other. "homography" is for hand-held photos of a flat surface, and also
            matches their exposures.
        channel: The channel to match, by its number or name. By default the mean of all.
        flatten: Take out the shading that all tiles share.
        axes: The axes of each tile, such as "CYX", if it is an array or a file that does not name them.
        interpolation: "linear", "cubic", "lanczos", or "nearest", which also turns blending off.
        fill: The value outside the tiles. By default the no-data value, or else the darkest.
        max_error: Reject a tile whose `error_px` is over this many pixels.
        progress: Called with the name of the current task, the steps done and the most steps that there will be.
            An exception that it raises cancels the call.

    Returns:
        The mosaic, with a result for each tile. A rejected tile is drawn only if it has a `best_guess`.

    Raises:
        InputError: Fewer than two tiles are usable, they differ in their channels, or an argument is wrong.
        AlignmentError: No two tiles match.

    Examples:
        >>> photo = data.gravel()
        >>> tiles = [photo[top : top + 200, left : left + 200] for top in (160, 0) for left in (0, 160)]
        >>> congeal.stitch(tiles).image.shape
        (360, 360)
    """
    require_choice("transform", transform, FAMILIES)
    resampling, hints = Resampling(interpolation, "auto" if fill is None else fill), Hints(max_error=max_error)
    how = Reading.guessing("Z", checked_axes(axes), strict=False)
    if is_path(tiles):
        opened = tiles_in(list_inputs([Path(tiles)], microscopy="alone"), how)
        openers: Sequence[Opener] = [partial(_given, opened, index) for index in range(len(opened))]
    else:
        openers = frame_openers(tiles, array_axes(axes), how)  # type: ignore[arg-type]
        opened = TileSet([f"tile {index}" for index in range(len(openers))], partial(_image, openers))
    stage = None if positions is None else _positions(positions, opened)
    found = pipeline.stitch(opened, stage, transform, channel, hints, CallbackProgress(progress))
    results = tuple(
        Alignment(verdict, Rendering(opener, found.sizes.get(index, (0, 0)), found.size, resampling, kept=False))
        for index, (verdict, opener) in enumerate(zip(found.verdicts, openers, strict=True))
    )
    pieces = [
        Piece(index, found.sizes[index], mapping, each.ok)
        for index, each in enumerate(found.verdicts)
        if (mapping := each.transform or each.best_guess) is not None
    ]
    image = pipeline.blended(
        opened, pieces, found.size, resampling, flatten=flatten, match_exposures=transform == "homography"
    )
    like = openers[pieces[0].tile]()
    return Mosaic(results, Rendering.of(Given(image, like.axes, like.rewrap), found.size, resampling), image)


def _positions(positions: Any, tiles: TileSet) -> Matrix:
    if is_path(positions):
        return read_positions(Path(positions), tiles.names)
    if (array := np.asarray(positions)).shape != (len(tiles), 2) or array.dtype.kind not in "iuf":
        raise InputError(f"positions must be numbers (x, y) for each of the {len(tiles)} tiles, not {array.shape}")
    return array.astype(float)


def _given(tiles: TileSet, index: int) -> Given:
    return Given.of_file(tiles[index])


def _image(openers: Sequence[Opener], index: int) -> Image:
    return openers[index]().image
