"""A vector for each square patch of a view: from DINOv2, or from its pixels and gradients."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from congeal.collection.features.base import DINOV2
from congeal.geometry.units import Array
from congeal.image.filters import blur

PATCH = 14

_LAYERS = 5, 7, 9  # Of 12, each with twice the weight of the last. Early layers see faint lines, and late ones shapes.
_POOLING = np.array([1, 4, 1], np.float32) / 6  # Averaging neighbouring patches keeps a fault and reduces noise.
_SAMPLES = 4  # Along a patch's side.
_DIRECTIONS = 4


@dataclass(frozen=True)
class PatchFeatures:
    """Computes patch features: with DINOv2 if `weights_sha256` is set, and otherwise from pixels and gradients."""

    weights_sha256: str | None
    device: str
    layers: tuple[int, ...] = _LAYERS

    @classmethod
    def pretrained(cls, device: str) -> PatchFeatures:
        """Use DINOv2. Raises UnavailableError if its weights cannot be loaded."""
        from congeal.collection.features.dino import weights_sha256

        return cls(weights_sha256(), device)

    @property
    def name(self) -> str:
        return "gradients" if self.weights_sha256 is None else DINOV2

    def describe(self, view: Array) -> Array:
        """Vectors (patches, D), row by row, for an 8-bit RGB view of whole patches."""
        levels = view.astype(np.float32) / 255
        if self.weights_sha256 is None:
            return _pixels_and_gradients(levels)
        from congeal.collection.features.dino import layer_tokens, require_weights

        require_weights(self.weights_sha256)
        tokens = layer_tokens(levels, self.device, self.layers)
        tokens /= np.linalg.norm(tokens, axis=-1, keepdims=True)
        tokens = np.average(tokens, 0, np.exp2(np.arange(len(tokens), dtype=np.float32)))
        tokens = tokens.reshape(len(view) // PATCH, -1, tokens.shape[-1])
        for axis in 0, 1:
            before, here, after = (
                tokens.take(np.arange(tokens.shape[axis]) + step, axis, mode="clip") for step in (-1, 0, 1)
            )
            tokens = _POOLING[0] * before + _POOLING[1] * here + _POOLING[2] * after
        return tokens.reshape(-1, tokens.shape[-1])


def _pixels_and_gradients(levels: Array) -> Array:
    """Smoothed colours, and the strength of edges by direction at two scales. The exposure is divided out."""
    levels = levels / max(float(levels.mean()), 0.02)
    grey, planes = levels.mean(2), [cv2.GaussianBlur(levels, (0, 0), 2)]
    angles = np.arange(_DIRECTIONS) * np.pi / _DIRECTIONS
    directions = np.array([np.cos(angles), np.sin(angles)], np.float32)
    for sigma in 1.0, 2.5:
        slopes = np.dstack(list(np.gradient(blur(grey, sigma)))) * (2 * sigma)
        planes.append(cv2.GaussianBlur(np.abs(slopes @ directions), (0, 0), 2))
    rows, columns = (side // PATCH for side in grey.shape)
    size = _SAMPLES * columns, _SAMPLES * rows
    small = np.dstack([cv2.resize(each, size, interpolation=cv2.INTER_AREA) for each in planes])
    return small.reshape(rows, _SAMPLES, columns, -1).swapaxes(1, 2).reshape(rows * columns, -1)
