"""The contrast association network as it is trained. `congeal.image.learned` runs its features without PyTorch."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from congeal.nn.nonnegative import reparametrize_nonnegative
from congeal.nn.relations import ShiftContrastUnits

CHANNELS, RADIUS = 8, 4
WINDOWS = 4, 10  # The sides of the squares of features over which the units are pooled.


def _layer(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Matcher(nn.Module):
    """Features of two images, a contrast association unit for each shift between them, pooling and a softmin.

    With `correlation`, plain dot products of the features take the units' place.
    """

    def __init__(self, *, correlation: bool = False) -> None:
        super().__init__()
        self.shallow = nn.Sequential(_layer(1, 24, 5, 2), _layer(24, 24))
        self.deep = nn.Sequential(_layer(24, 48, 3, 2), _layer(48, 48), _layer(48, 48), nn.Conv2d(48, 4 * 24, 1))
        self.joined = nn.Sequential(_layer(24, 24), nn.Conv2d(24, CHANNELS, 1))
        self.units = ShiftContrastUnits(CHANNELS, RADIUS)
        reparametrize_nonnegative(self.units)
        # On vectors of one length, equal weights leave only the dot product.
        self.units.requires_grad_(not correlation)
        self.log_sharpness = nn.Parameter(torch.tensor([1.5, 2.3]))

    def describe(self, images: Tensor) -> Tensor:
        """Unit vectors (N, CHANNELS, H / 2, W / 2) for flattened images (N, 1, H, W). Sides are multiples of 4."""
        shallow = self.shallow(images.contiguous(memory_format=torch.channels_last))
        return functional.normalize(self.joined(shallow + functional.pixel_shuffle(self.deep(shallow), 2)), dim=1)

    def forward(self, reference: Tensor, moving: Tensor) -> list[Tensor]:
        """For each of `WINDOWS`: the log probability (N, shifts, h, w) of each shift in each window."""
        costs = inner(self.units(*self.describe(torch.cat([reference, moving])).chunk(2)))
        return [
            functional.log_softmax(-sharpness * functional.avg_pool2d(costs, window), dim=1)
            for window, sharpness in zip(WINDOWS, self.log_sharpness.exp(), strict=True)
        ]

    def exported(self) -> dict[str, Tensor]:
        """Kernels (rows, columns, inputs, outputs) with their normalisation folded in, and the units' weights."""
        tensors = {"units": self.units.weight}
        for name in "shallow", "deep", "joined":
            for number, layer in enumerate(getattr(self.eval(), name)):
                plain = nn.utils.fuse_conv_bn_eval(*layer[:2]) if isinstance(layer, nn.Sequential) else layer
                tensors[f"{name}.{number}.kernel"] = plain.weight.permute(2, 3, 1, 0)
                tensors[f"{name}.{number}.bias"] = plain.bias
        return {name: tensor.detach().half().cpu().contiguous() for name, tensor in tensors.items()}


def inner(maps: Tensor) -> Tensor:
    """The part in which every shift stays inside the image."""
    return maps[..., RADIUS:-RADIUS, RADIUS:-RADIUS]
