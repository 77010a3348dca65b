"""Small blocks of the fixed volume, and how well each correlates with the other volume under a transform.

Each block has its own gain, of either sign, and its own sloping offset. So two stains or scanners need only agree
locally on where the edges are. A block's score, -log(1 - r²), is then twice its mutual information for Gaussian
values, and counts once for each independent value that the block holds.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from congeal.geometry.arrays import Mask, Matrix, Pixels
from congeal.geometry.volume_transform import inverted, moved_points
from congeal.geometry.voxels import shrunk
from congeal.registration.volume.levels import Level

_UNEXPLAINED = 0.04  # No block is believed to fit better than this share of its variance.
_FAINT = 0.05  # Of the median variance of the blocks that show structure. A block with less is seldom chosen.
_FEW, _LEAST_SIDE = 300, 5  # A level that has no room for so many blocks gets smaller ones, down to this side.
_FLAT = 1e-7  # A variance that only rounding gives, in a volume whose own is 1.


class Match(NamedTuple):
    """For each block. All are 0 for a block that is not `shown`."""

    shown: Mask  # Both volumes have data in it.
    correlations: Matrix
    products: Matrix  # (N, 3): of the block's slopes with the other volume's normalised values.
    weights: Matrix
    chance: float  # The mean score of blocks with each other's patches.

    @property
    def scores(self) -> Matrix:
        return self.weights * _score(self.correlations)

    @property
    def gains(self) -> Matrix:
        """The derivative of half of the score by the correlation."""
        return self.weights * self.correlations / (1 + _UNEXPLAINED - np.square(self.correlations))

    @property
    def strength(self) -> float:
        """How far the scores are above chance, in a measure that grows with the root of the overlap."""
        return float((self.scores[self.shown] - self.chance).sum() / np.sqrt(max(self.shown.sum(), 1)))


class Layout(NamedTuple):
    """Where the blocks lie, in real coordinates."""

    centres: Matrix  # (N, 3)
    sides: tuple[int, ...]  # Samples along the three axes.
    steps: Matrix  # (3, 3): a column for the step between samples along each axis.
    independent: float = 1.0  # The share of a block's samples that are its own. Under 1 if blocks overlap.

    @classmethod
    def of(cls, level: Level, side: int, most: int) -> Layout:
        """Blocks that are drawn at random, with a preference for those that show structure."""
        side = min(side, max(int((level.shape.prod() / _FEW) ** (1 / 3)), _LEAST_SIDE))
        sides = np.minimum(side, np.maximum((level.shape - 2) // 3, 3))
        room = np.maximum(level.shape - 2 - sides, 0)
        strides = sides if np.prod(room // sides + 1) >= most else (sides + 1) // 2
        counts = room // strides + 1
        starts = 1 + (room - (counts - 1) * strides) // 2
        weights = _structure(level.voxels, starts + (sides - strides) // 2, strides, counts).ravel()
        keys = np.log(np.random.default_rng(0).random(len(weights))) / (weights + 1e-12)
        chosen = np.sort(np.argsort(-keys)[: min(most, int((weights > 0.1).sum()))])
        places = (
            np.transpose(np.unravel_index(chosen, counts[::-1].tolist())[::-1]) * strides + starts + (sides - 1) / 2
        )
        covered = np.prod(strides) * max((weights > 0.1).sum(), 1) / max(len(chosen), 1)
        independent = min(float(covered / np.prod(sides)), 1)
        return cls(moved_points(level.to_real, places), tuple(sides.tolist()), level.to_real[:3, :3], independent)

    def offsets(self, margin: int = 0) -> Matrix:
        """(P, 3) from a block's centre to its samples, with x changing fastest."""
        sides = np.add(self.sides, 2 * margin)
        return (np.indices(sides[::-1].tolist())[::-1].reshape(3, -1).T - (sides - 1) / 2) @ self.steps.T


@dataclass(frozen=True, eq=False)
class Blocks:
    layout: Layout
    terms: Pixels  # (N, 4, P): each block's normalised values, and their `_skew_slopes` along the real axes.
    normals: Matrix  # (N, 3, 3): the products of its true slopes, which include the noise.
    usable: Mask
    ramps: Pixels  # (P, 4): an orthonormal basis of the offsets and ramps.

    @classmethod
    def of(cls, level: Level, layout: Layout) -> Blocks:
        offsets, shape, inner = layout.offsets(), layout.sides[::-1], slice(1, -1)
        ramps = np.linalg.qr(np.c_[np.ones(len(offsets)), offsets]).Q.astype(np.float32)
        patches, inside = level.patches(layout.centres, layout.offsets(1))
        wide = np.zeros((len(inside), *np.add(shape, 2)), np.float32)
        wide[inside] = (patches - patches[:, :1]).reshape(-1, *wide.shape[1:])
        wide[np.isnan(wide).any((1, 2, 3))] = 0

        def level_off(values: Pixels) -> Pixels:
            """(N, count, P), less their offsets and ramps."""
            flat = values.reshape(-1, len(offsets))
            return (flat - flat @ ramps @ ramps.T).reshape(len(wide), len(flat) // max(len(wide), 1), len(offsets))

        values = level_off(wide[:, inner, inner, inner])
        power = np.vecdot(values, values)[..., None]
        factors = 1 / np.sqrt(power + _FLAT * len(offsets))
        values *= factors
        differences = [
            wide[:, inner, inner, 2:] - wide[:, inner, inner, :-2],
            wide[:, inner, 2:, inner] - wide[:, inner, :-2, inner],
            wide[:, 2:, inner, inner] - wide[:, :-2, inner, inner],
        ]
        to_real, slopes = inverted(layout.steps).T, level_off(np.stack(differences, axis=1))
        along = slopes @ values.mT  # What a change of gain explains.
        normals = to_real @ ((slopes @ slopes.mT - along @ along.mT) * (factors / 2) ** 2) @ to_real.T
        skew = to_real.astype(np.float32) @ level_off(_skew_slopes(values.reshape(-1, *shape)))
        return cls(layout, np.concatenate([values, skew], axis=1), normals, power.ravel() > _FLAT * len(offsets), ramps)

    @property
    def centres(self) -> Matrix:
        return self.layout.centres

    @cached_property
    def weights(self) -> Matrix:
        """About how many independent values each block holds. A plain edge has few, and correlates well by chance."""
        spans = self.layout.steps * self.layout.sides
        cycles = np.linalg.eigvalsh(spans.T @ self.normals @ spans).clip(0) / np.pi**2
        return np.sqrt(1 + cycles).prod(1) * self.usable

    @cached_property
    def _offsets(self) -> Matrix:
        return self.layout.offsets()

    def some(self, most: int) -> Blocks:
        """An even sample of the blocks."""
        if (step := -(-len(self.centres) // most)) <= 1:
            return self
        layout = self.layout._replace(centres=self.centres[::step], independent=min(self.layout.independent * step, 1))
        return replace(
            self, layout=layout, terms=self.terms[::step], normals=self.normals[::step], usable=self.usable[::step]
        )

    def match(self, other: Level, backward: Matrix, *, cubic: bool = False) -> Match:
        """Compare each block with the place in the other volume to which `backward` takes it."""
        centres, offsets = moved_points(backward, self.centres), self._offsets @ backward[:3, :3].T
        patches, inside = other.patches(centres, offsets, cubic=cubic)
        patches -= patches[:, :1].copy()
        shading = patches @ self.ramps
        power = np.vecdot(patches, patches) - np.vecdot(shading, shading)
        norms, terms = np.sqrt(np.abs(power) + _FLAT * len(offsets)), self.terms if inside.all() else self.terms[inside]
        products, shown = np.zeros((len(inside), 4)), inside.copy()
        products[inside] = (terms @ patches[..., None])[..., 0] / norms[:, None]
        shown &= self.usable & np.isfinite(products[:, 0])
        products[~shown] = 0
        half = len(patches) // 2
        swapped = np.vecdot(terms[:half, 0], patches[half:][:half]) / norms[half:][:half]
        chance = self.weights[inside][:half] @ _score(np.nan_to_num(swapped)) / max(half, 1)
        return Match(shown, products[:, 0].clip(-1, 1), products[:, 1:], self.weights, float(chance))


def _skew_slopes(values: Pixels) -> Pixels:
    """Slopes (N, 3, Z, H, W) by an antisymmetric operator, which tapers off towards a block's faces.

    Their product with any multiple of the block's signal is 0 on average. That of plain slopes is not if there is
    noise, and stretches a layer of cells by a thousandth.
    """
    slopes = np.zeros((len(values), 3, *values.shape[1:]), np.float32)
    for axis in range(3):
        own, result = np.moveaxis(values, 3 - axis, 3), np.moveaxis(slopes[:, axis], 3 - axis, 3)
        taper = np.sin(np.pi * np.arange(1, count := own.shape[3]) / count, dtype=np.float32)
        taper *= count / taper.sum() / 2
        result[..., :-1] = taper * own[..., 1:]
        result[..., 1:] -= taper * own[..., :-1]
    return slopes


def _score(correlations: Matrix) -> Matrix:
    return -np.log1p(-np.square(correlations).clip(max=1) / (1 + _UNEXPLAINED))


def _structure(voxels: Pixels, starts: Matrix, strides: Matrix, counts: Matrix) -> Pixels:
    """From 0 to 1 for each cell of a grid: how far its variance stands above the noise and the faint parts."""
    part = voxels[
        tuple(slice(start, start + n * step) for start, n, step in zip(starts, counts, strides, strict=True))[::-1]
    ]
    part = np.nan_to_num(part) if np.isnan(part).any() else part
    variances = (shrunk(np.square(part), counts.tolist()) - np.square(shrunk(part, counts.tolist()))).clip(0)
    noise = 2 * np.quantile(variances, 0.1) + _FLAT
    faint = _FAINT * np.median(np.r_[variances[variances > 4 * noise], 0])
    return variances / (variances + noise + faint)
