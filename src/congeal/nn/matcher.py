"""A recurrent, convolutional contrast association network that finds the transform between two images.

It joins the two papers: contrast association units compare learned features at every shift, and RATE's
recurrence re-warps the original by the composed steps and repeats.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from congeal.nn.nonnegative import reparametrize_nonnegative
from congeal.nn.relations import ShiftContrastUnits, Softmin
from congeal.nn.sampling import project, unit_grid

_SHARPNESS = 2.5  # The features' length, which is the softmin's initial inverse temperature.


class Field(NamedTuple):
    """One level's estimate of where each cell of the reference lies in the moving image."""

    chances: Tensor  # (N, shifts, h, w), after the softmin.
    shifts: Tensor  # (N, 2, h, w), in cells.
    trust: Tensor  # (N, h, w), a logit.


def _block(inputs: int, outputs: int, size: int = 3, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    padding = dilation * ((size - 1) // 2)
    convolution = nn.Conv2d(inputs, outputs, size, stride, padding, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class _Level(nn.Module):
    """A cost volume, a softmin, and a head that predicts a shift and a weight from them."""

    def __init__(self, channels: int, radius: int, width: int, dilations: tuple[int, ...]) -> None:
        super().__init__()
        self.units = ShiftContrastUnits(channels, radius)
        reparametrize_nonnegative(self.units)
        self.competition = Softmin(dim=1)
        self.head = nn.Sequential(
            _block((2 * radius + 1) ** 2 + 3, width, 1),
            *(_block(width, width, dilation=dilation) for dilation in dilations),
            nn.Conv2d(width, 3, 1),
        )

    def forward(self, reference: Tensor, moving: Tensor) -> Field:
        costs = self.units(reference, moving)
        chances = self.competition(costs)
        steps = torch.arange(-self.units.radius, self.units.radius + 1, dtype=costs.dtype, device=costs.device)
        expected = torch.einsum("nkhw,kd->ndhw", chances, torch.cartesian_prod(steps, steps).flip(1))
        evidence = torch.cat([(chances + 1e-6).sqrt(), expected / 4, costs.amin(1, keepdim=True) / 8], dim=1)
        read = self.head(evidence.contiguous(memory_format=torch.channels_last))
        return Field(chances, expected + read[:, :2], read[:, 2])


class ContrastMatcher(nn.Module):
    """Finds backward homographies (N, 3, 3), from reference to moving image, in network coordinates.

    Images are (N, 1, H, W) with locally normalised contrast and zero where unknown. The reference's sides
    are multiples of 8. From one start, it recovers about 32 pixels of the reference, 25 degrees and a third in zoom.
    """

    def __init__(self) -> None:
        super().__init__()
        # Even kernels keep each cell centred on the pixels that it covers.
        self.shallow = nn.Sequential(_block(1, 16, 6, 2), _block(16, 32, 4, 2), _block(32, 32))
        self.deep = nn.Sequential(_block(32, 64, 4, 2), _block(64, 64))
        self.to_coarse = nn.Conv2d(64, 48, 1)
        self.to_fine, self.deep_to_fine = nn.Conv2d(32, 24, 1), nn.Conv2d(64, 24, 1)
        self.coarse = _Level(48, radius=4, width=48, dilations=(1, 2, 4))
        self.fine = _Level(24, radius=2, width=24, dilations=(1, 2))

    def forward(
        self,
        reference: Tensor,
        moving: Tensor,
        start: Tensor | None = None,
        *,
        coarse_rounds: int = 3,
        fine_rounds: int = 2,
        projective: bool = True,
    ) -> tuple[Tensor, Tensor]:
        """The transforms, and the mean confidence (N,) of the last round's shifts, from 0 to 1.

        One reference and one moving image may be shared by a whole batch of starts.
        """
        matrices = torch.eye(3, device=moving.device).repeat(len(moving), 1, 1) if start is None else start
        targets = [maps.expand(len(matrices), -1, -1, -1) for maps in self.describe(reference)]
        moving, trust = moving.expand(len(matrices), -1, -1, -1), matrices.new_zeros(len(matrices))
        for level in [0] * coarse_rounds + [1] * fine_rounds:
            maps = self.describe(view(moving, matrices, reference.shape[-2:]))
            field = (self.coarse, self.fine)[level](targets[level], maps[level])
            matrices = matrices @ fit_homography(field, projective=projective)
            trust = field.trust.sigmoid().mean((1, 2))
        return matrices / matrices[:, 2:, 2:], trust

    def describe(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Feature maps at strides 8 and 4, whose vectors all have the same length."""
        shallow = self.shallow(images.contiguous(memory_format=torch.channels_last))
        deep = self.deep(shallow)
        fine = self.to_fine(shallow) + functional.interpolate(self.deep_to_fine(deep), scale_factor=2, mode="bilinear")
        coarse, fine = (_SHARPNESS * functional.normalize(maps.float(), dim=1) for maps in (self.to_coarse(deep), fine))
        return coarse, fine


def view(images: Tensor, image_from_view: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Sample images through backward homographies, with zeros outside."""
    height, width = images.shape[-2:]
    points = project(image_from_view, unit_grid(shape[0], shape[1], images)[..., :2].flatten(0, 1))
    grid = points * images.new_tensor([max(height, width) / width, max(height, width) / height])
    return functional.grid_sample(images, grid.unflatten(1, shape), align_corners=False)


def fit_homography(field: Field, *, projective: bool) -> Tensor:
    """The weighted least-squares homography, or affine map, that a field of shifts describes."""
    rows, columns = field.trust.shape[1:]
    cells = unit_grid(rows, columns, field.trust).flatten(0, 1).expand(len(field.trust), -1, -1)
    shifts = field.shifts.flatten(2).mT * (2 / max(rows, columns))
    x, y = (cells[..., :2] + shifts).split(1, dim=-1)
    zeros = torch.zeros_like(cells)
    along_x = torch.cat([cells, zeros, -x * cells[..., :2] * projective], dim=-1)
    along_y = torch.cat([zeros, cells, -y * cells[..., :2] * projective], dim=-1)
    design, wanted = torch.cat([along_x, along_y], dim=1), shifts.mT.flatten(1)[..., None]
    weights = functional.normalize(field.trust.sigmoid().flatten(1).square(), p=1).repeat(1, 2)[..., None]
    # The unknowns are differences from identity, so the damping favours no motion.
    normal = design.mT @ (weights * design) + 3e-4 * torch.eye(8, device=cells.device)
    change = torch.linalg.solve(normal, design.mT @ (weights * wanted))[..., 0]
    return torch.eye(3, device=cells.device) + functional.pad(change, (0, 1)).view(-1, 3, 3)
