"""One time point of a Z stack as a volume of grey values: reduced to fit in memory, or as small boxes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from congeal.geometry.arrays import Mask, Matrix, Pixels
from congeal.geometry.volume_transform import VolumeTransform, VoxelGrid, inverted, pose_matrix
from congeal.geometry.voxels import area_weights
from congeal.geometry.warp import resize
from congeal.image.description import ChannelChoice
from congeal.image.lazy import Header, Image
from congeal.image.masks import usable
from congeal.image.metadata import SAME_SPACING
from congeal.image.placement import Placement
from congeal.parallel import in_parallel

_FEWEST = 12  # Voxels to which an axis may be reduced. A thin stack keeps its planes.
_SLIGHT = 1.2  # A smaller reduction would blur more than it saves.
_SAME_STEP = 1e-6  # A smaller relative difference is one of rounding.
_FOR_THREADS = 2**17  # Pixels of a plane.


def grid_of(header: Header) -> VoxelGrid:
    (x, y, z, _), placement = header.description.calibration, header.metadata.placement
    spacing, measured = ((x, y or x, z or x), "xyz" if z else "xy") if x else (None, "")
    return VoxelGrid((*header.size, header.counts.z), spacing, placement.pose if placement else None, measured)


def scanner_pose(header: Header, unknown: float) -> Matrix:
    """The 4x4 matrix from voxels to micrometres. A step that the header lacks is `unknown` long."""
    (x, y, z, _), pose = header.description.calibration, grid_of(header).pose
    if pose is None:
        return np.diag([x or unknown, y or x or unknown, z or x or unknown, 1])
    matrix = pose_matrix(pose)
    matrix[:, 2] *= z / np.linalg.norm(matrix[:, 2]) if z else 1  # A stack that is only shifted keeps its own step.
    return matrix


def with_steps(header: Header, x: float | None, y: float | None, z: float | None) -> Header:
    """The header with another voxel size, which every writer then prefers to what the file itself stored."""
    metadata, own = header.metadata, header.description.calibration
    if all(math.isclose(new or 0, old or 0, rel_tol=_SAME_STEP) for new, old in zip((x, y, z), own, strict=False)):
        return header
    steps = ((x / own.x, 0.0), (0.0, y / (own.y or own.x))) if x and y and own.x else metadata.steps
    description = replace(header.description, calibration=own._replace(x=x, y=y, z=z))
    return replace(
        header, description=description, metadata=replace(metadata, steps=steps, resolution=None, regridded=True)
    )


def on_target(header: Header, transform: VolumeTransform, canvas: Placement | None) -> Header:
    """The header of a volume on its reference's grid. A step that the reference lacks follows from the volume's own."""
    target, own, steps = transform.target, grid_of(header), list[float | None]()
    for axis, backward in zip("xyz", inverted(transform.volume_matrix)[:3, :3].T, strict=True):
        if target.spacing is not None and axis in target.measured:
            steps.append(target.spacing[len(steps)])
        elif own.spacing is not None and axis in own.measured:
            step = float(np.linalg.norm(backward * own.spacing))
            steps.append(next((each for each in own.spacing if abs(step / each - 1) < SAME_SPACING), step))
        else:
            steps.append(None)
    had_stage = header.metadata.placement is not None and header.metadata.placement.is_on_stage
    placement = canvas if had_stage and canvas is not None and canvas.is_on_stage else None
    header = with_steps(header, *steps)
    metadata = replace(
        header.metadata, placement=placement if target.pose is None else Placement.in_scanner(target.pose)
    )
    return replace(header, counts=header.counts._replace(z=target.shape[2]), metadata=metadata)


def reduced_shape(shape: Sequence[int], spacing: Matrix, size: float) -> tuple[int, ...]:
    """The shape of a volume whose voxels have been enlarged to `size`, along each axis on which they are smaller."""
    return tuple(
        count if size < _SLIGHT * step else max(round(count * step / size), min(count, _FEWEST))
        for count, step in zip(shape, spacing.tolist(), strict=True)
    )


def around_holes(operation: Callable[[Pixels], Pixels], values: Pixels) -> Pixels:
    """Apply an averaging filter so that NaN neither spreads nor shrinks."""
    if not (holes := np.isnan(values)).any():
        return operation(values)
    weights = operation((~holes).astype(values.dtype))
    return operation(np.where(holes, 0, values)) / np.where(weights > 0.5, weights, np.nan)


@dataclass(frozen=True)
class Volume:
    """The chosen channel of an image's first time point. It is NaN where there is no data, or where it is `ignored`."""

    image: Image
    channel: ChannelChoice = None
    ignored: Mask | None = None  # In every plane.

    @property
    def grid(self) -> VoxelGrid:
        return grid_of(self.image.header)

    def reduced(self, most: int) -> Pixels:
        """(Z, H, W) of at most about `most` voxels. The finest axes are reduced first. Raises ImageError."""
        shape, spacing = self.grid.shape, np.array(self.grid.spacing or (1.0, 1.0, 1.0))
        sizes = (spacing.min() * 2 ** (step / 2) for step in range(64))
        shapes = (reduced_shape(shape, spacing, size) for size in sizes)
        width, height, depth = next(each for each in shapes if math.prod(each) <= most)

        def small(z: int) -> Pixels:
            plane = self._plane(z)
            return (
                plane if plane.shape == (height, width) else around_holes(partial(resize, size=(width, height)), plane)
            )

        planes = in_parallel(small, range(shape[2]), self._workers)
        if depth == shape[2]:
            return np.fromiter(planes, (np.float32, (height, width)), depth)
        voxels, weights = np.zeros((depth, height, width), np.float32), area_weights(shape[2], depth)
        for z, plane in enumerate(planes):
            for target in np.flatnonzero(weights[:, z] > 1e-6):
                voxels[target] += plane * weights[target, z]
        return voxels

    def boxes(self, origins: NDArray[np.intp], shape: Sequence[int]) -> Pixels:
        """Boxes (N, Z, H, W) of one `shape` (x, y, z) at full resolution, in one pass. The edge is repeated."""
        x, y, z = (
            (starts[:, None] + np.arange(length)).clip(0, count - 1)
            for starts, length, count in zip(origins.T, shape, self.grid.shape, strict=True)
        )
        boxes, needed = np.empty((len(origins), *shape[::-1]), np.float32), np.unique(z).tolist()
        for number, plane in zip(needed, in_parallel(self._plane, needed, self._workers), strict=True):
            which, layers = np.nonzero(z == number)
            boxes[which, layers] = plane[y[which, :, None], x[which, None, :]]
        return boxes

    @property
    def _workers(self) -> int | None:
        return None if math.prod(self.image.header.size) > _FOR_THREADS else 1

    def _plane(self, z: int) -> Pixels:
        picture = self.image.projection(self.channel, z=z)
        seen = usable(picture, self.ignored)
        return picture.grey() if seen is None else np.where(seen, picture.grey(), np.float32("nan"))
