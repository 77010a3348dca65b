import pytest
import torch

from experiments.papers.grids import gap


@pytest.mark.parametrize("view", [1.0, 0.5])
def test_zooming_in_does_not_hide_a_turn(view):
    upright = torch.diag(torch.tensor([view, view, 1.0]))
    half_turn = torch.diag(torch.tensor([-view, -view, 1.0]))
    # A half turn moves a point by twice its radius, whose mean square over the unit disc is a half.
    assert float(gap(upright, half_turn)) == pytest.approx(2 * 0.5**0.5)
