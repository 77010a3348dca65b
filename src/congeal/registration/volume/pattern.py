"""What two volumes show in every plane at the same place: a camera's fixed pattern, or the rings of a CT."""

from dataclasses import replace

import numpy as np

from congeal.geometry.arrays import Pixels
from congeal.image.filters import Plane, blur
from congeal.registration.volume.scales import Loaded

_BROAD = 3.0  # Pixels. What is broader than this is shading, which each block's own offset takes out.
_MATTERS = 0.1  # Of the variance of a plane's detail.
_PLANES = 8  # On which that variance is measured.


def without_pattern(first: Loaded, second: Loaded) -> tuple[Loaded, Loaded] | None:
    """Both, less the detail of their own mean planes. None if they share no such pattern.

    The lower half of each is compared with the upper half of the other, so a specimen that stays in place is none.
    """
    if first.voxels.shape[1:] != second.voxels.shape[1:]:
        return None
    (low, high), (other_low, other_high) = halves = [
        [_detail(half.mean(0)) for half in np.array_split(each.voxels, 2)] for each in (first, second)
    ]
    powers = [
        np.mean([np.square(_detail(plane)).mean() for plane in each.voxels[:: -(-len(each.voxels) // _PLANES)]])
        for each in (first, second)
    ]
    if not np.mean(low * other_high + high * other_low) / 2 > _MATTERS * np.sqrt(np.prod(powers)):
        return None
    ours, theirs = (
        replace(each, voxels=each.voxels - (lower + upper) / 2, filtered=True)
        for each, (lower, upper) in zip((first, second), halves, strict=True)
    )
    return ours, theirs


def _detail(plane: Pixels) -> Plane:
    known = np.nan_to_num(plane)
    return np.where(np.isnan(plane), 0, known - blur(known, _BROAD))
