"""The shading that all tiles share, and each one's exposure, from the points that two tiles show."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from congeal.geometry.arrays import Matrix, Size
from congeal.geometry.families import project
from congeal.geometry.transform import fitted_within
from congeal.geometry.warp import highest_value, resize
from congeal.image.filters import Plane
from congeal.image.lazy import Index
from congeal.image.mosaic import Piece
from congeal.image.tiles import TileSet
from congeal.parallel import in_parallel, workers_for
from congeal.registration.mosaic.layout import overlapping

_SIDE, _MOST_POINTS = 64, 200  # Of a reduced tile, and of an overlap.
_POWERS = [(x, y) for x in range(5) for y in range(5 - x) if x + y]
# Deviations of a logarithm. A ramp across each tile and exposures that rise across the mosaic look the same in the
# overlaps, so these decide between them.
_SHADING, _EXPOSURE, _FREE_EXPOSURE, _POINT = 0.5, 0.02, 1.0, 0.05
_ROUNDS = 4


@dataclass(frozen=True)
class Light:
    """The logarithm of the shading is a polynomial of degree 4. Each channel and colour has its own."""

    shading: Plane  # (channels, h, w, samples): the factors that take it out.
    exposures: dict[int, Matrix]  # For each tile: factors (channels, samples).

    def gains(self, tile: int, channel: int) -> Plane:
        return self.shading[channel] * (self.exposures[tile][channel] if tile in self.exposures else 1)


def light_of(tiles: TileSet, pieces: Sequence[Piece], *, flatten: bool, match_exposures: bool) -> Light:
    """Exposures are always fitted, so that they do not bias the shading, but are corrected only on request."""
    pieces = [each for each in pieces if each.verified]
    header, sizes = tiles[pieces[0].tile].header, {each.tile: each.size for each in pieces}
    small = fitted_within(header.size, _SIDE)
    reduced = in_parallel(lambda tile: _logarithms(tiles, tile, small), sizes, workers_for(header.size))
    logs, numbers = dict(zip(sizes, reduced, strict=True)), {tile: number for number, tile in enumerate(sizes)}
    grid = (np.indices(small[::-1])[::-1].reshape(2, -1).T + 0.5) / small  # As shares of a tile's sides.
    terms, ends, differences = [], [], []
    for (first, second), backward, _ in overlapping({each.tile: each.mapping.matrix for each in pieces}, sizes):
        there = (project(backward, grid * sizes[first] - 0.5) + 0.5) / sizes[second]
        inside = np.flatnonzero((np.abs(there - 0.5) < 0.5 - 0.5 / np.array(small)).all(1))
        if len(inside := inside[:: len(inside) // _MOST_POINTS + 1]):
            x, y = (there[inside] * small - 0.5).T.astype(np.float32)[:, None]
            theirs = [cv2.remap(plane, x, y, cv2.INTER_LINEAR)[0] for plane in logs[second]]
            differences.append(logs[first].reshape(len(theirs), -1)[:, inside] - theirs)
            terms.append(_terms(grid[inside]) - _terms(there[inside]))
            ends.append(np.tile([numbers[first], numbers[second]], (len(inside), 1)))
    shape, samples = (header.counts.channel, header.samples - header.alpha), slice(header.samples - header.alpha)
    shading = np.ones((shape[0], *small[::-1], header.samples), np.float32)
    exposures = np.ones((len(sizes), shape[0], header.samples), np.float32)
    if terms:
        prior = _FREE_EXPOSURE if match_exposures else _EXPOSURE
        solved = _solved(
            np.concatenate(terms) * flatten, np.concatenate(ends), np.hstack(differences), len(sizes), prior
        )
        smooth = solved[:, : len(_POWERS)] @ _terms(grid).T
        factors = np.exp(smooth).mean(1, keepdims=True) / np.exp(smooth)  # The mean brightness stays as it is.
        shading[..., samples] = np.moveaxis(factors.reshape(*shape, *small[::-1]), 1, 3)
        if match_exposures:
            exposures[..., samples] = np.exp(-solved[:, len(_POWERS) :]).T.reshape(len(sizes), *shape)
    return Light(shading, dict(zip(sizes, exposures, strict=True)))


def _logarithms(tiles: TileSet, tile: int, size: Size) -> Plane:
    """Of each channel and colour at the first time point, averaged along Z. Black and saturated places are NaN."""
    image, planes = tiles[tile], []
    for channel in range(image.header.counts.channel):
        total = np.zeros((*size[::-1], image.header.samples), np.float32)
        for z in range(image.header.counts.z):
            pixels = image.plane(Index(0, channel, z)).pixels
            total += resize(pixels.astype(np.float32), size)
            if pixels.dtype.kind in "iu":
                total[resize((pixels >= highest_value(pixels)).astype(np.float32), size) > 0.1] = np.nan
        planes += list(np.moveaxis(total, 2, 0)[: image.header.samples - image.header.alpha])
    return np.log(np.where(np.array(planes) > 0, planes, np.float32("nan")))


def _terms(shares: Matrix) -> Matrix:
    x, y = 2 * shares.T - 1
    return np.transpose([x**across * y**down for across, down in _POWERS])


def _solved(terms: Matrix, ends: Matrix, differences: Matrix, count: int, exposure_prior: float) -> Matrix:
    """For each row of differences: the shading's coefficients, then each tile's exposure. The fit is robust."""
    from scipy import sparse
    from scipy.sparse.linalg import spsolve

    signs = sparse.csr_array(
        (np.tile([1.0, -1.0], len(ends)), (np.arange(len(ends)).repeat(2), ends.ravel())), (len(ends), count)
    )
    design = sparse.hstack([sparse.csr_array(terms), signs], format="csr")
    priors = sparse.diags_array(np.r_[[_SHADING] * len(_POWERS), [exposure_prior] * count] ** -2.0)
    solutions = []
    for row in differences:
        known, values = np.isfinite(row), np.nan_to_num(row)
        weights = known / _POINT**2
        for _ in range(_ROUNDS):
            weighted = design.T @ sparse.diags_array(weights)
            solution = spsolve((weighted @ design + priors).tocsc(), weighted @ values)
            misses = np.abs(design @ solution - values)
            weights = (
                known / _POINT**2 / (1 + (misses / (3 * np.median(misses[known] if known.any() else 0) + 1e-4)) ** 2)
            )
        solutions.append(solution)
    return np.array(solutions)
