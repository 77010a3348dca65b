"""A map between the pixel coordinates of two images."""

from __future__ import annotations

import math
from typing import Any, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from congeal.errors import InputError
from congeal.geometry.arrays import Matrix, Size, unwrap
from congeal.geometry.mapping import Grid, Mapping
from congeal.geometry.resampling import resample
from congeal.geometry.warp import Fill, Interpolation

ImageT = TypeVar("ImageT")


class Transform:
    """An immutable, invertible 3x3 matrix that acts on points (x, y, 1).

    x runs right and y down, and (0, 0) is the centre of the top-left pixel. `a @ b` applies `b` first.

    Args:
        matrix: A 3x3 matrix, or a 2x3 affine one. It is copied.

    Raises:
        InputError: The matrix has another shape, is not finite, or has no inverse.

    Examples:
        >>> double = congeal.Transform([[2, 0, 0], [0, 2, 0]])
        >>> (double @ congeal.Transform.translation(1, 0)).apply([0, 0])
        array([2., 0.])
    """

    __slots__ = ("_matrix",)

    def __init__(self, matrix: ArrayLike) -> None:
        values = np.array(matrix, dtype=np.float64)
        if values.shape == (2, 3):
            values = np.array([*values.tolist(), [0, 0, 1]])
        if values.shape != (3, 3):
            raise InputError(f"a transform needs a 3x3 or 2x3 matrix, not one of shape {values.shape}")
        # In plain Python, which at this size is several times as fast. A run makes a dozen for each image.
        (a, b, x), (c, d, y), (p, q, w) = values.tolist()
        determinant = a * (d * w - y * q) - b * (c * w - y * p) + x * (c * q - d * p)
        if not math.isfinite(determinant) or determinant == 0:
            raise InputError("a transform needs a finite, invertible matrix")
        if w not in (0, 1):
            values /= w
        values.flags.writeable = False
        self._matrix = values

    @classmethod
    def identity(cls) -> Transform:
        """Leave every point where it is.

        Returns:
            The identity.

        Examples:
            >>> congeal.Transform.identity().apply([3, 4])
            array([3., 4.])
        """
        return cls(np.eye(3))

    @classmethod
    def translation(cls, x: float, y: float) -> Transform:
        """Shift every point by the same amount.

        Args:
            x: Pixels to the right.
            y: Pixels down.

        Returns:
            The shift.

        Examples:
            >>> congeal.Transform.translation(5, -2).shift
            (5.0, -2.0)
        """
        return cls([[1, 0, x], [0, 1, y]])

    @classmethod
    def similarity(
        cls, angle: float = 0, zoom: float = 1, shift: ArrayLike = (0, 0), center: ArrayLike = (0, 0)
    ) -> Transform:
        """Rotate and zoom about a point, then shift.

        Args:
            angle: Degrees, clockwise on screen.
            zoom: The change of length. Over 1 enlarges.
            shift: Pixels (right, down).
            center: The point (x, y) about which to rotate and zoom.

        Returns:
            The similarity.

        Raises:
            InputError: The zoom is 0, or a value is not finite.

        Examples:
            >>> congeal.Transform.similarity(90, center=(10, 10)).apply([20, 10]).round()
            array([10., 20.])
        """
        cos, sin = zoom * math.cos(math.radians(angle)), zoom * math.sin(math.radians(angle))
        x, y, right, down = map(float, np.append(center, shift))
        return cls([[cos, -sin, x + right - (cos * x - sin * y)], [sin, cos, y + down - (sin * x + cos * y)]])

    @classmethod
    def resizing(cls, source: Size, target: Size) -> Transform:
        """Stretch an image to another size, edge to edge.

        Args:
            source: The (width, height) before.
            target: The (width, height) after.

        Returns:
            The map from pixels before to pixels after.

        Examples:
            >>> congeal.Transform.resizing((100, 100), (200, 200)).apply([0, 0])
            array([0.5, 0.5])
        """
        return stretching(*np.divide(target, source))

    @property
    def matrix(self) -> NDArray[np.float64]:
        """The read-only 3x3 matrix."""
        return self._matrix

    @property
    def angle(self) -> float:
        """Degrees clockwise on screen, from -180 to 180, of the rotation nearest to the map at (0, 0).

        A map that mirrors is taken to do that first, left to right, and then to rotate.
        """
        (a, b), (c, d) = self._linear()
        if a * d < b * c:
            a, c = -a, -c
        return math.degrees(math.atan2(c - b, a + d))

    @property
    def zoom(self) -> float:
        """The square root of the change of area at (0, 0). Over 1 enlarges."""
        (a, b), (c, d) = self._linear()
        return round(math.sqrt(abs(a * d - b * c)), 12)  # So that a rigid transform's is exactly 1.

    @property
    def shift(self) -> tuple[float, float]:
        """Where (0, 0) lands, in pixels."""
        return float(self._matrix[0, 2]), float(self._matrix[1, 2])

    def inverse(self) -> Transform:
        """Invert the transform.

        Returns:
            The transform that undoes this one.

        Examples:
            >>> congeal.Transform.translation(5, 2).inverse().shift
            (-5.0, -2.0)
        """
        inverse = np.linalg.inv(self._matrix)
        if not (self._matrix[2, 0] or self._matrix[2, 1]):
            inverse[2] = 0, 0, 1  # Rounding must not make an affine transform projective.
        return Transform(inverse)

    def apply(self, points: ArrayLike) -> NDArray[np.float64]:
        """Map points from the input to the output.

        Args:
            points: Points (x, y), of shape (..., 2).

        Returns:
            The mapped points, of the same shape.

        Raises:
            InputError: The last axis is not of length 2.

        Examples:
            >>> congeal.Transform.translation(5, 2).apply([[0, 0], [1, 1]]).tolist()
            [[5.0, 2.0], [6.0, 3.0]]
        """
        values = np.asarray(points, dtype=np.float64)
        if values.shape[-1:] != (2,):
            raise InputError(f"points need the shape (..., 2), not {values.shape}")
        moved = values @ self._matrix[:, :2].T + self._matrix[:, 2]
        return moved[..., :2] / moved[..., 2:]

    def sampling_grid(self, columns: ArrayLike, rows: ArrayLike) -> Grid:
        """Find where in the input the output's pixels come from, as `cv2.remap` takes it.

        Args:
            columns: The x coordinates of output pixels; (W,).
            rows: Their y coordinates; (H,).

        Returns:
            The input's x and y coordinates, as float32 arrays (H, W).

        Examples:
            >>> x, y = congeal.Transform.translation(5, 2).sampling_grid(range(3), range(1))
            >>> x.tolist()
            [[-5.0, -4.0, -3.0]]
        """
        across, down = np.asarray(columns, np.float64), np.asarray(rows, np.float64)[:, None]

        def along(a: float, b: float, c: float) -> NDArray[np.float32]:
            return (a * across + c).astype(np.float32) + (b * down).astype(np.float32)

        first, second, last = np.linalg.inv(self._matrix).tolist()
        x, y = along(*first), along(*second)
        if self._matrix[2].tolist() != [0, 0, 1]:
            depth = along(*last)
            depth[depth == 0] = 1e-9  # The horizon lands far away.
            x /= depth
            y /= depth
        return x, y

    def warp(self, image: ImageT, size: Size, *, interpolation: Interpolation = "cubic", fill: Fill = "auto") -> ImageT:
        """Move an image onto a new canvas. Shrinking is antialiased.

        Args:
            image: A NumPy array, PIL image or tensor.
            size: The canvas's (width, height).
            interpolation: "linear", "cubic", "lanczos", or "nearest" for label masks.
            fill: What lies outside the input: a pixel value, "edge" or "mirror". "auto" is 0, or the lowest value of an
                image that has negative values.

        Returns:
            An image of the same kind and data type.

        Raises:
            InputError: The image is not one of those kinds, or an argument is wrong.

        Examples:
            >>> congeal.Transform.translation(1, 0).warp(np.array([[1, 2, 3]], np.uint8), (4, 1))
            array([[0, 1, 2, 3]], dtype=uint8)
        """
        held = unwrap(image)
        moved, _ = resample(held.pixels, self, size, interpolation, fill, alpha=held.alpha)
        return held.rewrap(moved)

    def _linear(self) -> tuple[tuple[float, float], tuple[float, float]]:
        (a, b, x), (c, d, y), (p, q, _) = self._matrix.tolist()
        return (a - x * p, b - x * q), (c - y * p, d - y * q)

    @overload
    def __matmul__(self, other: Transform) -> Transform: ...

    @overload
    def __matmul__(self, other: Mapping) -> Mapping: ...

    def __matmul__(self, other: Mapping) -> Mapping:
        if not isinstance(other, Transform):
            return NotImplemented  # Any other kind of mapping composes through its `__rmatmul__`.
        return Transform(self._matrix @ other._matrix)

    def __reduce__(self) -> tuple[Any, ...]:
        return Transform, (self._matrix,)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._matrix, dtype=dtype, copy=copy)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Transform) and np.array_equal(self._matrix, other._matrix)

    def __hash__(self) -> int:
        return hash(tuple(self._matrix.flat))

    def __repr__(self) -> str:
        return f"Transform({self._matrix.tolist()})"


def global_part(mapping: Mapping) -> Transform:
    """A mapping's matrix, without whatever else it does."""
    return mapping if isinstance(mapping, Transform) else Transform(mapping.matrix)


def stretching(x: float, y: float) -> Transform:
    """A stretch by those factors, which leaves the top and left edges of an image in place."""
    return Transform([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2]])


def centre(size: Size) -> NDArray[np.float64]:
    """The middle of an image, (x, y)."""
    return (np.asarray(size, dtype=np.float64) - 1) / 2


def mirror(size: Size) -> Transform:
    """Swap an image's left and right."""
    return Transform([[-1, 0, size[0] - 1], [0, 1, 0]])


def mirrors(transform: Transform) -> bool:
    """Whether an affine transform swaps left and right."""
    (a, b), (c, d) = transform.matrix[:2, :2].tolist()
    return a * d < b * c


def corners(size: Size) -> NDArray[np.float64]:
    """The centres of an image's corner pixels, clockwise from the top left; (4, 2)."""
    return np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * (np.asarray(size, dtype=np.float64) - 1)


def largest_move(mapping: Mapping, size: Size) -> float:
    """How far a mapping moves the corner of an image that moves most."""
    return float(np.linalg.norm(mapping.apply(corners(size)) - corners(size), axis=1).max())


def fitted_within(size: Size, side: int) -> Size:
    """`size` scaled so that its longer side is `side`."""
    scale = side / max(size)
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def edges(size: Size) -> Matrix:
    """An image's four edges as lines (4, 3). A point is inside where line . (x, y, 1) >= 0 for all of them."""
    return np.array([[1.0, 0, 0], [0, 1, 0], [-1, 0, size[0] - 1], [0, -1, size[1] - 1]])
