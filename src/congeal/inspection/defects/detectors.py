"""Two ways to measure how far a patch is from those of good parts. Both take examples (N, patches, D)."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from congeal.geometry.units import Array

_SHRINKAGE = 0.3  # Of the mean variance, added in every direction. With less, a few examples give noisy distances.
_SHARED = 0.5  # The covariance pooled over all positions has the weight of this many examples.
_COVARIANCE_ROWS = 16_000
_BANK = 8000  # Patches. More take longer to search than DINOv2 takes to describe a part.


class Detector(Protocol):
    def __init__(self, examples: Array) -> None: ...

    def distances(self, patches: Array) -> Array:
        """The distance (patches,) of each of one part's feature vectors (patches, D) from the examples."""


class SamePlace:
    """A Mahalanobis distance for each position, as in PaDiM (Defard and others, 2021). It also finds missing pieces.

    A position's covariance is that of its own examples plus one pooled over all positions, so a few examples suffice.
    """

    def __init__(self, examples: Array) -> None:
        count, self._mean = len(examples), examples.mean(0, np.float32)
        deviations = np.subtract(examples.swapaxes(0, 1), self._mean[:, None], order="C")
        self._whitening = _whitening(deviations)
        own = (deviations.reshape(-1, deviations.shape[-1]) @ self._whitening).reshape(deviations.shape)
        del deviations
        # By Woodbury's identity, the inverse of a position's covariance needs only that of its examples' Gram matrix.
        gram = own @ own.mT
        gram += (_SHARED * np.trace(gram.mean(0)) / count + 1e-6) * np.eye(count, dtype=np.float32)
        self._own, self._inverse = own, np.linalg.inv(gram)
        # A new part lies further from the examples' mean than they do, by a factor that depends on their number.
        self._scale = (count - 1) / (count + 1)

    def distances(self, patches: Array) -> Array:
        deviations = (patches - self._mean) @ self._whitening
        along = self._own @ deviations[..., None]
        explained = (along * (self._inverse @ along)).sum((1, 2))
        return np.sqrt(self._scale * np.maximum(np.vecdot(deviations, deviations) - explained, 0))


class AnyPlace:
    """The whitened distance to the nearest good patch anywhere, as in PatchCore (Roth and others, 2022)."""

    def __init__(self, examples: Array) -> None:
        every = examples.reshape(-1, examples.shape[-1])
        generator = np.random.default_rng(0)
        drawn = every[generator.permutation(len(every))[: 3 * _BANK]].astype(np.float32)
        self._mean = drawn.mean(0)
        self._whitening = _whitening(drawn - self._mean)
        drawn = (drawn - self._mean) @ self._whitening
        # Prefer unusual patches, or a plain background would fill the memory bank.
        lengths = np.vecdot(drawn, drawn)
        kept = np.argsort(generator.exponential(size=len(drawn)) / (np.square(lengths) + 1e-12))[:_BANK]
        self._bank, self._halves = drawn[kept], lengths[kept] / 2

    def distances(self, patches: Array) -> Array:
        whitened = (patches - self._mean) @ self._whitening
        nearness = whitened @ self._bank.T
        nearness -= self._halves
        return np.sqrt(np.maximum(np.vecdot(whitened, whitened) - 2 * nearness.max(1), 0))


def _whitening(deviations: Array) -> Array:
    """The matrix (D, D) after which deviations (..., D) vary about equally in every direction."""
    rows = deviations.reshape(-1, deviations.shape[-1])
    rows = rows[np.random.default_rng(0).permutation(len(rows))[:_COVARIANCE_ROWS]]
    variances, axes = np.linalg.eigh((rows.T @ rows).astype(np.float64) / len(rows))
    return (axes / np.sqrt(np.abs(variances) + _SHRINKAGE * variances.mean() + 1e-12)).astype(np.float32)
