"""Which way a subject faces, from how its descriptors change from its left side to its right.

Matching cannot always tell. It pairs the end of a car that is nearer to the camera with the nearer end of another,
whether those are fronts or rears. Both changes reverse in a mirror, but only one is clear in every image: a car has a
front, but seen from the side it has no nearer end. So facing is the direction in which the images form two clusters.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from congeal.collection.parts.descriptors import TokenGrid

_IMAGES_FOR_EACH = 10  # Of the directions that are mixed. With more directions, any images would form clusters.
_ROUNDS = 20


class Facing(NamedTuple):
    weights: Tensor  # Their product with an image's row is about 1 or -1, by the way that it faces.
    clarity: float  # The share of the variance that those two values explain. Normal noise gives 0.64.


def moments(grid: TokenGrid, weights: Tensor, across: Tensor) -> Tensor:
    """The covariance (N, 384) of the subject's tokens with their standardised positions `across` (N, P)."""
    shares = functional.normalize(weights + 1e-9, p=1, dim=1)
    offsets = across - (across * shares).sum(1, keepdim=True)
    offsets = offsets * ((offsets.square() * shares).sum(1, keepdim=True) + 1e-9).rsqrt()
    return ((shares * offsets)[:, None] @ functional.normalize(grid.tokens.last, dim=2))[:, 0]


def two_clusters(rows: Tensor, directions: int | None = None) -> Facing:
    """Among the main directions of rows (N, D) that change sign in a mirror, the mix that is nearest to two values."""
    count = directions or math.ceil(len(rows) / _IMAGES_FOR_EACH)
    left, sizes, right = torch.linalg.svd(rows, full_matrices=False)
    left, sizes, right = left[:, :count], sizes[:count].clamp(min=1e-9), right[:count]
    signs = (left @ left.T).sign()  # Each image's own direction is a start.
    for _ in range(_ROUNDS):
        signs = (left @ (left.T @ signs)).sign()
    mixes = left.T @ signs
    explained = mixes.square().sum(0) / len(rows)
    return Facing(mixes[:, explained.argmax()] / sizes @ right, float(explained.max()))
