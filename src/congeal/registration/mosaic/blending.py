"""The mosaic of tiles whose places are known."""

from collections.abc import Sequence

from congeal.geometry.arrays import Size
from congeal.image.mosaic import Mosaic, Piece
from congeal.image.moved import Resampling
from congeal.image.tiles import TileSet
from congeal.registration.mosaic.light import light_of
from congeal.registration.mosaic.survey import shared_marks


def blended(
    tiles: TileSet, pieces: Sequence[Piece], size: Size, resampling: Resampling, *, flatten: bool, match_exposures: bool
) -> Mosaic:
    """Labels, which are moved by the nearest pixel, are never corrected. Raises ImageError if a tile cannot be read."""
    if resampling.interpolation == "nearest":
        return Mosaic(tiles, pieces, size, resampling)
    marks = shared_marks(tiles, {each.tile: each.size for each in pieces}, None)
    corrects = (flatten or match_exposures) and any(each.verified for each in pieces)
    light = light_of(tiles, pieces, flatten=flatten, match_exposures=match_exposures) if corrects else None
    return Mosaic(tiles, pieces, size, resampling, marks, None if light is None else light.gains)
