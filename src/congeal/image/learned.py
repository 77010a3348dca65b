"""A learned description of an image that does not depend on its sensor: the contrast association network's features.

`experiments.matcher` trains them on generated pairs. They run in NumPy, since PyTorch takes too long to import.
"""

from functools import cache
from importlib.resources import files

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import load

from congeal.image.filters import Plane, flatten

CONTRAST_SIGMA = 8
_TREND = 7, 7  # A feature that a whole square of this size shares does not locate it.
_MARGIN = 6  # Features. Without it, the layers' padding would draw the same frame around any two images.
_PLAIN = 0.03  # Of the energy of a textured area.
_ROWS_AT_ONCE = 2048  # Of a convolution's matrix product, so that they stay in the cache.
_INSIDE = np.ones((21, 21), np.uint8)  # Nearer to a mask, the features show its outline, which both images may have.


def learned(plane: Plane, valid: Plane | None = None) -> Plane:
    """Planes (8, H / 2, W / 2), rounded up, whose pixel (x, y) lies at the image's (2x, 2y).

    They are scaled so that their squared distance is the output of a contrast association unit.
    """
    flat = flatten(plane, valid, CONTRAST_SIGMA)
    found = features(np.pad(flat, 2 * _MARGIN))[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN] * np.sqrt(weights()["units"])
    shown = np.ones(plane.shape, np.uint8) if valid is None else (valid > 0.9).view(np.uint8)
    # On a plain area the features show only the network's own strides, which any two images would share.
    energy = np.abs(cv2.blur(flat * flat, (9, 9))[::2, ::2])
    inside = cv2.erode(shown, _INSIDE, borderValue=(0,))[::2, ::2] * energy / (energy + np.float32(_PLAIN))
    trend = cv2.blur(found * inside[..., None], _TREND) / (cv2.blur(inside, _TREND)[..., None] + np.float32(1e-6))
    return np.ascontiguousarray(((found - trend) * inside[..., None]).transpose(2, 0, 1))


def features(flat: Plane) -> Plane:
    """Unit vectors (H / 2, W / 2, 8) for an image with locally normalised contrast."""
    height, width = flat.shape
    maps = np.pad(flat, [(0, -height % 4), (0, -width % 4)])[..., None]
    shallow = _layer(_layer(maps, "shallow.0", 2), "shallow.1")
    deep = _convolved(_layer(_layer(_layer(shallow, "deep.0", 2), "deep.1"), "deep.2"), "deep.3")
    shallow += deep.reshape(*deep.shape[:2], -1, 2, 2).transpose(0, 3, 1, 4, 2).reshape(shallow.shape)
    found = _convolved(_layer(shallow, "joined.0"), "joined.1")[: (height + 1) // 2, : (width + 1) // 2]
    return np.asarray(found / np.sqrt(np.einsum("yxc,yxc->yx", found, found) + np.float32(1e-12))[..., None])


@cache
def weights() -> dict[str, Plane]:
    stored = load(files(__package__).joinpath("learned.safetensors").read_bytes())
    return {name: tensor.astype(np.float32) for name, tensor in stored.items()}


def _layer(maps: Plane, name: str, stride: int = 1) -> Plane:
    found = _convolved(maps, name, stride)
    return np.maximum(found, 0, out=found)


def _convolved(maps: Plane, name: str, stride: int = 1) -> Plane:
    """Maps (H, W, C) through a kernel, with zeros around them."""
    kernel = weights()[f"{name}.kernel"]
    side, matrix = len(kernel), kernel.reshape(-1, kernel.shape[-1])
    padded = np.pad(maps, [(side // 2,) * 2] * 2 + [(0, 0)])
    windows = sliding_window_view(padded, kernel.shape[:3])[::stride, ::stride, 0]
    found = np.empty((*windows.shape[:2], matrix.shape[1]), np.float32)
    for top in range(0, len(found), rows := max(1, _ROWS_AT_ONCE // found.shape[1])):
        part = found[top : top + rows].reshape(-1, matrix.shape[1])
        np.matmul(windows[top : top + rows].reshape(len(part), -1), matrix, out=part)
    found += weights()[f"{name}.bias"]
    return found
