"""Exhaustive search on a coarse level: the mean cosine between a part's normals and the scene's gradients, by FFT."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from congeal.errors import InputError
from congeal.geometry.arrays import Matrix
from congeal.geometry.units import Array, similarity
from congeal.image.filters import Plane, blur, sampled
from congeal.parallel import in_parallel
from congeal.registration.find.edges import Edges, gradients
from congeal.registration.find.scales import Scales, step_of

_ARC = 2.0  # Pixels that the furthest point moves from one angle to the next.
_TILE = 128  # Small, so that the spectra of all angles fit in the processor's cache.
_FAINT = 0.3  # Of the gradients nearby. This suppresses a weak edge beside a strong one.
_TILES_FOR_THREADS = 8
_MOST_BYTES = 2**30  # Of the spectra. They grow with the cube of the length on the coarsest level that shows the part.
_NEIGHBOURS = sorted(filter(any, product((-1, 0, 1), repeat=3)), key=np.count_nonzero)  # Nearest first: fastest.


class Peaks(NamedTuple):
    poses: Matrix
    heights: Array


@dataclass(frozen=True)
class EdgeSearch:
    """Exhaustive search for a part. It holds the FFTs (angles, 2, T, T) of the x and y components of its normals."""

    level: int
    radius: int
    angles: Array
    spectra: Array

    @classmethod
    def of(cls, edges: Edges, max_angle: float = math.pi) -> EdgeSearch:
        points, normals = edges.points @ [1, 1j] / edges.step, edges.weights * (edges.normals @ [1, 1j])
        radius = math.ceil(np.abs(points).max()) + 1
        count, side = 4 * math.ceil(math.pi * radius / _ARC / 2), cv2.getOptimalDFTSize(max(_TILE, 5 * radius))
        angles = (np.arange(count) - count // 2) * (2 * math.pi / count)
        angles = angles[np.abs(angles) <= max_angle + math.pi / count + 1e-9]
        if len(angles) * 2 * side**2 * 4 > _MOST_BYTES:
            raise InputError(
                "the part is too long for its finest detail to be searched at every angle; "
                "crop its picture to one end, or give a small --max-angle"
            )
        spectra = np.empty((len(angles), 2, side, side), np.float32)
        for rotation, both in zip(np.exp(1j * angles), spectra, strict=True):
            field = _splatted(points * rotation + complex(radius, radius), normals * rotation, side)
            both[0], both[1] = (cv2.dft(np.ascontiguousarray(each)) for each in (field.real, field.imag))
        return cls(edges.level, radius, angles, spectra)

    def peaks(self, scene: Scales, zoom: float, least: float) -> Peaks:
        """The local maxima over angle and position that reach `least`, for a part at `zoom` times its own size."""
        plane, from_full = scene.at(self.level + 2 * math.log2(zoom))
        side, margin = self.spectra.shape[-1], self.radius + 1
        stride = side - 2 * margin
        rows, columns = (range(0, length, stride) for length in plane.shape)
        fields = [
            cv2.copyMakeBorder(each, margin, side, margin, side, cv2.BORDER_CONSTANT) for each in _directions(plane)
        ]

        def in_tile(corner: tuple[int, int]) -> Matrix:
            top, left = corner
            height, width = min(stride, plane.shape[0] - top) + 2, min(stride, plane.shape[1] - left) + 2
            scores = self._correlations([each[top : top + side, left : left + side] for each in fields], height, width)
            return _local_maxima(scores, least) + np.array([0, top - 1, left - 1, 0])

        corners = list(product(rows, columns))
        found = in_parallel(in_tile, corners, None if len(corners) >= _TILES_FOR_THREADS else 1)
        angle, y, x, heights = np.concatenate(list(found)).T
        places = np.c_[x, y, np.ones(len(x))] @ np.linalg.inv(from_full)[:2].T
        return Peaks(similarity(self.angles[angle.astype(int)], zoom, places), heights)

    def _correlations(self, tiles: list[Plane], height: int, width: int) -> Array:
        """The scores (angles, height, width) in one tile's first rows and columns."""
        scores, (across, down) = np.empty((len(self.angles), height, width), np.float32), map(cv2.dft, tiles)
        for (own_across, own_down), score in zip(self.spectra, scores, strict=True):
            total = cv2.mulSpectrums(across, own_across, 0, conjB=True)
            cv2.add(total, cv2.mulSpectrums(down, own_down, 0, conjB=True), total)
            score[:] = cv2.idft(total, total, cv2.DFT_SCALE | cv2.DFT_REAL_OUTPUT, height)[:height, :width]
        return scores

    @property
    def step(self) -> float:
        return step_of(self.level)


def _splatted(points: Array, values: Array, side: int) -> Array:
    """Distribute complex values bilinearly over the four pixels around each point, given as x + iy."""
    field = np.zeros((side, side), np.complex64)
    for right, down in product((0, 1), repeat=2):
        x, y = points.real.astype(int) + right, points.imag.astype(int) + down
        np.add.at(field, (y, x), values * (1 - np.abs(points.real - x)) * (1 - np.abs(points.imag - y)))
    return field


def _directions(plane: Plane) -> tuple[Plane, Plane]:
    """Gradients normalised to about unit length. Those no stronger than the median are suppressed as noise."""
    dx, dy = gradients(plane)
    energy = dx * dx + dy * dy
    floor = float(np.median(sampled(energy))) + 1e-6 * float(energy.max()) + 1e-30
    lengths = np.sqrt(energy + _FAINT**2 * blur(energy, 2.5) + np.float32(floor))
    return dx / lengths, dy / lengths


def _local_maxima(scores: Array, least: float) -> Matrix:
    """Rows of angle, y, x and score. The border pixels belong to other tiles, and the angles wrap around."""
    flat, (_, height, width) = scores.ravel(), scores.shape
    places = np.flatnonzero(flat >= least)
    for rotation, down, right in _NEIGHBOURS:
        places = places[flat[places] >= flat.take(places + (rotation * height + down) * width + right, mode="wrap")]
    angle, y, x = np.unravel_index(places, scores.shape)
    return np.c_[angle, y, x, flat[places]][(x > 0) & (x < width - 1) & (y > 0) & (y < height - 1)]
