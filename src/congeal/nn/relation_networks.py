"""Three networks that predict the relation z between two patches, from Lu, Yang, Kannala and Kaski's slides."""

from torch import Tensor, nn
from torch.nn import functional

from congeal.nn.relations import BilinearUnits, ConcatenationUnits, ContrastAssociationUnits, Softmin, SumPool

_GROUP = 4
_HIDDEN = 100


class _UnitLength(nn.Module):
    def forward(self, units: Tensor) -> Tensor:
        return functional.normalize(units, dim=-1)


class _RelationNetwork(nn.Module):
    """z = g(R(a, b)), with the same last three layers of g for all."""

    def __init__(self, relation: nn.Module, pooling: list[nn.Module], pooled: int, outputs: int) -> None:
        super().__init__()
        self.relation = relation
        self.readout = nn.Sequential(
            *pooling,
            *(nn.Linear(pooled, _HIDDEN), nn.PReLU(), nn.Linear(_HIDDEN, _HIDDEN), nn.PReLU()),
            nn.Linear(_HIDDEN, outputs),
        )

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return self.readout(self.relation(a, b))


class CTN(_RelationNetwork):
    """The concatenation network: two linear layers on both patches side by side.

    It takes two flattened patches (N, features), and gives their relation (N, outputs).

    Args:
        features: The number of values in a patch.
        outputs: The number of values in the relation, such as 2 for a shift.
        units: The width of the first layer.

    Examples:
        >>> congeal.nn.CTN(121, 2)(torch.rand(5, 121), torch.rand(5, 121)).shape
        torch.Size([5, 2])
    """

    def __init__(self, features: int, outputs: int, units: int = 1200) -> None:
        layers = [nn.Linear(2 * features, units), nn.PReLU(), nn.Linear(units, units // _GROUP), nn.PReLU()]
        super().__init__(ConcatenationUnits(), layers, units // _GROUP, outputs)


class BLN(_RelationNetwork):
    """The bilinear network: rank-one units, summed in fours and scaled to unit length.

    It takes two flattened patches (N, features), and gives their relation (N, outputs).

    Args:
        features: The number of values in a patch.
        outputs: The number of values in the relation, such as 2 for a shift.
        units: How many units. It must be a multiple of 4.

    Examples:
        >>> congeal.nn.BLN(121, 2)(torch.rand(5, 121), torch.rand(5, 121)).shape
        torch.Size([5, 2])
    """

    def __init__(self, features: int, outputs: int, units: int = 1200) -> None:
        relation = BilinearUnits(features, features, units, rank_one=True)
        super().__init__(relation, [SumPool(_GROUP), _UnitLength()], units // _GROUP, outputs)


class CAN(_RelationNetwork):
    """The contrast association network: rank-one units, summed in fours, that compete by softmin.

    It takes two flattened patches (N, features), and gives their relation (N, outputs).

    Args:
        features: The number of values in a patch.
        outputs: The number of values in the relation, such as 2 for a shift.
        units: How many units. It must be a multiple of 4.

    Examples:
        >>> congeal.nn.CAN(121, 2)(torch.rand(5, 121), torch.rand(5, 121)).shape
        torch.Size([5, 2])
    """

    def __init__(self, features: int, outputs: int, units: int = 1200) -> None:
        relation = ContrastAssociationUnits(features, features, units, rank_one=True)
        super().__init__(relation, [SumPool(_GROUP), Softmin()], units // _GROUP, outputs)
