"""Changes that are too large to be outliers: whole areas in which the two pictures show different things.

They are found first, by correlation alone, so that they can be excluded from the estimates of light and noise.
"""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from congeal.geometry.arrays import Mask
from congeal.geometry.transform import fitted_within
from congeal.geometry.warp import resize
from congeal.image.filters import Plane, local_mean, pieces

_SIDE = 256  # At this size parallax, focus and noise hardly lower a correlation.
_WINDOW = 5.0  # A Gaussian's sigma, in those pixels.
_ALIKE, _UNLIKE = 0.6, 0.35  # Correlations.
_ABOVE_NOISE = 4.0  # Structure needs this many times the energy of the difference in unchanged areas.
_FAINTEST = 0.02  # It also needs this share of the pictures' own energy in those areas.
_SMALLEST = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (13, 13))  # Narrower changes are found per pixel.


@dataclass(frozen=True)
class Areas:
    """Large changed areas, as masks in BEFORE's pixels."""

    core: Mask  # What has certainly changed.
    suspect: Mask  # The core, and what may have changed around it.
    alike: float  # The share of all structure that both pictures show.


def unlike_areas(before: Plane, after: Plane, weight: Plane) -> Areas:
    """Find large changed areas between two registered grey planes. `weight` is 1 where they can be compared."""
    full = before.shape[1], before.shape[0]
    size = fitted_within(full, min(_SIDE, max(full)))
    share = resize(weight, size)
    seen = share > 0.5

    def detail(plane: Plane) -> Plane:
        small = resize(plane * weight, size) / np.maximum(share, 1e-3)
        small = (small - small[seen].mean()) / (small[seen].std() + 1e-20)
        return local_mean(small, share, 0.8) - local_mean(small, share, 4)

    nothing = np.zeros(before.shape, bool)
    if seen.sum() < _SMALLEST.size:
        return Areas(nothing, nothing, 1.0)
    a, b = detail(before), detail(after)
    aa, bb, ab = (local_mean(p * q, share, _WINDOW) for p, q in ((a, a), (b, b), (a, b)))
    correlation = ab / np.sqrt(np.abs(aa * bb) + 1e-24)
    if not (alike := seen & (correlation > _ALIKE)).any():
        return Areas(nothing, nothing, 0.0)
    bb = bb * np.median(aa[alike] / bb[alike])
    noise = np.median((2 * (1 - correlation) * np.sqrt(np.abs(aa * bb)))[alike])
    structured = seen & (np.maximum(aa, bb) > max(_ABOVE_NOISE * noise, _FAINTEST * aa[alike].mean()))
    core = cv2.morphologyEx((structured & (correlation < _UNLIKE)).view(np.uint8), cv2.MORPH_OPEN, _SMALLEST) > 0
    if not core.any():
        return Areas(nothing, nothing, 1.0)
    core = _with_gaps(core, structured & alike) & seen
    # On a plain background, a window's correlation drops as soon as it touches the change.
    inner = cv2.erode((core | ~seen).view(np.uint8), _SMALLEST, iterations=2)
    inner[~core] = 0
    masks = [
        cv2.resize(each, full, interpolation=cv2.INTER_NEAREST) > 0
        for each in (inner, cv2.dilate(core.view(np.uint8), _SMALLEST))
    ]
    matching = (alike & (structured | (np.minimum(aa, bb) > noise))).sum()
    return Areas(masks[0] & (weight > 0), masks[1], float(matching / (matching + core.sum())))


def _with_gaps(core: Mask, alike: Mask) -> Mask:
    """Add to `core` the gaps and holes in which nothing matches, such as the plain inside of a new object."""
    closed = core | ((cv2.morphologyEx(core.view(np.uint8), cv2.MORPH_CLOSE, _SMALLEST, iterations=2) > 0) & ~alike)
    labels = pieces(~closed)
    open_ = np.bincount(labels[alike], minlength=labels.max() + 1) > 0
    open_[np.r_[labels[0], labels[-1], labels[:, 0], labels[:, -1]]] = True
    return closed | ~open_[labels]
