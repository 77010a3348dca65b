"""Three ways to keep contrast association weights non-negative, from Lu, Yang, Kannala and Kaski's slides."""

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
    """Set negative weights to zero. Call it after each optimiser step, for projected gradient descent.

    Args:
        units: The module whose parameters are changed in place.

    Examples:
        >>> units = torch.nn.Linear(8, 8)
        >>> congeal.nn.clamp_nonnegative(units)
        >>> bool((units.weight >= 0).all())
        True
    """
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
    """Make each of a module's own weights a non-negative function of a free one. Weights keep their values.

    Args:
        units: The module, which is changed in place. Create the optimiser afterwards.
        function: "softplus", or "sigmoid", which also keeps weights under 1.

    Raises:
        InputError: `function` is neither.

    Examples:
        >>> units = congeal.nn.ContrastAssociationUnits(4, 4, units=2)
        >>> congeal.nn.reparametrize_nonnegative(units)
        >>> [name for name, _ in units.named_parameters()]
        ['parametrizations.weight.original']
    """
    require_choice("function", function, ("softplus", "sigmoid"))
    for name, _ in list(units.named_parameters(recurse=False)):
        parametrize.register_parametrization(units, name, _Softplus() if function == "softplus" else _Sigmoid())


def split_gradient(gradient: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """Two positive parts whose difference is the gradient."""
    return gradient.clamp(min=0) + eps, (-gradient).clamp(min=0) + eps


class MultiplicativeUpdate(torch.optim.Optimizer):
    """The optimiser W <- W * (negative part / positive part of the gradient)^lr. It cannot change a weight's sign.

    Args:
        params: The weights. None may be negative.
        lr: The exponent, which the slides call eta.
        eps: Added to both parts of the gradient.
        floor: The least value of a weight. Smaller ones would become denormal numbers, which are slow, and then zero,
            which the rule can never leave.

    Raises:
        InputError: A weight, `lr` or `floor` is negative, or `eps` is not positive.

    Examples:
        >>> weight = torch.ones(1, requires_grad=True)
        >>> optimiser = congeal.nn.MultiplicativeUpdate([weight])
        >>> weight.sum().backward()
        >>> optimiser.step()
        >>> 0 < weight.item() < 1
        True
    """

    def __init__(self, params: ParamsT, lr: float = 0.005, eps: float = 1e-20, floor: float = 1e-12) -> None:
        if lr < 0 or eps <= 0 or floor < 0:
            raise InputError("lr and floor cannot be negative, and eps must be positive")
        super().__init__(params, {"lr": lr, "eps": eps, "floor": floor})
        if any((weights < 0).any() for group in self.param_groups for weights in group["params"]):
            raise InputError("the multiplicative update needs weights that start non-negative")

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the weights from their gradients.

        Args:
            closure: A function that computes the loss and its gradients again.

        Returns:
            What `closure` gave, or None.

        Examples:
            >>> congeal.nn.MultiplicativeUpdate([torch.ones(1)]).step(lambda: 0.5)
            0.5
        """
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
