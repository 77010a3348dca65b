"""Where starting points come from. Each source is tried only if those before it have not settled the pair."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from congeal.geometry.families import Family
from congeal.geometry.warp import Matrix
from congeal.pairs.correlation import propose_shift
from congeal.pairs.keypoints import consistent_transforms, keypoints, tilted_keypoints
from congeal.pairs.pyramid import Pyramid

_SMALL, _LARGE = 512, 1400  # The longer sides of the levels that keypoints are sought on.


class Proposal(NamedTuple):
    """A backward matrix, and about how many of the reference's pixels it may be off."""

    backward: Matrix
    within: float
    unique: bool = False  # A like image was found here and nowhere else, as the frame before is.


Source = Callable[[Pyramid, Pyramid, Family], Iterator[Proposal]]


def by_correlation(reference: Pyramid, moving: Pyramid, family: Family) -> Iterator[Proposal]:
    if (found := propose_shift(reference, moving)) is not None:
        backward, step = found
        yield Proposal(backward, step if family == "translation" else max(reference.size) / 25)


def unmoved(reference: Pyramid, moving: Pyramid, family: Family) -> Iterator[Proposal]:
    """Images too smooth for a correlation peak to stand out are often nearly in place already."""
    yield Proposal(np.eye(3), max(reference.size) / 25)


def by_keypoints(reference: Pyramid, moving: Pyramid, family: Family) -> Iterator[Proposal]:
    yield from _matched(reference, moving, family, _SMALL)


def by_inverted_keypoints(reference: Pyramid, moving: Pyramid, family: Family) -> Iterator[Proposal]:
    yield from _matched(reference, moving, family, _SMALL, inverted=True)


def by_finer_keypoints(reference: Pyramid, moving: Pyramid, family: Family) -> Iterator[Proposal]:
    """For a large zoom or a small overlap."""
    if any(image.index_within(_LARGE) != image.index_within(_SMALL) for image in (reference, moving)):
        yield from _matched(reference, moving, family, _LARGE)


def by_tilts(reference: Pyramid, moving: Pyramid, family: Family) -> Iterator[Proposal]:
    """For a steep change of viewpoint, whichever image is the one seen from the side."""
    if family in ("affine", "homography"):
        for ours, theirs in (tilted_keypoints, keypoints), (keypoints, tilted_keypoints):
            here = reference.described(ours, reference.index_within(_SMALL))
            there = moving.described(theirs, moving.index_within(_SMALL))
            yield from (Proposal(matrix, 6 * here.step) for matrix in consistent_transforms(here, there, family))


def by_network(reference: Pyramid, moving: Pyramid, family: Family) -> Iterator[Proposal]:
    from congeal.pairs.learned import propose  # Importing PyTorch takes longer than most pairs do.

    yield from (Proposal(matrix, max(reference.size) / 50) for matrix in propose(reference, moving, family))


def _matched(
    reference: Pyramid, moving: Pyramid, family: Family, side: int, *, inverted: bool = False
) -> Iterator[Proposal]:
    here = reference.described(keypoints, reference.index_within(side))
    there = moving.described(keypoints, moving.index_within(side), *([True] if inverted else []))
    yield from (Proposal(matrix, 3 * here.step) for matrix in consistent_transforms(here, there, family))


QUICK: tuple[Source, ...] = (by_correlation,)
PLAIN = (by_correlation, by_keypoints)
# Cheapest first. Tilts cost less than the network only because it has to import PyTorch.
ALL: tuple[Source, ...] = (
    by_correlation, by_keypoints, unmoved, by_inverted_keypoints, by_tilts, by_finer_keypoints, by_network,
)  # fmt: skip
