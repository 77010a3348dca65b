"""Thumbnails and the limits on their poses as tensors, for the encoder, the module and matched parts."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from congeal.collection.features.limits import STRETCH_LIMIT, ZOOM_LIMIT, PoseFamily
from congeal.collection.features.thumbnails import Thumbnails, reduction
from congeal.geometry.units import Array
from congeal.nn.sampling import angle_of, invert, sample, similarity, zoom_of


@dataclass(frozen=True)
class ThumbnailTensors:
    """Planes (N, C + 1, S, S), their family of poses, and for rigid poses their zooms."""

    planes: Tensor
    family: PoseFamily = "similarity"
    zooms: Tensor | None = None
    most_angle: float = math.pi  # Between a pose and upright. Only the encoders of `rate` use it,
    in_place: float = 0.0  # and the share of the images that are expected to need no move.

    @classmethod
    def of(cls, thumbnails: Thumbnails, device: torch.device, *, colour: bool = False) -> ThumbnailTensors:
        levels = [each.level(math.inf, colour=colour) for each in thumbnails.each]
        planes = np.stack([each[[0, 0, 0, 1]] if colour and len(each) == 2 else each for each in levels])
        limits = thumbnails.limits
        zooms = None if limits.zooms is None else on(device, limits.zooms)
        return cls(on(device, planes), limits.family, zooms, math.pi if limits.angles is None else limits.angles.most)

    def __len__(self) -> int:
        return len(self.planes)

    def __getitem__(self, which: Tensor | slice) -> ThumbnailTensors:
        return replace(self, planes=self.planes[which], zooms=None if self.zooms is None else self.zooms[which])

    def in_mirror(self) -> ThumbnailTensors:
        return replace(self, planes=self.planes.flip(3))

    def upright(self) -> Tensor:
        """An identity pose for each."""
        return torch.eye(3).to(self.planes).repeat(self.planes.shape[0], 1, 1)

    def level(self, side: float) -> Tensor:
        """The planes, halved as often as possible while a view of `side` pixels stays sharp."""
        step = reduction(self.planes.shape[-1], side)
        return functional.avg_pool2d(self.planes, step) if step > 1 else self.planes

    def view(self, poses: Tensor, side: int, reach: float = 1.0) -> Tensor:
        """Warp the thumbnails by their poses to planes (N, C + 1, side, side) that show the base out to `reach`."""
        planes, through = self.level(side / reach), poses * poses.new_tensor([reach, reach, 1])
        light = sample(planes[:, :-1], through, (side, side))
        return torch.cat([light, sample(planes[:, -1:], through, (side, side), "zeros")], dim=1)

    def nearest(self, poses: Tensor) -> Tensor:
        """`PoseLimits.nearest`, in operations that differentiate, compile and export."""
        zoom = zoom_of(poses).clamp(1 / ZOOM_LIMIT, ZOOM_LIMIT) if self.zooms is None else self.zooms
        nearest = similarity(angle_of(poses), zoom, poses[:, :2, 2].clamp(-1, 1))
        if self.family != "affine":
            return nearest
        identity = torch.eye(3).to(poses)
        stretch = invert(nearest_similarity(poses)) @ poses - identity
        amount = stretch.norm(dim=(1, 2), keepdim=True) / 2**0.5
        return nearest @ (identity + stretch * (STRETCH_LIMIT / amount.clamp(min=1e-9)).clamp(max=1))


def nearest_similarity(poses: Tensor) -> Tensor:
    """Poses (N, 3, 3) without their stretch and shear."""
    return similarity(angle_of(poses), zoom_of(poses), poses[:, :2, 2])


def on(device: torch.device, array: Array) -> Tensor:
    """A copy of an array on a device, in single precision if it has double."""
    return torch.tensor(array, dtype=torch.float32 if array.dtype == np.float64 else None, device=device)


def as_arrays(tensors: dict[str, Tensor]) -> dict[str, Array]:
    return {name: tensor.numpy(force=True) for name, tensor in tensors.items()}


def as_tensors(arrays: dict[str, Array], device: torch.device) -> dict[str, Tensor]:
    return {name: on(device, array) for name, array in arrays.items()}
