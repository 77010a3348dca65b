"""Proposals from the contrast association network, for pairs in which keypoints find nothing."""

import math
import threading
from collections.abc import Iterator
from functools import cache
from importlib.resources import files

import numpy as np
import torch
from safetensors.torch import load
from torch import Tensor

from congeal.geometry.arrays import Matrix, Size
from congeal.geometry.families import Family
from congeal.geometry.transform import Transform, fitted_within
from congeal.geometry.units import pixels_from_units
from congeal.geometry.warp import resize
from congeal.image.filters import flatten
from congeal.image.pyramid import Pyramid
from congeal.nn.matcher import ContrastMatcher
from congeal.nn.sampling import similarity
from congeal.nn.training import seeded
from congeal.parallel import limit_torch_threads

SIDE = 128
CONTRAST_SIGMA = 8

_ROTATIONS = 12
_ZOOMS = (1.0, 0.62, 1.6)
_FINALISTS = 3
_LEAST_TRUST = 0.03
_loading = threading.Lock()


def propose(reference: Pyramid, moving: Pyramid, family: Family) -> Iterator[Matrix]:
    """Backward matrices from starts at all rotations, for one zoom after another, the most confident first."""
    ours, ours_from_units = reference.cached(_prepared, SIDE)
    same_pixels = max(reference.size) / max(moving.size)
    zooms = [same_pixels]
    if family != "rigid":
        zooms = [*_ZOOMS, *([same_pixels] if min(abs(math.log(same_pixels / zoom)) for zoom in _ZOOMS) > 0.2 else [])]
    angles = torch.arange(_ROTATIONS) * (2 * math.pi / _ROTATIONS)
    projective = family == "homography"
    for zoom in zooms:
        theirs, theirs_from_units = moving.cached(_prepared, min(max(round(SIDE / zoom), 32), 8 * SIDE))
        with torch.no_grad():
            found, trust = network()(
                ours, theirs, similarity(angles, zoom), coarse_rounds=2, fine_rounds=0, projective=False
            )
            finalists = found[trust.argsort(descending=True)[:_FINALISTS]]
            found, trust = network()(ours, theirs, finalists, coarse_rounds=2, projective=projective)
        for best in trust.argsort(descending=True):
            if trust[best] > _LEAST_TRUST:
                yield theirs_from_units.matrix @ found[best].double().numpy() @ ours_from_units.inverse().matrix


def network() -> ContrastMatcher:
    """The trained network that ships with congeal."""
    limit_torch_threads()
    with _loading:
        return _network()


@cache
def _network() -> ContrastMatcher:
    with seeded(torch.Generator()):
        matcher = ContrastMatcher()
    matcher.load_state_dict(load(files(__package__).joinpath("matcher.safetensors").read_bytes()))
    return matcher.eval().requires_grad_(False)


def _prepared(pyramid: Pyramid, side: int) -> tuple[Tensor, Transform]:
    """The network's input with that longer side, and the map from its coordinates to the full image's pixels."""
    level = pyramid.levels[max(pyramid.index_within(2 * side) - 1, 0)]
    size: Size = fitted_within(level.size, side)
    valid = None if level.valid is None else resize(level.valid, size)
    flat = flatten(resize(level.plane, size), valid, CONTRAST_SIGMA)
    flat = np.pad(flat, [(0, max(-length % 8, 32 - length)) for length in flat.shape])
    units = pixels_from_units((flat.shape[1], flat.shape[0]))
    return torch.from_numpy(flat)[None, None], Transform(level.to_full) @ Transform.resizing(size, level.size) @ units
