"""Units that relate two inputs, from Lu, Yang, Kannala and Kaski's contrast association networks."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from congeal.errors import InputError


def _weights(*shape: int, inputs: int, signed: bool) -> nn.Parameter:
    """Uniform as in a linear layer, or the absolute value of that."""
    bound = 1 / math.sqrt(inputs)
    return nn.Parameter(torch.empty(shape).uniform_(-bound if signed else 0, bound))


class ConcatenationUnits(nn.Module):
    """h = [a b], along the last dimension.

    Examples:
        >>> congeal.nn.ConcatenationUnits()(torch.zeros(2), torch.ones(1))
        tensor([0., 0., 1.])
    """

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.cat([a, b], dim=-1)


class _PairUnits(nn.Module):
    """Weights W (units, a, b), or with `rank_one` the factors U and V of W_k = u_k v_k^T."""

    signed: bool

    def __init__(self, a_features: int, b_features: int, units: int, *, rank_one: bool = False) -> None:
        super().__init__()
        self.rank_one = rank_one
        if rank_one:
            self.u = _weights(units, a_features, inputs=a_features, signed=self.signed)
            self.v = _weights(units, b_features, inputs=b_features, signed=self.signed)
        else:
            self.weight = _weights(units, a_features, b_features, inputs=a_features * b_features, signed=self.signed)

    def _bilinear(self, a: Tensor, b: Tensor) -> Tensor:
        if self.rank_one:
            return (a @ self.u.T) * (b @ self.v.T)
        return functional.bilinear(a, b, self.weight)


class BilinearUnits(_PairUnits):
    """h_k = sum_ij W_kij a_i b_j.

    Args:
        a_features: The length of a, which has the shape (..., a_features).
        b_features: The length of b.
        units: The length of h.
        rank_one: Factor each W_k as u_k v_k^T.

    Examples:
        >>> congeal.nn.BilinearUnits(4, 6, units=3)(torch.rand(5, 4), torch.rand(5, 6)).shape
        torch.Size([5, 3])
    """

    signed = True

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return self._bilinear(a, b)


class ContrastAssociationUnits(_PairUnits):
    """h_k = sum_ij W_kij (a_i - b_j)^2, with W >= 0: a weighted mismatch, which is 0 for a perfect match.

    The weights start non-negative. Keep them so with `clamp_nonnegative`, `reparametrize_nonnegative` or
    `MultiplicativeUpdate`.

    Args:
        a_features: The length of a, which has the shape (..., a_features).
        b_features: The length of b.
        units: The length of h.
        rank_one: Factor each W_k as u_k v_k^T. The result is then half that sum, as in the slides.

    Examples:
        >>> congeal.nn.ContrastAssociationUnits(4, 6, units=3)(torch.rand(5, 4), torch.rand(5, 6)).shape
        torch.Size([5, 3])
    """

    signed = False

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        if self.rank_one:
            squares = self.v.sum(1) * (a.square() @ self.u.T) + self.u.sum(1) * (b.square() @ self.v.T)
            return squares / 2 - self._bilinear(a, b)
        squares = a.square() @ self.weight.sum(2).T + b.square() @ self.weight.sum(1).T
        return squares - 2 * self._bilinear(a, b)


class ShiftContrastUnits(nn.Module):
    """Contrast association units with shift-shaped weights, at every position of two maps (N, C, H, W).

    h_k(p) = sum_c w_c (a_c(p) - b_c(p + k))^2 for each shift k within `radius`, row by row, with b zero
    outside. The result (N, (2 * radius + 1)^2, H, W) is a cost volume.
    """

    def __init__(self, channels: int, radius: int) -> None:
        super().__init__()
        self.radius = radius
        self.weight = nn.Parameter(torch.ones(channels))

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        width, span = a.shape[-1], 2 * self.radius + 1
        weight = self.weight[:, None, None]
        b = functional.pad(b, (self.radius,) * 4)
        # One product of each row of a with all nearby rows of b. Only a band of the result is used.
        near_rows = b.unfold(2, span, 1).permute(0, 2, 1, 4, 3).flatten(3)
        products = ((a * weight).permute(0, 2, 3, 1) @ near_rows).unflatten(3, (span, -1))
        band = torch.arange(width, device=a.device)[:, None, None] + torch.arange(span, device=a.device)
        products = products.gather(4, band.expand(*products.shape[:4], span)).flatten(3)
        b_squares = (b.square() * weight).sum(1).unfold(1, span, 1).unfold(2, span, 1).flatten(3)
        return ((a.square() * weight).sum(1)[..., None] + b_squares - 2 * products).permute(0, 3, 1, 2)


class SumPool(nn.Module):
    """Adds neighbouring units in groups, along the last dimension.

    Args:
        group: How many units to add. It must divide their number.

    Examples:
        >>> congeal.nn.SumPool(2)(torch.tensor([1, 2, 3, 4]))
        tensor([3, 7])
    """

    def __init__(self, group: int) -> None:
        super().__init__()
        self.group = group

    def forward(self, units: Tensor) -> Tensor:
        if units.shape[-1] % self.group:
            raise InputError(f"{units.shape[-1]} units do not divide into groups of {self.group}")
        return units.unflatten(-1, (-1, self.group)).sum(-1)


class Softmin(nn.Softmin):
    """The competition h'_k = exp(-h_k) / sum_i exp(-h_i).

    Args:
        dim: The dimension along which units compete.

    Examples:
        >>> congeal.nn.Softmin()(torch.tensor([0.0, 100.0])).round()
        tensor([1., 0.])
    """

    def __init__(self, dim: int = -1) -> None:
        super().__init__(dim)
