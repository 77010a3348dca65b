"""Which way a subject in clutter faces."""

import numpy as np
import pytest
import torch

from congeal.collection.parts.facing import two_clusters
from congeal.collection.parts.fitting import _CLEAR


@pytest.mark.parametrize("seed", range(3))
def test_a_weak_direction_with_two_values_wins_over_a_strong_one_with_many(seed):
    rng = np.random.default_rng(seed)
    facing, viewpoint = rng.choice([-1, 1], 40), 3 * rng.normal(size=40)
    rows = np.c_[facing, viewpoint] @ rng.normal(size=(2, 50)) + 0.2 * rng.normal(size=(40, 50))
    found = two_clusters(torch.tensor(rows))
    assert abs(np.sign(rows @ found.weights.numpy()) @ facing) == 40 and found.clarity > 0.95


def test_noise_is_seldom_clear():
    rng = np.random.default_rng(0)
    assert sum(two_clusters(torch.tensor(rng.normal(size=(40, 50)))).clarity > _CLEAR for _ in range(40)) <= 6
