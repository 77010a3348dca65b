"""One picture of a part, prepared for finding it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from congeal.errors import InputError
from congeal.geometry.arrays import Mask, Matrix
from congeal.geometry.units import Array, angle_of, similarity
from congeal.image.filters import Plane
from congeal.registration.find.edges import Edges
from congeal.registration.find.fitting import fitted, shares
from congeal.registration.find.scales import Scales, level_for, step_of
from congeal.registration.find.search import EdgeSearch

# A part's radius, in the pixels of the level on which it is searched for, and of that on which a copy is verified.
# A larger second value rejects other parts with a similar outline, but also copies whose fine detail differs.
_SEARCHED, _VERIFIED = 16, 28
_POINTS = {"coarse": 96, "middle": 256, "fine": 1500}
_MARGIN = 5  # Pixels of the coarsest level.
_SHORTEST = 24  # Pixels of edge. Fewer match somewhere in any scene.
_NOISE_SLOPE = 0.2  # The typical gradient of unit white noise on the finest level. It is rarely 5 times this.
_LEAST_CONTRAST = 0.3  # A coarse level must keep this share of the finest level's gradients, or it is too blurred.
_SELF_MATCH = 0.6  # A pose in which this share of a part's edges match the part itself is also tried for each copy.
_SELF_MATCH_ANGLES = 180
_CONVEX = 0.7  # The share of the hull that must run along edges.
_STRONG = 0.35  # Of the mean gradient.
_SYMMETRIC = 0.9  # The share of the edges that match at a symmetry, on the middle level and on the fine one.


@dataclass(frozen=True)
class Shape:
    """A part's edges on three levels, relative to its `centre`, and the other poses in which it looks the same."""

    centre: Matrix
    radius: float
    coarse: Edges
    middle: Edges
    fine: Edges
    search: EdgeSearch
    alternatives: Matrix  # (K, 3, 3). The first is the identity.
    round: bool  # Whether it resembles itself at every angle.
    sides: Array  # The intensities (2, N) beside the middle level's edges.
    inward: Array  # For each coarse point: 1 if the part is its bright side, -1 if its dark side, 0 if both.
    fine_inward: Array
    symmetry: float | None  # The degrees between rotations that look the same, or 0 if all do.

    @classmethod
    def of(cls, grey: Plane, wanted: Mask | None, max_angle: float) -> Shape:
        """Only edges within `wanted` count. Raises InputError if there are too few."""
        # A part is often cropped tightly. Without a margin, its outline is lost on a coarse level.
        margin, noise = _MARGIN * math.ceil(max(grey.shape) / (2 * _SEARCHED)), _noise(grey)
        scales = Scales(np.pad(grey, margin, "edge"))
        within = Scales(np.pad(np.ones(grey.shape) if wanted is None else wanted, margin).astype(np.float32))

        def edges(level: int, kind: str) -> Edges | None:
            least = 5 * _NOISE_SLOPE * noise / step_of(level) + 1e-5 * float(np.abs(grey).max())
            found = Edges.of(scales, level, within, least, _POINTS[kind])
            return found if found is not None and found.length >= _SHORTEST else None

        levels = range(0, level_for(max(grey.shape) / (2 * _SEARCHED)) + 1)
        if (finest := next(filter(None, (edges(level, "fine") for level in levels)), None)) is None:
            raise InputError("the part is blank or featureless: it has no clear edges; give a sharper, closer picture")
        fine: Edges = finest
        centre = np.array(cv2.minEnclosingCircle(_strong(fine))[0])
        radius = float(np.hypot(*(fine.points - centre).T).max())

        def coarsest(side: int, kind: str) -> Edges:
            for level in range(level_for(radius / side), fine.level - 1, -1):
                found = edges(level, kind)
                if found is not None and found.weights @ found.slopes > _LEAST_CONTRAST * (fine.weights @ fine.slopes):
                    return found
            return edges(fine.level, kind) or fine

        coarse, middle, fine = (
            replace(each, points=each.points - centre)
            for each in (coarsest(_SEARCHED, "coarse"), coarsest(_VERIFIED, "middle"), fine)
        )
        own, search = similarity(0.0, 1.0, centre), EdgeSearch.of(coarse)
        alternatives = _alternatives(search, coarse, middle, scales, own, radius)
        rotated = np.unique(np.round(np.degrees(angle_of(alternatives)) / 20) % 18)
        is_round = len(rotated) > 15
        search = search if max_angle >= math.pi else EdgeSearch.of(coarse, max_angle)
        sides, (inward, fine_inward) = (
            middle.sides(scales, own[None])[:, 0],
            (_inward(each, scales, own) for each in (coarse, fine)),
        )
        symmetry = _symmetry(middle, fine, scales, own @ alternatives, radius)
        return cls(
            centre - margin,
            radius,
            coarse,
            middle,
            fine,
            search,
            alternatives,
            is_round,
            sides,
            inward,
            fine_inward,
            symmetry,
        )

    @cached_property
    def hull(self) -> Matrix:
        """The corners (K, 2) of its convex hull, relative to its centre."""
        hull = cv2.convexHull(_strong(self.fine))
        return cv2.approxPolyDP(hull, self.radius / 100, True)[:, 0].astype(np.float64)

    @cached_property
    def is_convex(self) -> bool:
        """Whether its edges run nearly all around its hull."""
        corners = np.vstack([self.hull, self.hull[:1]])
        along = np.r_[0, np.hypot(*np.diff(corners, axis=0).T).cumsum()]
        around = np.array([np.interp(np.linspace(0, along[-1], 64), along, each) for each in corners.T]).T
        gaps = np.linalg.norm(around[:, None] - self.middle.points, axis=2).min(1)
        return bool(np.mean(gaps < 2.5 * self.middle.step) > _CONVEX)

    @property
    def outline(self) -> Matrix:
        """The hull, in the picture's pixels."""
        return self.hull + self.centre


def distinct(poses: Matrix, merits: Array, radius: float, apart: float) -> Array:
    """Non-maximum suppression: indices of the best poses that differ by at least `apart` at a point at `radius`."""
    places = np.c_[poses[:, :2, 2], radius * poses[:, :2, 0]]
    left, kept = np.argsort(-merits, stable=True), []
    while len(left):
        kept.append(left[0])
        left = left[np.square(places[left] - places[left[0]]).sum(1) >= apart**2]
    return np.array(kept, int)


def _strong(edges: Edges) -> Array:
    """The points without the faint ones, which may be the edge of a shadow."""
    return edges.points[edges.slopes >= _STRONG * (edges.weights @ edges.slopes)].astype(np.float32)


def _alternatives(
    search: EdgeSearch, coarse: Edges, middle: Edges, scales: Scales, own: Matrix, radius: float
) -> Matrix:
    """The poses in which a part matches itself. Rotations about its centre are added, since a search merges them."""
    rotations = own @ similarity(np.arange(_SELF_MATCH_ANGLES) * (2 * math.pi / _SELF_MATCH_ANGLES))
    rotations = rotations[shares(coarse, scales, rotations) >= _SELF_MATCH]
    peaks = fitted(coarse, scales, search.peaks(scales, 1.0, _SELF_MATCH).poses, "rigid", (2, 2))
    poses = fitted(middle, scales, np.concatenate([rotations, peaks]), "rigid", (2, 1))
    poses, merits = np.concatenate([own[None], poses]), np.r_[2, shares(middle, scales, poses)]
    poses, merits = poses[merits >= _SELF_MATCH], merits[merits >= _SELF_MATCH]
    return np.linalg.inv(own) @ poses[distinct(poses, merits, radius, radius * math.pi / _SELF_MATCH_ANGLES)]


def _symmetry(middle: Edges, fine: Edges, scales: Scales, poses: Matrix, radius: float) -> float | None:
    """The smallest angle, in degrees, at all of whose multiples the part's picture matches itself."""
    poses = poses[shares(middle, scales, poses) >= _SYMMETRIC]
    exact = fitted(fine, scales, poses, "rigid", (2, 1))
    rotations, tolerance = angle_of(poses[shares(fine, scales, exact) >= _SYMMETRIC]), middle.step / radius
    most = max(int(math.pi / tolerance / 2), 2)
    for order in range(most + 1, 1, -1) if len(rotations) else ():
        gaps = np.arange(order)[:, None] * (2 * math.pi / order) - rotations
        if (np.cos(gaps).max(1) > math.cos(tolerance)).all():
            return 360 / order if order <= most else 0.0
    return None


def _inward(edges: Edges, scales: Scales, own: Matrix) -> Array:
    """For each edge, 1 if the part is on its bright side and plain background on the other, -1 if reversed, else 0."""
    plane = scales.at(edges.level).plane
    border = np.concatenate([plane[0], plane[-1], plane[:, 0], plane[:, -1]])
    low, background, high = np.quantile(border, [0.25, 0.5, 0.75])
    dark, bright = edges.sides(scales, own[None])[:, 0]
    contrast = (bright - dark) / 3
    on_background = [(np.abs(side - background) < contrast) & (high - low < contrast) for side in (dark, bright)]
    return on_background[0].astype(int) - on_background[1]


def _noise(grey: Plane) -> float:
    """The noise's standard deviation, from the median of the mixed second differences (Immerkaer, 1996)."""
    second = np.array([1, -2, 1], np.float32)
    return float(np.median(np.abs(cv2.sepFilter2D(grey, -1, second, second)))) / (6 * 0.6745)
