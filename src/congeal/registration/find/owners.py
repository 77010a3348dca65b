"""Each edge in a scene belongs to one copy, so copies that cross are both kept and none is counted twice."""

import math

import numpy as np

from congeal.geometry.arrays import Matrix
from congeal.geometry.units import Array, angle_of
from congeal.registration.find.poses import LEAST_ROUGH_SHARE
from congeal.registration.find.scales import Scales, level_for
from congeal.registration.find.shape import Shape

_DIRECTIONS = 8


class EdgeOwners:
    """Records which of a scene's edges, by position and direction, already belong to a copy."""

    def __init__(self, scene: Scales, step: float) -> None:
        plane, self._from_full = scene.at(level_for(step))
        self._taken = np.zeros((plane.shape[0] + 4, plane.shape[1] + 4), np.uint8)  # A bit for each direction.

    def take(self, shape: Shape, pose: Matrix, matched: Array) -> bool:
        """Assign a pose's edges to it. Returns False if better copies already have too many of them."""
        edges, matrix = shape.middle, self._from_full @ pose
        places = np.round(edges.points @ matrix[:2, :2].T + matrix[:2, 2]).astype(int) + 2
        x, y = places.clip(1, np.array(self._taken.shape[::-1]) - 2).T
        directions = (np.arctan2(*edges.normals.T[::-1]) + angle_of(pose)) * (_DIRECTIONS / (2 * math.pi))
        below, nearest = (1 << (each.astype(int) % _DIRECTIONS) for each in (np.floor(directions), directions.round()))
        if (matched * (self._taken[y, x] & nearest == 0)) @ edges.weights < LEAST_ROUGH_SHARE:
            return False
        own, bits = matched > 0, ((below | below << 1 | below >> _DIRECTIONS - 1) & 255).astype(np.uint8)
        down, right = np.indices((3, 3)).reshape(2, -1, 1) - 1
        np.bitwise_or.at(self._taken, (y[own] + down, x[own] + right), bits[own])
        return True
