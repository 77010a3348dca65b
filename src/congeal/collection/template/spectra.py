"""Cross-correlation of small maps with many patterns, through the low frequencies of their Fourier transforms.

The transforms are matrix products. With so few frequencies and shifts, those are several times as fast as an FFT.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from congeal.geometry.units import Array

# Of the frequencies along each axis. Between a search's steps of angle and zoom, the higher ones do not match anyway.
_KEPT = 0.6


@dataclass(frozen=True)
class Spectra:
    """Truncated Fourier transforms on a canvas of one size, and their inverses for shifts of up to `reach` cells."""

    canvas: int
    reach: int

    def of_patterns(self, patterns: Array) -> Array:
        """The spectra of patterns (P, D, S, S), in the layout that `correlations` takes."""
        spectra = self._forward(patterns).transpose(3, 2, 0, 1)
        blocks = np.block([[spectra.real, spectra.imag], [-spectra.imag, spectra.real]])
        return np.ascontiguousarray(blocks)

    def correlations(self, maps: Array, patterns: Array) -> Array:
        """Cross-correlate maps (N, D, S, S) with patterns about their centres; (x shifts, y shifts, P, N)."""
        spectra = self._forward(maps).transpose(3, 2, 1, 0)
        products = patterns @ np.ascontiguousarray(np.concatenate([spectra.real, spectra.imag], axis=2))
        down, across = _inverse(self.canvas, self.reach)
        rows = down @ products.reshape(len(products), down.shape[1], -1)
        return (across @ rows.reshape(across.shape[1], -1)).reshape(len(across), len(across), -1, len(maps))

    def _forward(self, planes: Array) -> Array:
        """The planes' spectra (..., frequencies along y, frequencies along x)."""
        side = planes.shape[-1]
        down, across = _forward(self.canvas, side)
        rows = (planes.reshape(-1, side) @ across).view(np.complex64)
        return down @ rows.reshape(*planes.shape[:-1], -1)


def _waves(canvas: int, places: Array) -> Array:
    """The Fourier basis (frequencies, places), from the most negative frequency to the most positive."""
    highest = math.floor(_KEPT * canvas / 2)
    return np.exp(2j * math.pi / canvas * np.arange(-highest, highest + 1)[:, None] * places).astype(np.complex64)


@cache
def _forward(canvas: int, side: int) -> tuple[Array, Array]:
    waves = _waves(canvas, (side - 1) / 2 - np.arange(side))
    return waves, np.ascontiguousarray(waves[len(waves) // 2 :].T).view(np.float32)


@cache
def _inverse(canvas: int, reach: int) -> tuple[Array, Array]:
    """The inverse transform, as real matrices that act on interleaved real and imaginary parts."""
    waves = np.ascontiguousarray(_waves(canvas, np.arange(-reach, reach + 1)).T.conj()) / canvas
    half = waves[:, waves.shape[1] // 2 :].copy()
    half[:, 1:] *= 2  # For the negative frequencies along x, which mirror these.
    return np.concatenate([waves, 1j * waves]).view(np.float32), half.view(np.float32)
