"""A series on its output's canvas. Each piece is resampled when it is read."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from congeal.errors import ImageError
from congeal.geometry.arrays import Pixels
from congeal.geometry.mapping import Mapping, Moves
from congeal.geometry.transform import Transform, global_part
from congeal.geometry.warp import needed_area
from congeal.image.metadata import Metadata, TiffLayout
from congeal.image.picture import Picture
from congeal.image.series import Box, Index, Series, reduced_size
from congeal.image.volume import plane_at
from congeal.io.results.images import ImageWriter


class Moved(Series):
    """`moves` has a placement for each frame along one of the axes of `Index`, or one for all planes."""

    def __init__(self, source: Series, moves: Moves, writer: ImageWriter, along: int = 0) -> None:
        self._source, self._placements, self._writer, self._along = source, moves.placements, writer, along
        header, calibration = source.header, source.header.description.calibration
        if calibration.x and (least := moves.least_zoomed):
            moved = Metadata(tiff=TiffLayout()).moved(least, moves.size)
            x, y = moved.spacing(calibration.x, calibration.y or calibration.x)
            calibration = calibration._replace(x=x, y=y)
        settings = writer.settings
        self.header = replace(
            header,
            counts=header.counts._replace(z=moves.depth or header.counts.z),
            sizes=(moves.size,),
            description=replace(header.description, calibration=calibration),
            lossy=header.lossy and settings.format == "same" and settings.interpolation != "nearest",
        )
        if settings.fill == "mirror" and (header.is_large or self.header.is_large):
            raise ImageError("an image this large is written in tiles, which --fill mirror cannot do", "unwritable")

    def read(self, index: Index, box: Box, level: int = 0) -> Pixels:
        source, settings = self._source, self._writer.settings
        placement = self._placements[index[self._along] if len(self._placements) > 1 else 0]
        if placement is None:
            nothing = source.picture(np.zeros((1, 1, self.header.samples), self.header.dtype))
            return nothing.blank(settings.fill, box.size).pixels
        mapping = Transform.translation(-box.left, -box.top) @ placement.mapping
        step, needed = 1, Box(0, 0, *source.header.size)
        if source.header.is_large or self.header.is_large:
            step = 1 if settings.interpolation == "nearest" else _step_for(mapping)
            mapping = mapping @ Transform.resizing((1, 1), (step, step))
            needed = Box(*needed_area(mapping, box.size)).within(reduced_size(source.header.size, step))
            mapping = mapping @ Transform.translation(needed.left, needed.top)

        def plane(z: int) -> Picture:
            return source.picture(source.region(index._replace(z=z), needed, step))

        z = index.z - placement.shift_z
        picture = plane_at(plane, source.header.counts.z, z, settings.interpolation, settings.fill)
        return self._writer.moved_frame(picture, mapping, box.size)[0].pixels


def _step_for(mapping: Mapping) -> int:
    """An input that is shrunk to under a quarter is read reduced."""
    return 2 ** max(math.floor(math.log2(0.5 / global_part(mapping).zoom)), 0)
