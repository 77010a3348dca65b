"""The error of frames that were placed through their neighbours. It adds up along the surest chain to the reference."""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from congeal.geometry.error_map import EXACT, ErrorMap
from congeal.geometry.families import FREEDOMS
from congeal.geometry.transform import Transform
from congeal.image.pyramid import Pyramid
from congeal.parallel import ParallelMap, workers_for
from congeal.registration.error.bounds import BOUND, Estimate
from congeal.registration.error.estimate import estimate
from congeal.registration.error.windows import PlaceGrid
from congeal.registration.sequence.frames import Frames
from congeal.registration.sequence.links import REFERENCE, Link


class _Edge(NamedTuple):
    index: int  # type: ignore[assignment]
    parent: int
    variance: float  # That the link itself states.
    placement: Transform
    parents_placement: Transform


def chained_errors(
    frames: Frames,
    reference: Pyramid,
    placements: Mapping[int, Transform],
    known: Mapping[int, ErrorMap],
    links: Sequence[Link],
    parallel_map: ParallelMap,
) -> Iterator[tuple[int, ErrorMap]]:
    """The error of each frame that the `links` connect to the reference, or to a frame whose error is `known`."""
    edges, roots = list(_surest_edges(placements, {**known, REFERENCE: EXACT}, links)), {**known, REFERENCE: EXACT}
    children, sums = Counter(edge.parent for edge in edges), dict[int, Estimate]()
    measured = parallel_map(partial(_link_error, frames, reference), edges, workers_for(reference.size))
    for edge, own in zip(edges, measured, strict=True):
        total, roots[edge.index] = own.after(sums[edge.parent]) if edge.parent in sums else own, roots[edge.parent]
        yield edge.index, _without_noise(total).bounds().plus(roots[edge.index]).without_unmatched()
        if children[edge.index]:
            sums[edge.index] = total
        children[edge.parent] -= 1
        if not children[edge.parent]:
            sums.pop(edge.parent, None)


def _without_noise(total: Estimate) -> Estimate:
    """The links' measured shifts hold noise, which adds up as the variance does. Only what exceeds it is a bias."""
    seen = float(np.square(total.shifts).sum(2).mean()) + 1e-30
    return replace(total, shifts=total.shifts * max(1 - 2 * total.variance.mean() / seen, 0) ** 0.5)


def _surest_edges(
    placements: Mapping[int, Transform], known: Mapping[int, ErrorMap], links: Sequence[Link]
) -> Iterator[_Edge]:
    """The tree of the paths with the least variance (Dijkstra's algorithm). A parent comes before its children."""
    touching = defaultdict(list)
    for link in links:
        touching[link.source].append((link.target, link.motion.error**2))
        touching[link.target].append((link.source, link.motion.error**2))
    waiting, reached = [(each.rms**2 / BOUND, index, index, 0.0) for index, each in known.items()], set()
    heapq.heapify(waiting)
    while waiting:
        total, index, parent, variance = heapq.heappop(waiting)
        if index in reached:
            continue
        reached.add(index)
        if index != parent:
            yield _Edge(index, parent, variance, placements[index], placements[parent])
        for other, more in touching[index]:
            if other not in reached and other not in known:
                heapq.heappush(waiting, (total + more, other, index, more))


def _link_error(frames: Frames, reference: Pyramid, edge: _Edge) -> Estimate:
    """Of a frame against its parent, on the reference's grid. It is never less than the link's own."""
    grid = PlaceGrid.covering(reference.size)
    parent, frame = reference if edge.parent == REFERENCE else frames.usable(edge.parent), frames.usable(edge.index)
    # A slow turn or growth is too small to notice in one link, and large after many. An affine step shows it.
    family = frames.family if edge.parent == REFERENCE or frames.family == "homography" else "affine"
    found = None
    if parent is not None and frame is not None:
        found = estimate(parent, frame, edge.parents_placement.inverse() @ edge.placement, family)
    if found is None:
        return Estimate.expected(grid, edge.variance)
    found = found.on(grid, edge.parents_placement)
    return replace(
        found, variance=np.maximum(found.variance * FREEDOMS[frames.family] / FREEDOMS[family], edge.variance)
    )
