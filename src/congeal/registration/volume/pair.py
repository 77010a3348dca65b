"""Registering two Z stacks. Projections give the motion within the planes, and the planes the shift along Z."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from congeal.blas import one_blas_thread
from congeal.errors import ImageError
from congeal.geometry.arrays import Matrix, Pixels, Size
from congeal.geometry.error_map import ErrorMap
from congeal.geometry.families import Family
from congeal.geometry.mapping import Mapping, is_projective
from congeal.geometry.transform import Transform
from congeal.geometry.volume import VolumeMap
from congeal.geometry.warp import resize, warp
from congeal.image.description import ChannelChoice
from congeal.image.filters import Plane, blur
from congeal.image.lazy import Header, Image, reduced_size, step_for
from congeal.image.picture import Picture
from congeal.image.pyramid import Pyramid
from congeal.registration.error.estimate import with_error
from congeal.registration.pair.search import PairSearch
from congeal.registration.problem import Pair
from congeal.registration.propose.sources import Proposal
from congeal.registration.verify.reasons import rejection
from congeal.registration.volume.depth import DepthShift, depth_shift
from congeal.registration.volume.misfit import depth_misfit
from congeal.verdict import Verdict

LEAST_DEPTH = 3
_MOST_PIXELS, _MOST_SIDE = 300**2, 2048  # Of a plane, when the shift along Z is measured.
_FINE, _BROAD = 0.8, 4  # Pixels: the Gaussian against noise, and the side of the blocks whose shading is taken out.
_BOUND = 2.4  # Standard errors: Student's t for 95%, with the eight groups that give the error.
_FLOOR = 0.005  # Planes: the bias of interpolation along Z.
_PEAKS = 1.5  # A block's mean hides the peaks within it.
_AGREES, _IN_DEPTH = 0.7, 0.1  # A correlation of planes; and the share of the detail that changes smoothly with depth.

Prepare = Callable[[Picture], Pyramid]
"""Makes a picture ready for registration, without what is masked."""


@dataclass(frozen=True)
class Planes:
    """The Z planes of an image's chosen channel, reduced by `step`, and ready to be matched."""

    image: Image
    channel: ChannelChoice
    prepare: Prepare
    step: int = 1

    @property
    def depth(self) -> int:
        return self.image.header.counts.z

    @property
    def size(self) -> Size:
        return reduced_size(self.image.header.size, self.step)

    def plane(self, z: int) -> Picture:
        return self.image.projection(self.channel, self.step, z=z)

    @cached_property
    def reduced(self) -> Pixels:
        """(Z, H, W), and NaN where there is no data."""
        size = reduced_size(self.size, step_for(self.size, _MOST_PIXELS, _MOST_SIDE))
        greys = (self.plane(z).masked_grey() for z in range(self.depth))
        return np.array([grey if size == self.size else resize(grey, size) for grey in greys])

    @cached_property
    def usable(self) -> Plane:
        """1 where the reduced planes have data and are not masked."""
        valid = self.prepare(self.plane(0)).levels[0].valid
        known = np.isfinite(self.reduced).all(0)
        return np.asarray(known if valid is None else known & (resize(valid, self._reduced_size) > 0.99), np.float32)

    @cached_property
    def detail(self) -> Pixels:
        return np.array([_band_passed(plane, self.usable) for plane in self.reduced])

    @property
    def to_reduced(self) -> Transform:
        return Transform.resizing(self.size, self._reduced_size)

    @property
    def _reduced_size(self) -> Size:
        return self.reduced.shape[2], self.reduced.shape[1]

    def slab(self, weights: Matrix) -> Pyramid:
        """The weighted mean of the planes."""
        whole = self._reduced_size == self.size
        planes = (
            (self.reduced[z] if whole else self.plane(z).masked_grey(), weight)
            for z, weight in enumerate(weights.tolist())
            if weight > 1e-6
        )
        return self.prepare(Picture(np.atleast_3d(sum(plane * weight for plane, weight in planes))))


def shift_between(reference: Planes, moving: Planes, mapping: Mapping) -> DepthShift | None:
    """The shift along Z, given the `mapping` that aligns the moving planes with the reference's."""
    if min(reference.depth, moving.depth) < LEAST_DEPTH:
        return None
    if (stacks := _aligned(reference, moving, mapping)) is None:
        return None
    spacing = spacing_ratio(reference.image.header, moving.image.header)
    with one_blas_thread():
        if (shift := depth_shift(*stacks, spacing)) is None:
            return None
        return shift._replace(misfit=depth_misfit(*stacks, shift.planes, spacing, 1 / reference.to_reduced.zoom))


def depth_errors(shift: DepthShift) -> ErrorMap:
    """What the motion along Z adds to the error within the planes."""
    return ErrorMap.uniform(math.hypot(_BOUND * math.hypot(shift.error, _FLOOR), _PEAKS * shift.misfit))


def must_follow_z(verdict: Verdict, reference: Planes, moving: Planes) -> bool:
    """Whether leaving the planes in place would be wrong: they show structure in depth, and it does not agree."""
    if verdict.transform is None or (stacks := _aligned(reference, moving, verdict.transform)) is None:
        return False
    ours, theirs = (each - each.mean(0) for each in stacks)
    if len(ours) == len(theirs) and np.vdot(ours, theirs) > _AGREES * np.linalg.norm(ours) * np.linalg.norm(theirs):
        return False
    # Noise is not shared by neighbouring planes, so their covariance measures the structure.
    return bool(np.vdot(ours[1:], ours[:-1]) > _IN_DEPTH * np.vdot(stacks[0], stacks[0]))


def _aligned(reference: Planes, moving: Planes, mapping: Mapping) -> tuple[Pixels, Pixels] | None:
    """The detail of both stacks on the reference's reduced planes, and 0 where either has no data."""
    between, (_, height, width) = reference.to_reduced @ mapping @ moving.to_reduced.inverse(), reference.detail.shape
    if min(width, height) < 8:
        return None
    shown = warp(moving.usable[..., None], between, (width, height), "linear")[0][..., 0] * reference.usable > 0.99
    x, y = between.sampling_grid(np.arange(width), np.arange(height))
    aligned = np.array([cv2.remap(plane, x, y, cv2.INTER_LINEAR) for plane in moving.detail])
    return reference.detail * shown, aligned * shown


def spacing_ratio(reference: Header, moving: Header) -> float:
    """The reference's step between planes, in the moving volume's. An unknown spacing is taken to be the other's."""
    ours, theirs = reference.description.calibration.z, moving.description.calibration.z
    ratio = ours / theirs if ours and theirs else 1.0
    return 1.0 if abs(ratio - 1) * reference.counts.z < 0.05 else ratio


def output_depth(reference: Header, moving: Header) -> int:
    """How many of the moving stack's planes span the reference's."""
    return math.floor((reference.counts.z - 1) * spacing_ratio(reference, moving) + 0.5) + 1


def require_depth(header: Header, name: str) -> None:
    if header.counts.z < LEAST_DEPTH:
        raise ImageError(
            f"following Z needs stacks of at least {LEAST_DEPTH} planes, and {name} has {header.counts.z}; "
            "if its axes are named wrongly, give them with --axes",
            "no_planes",
        )


def with_depth(verdict: Verdict, reference: Planes, moving: Planes, family: Family | None) -> Verdict:
    """An ok verdict with its shift along Z, or else rejected.

    Structure that moved out of the stack is in only one projection, which biases the matrix. Unless `family` is None,
    the matrix is refined on the slab that both stacks show.
    """
    if (mapping := verdict.transform) is None:
        return verdict
    if (shift := shift_between(reference, moving, mapping)) is None:
        return rejection("no_depth", verdict.score, mapping)
    if family is not None and is_projective(mapping):
        pair = Pair(reference.slab(shift.reference_slab), moving.slab(shift.moving_slab), family)
        if not (pair.reference.uniform or pair.moving.uniform):
            found = PairSearch(pair).run((), [Proposal(mapping.inverse().matrix, 1, unique=True)])
            if found.transform is not None:
                mapping, verdict = (
                    found.transform,
                    replace(verdict, errors=with_error(found, pair.reference, pair.moving, family).errors),
                )
    errors = verdict.errors and verdict.errors.plus(depth_errors(shift))
    return replace(verdict, transform=VolumeMap(mapping, round(shift.planes, 4) + 0.0), errors=errors)


def _band_passed(plane: Plane, usable: Plane) -> Plane:
    """Without the finest noise, and without the shading and the haze that change slowly with depth."""
    size, plane = (plane.shape[1], plane.shape[0]), np.nan_to_num(plane) * usable
    total, weight = (blur(resize(each, reduced_size(size, _BROAD)), 2.0) for each in (plane, usable))
    return blur((plane - resize(total / (weight + 1e-6), size)) * usable, _FINE)
