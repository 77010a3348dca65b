"""Tracking regions across visits. All are in BEFORE's frame, so those that overlap are one change."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from congeal.image.region import Region

Visit = Sequence[Region] | None
"""A visit's regions, or None if it could not be compared."""


def track_regions(visits: Sequence[Visit], pixel_size: float | None) -> list[tuple[Region, ...] | None]:
    """Give each visit's regions their ids, their growth and their sizes in real units."""
    ids = iter(_identities([(index, region) for index, visit in enumerate(visits) for region in visit or ()]))
    earlier: Counter[int] = Counter()
    results: list[tuple[Region, ...] | None] = []
    for visit in visits:
        if visit is None:
            results.append(None)
            continue
        named = [replace(region, id=next(ids)) for region in visit]
        areas: Counter[int] = Counter()
        for region in named:
            areas[region.id] += region.area
        results.append(tuple(_sized(each, areas[each.id] - earlier[each.id], pixel_size) for each in named))
        earlier = Counter({**earlier, **areas})  # A visit that did not show a change does not undo it.
    return results


def _identities(seen: Sequence[tuple[int, Region]]) -> list[int]:
    """An id for each region, from 1 in order of first appearance. Regions that overlap across visits share one."""
    boxes = np.array([region.box for _, region in seen]).reshape(-1, 4)
    groups = np.arange(len(seen))
    for index, (visit, region) in enumerate(seen):
        near = (boxes[:index, :2] <= boxes[index, 2:]).all(1) & (boxes[:index, 2:] >= boxes[index, :2]).all(1)
        for other in np.flatnonzero(near).tolist():
            if seen[other][0] != visit and _overlap(region, seen[other][1]):
                first, last = sorted((groups[other], groups[index]))
                groups[groups == last] = first
    return (np.unique(groups, return_inverse=True)[1] + 1).tolist()


def _overlap(first: Region, second: Region) -> bool:
    left, top, right, bottom = first.box

    def filled(region: Region) -> Any:
        canvas = np.zeros((bottom - top, right - left), np.uint8)
        return cv2.fillPoly(canvas, [np.array(region.outline, np.int32)], (1,), offset=(-left, -top))

    return bool((filled(first) & filled(second)).any())


def _sized(region: Region, growth: int, pixel_size: float | None) -> Region:
    if pixel_size is None:
        return replace(region, growth=growth)
    area, length, grown = (
        float(f"{value:.6g}")
        for value in (region.area * pixel_size**2, region.length * pixel_size, growth * pixel_size**2)
    )
    return replace(region, growth=growth, real_area=area, real_length=length, real_growth=grown)
