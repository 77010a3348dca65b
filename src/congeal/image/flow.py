"""The Lucas-Kanade equations, which give the small shift between two planes in a window around every pixel."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import cv2

from congeal.image.filters import Plane


class LucasKanade(NamedTuple):
    """Each window's structure tensor [[xx, xy], [xy, yy]], and its right-hand side (x, y)."""

    xx: Plane
    xy: Plane
    yy: Plane
    x: Plane
    y: Plane

    @classmethod
    def of(
        cls, dx: Plane, dy: Plane, difference: Plane, window_mean: Callable[[Plane], Plane], weight: Plane | float = 1.0
    ) -> LucasKanade:
        """From one plane's gradients, and the difference between the planes."""
        products = (dx, dx), (dx, dy), (dy, dy), (dx, difference), (dy, difference)
        return cls(*(window_mean(weight * first * second) for first, second in products))

    @property
    def strength(self) -> Plane:
        """The mean squared gradient."""
        return self.xx + self.yy

    def damped(self, damping: Plane | float) -> LucasKanade:
        """With Tikhonov regularisation. Along an edge the shift is unknown, and this keeps it near 0."""
        return self._replace(xx=self.xx + (damping + 1e-12), yy=self.yy + (damping + 1e-12))

    def shifts(self) -> tuple[Plane, Plane]:
        """The solution (x, y), in pixels."""
        determinant = self.xx * self.yy - self.xy * self.xy + 1e-30
        return (self.yy * self.x - self.xy * self.y) / determinant, (self.xx * self.y - self.xy * self.x) / determinant


def gradients(plane: Plane) -> tuple[Plane, Plane]:
    """The Sobel derivatives along x and y, per pixel."""
    return cv2.Sobel(plane, -1, 1, 0, scale=1 / 8), cv2.Sobel(plane, -1, 0, 1, scale=1 / 8)
