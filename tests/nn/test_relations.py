import pytest
import torch
from torch.autograd import gradcheck

import congeal
from congeal import nn
from congeal.nn.nonnegative import split_gradient
from congeal.nn.relations import ShiftContrastUnits

A = torch.tensor([1.0, 2, 3, 4, 5])


def with_weights(units, weights):
    units.weight.data = torch.stack(weights)
    return units


def test_bilinear_units_tell_a_cyclic_shift():
    units = with_weights(nn.BilinearUnits(5, 5, 3), [torch.eye(5).roll(k, 1) for k in (-1, 0, 1)])
    assert [units(A, A.roll(k)).tolist() for k in (-1, 0, 1)] == [[55, 45, 40], [45, 55, 45], [40, 45, 55]]


def test_contrast_units_tell_a_shift_of_a_ramp_where_bilinear_ones_cannot():
    diagonals = [torch.ones(5 - abs(k)).diag(k) for k in (-1, 0, 1)]
    contrast, bilinear = (
        with_weights(kind(5, 5, 3), diagonals) for kind in (nn.ContrastAssociationUnits, nn.BilinearUnits)
    )
    assert [contrast(A, A + step).tolist() for step in (1, 0, -1)] == [[0, 5, 16], [4, 0, 4], [16, 5, 0]]
    assert {int(bilinear(A, A + step).argmax()) for step in (1, 0, -1)} == {1}


@pytest.mark.parametrize("rank_one", [False, True])
@pytest.mark.parametrize("kind", [nn.BilinearUnits, nn.ContrastAssociationUnits])
def test_units_equal_their_double_sums(kind, rank_one):
    torch.manual_seed(0)
    units = kind(4, 3, 5, rank_one=rank_one).double()
    a, b = (torch.randn(2, count, dtype=torch.float64, requires_grad=True) for count in (4, 3))
    weights = units.u[:, :, None] * units.v[:, None] if rank_one else units.weight
    terms = (
        a[:, :, None] * b[:, None] if kind is nn.BilinearUnits else (a[:, :, None] - b[:, None]) ** 2 / (1 + rank_one)
    )
    torch.testing.assert_close(units(a, b), torch.einsum("kij,nij->nk", weights, terms))
    assert gradcheck(units, (a, b))


def test_the_cost_volume_equals_shifted_differences():
    a, b = torch.randn(2, 2, 3, 5, 7, generator=torch.Generator().manual_seed(0))
    padded = torch.nn.functional.pad(b, (2,) * 4)
    costs = [(a - padded[..., y : y + 5, x : x + 7]).square().sum(1) for y in range(5) for x in range(5)]
    torch.testing.assert_close(ShiftContrastUnits(3, 2)(a, b), torch.stack(costs, dim=1))


def test_concatenation_pooling_and_competition():
    assert nn.ConcatenationUnits()(A[:2], A[3:]).tolist() == [1, 2, 4, 5]
    assert nn.SumPool(2)(A[:4]).tolist() == [3, 7]
    torch.testing.assert_close(nn.Softmin()(torch.tensor([1.0, 3]).log()), torch.tensor([0.75, 0.25]))
    with pytest.raises(congeal.InputError):
        nn.SumPool(2)(A)


def test_the_worked_gradient_split_and_update():
    assert [part.tolist() for part in split_gradient(torch.tensor([3.0, -2]), 0)] == [[3, 0], [0, 2]]
    weights = torch.nn.Parameter(torch.ones(2))
    weights.grad = torch.tensor([3.0, -2])
    nn.MultiplicativeUpdate([weights], lr=0.5, eps=1).step()
    torch.testing.assert_close(weights.data, torch.tensor([(1 / 4) ** 0.5, 3**0.5]))


@pytest.mark.parametrize("way", ["projection", "softplus", "sigmoid", "multiplicative"])
def test_each_constraint_finds_the_nearest_non_negative_weights(way):
    torch.manual_seed(0)
    units, target = nn.ContrastAssociationUnits(2, 2, 1), torch.tensor([[[0.6, -1], [0.2, -0.1]]])
    if way in ("softplus", "sigmoid"):
        nn.reparametrize_nonnegative(units, way)
    multiplied = way == "multiplicative"
    optimiser = (
        nn.MultiplicativeUpdate(units.parameters(), 5e-4) if multiplied else torch.optim.Adam(units.parameters(), 0.05)
    )
    for _ in range(400):
        optimiser.zero_grad()
        (units.weight - target).square().sum().backward()
        optimiser.step()
        if way == "projection":
            nn.clamp_nonnegative(units)
        assert units.weight.min() >= 0
    torch.testing.assert_close(units.weight.data, target.clamp(min=0), atol=0.03, rtol=0)


@pytest.mark.parametrize("kind", [nn.CTN, nn.BLN, nn.CAN])
def test_each_network_learns_a_shift_of_new_patterns(kind):
    torch.manual_seed(0)
    network = kind(8, 1, units=128)
    optimiser = torch.optim.Adam(network.parameters(), 1e-2)
    for _ in range(250):
        a, z = torch.randn(64, 8), torch.randint(2, (64, 1)) * 2.0 - 1
        loss = (network(a, torch.where(z > 0, a.roll(1, 1), a.roll(-1, 1))) - z).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    assert loss < 0.3
