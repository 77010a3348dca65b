"""The slides' three ways to keep contrast association weights non-negative."""

from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.optim.optimizer import ParamsT

from congeal.errors import InputError, require_choice

_TINY = 1e-6


@torch.no_grad()
def clamp_nonnegative(units: nn.Module) -> None:
    """Projected gradient: call it after each optimiser step to set negative weights to zero."""
    for weights in units.parameters():
        weights.clamp_(min=0)


class _Softplus(nn.Softplus):
    def right_inverse(self, weights: Tensor) -> Tensor:
        weights = weights.clamp(min=_TINY)
        return weights + torch.log(-torch.expm1(-weights))


class _Sigmoid(nn.Sigmoid):
    def right_inverse(self, weights: Tensor) -> Tensor:
        return weights.logit(_TINY)


def reparametrize_nonnegative(units: nn.Module, function: Literal["softplus", "sigmoid"] = "softplus") -> None:
    """Make each of the module's own weights a function of a free one, starting from its present value."""
    require_choice("function", function, ("softplus", "sigmoid"))
    for name, _ in list(units.named_parameters(recurse=False)):
        parametrize.register_parametrization(units, name, _Softplus() if function == "softplus" else _Sigmoid())


def split_gradient(gradient: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """Two positive parts whose difference is the gradient."""
    return gradient.clamp(min=0) + eps, (-gradient).clamp(min=0) + eps


class MultiplicativeUpdate(torch.optim.Optimizer):
    """W <- W * (negative part / positive part of the gradient)^lr, which cannot change a weight's sign.

    `lr` is the slides' eta. The rule has no bounds of its own: weights are held at `floor`, since
    under it they become denormal numbers, which are slow, and then zero, which is for ever.
    """

    def __init__(self, params: ParamsT, lr: float = 0.005, eps: float = 1e-20, floor: float = 1e-12) -> None:
        if lr < 0 or eps <= 0 or floor < 0:
            raise InputError("lr and floor cannot be negative, and eps must be positive")
        super().__init__(params, {"lr": lr, "eps": eps, "floor": floor})
        if any((weights < 0).any() for group in self.param_groups for weights in group["params"]):
            raise InputError("the multiplicative update needs weights that start non-negative")

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        with torch.no_grad():
            for group in self.param_groups:
                for weights in group["params"]:
                    if weights.grad is not None:
                        positive, negative = split_gradient(weights.grad, group["eps"])
                        # In logarithms, because the ratio itself can overflow.
                        weights.mul_((group["lr"] * (negative.log() - positive.log())).exp())
                        weights.clamp_(min=group["floor"])
        return loss
