"""Where starting points come from. Each source is tried only if those before it have not settled the pair."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from congeal.geometry.arrays import Matrix
from congeal.registration.correlation import propose_shifts
from congeal.registration.problem import Pair
from congeal.registration.propose.exhaustive import SIDE
from congeal.registration.propose.information import searched_by_information
from congeal.registration.propose.keypoints import consistent_transforms, keypoints, tilted_keypoints
from congeal.registration.propose.orientations import searched_by_directions
from congeal.registration.propose.spots import matching_similarities, spots

_SMALL, _LARGE = 512, 1400  # The longer sides of the levels for keypoints.
_PEAKS = 3
_MANY_MATCHES = 40
_FINELY_SEARCHED = 112  # Twice the area of the first search.
_CORRELATED, _FINELY_CORRELATED = 256, 1024  # The longer sides of the levels for correlation.


class Proposal(NamedTuple):
    """A backward matrix, and about how many of the reference's pixels it may be off."""

    backward: Matrix
    within: float
    unique: bool = False  # Skip the check for a repeated pattern, since the frame before passed it here.


Source = Callable[[Pair], Iterator[Proposal]]


def by_correlation(pair: Pair) -> Iterator[Proposal]:
    for backward, step in propose_shifts(pair.reference, pair.moving, _CORRELATED, pair.hints.max_shift):
        yield Proposal(backward, step if pair.family == "translation" else _roughly(pair))


def by_finer_correlation(pair: Pair) -> Iterator[Proposal]:
    """For a small overlap, or a texture too fine for the coarse level."""
    if max(*pair.reference.size, *pair.moving.size) > _CORRELATED:
        for backward, step in propose_shifts(pair.reference, pair.moving, _FINELY_CORRELATED, pair.hints.max_shift):
            yield Proposal(backward, 2 * step)


def unmoved(pair: Pair) -> Iterator[Proposal]:
    """Propose the identity: images too smooth for a clear correlation peak are often nearly aligned already."""
    yield Proposal(np.eye(3), _roughly(pair))


def by_keypoints(pair: Pair) -> Iterator[Proposal]:
    """Matches at half the size take a fifth of the time, and often explain the whole pair."""
    if all(image.index_within(_SMALL // 2) != image.index_within(_SMALL) for image in (pair.reference, pair.moving)):
        yield from _matched(pair, _SMALL // 2, fewest=_MANY_MATCHES)
    yield from _matched(pair, _SMALL)


def by_inverted_keypoints(pair: Pair) -> Iterator[Proposal]:
    yield from _matched(pair, _SMALL, inverted=True)


def by_finer_keypoints(pair: Pair) -> Iterator[Proposal]:
    """For a large zoom or a small overlap."""
    if any(image.index_within(_LARGE) != image.index_within(_SMALL) for image in (pair.reference, pair.moving)):
        yield from _matched(pair, _LARGE)


def by_tilts(pair: Pair) -> Iterator[Proposal]:
    """For a steep change of viewpoint, whichever image is the one seen from the side."""
    sizes = (each.levels[each.index_within(_SMALL)].size for each in (pair.reference, pair.moving))
    # A long, thin image has no small level, and rotated by 45 degrees it would fill the square of its length.
    if pair.family in ("affine", "homography") and max(map(max, sizes)) <= _LARGE:
        for ours, theirs in (tilted_keypoints, keypoints), (keypoints, tilted_keypoints):
            here = pair.reference.cached(ours, pair.reference.index_within(_SMALL))
            there = pair.moving.cached(theirs, pair.moving.index_within(_SMALL))
            yield from (Proposal(matrix, 6 * here.step) for matrix in consistent_transforms(here, there, pair.family))


def by_spots(pair: Pair) -> Iterator[Proposal]:
    """For a few stars or beads, at any angle."""
    ours, theirs = (each.index_within(_LARGE) for each in (pair.reference, pair.moving))
    here, there = pair.reference.levels[ours], pair.moving.levels[theirs]
    for matrix in matching_similarities(pair.reference.cached(spots, ours), pair.moving.cached(spots, theirs)):
        yield Proposal(there.to_full @ matrix @ here.from_full, here.step)


def by_orientations(pair: Pair) -> Iterator[Proposal]:
    """For any angle, whatever the two sensors. The search refines these by their edges."""
    yield from (Proposal(matrix, _roughly(pair)) for matrix in islice(searched_by_directions(pair, SIDE), _PEAKS))


def by_network(pair: Pair) -> Iterator[Proposal]:
    """For edges that are fine, faint or few. The search refines these by the network's features."""
    found = searched_by_directions(pair, _FINELY_SEARCHED)
    yield from (Proposal(matrix, _roughly(pair)) for matrix in islice(found, _PEAKS))


def by_information(pair: Pair) -> Iterator[Proposal]:
    """For an image of blobs. The search refines these by mutual information."""
    yield from (Proposal(matrix, _roughly(pair)) for matrix in islice(searched_by_information(pair), 2 * _PEAKS))


def _roughly(pair: Pair) -> float:
    """The error in pixels to expect of a shift that ignores a slight rotation or zoom."""
    return min(max(pair.reference.size), max(pair.moving.size)) / 25


def _matched(pair: Pair, side: int, *, inverted: bool = False, fewest: int = 0) -> Iterator[Proposal]:
    here = pair.reference.cached(keypoints, pair.reference.index_within(side))
    there = pair.moving.cached(keypoints, pair.moving.index_within(side), *([True] if inverted else []))
    for matrix in consistent_transforms(here, there, pair.family, fewest):
        yield Proposal(matrix, 3 * here.step)


QUICK: tuple[Source, ...] = (by_correlation,)
PLAIN = (by_correlation, by_keypoints)
# Cheapest first.
ALL: tuple[Source, ...] = (
    by_correlation, by_keypoints, unmoved, by_finer_correlation, by_spots, by_orientations,
    by_inverted_keypoints, by_tilts, by_finer_keypoints, by_network, by_information,
)  # fmt: skip
# Correlation tries every shift, with either contrast, so the slow sources add nothing to it.
FOR_SHIFTS = (*PLAIN, unmoved, by_finer_correlation, by_orientations, by_network, by_information)
