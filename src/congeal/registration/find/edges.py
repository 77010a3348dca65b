"""A part's edge points, and the search for matching edges in a scene.

A *pose* is a matrix from the part's pixels, with the origin at its centre, to the scene's.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from congeal.geometry.arrays import Mask, Matrix
from congeal.geometry.families import project
from congeal.geometry.units import Array, invert, zoom_of
from congeal.image.filters import Plane, blur
from congeal.registration.find.scales import Scales, step_of

_FAINT = 0.15  # Of the strong edges' gradient. Weaker edges are shading, and change with the light.
_SHADING = 4.0  # Pixels. An edge's gradient must exceed the mean over this distance, which uneven light causes.
_DIRECTION_TOLERANCE = math.tan(math.radians(27))  # The largest angle between a scene's edge and the part's.
_ASIDE = 0.75  # Pixels between an edge point and each of the two parallel lines that are sampled.
_SIDES_APART = 1.5  # Pixels from an edge at which the intensities on its two sides are sampled.
_POINTS_AT_ONCE = 12_000


class Readings(NamedTuple):
    """The nearest matching edge for each pose and point (C, N). Lengths are in pixels of the edges' level."""

    offsets: Array  # Along the normal.
    slopes: Array  # 0 where there is none.


@dataclass(frozen=True)
class Edges:
    """Edge points (N, 2) of one pyramid level, in full-size pixels. Their normals point to the bright side."""

    level: int
    points: Matrix
    normals: Matrix
    slopes: Array
    weights: Array  # They add up to 1.
    length: int  # Of all the edges, in the level's pixels. The points may be a sample of those.

    @classmethod
    def of(cls, scales: Scales, level: int, wanted: Scales, least_slope: float, most: int) -> Edges | None:
        """Detect Canny edges with subpixel precision where `wanted` is 1. Returns None if there are none."""
        plane, from_full = scales.at(level)
        dx, dy = gradients(plane)
        slope = cv2.magnitude(dx, dy)
        slope[wanted.at(level).plane < 0.3] = 0
        if slope.max() <= least_slope:
            return None
        whole_x, whole_y = ((each * (2**14 / slope.max())).clip(-(2**14), 2**14).astype(np.int16) for each in (dx, dy))
        thin = cv2.Canny(whole_x, whole_y, 1, 1, L2gradient=True)
        shading = cv2.magnitude(blur(dx, _SHADING), blur(dy, _SHADING))
        y, x = np.nonzero((thin > 0) & (slope - shading > least_slope))
        if not len(x):
            return None
        slopes = slope[y, x]
        strong = np.sqrt(np.average(slopes**2, weights=slopes**2))
        kept = np.flatnonzero(slopes > _FAINT * strong)
        weights = np.minimum(slopes[kept] / strong, 1)
        if len(kept) > most:  # Sample in proportion to weight, so that all samples count equally.
            shares = np.searchsorted(weights.cumsum(), (np.arange(most) + 0.5) * (weights.sum() / most))
            chosen, weights = np.unique(shares, return_counts=True)
        else:
            chosen = np.arange(len(kept))
        x, y = x[kept[chosen]], y[kept[chosen]]
        points, normals = project(invert(from_full), np.c_[x, y]), np.c_[dx[y, x], dy[y, x]] / slope[y, x, None]
        return cls(level, points, normals, slope[y, x], weights / weights.sum(), len(kept))._snapped(scales)

    @property
    def step(self) -> float:
        return step_of(self.level)

    def read(self, scene: Scales, poses: Matrix, reach: int) -> Readings:
        """Search `reach` pixels along each normal, for an edge that faces the same way."""
        offsets, slopes = np.zeros((2, len(poses), len(self.points)), np.float32)
        for rows, level in self._batches(poses):
            plane, from_full = scene.at(level)
            lines = self._lines(plane, from_full @ poses[rows], np.arange(-reach - 2, reach + 3), (-_ASIDE, _ASIDE))
            offsets[rows], slopes[rows] = _nearest_edges(lines, reach)
        return Readings(offsets, slopes)

    def slopes_around(self, scene: Scales, poses: Matrix) -> tuple[Array, Array]:
        """The scene's gradient (C, N) at each point, or 0 if its direction differs, and the largest within 2 pixels."""
        here, steepest = np.zeros((2, len(poses), len(self.points)), np.float32)
        for rows, level in self._batches(poses):
            plane, from_full = scene.at(level)
            lines = self._lines(plane, from_full @ poses[rows], np.arange(-3, 4), (-_ASIDE, _ASIDE))
            slopes, facing = _slopes(lines)
            here[rows], steepest[rows] = np.where(facing[2], slopes[2], 0), np.fmax.reduce(slopes, initial=0)
        return here, steepest

    def sides(self, scene: Scales, poses: Matrix) -> Array:
        """The intensities (2, C, N) on each edge's dark side and on its bright side. NaN outside the scene."""
        levels = np.zeros((2, len(poses), len(self.points)), np.float32)
        for rows, level in self._batches(poses):
            plane, from_full = scene.at(level)
            levels[:, rows] = self._lines(plane, from_full @ poses[rows], _SIDES_APART * np.array([-1, 1]), (0,))[0]
        return levels

    def _batches(self, poses: Matrix) -> list[tuple[Array, int]]:
        """Batches of poses, each with the scene's level at which the part has the same size as on this level."""
        levels, count = np.maximum(self.level + np.round(2 * np.log2(zoom_of(poses))), 0), len(self.points)
        groups = [(np.flatnonzero(levels == level), int(level)) for level in set(levels.tolist())]
        return [
            (some, level)
            for rows, level in groups
            for some in np.array_split(rows, min(len(rows), 1 + len(rows) * count // _POINTS_AT_ONCE))
        ]

    def _lines(self, plane: Plane, matrices: Matrix, along: Array, aside: tuple[float, ...]) -> Array:
        """Sample a plane along lines parallel to each point's normal. The result is (aside, along, C, N)."""
        linear = matrices[:, :2, :2].swapaxes(0, 1)
        places = (linear @ self.points.T + matrices[:, :2, 2].T[..., None]).astype(np.float32)
        normals = (linear @ (self.step * self.normals.T)).astype(np.float32)
        mixes = np.array([[1, each, side] for side in aside for each in along], np.float32)
        x, y = (
            (mixes @ np.array([places[axis], normals[axis], sign * normals[1 - axis]]).reshape(3, -1))
            for axis, sign in ((0, -1), (1, 1))
        )
        values = cv2.remap(plane, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_CONSTANT, borderValue=np.nan)
        return values.reshape(len(aside), len(along), *places.shape[1:])

    def _snapped(self, scales: Scales) -> Edges | None:
        """Move each point to where `read` finds it in the part's own picture, and drop those that it does not find."""
        edges = self
        for _ in range(2):
            offsets, slopes = (each[0] for each in edges.read(scales, np.eye(3)[None], 1))
            if not (found := slopes > 0).any():
                return None
            points, weights = edges.points + edges.step * offsets[:, None] * edges.normals, edges.weights[found]
            edges = replace(
                edges,
                points=points[found],
                normals=edges.normals[found],
                slopes=slopes[found],
                weights=weights / weights.sum(),
                length=round(edges.length * float(weights.sum())),
            )
        return edges


def gradients(plane: Plane) -> tuple[Plane, Plane]:
    dx, dy = (
        cv2.Scharr(plane, -1, *order, scale=1 / 32, borderType=cv2.BORDER_REPLICATE) for order in ((1, 0), (0, 1))
    )
    return dx, dy


def _slopes(lines: Array) -> tuple[Array, Mask]:
    """The mean gradient along two parallel lines, and a mask of where the gradient points along them."""
    profile = lines[0] + lines[1]
    slopes = (profile[2:] - profile[:-2]) / 4
    return slopes, np.abs(lines[1, 1:-1] - lines[0, 1:-1]) < (2 * _ASIDE * _DIRECTION_TOLERANCE) * slopes


def _nearest_edges(lines: Array, reach: int) -> Readings:
    slopes, facing = _slopes(lines)
    before, here, after = slopes[:-2], slopes[1:-1], slopes[2:]
    peaks = (here >= before) & (here > after) & facing[1:-1]
    nearness = 1 / (1 + np.square(np.arange(-reach, reach + 1, dtype=np.float32) / (reach + 1)))
    merits = np.where(peaks, here * nearness[:, None, None], np.float32(0))
    best = merits.max(0)
    chosen = np.zeros(best.shape, np.intp)
    for index in range(1, len(merits)):  # Several times as fast as `argmax` along the first axis.
        np.copyto(chosen, index, where=merits[index] == best)
    places = chosen * best.size + np.arange(best.size).reshape(best.shape)
    low, top, high = (each.take(places) for each in (before, here, after))
    between = np.divide(high - low, 2 * (2 * top - low - high), out=np.zeros_like(top), where=best > 0)
    return Readings(chosen - reach + between, np.where(best > 0, top, 0))
