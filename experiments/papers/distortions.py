"""The paper's distortions of a test set."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from congeal.nn import AffineMatrix
from congeal.nn.sampling import invert, sample, unit_grid


@dataclass(frozen=True)
class Distortion:
    """Ranges on either side of identity: degrees, zoom, and shift as a share of the width."""

    angle: float = 15
    zoom: float = 0.1
    shift: float = 0.1
    order: str = "RST"

    def draw(self, count: int, share: float = 1.0, generator: torch.Generator | None = None) -> Tensor:
        """Forward matrices within `share` of the ranges. The skew's range is the zoom's."""
        angle, zoom, shift = share * math.radians(self.angle), share * self.zoom, share * 2 * self.shift
        generator = generator or torch.default_generator
        return AffineMatrix(self.order).draw(count, generator, angle=angle, zoom=zoom, shift=shift, skew=zoom)

    def __call__(self, images: Tensor, share: float = 1.0, generator: torch.Generator | None = None) -> Tensor:
        """As the paper does it: bilinear, with the edge repeated into the corners."""
        return sample(images, invert(self.draw(len(images), share, generator)).to(images))

    def with_false_borders(self, images: Tensor, generator: torch.Generator) -> Tensor:
        """The same distortion, but with the streaked border of an unrelated one, which tells nothing."""
        true, false = (self.draw(len(images), 1.0, generator).to(images) for _ in range(2))
        side = images.shape[-1]
        points = unit_grid(side, side, images).flatten(0, 1)
        edge = images.new_tensor([1 - 1 / side, 1 - 1 / side, 1])
        held = (points @ invert(false).mT).clamp(-edge, edge) @ false.mT
        grid = (held @ invert(true).mT)[..., :2].unflatten(1, (side, side))
        return functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)


def fixed_draws() -> torch.Generator:
    """Every row of a table meets the same distorted images."""
    return torch.Generator().manual_seed(1)
