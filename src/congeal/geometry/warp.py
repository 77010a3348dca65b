"""The one place where full-resolution pixels are resampled."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Literal, get_args

import cv2
import numpy as np

from congeal.errors import ImageError, InputError, require_choice
from congeal.geometry.arrays import Mask, Matrix, Pixels, Size
from congeal.geometry.interpolation import EDGE_ONLY, interpolate
from congeal.geometry.mapping import Mapping, is_projective

Interpolation = Literal["nearest", "linear", "cubic", "lanczos"]
Fill = float | Literal["auto", "edge", "mirror"]

MAX_PIXELS = 300_000_000
MAX_SIDE = 32_000  # OpenCV addresses pixels with 16-bit integers.
_TILED_PIXELS, _LONGEST_SIDE = 100_000_000_000, 1_000_000  # A whole glass slide at 0.15 µm.
_OPENCV_BYTES = 2**31 - 2**20  # Some of its warps address bytes with 32-bit integers, and crash past that.

# Shrinking by less than this aliases too little to be worth the blur that would prevent it.
_SHRINK_TO_FILTER = 1.2
_REACH = 12  # Pixels, of the widest filter after that blur.
_PROBES = 9  # Along each side of a tile. A deformation is nearly linear between them.
FILTERS = {"linear": cv2.INTER_LINEAR, "cubic": cv2.INTER_CUBIC, "lanczos": cv2.INTER_LANCZOS4}
_OPENCV_TYPES = (np.uint8, np.uint16, np.int16, np.float32, np.float64)


def is_within_limits(size: Size) -> bool:
    """Whether an image of this size can be resampled in one piece."""
    return size[0] * size[1] <= MAX_PIXELS and max(size) <= MAX_SIDE


def check_size(size: Size, *, tiled: bool = False, strip: bool = False) -> None:
    """Refuse an image or a canvas that is empty or past the limits.

    One that is read and resampled `tiled` may be larger. A `strip` is resampled in tiles but held whole, and may be
    longer.
    """
    (width, height), pixels = size, _TILED_PIXELS if tiled else MAX_PIXELS
    side = _LONGEST_SIDE if tiled or strip else MAX_SIDE
    if min(size) < 1:
        raise ImageError(f"a size of {width}x{height} holds no pixels")
    if width * height > pixels or max(size) > side:
        raise ImageError(
            f"{width}x{height} pixels is past the limit of {pixels // 10**6:,} megapixels "
            f"and {side:,} pixels a side; crop or shrink it",
            "too_large",
        )


def as_size(size: Size | int | None) -> Size | None:
    """A size as (width, height). A single number stands for a square."""
    if size is None:
        return None
    width, height = np.broadcast_to(size, 2).astype(int).tolist()
    return width, height


def check_resampling(interpolation: Interpolation, fill: Fill) -> None:
    """Refuse an unknown filter or fill."""
    require_choice("interpolation", interpolation, get_args(Interpolation))
    if isinstance(fill, str) and fill not in ("auto", "edge", "mirror"):
        raise InputError(f"fill must be a number, auto, edge or mirror, not {fill!r}")


def warp(
    pixels: Pixels,
    output_from_input: Mapping,
    size: Size,
    interpolation: Interpolation = "cubic",
    fill: Fill = 0,
    *,
    alpha: bool = False,
) -> tuple[Pixels, Mask]:
    """Resample `pixels` once, keeping their type. With `alpha`, the last channel is opacity.

    Also returns where the output shows the input: inside it, not transparent and not NaN.
    """
    size = int(size[0]), int(size[1])
    check_size(size)
    check_size((pixels.shape[1], pixels.shape[0]))
    check_resampling(interpolation, fill)
    border = cv2.BORDER_REFLECT if fill == "mirror" else cv2.BORDER_REPLICATE if fill == "edge" else EDGE_ONLY
    valid = None
    if interpolation == "nearest":
        moved = _pick(pixels, output_from_input, size, border)
    elif alpha:
        moved = _blend_with_alpha(pixels, output_from_input, size, FILTERS[interpolation], border)
    else:
        native = pixels if pixels.dtype in _OPENCV_TYPES else pixels.astype(np.float64)
        if _channel_bytes(native, size) > _OPENCV_BYTES:
            native = native.astype(np.float32)
        valid = None if is_projective(output_from_input) else np.empty(size[::-1], bool)
        moved = cast(_blend(native, output_from_input, size, FILTERS[interpolation], border, valid), pixels.dtype)
    if interpolation in ("cubic", "lanczos"):
        without_overshoot(moved, pixels)
    # Filling afterwards, not through the filter, keeps the fill from bleeding into the image's edge.
    valid = coverage((pixels.shape[1], pixels.shape[0]), output_from_input, size) if valid is None else valid
    moved = fill_outside(moved, valid, fill, alpha=alpha)
    if alpha:
        valid &= moved[..., -1] > 0
    if moved.dtype.kind == "f":
        valid &= np.isfinite(moved).all(axis=2)
    return moved, valid


def fill_outside(moved: Pixels, inside: Mask, fill: Fill, *, alpha: bool = False) -> Pixels:
    """Set what is not `inside` to the fill, if that is a number. `moved` may be changed."""
    if isinstance(fill, str):
        return moved
    value = _pixel(fill, moved.shape[2], moved.dtype, alpha=alpha)
    # As one element a pixel, which is several times as fast as a mask broadcast over channels.
    whole = f"u{value.nbytes}" if value.nbytes in (1, 2, 4, 8) else f"V{value.nbytes}"
    moved = np.ascontiguousarray(moved)
    np.copyto(moved.view(whole)[..., 0], value.view(whole)[0], where=~inside)
    return moved


@lru_cache(16)
def _pixel(fill: float, channels: int, dtype: np.dtype[Any], *, alpha: bool) -> Pixels:
    return cast(np.array([fill] * (channels - alpha) + [0] * alpha, np.float64), dtype)


def highest_value(pixels: Pixels) -> int:
    """The highest value of the bit depth that whole numbers use, such as 4095 for 12 bits in a 16-bit type."""
    return min(2 ** max(int(pixels.max()), 255).bit_length() - 1, np.iinfo(pixels.dtype).max)


def without_overshoot(moved: Pixels, pixels: Pixels) -> None:
    """Clip a sharp filter's overshoot in place, so that 12-bit `pixels` in a 16-bit type stay 12-bit."""
    if pixels.dtype.kind in "iu" and pixels.itemsize > 1:
        np.minimum(moved, highest_value(pixels), out=moved)


def coverage(input_size: Size, output_from_input: Mapping, size: Size) -> Mask:
    """Which output pixels have their centre inside the input."""
    ones = np.ones(input_size[::-1], np.uint8)
    return interpolate(ones, output_from_input, size, cv2.INTER_NEAREST, cv2.BORDER_CONSTANT).view(np.bool_)


def needed_area(output_from_input: Mapping, size: Size) -> tuple[int, int, int, int]:
    """The left, top, right and bottom of the input's pixels that an output of `size` is resampled from."""
    x, y = output_from_input.sampling_grid(*(np.linspace(0, length - 1, _PROBES) for length in size))
    left, top, right, bottom = np.array([x.min(), y.min(), x.max(), y.max()]).clip(-1e8, 1e8).astype(int).tolist()
    return left - _REACH, top - _REACH, right + _REACH, bottom + _REACH


def resize(pixels: Pixels, size: Size) -> Pixels:
    """Stretch edge to edge, as `Transform.resizing` does, averaging when that shrinks."""
    method = cv2.INTER_AREA if size[0] <= pixels.shape[1] else cv2.INTER_LINEAR
    resized = _by_channels(np.atleast_3d(pixels), size, lambda part: cv2.resize(part, size, interpolation=method))
    return resized if pixels.ndim == 3 else resized[..., 0]


def cast(values: Pixels, dtype: np.dtype[Any]) -> Pixels:
    """Convert to `dtype`. Whole numbers are rounded and saturate; NaN becomes 0."""
    if values.dtype == dtype or dtype.kind == "f":
        return values.astype(dtype, copy=False)
    if dtype.kind == "b":
        return values >= 0.5
    limits = np.iinfo(dtype)
    top = float(limits.max) if limits.bits < 64 else math.nextafter(float(limits.max), 0)
    whole = np.asarray(np.rint(values) if values.dtype.kind == "f" else values).clip(limits.min, top)
    return np.where(np.isnan(whole), 0, whole).astype(dtype) if np.isnan(whole).any() else whole.astype(dtype)


def _channel_bytes(pixels: Pixels, size: Size) -> int:
    """The bytes in one channel of the input, or of an output of `size` if that is larger."""
    return max(pixels.shape[0] * pixels.shape[1], size[0] * size[1]) * pixels.itemsize


def _by_channels(pixels: Pixels, size: Size, operation: Callable[[Pixels], Pixels]) -> Pixels:
    """Apply an OpenCV operation with an output of `size` to as many channels at a time as OpenCV can take."""
    step = min(max(_OPENCV_BYTES // _channel_bytes(pixels, size), 1), 4)
    parts = [
        np.atleast_3d(operation(np.ascontiguousarray(pixels[..., c : c + step])))
        for c in range(0, pixels.shape[2], step)
    ]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)


def _pick(pixels: Pixels, mapping: Mapping, size: Size, border: int) -> Pixels:
    """Nearest neighbour. It moves each pixel's bytes, so that every type survives exactly."""
    raw = np.ascontiguousarray(pixels).view(np.uint8)
    moved = _by_channels(raw, size, lambda part: interpolate(part, mapping, size, cv2.INTER_NEAREST, border))
    return moved.view(pixels.dtype)


def _blend(
    pixels: Pixels, mapping: Mapping, size: Size, method: int, border: int, inside: Mask | None = None
) -> Pixels:
    sigma_x, sigma_y = _antialiasing(mapping.matrix, (pixels.shape[1], pixels.shape[0]))

    def move(part: Pixels) -> Pixels:
        if sigma_x or sigma_y:
            part = cv2.GaussianBlur(part, (int(not sigma_x), int(not sigma_y)), sigma_x, sigmaY=sigma_y)
        return interpolate(part, mapping, size, method, border, inside)

    return _by_channels(pixels, size, move)


def _blend_with_alpha(pixels: Pixels, mapping: Mapping, size: Size, method: int, border: int) -> Pixels:
    """Weigh colour by opacity, so that what lies under transparent pixels cannot leak."""
    weighted = pixels.astype(np.float32)
    weighted[..., :-1] *= weighted[..., -1:]
    moved = _blend(weighted, mapping, size, method, border)
    opacity = moved[..., -1:]
    moved[..., :-1] = np.where(opacity > 0, moved[..., :-1] / np.maximum(opacity, 1e-6), 0)
    return cast(moved, pixels.dtype)


def _antialiasing(matrix: Matrix, input_size: Size) -> tuple[float, float]:
    """The Gaussian blur along the input's x and y that the shrinking at its middle calls for."""
    across, down, depth = (matrix @ [input_size[0] / 2, input_size[1] / 2, 1]).tolist()
    (a, b), (c, d), (p, q) = matrix[:, :2].tolist()
    a, b, c, d = a * depth - across * p, b * depth - across * q, c * depth - down * p, d * depth - down * q
    scale = depth**2 / max(abs(a * d - b * c), 1e-300)  # The lengths of the rows of the Jacobian's inverse follow.
    footprint = min(scale * math.hypot(b, d), input_size[0]), min(scale * math.hypot(a, c), input_size[1])
    return blur_for(footprint[0]), blur_for(footprint[1])


def blur_for(step: float) -> float:
    """The sigma of the Gaussian that prevents aliasing when an image is read at this step."""
    return 0.5 * math.sqrt(step**2 - 1) if step > _SHRINK_TO_FILTER else 0.0
