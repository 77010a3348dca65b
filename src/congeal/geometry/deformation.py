"""A map between two images that consists of a matrix and a B-spline deformation."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from congeal.blas import one_blas_thread
from congeal.geometry.arrays import Matrix, Pixels, Size, unwrap
from congeal.geometry.mapping import Grid, Mapping
from congeal.geometry.resampling import resample
from congeal.geometry.spline_map import SplineMap
from congeal.geometry.transform import ImageT, Transform
from congeal.geometry.warp import Fill, Interpolation

_SAMPLES_A_SPAN = 8  # Between these, a cubic follows any spline to a small fraction of a pixel.


class Deformation:
    """An immutable, smooth and invertible map: a matrix, and then a spline that never folds.

    It is the `transform` of a result of `transform="nonrigid"`, and is not made by hand. It composes with a `Transform`
    or another `Deformation`: `a @ b` applies `b` first.

    Examples:
        >>> photo = data.camera()[100:300, 100:300]
        >>> wavy = np.array([np.roll(row, round(3 * np.sin(y / 30))) for y, row in enumerate(photo)])
        >>> deformation = congeal.register(photo, wavy, transform="nonrigid").transform
        >>> (deformation.inverse() @ deformation).apply([50, 70]).round(3)
        array([50., 70.])
    """

    def __init__(self, motion: Transform, splines: Sequence[SplineMap]) -> None:
        self._motion, self._own_splines = motion, tuple(splines)

    @property
    def matrix(self) -> NDArray[np.float64]:
        """The read-only 3x3 matrix of the global part, which is applied before the spline."""
        return self._motion.matrix

    @property
    def angle(self) -> float:
        """The global part's `Transform.angle`."""
        return self._motion.angle

    @property
    def zoom(self) -> float:
        """The global part's `Transform.zoom`."""
        return self._motion.zoom

    @property
    def shift(self) -> tuple[float, float]:
        """The global part's `Transform.shift`."""
        return self._motion.shift

    def apply(self, points: ArrayLike) -> NDArray[np.float64]:
        """Map points from the input to the output.

        Args:
            points: Points (x, y), of shape (..., 2).

        Returns:
            The mapped points, of the same shape.

        Raises:
            InputError: The last axis is not of length 2.

        Examples:
            >>> photo = data.camera()
            >>> congeal.register(photo, photo[30:, 50:], transform="nonrigid").transform.apply([100, 100]).round(1)
            array([150., 130.])
        """
        moved = self._motion.apply(points)
        flat = moved.reshape(-1, 2)
        for spline in self._splines:
            flat = spline.apply(flat)
        return flat.reshape(moved.shape)

    def inverse(self) -> Deformation:
        """Invert the map.

        Returns:
            The deformation that undoes this one.

        Examples:
            >>> photo = data.camera()
            >>> back = congeal.register(photo, photo[30:, 50:], transform="nonrigid").transform.inverse()
            >>> back.apply([150, 130]).round(1)
            array([100., 100.])
        """
        back = self._motion.inverse()
        return Deformation(back, [spline.inverse().carried(back) for spline in reversed(self._splines)])

    def sampling_grid(self, columns: ArrayLike, rows: ArrayLike) -> Grid:
        """Find where in the input the output's pixels come from, as `cv2.remap` takes it.

        Args:
            columns: The x coordinates of output pixels; (W,).
            rows: Their y coordinates; (H,).

        Returns:
            The input's x and y coordinates, as float32 arrays (H, W).

        Examples:
            >>> photo = data.camera()
            >>> deformation = congeal.register(photo, photo[30:, 50:], transform="nonrigid").transform
            >>> [round(float(each[0, 0])) for each in deformation.sampling_grid([150], [130])]
            [100, 100]
        """
        across, down = np.asarray(columns, np.float64), np.asarray(rows, np.float64)
        with one_blas_thread():
            if len(self._splines) == 1 and (back := self._splines[0].inverse()).is_separable:
                moves = back.on_lattice(across, down)
            else:
                moves = self._interpolated(across, down)
        return displaced_grid(self._motion.inverse().matrix, across, down, moves)

    def warp(self, image: ImageT, size: Size, *, interpolation: Interpolation = "cubic", fill: Fill = "auto") -> ImageT:
        """Move an image onto a new canvas. It is resampled once, in strips.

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
            >>> photo = data.camera()
            >>> deformation = congeal.register(photo, photo[30:, 50:], transform="nonrigid").transform
            >>> deformation.warp(photo[30:, 50:] > 100, (512, 512), interpolation="nearest").shape
            (512, 512)
        """
        held = unwrap(image)
        moved, _ = resample(held.pixels, self, size, interpolation, fill, alpha=held.alpha)
        return held.rewrap(moved)

    @property
    def _splines(self) -> tuple[SplineMap, ...]:
        """The splines, in the output's coordinates and in the order in which they are applied."""
        return self._own_splines

    @cached_property
    def _sample_step(self) -> float:
        """The sampling step in output pixels. It is measured at each grid's middle, since perspective varies it."""
        middles = ((spline, np.array(spline.controls.shape[1::-1]) / 2) for spline in self._splines)
        spans = (np.diff(spline.to_grid.inverse().apply(at + np.tri(3, 2, -1)), axis=0) for spline, at in middles)
        return max(min(float(np.hypot(*each.T).min()) for each in spans) / _SAMPLES_A_SPAN, 1)

    def _interpolated(self, columns: Matrix, rows: Matrix) -> Matrix:
        """How the inverse splines move each pixel (2, H, W), from exact samples on a coarser lattice."""
        (x, across), (y, down) = (_cubic_weights(each, self._sample_step) for each in (columns, rows))
        moved = points = np.stack(np.meshgrid(x, y), axis=2).reshape(-1, 2)
        for spline in reversed(self._splines):
            moved = spline.inverse().apply(moved)
        return down @ (moved - points).T.reshape(2, len(y), len(x)).astype(np.float32) @ across.T

    def __matmul__(self, other: Mapping) -> Deformation:
        earlier = [spline.carried(self._motion) for spline in splines_of(other)]
        return Deformation(self._motion @ Transform(other.matrix), [*earlier, *self._splines])

    def __rmatmul__(self, other: Transform) -> Deformation:  # type: ignore[misc]
        return Deformation(other, []) @ self

    def __repr__(self) -> str:
        return f"<Deformation with the matrix {self.matrix.tolist()}>"


def splines_of(mapping: Mapping) -> tuple[SplineMap, ...]:
    """What a mapping does after its matrix."""
    return mapping._splines if isinstance(mapping, Deformation) else ()


def displaced_grid(backward: Matrix, columns: Matrix, rows: Matrix, moves: Matrix) -> Grid:
    """Where a matrix takes the pixels of some columns and rows, once they are moved by `moves` (2, H, W)."""
    x, y = moves[0] + columns.astype(np.float32), moves[1] + rows.astype(np.float32)[:, None]

    def along(a: float, b: float, c: float) -> Pixels:
        total = a * x if b == 0 else b * y if a == 0 else a * x + b * y
        total += c
        return total

    first, second, last = backward.tolist()
    if last == [0, 0, 1]:
        return along(*first), along(*second)
    depth = along(*last)
    depth[depth == 0] = 1e-9  # The horizon lands far away.
    return np.asarray(along(*first) / depth), np.asarray(along(*second) / depth)


def _cubic_weights(positions: Matrix, step: float) -> tuple[Pixels, Pixels]:
    """The multiples of `step` around some positions, and the Lagrange weights that interpolate from those to these."""
    cells, t = np.divmod(positions / step, 1)
    nodes, which = np.unique(cells[:, None] + np.arange(-1, 3), return_inverse=True)
    cubics = np.c_[t * (t - 1) * (2 - t), 3 * (t * t - 1) * (t - 2), 3 * t * (t + 1) * (2 - t), t * (t * t - 1)] / 6
    weights = np.zeros((len(positions), len(nodes)), np.float32)
    np.put_along_axis(weights, which.reshape(-1, 4), cubics, axis=1)
    return nodes * step, weights
