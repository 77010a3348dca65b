"""Whether another transform fits as well: a repeating pattern, stripes, or a symmetric subject."""

import cv2
import numpy as np

from congeal.geometry.families import Family
from congeal.pairs.contrast import Plane
from congeal.pairs.correlation import correlate
from congeal.pairs.pyramid import Pyramid, detail
from congeal.pairs.refine import Fit

_WINDOW = 256
_NEAR = 5  # Pixels around the answer that belong to its own peak.
_SAME = 0.93  # A place that resembles the answer's this much cannot be told from it.
_ANGLES = 360


def is_ambiguous(reference: Pyramid, moving: Pyramid, fit: Fit, family: Family, index: int) -> bool:
    """Whether, on one level, the part of the reference that both images show occurs in it again."""
    level = reference.levels[index]
    other_index = moving.index_for(level.step * fit.overlap.zoom)
    size = np.minimum(level.size, _WINDOW)
    left, top = np.clip(fit.overlap.middle / level.step - size / 2, 0, level.size - size).astype(int)
    matrix = (
        moving.levels[other_index].from_full @ fit.backward @ level.to_full @ [[1, 0, left], [0, 1, top], [0, 0, 1]]
    )

    def laid(plane: Plane) -> Plane:
        return cv2.warpPerspective(plane, matrix, size.tolist(), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)

    ours = reference.described(detail, index)[top : top + size[1], left : left + size[0]].copy()
    ours[:3] = ours[-3:] = ours[:, :3] = ours[:, -3:] = 0  # The blur behind `detail` made these up.
    theirs = laid(moving.described(detail, other_index))
    shown = cv2.erode((theirs != 0).astype(np.float32), np.ones((7, 7), np.uint8), borderValue=(0,))
    theirs *= shown
    return _repeats(ours, theirs, shown) or (family != "translation" and _is_symmetric(ours * shown, theirs))


def _repeats(ours: Plane, theirs: Plane, shown: Plane) -> bool:
    matches = np.abs(correlate(ours, (ours != 0).astype(np.float32), theirs, shown, least_overlap=0.5))
    here = float(matches[0, 0])
    matches = np.roll(matches, (_NEAR, _NEAR), axis=(0, 1))
    matches[: 2 * _NEAR + 1, : 2 * _NEAR + 1] = 0
    return float(matches.max()) > _SAME * here


def _is_symmetric(ours: Plane, theirs: Plane) -> bool:
    """Whether a turn about the centre of the texture matches as well as none."""
    moments = cv2.moments(np.square(np.square(ours)))
    if not moments["m00"]:
        return False
    middle, radius = (moments["m10"] / moments["m00"], moments["m01"] / moments["m00"]), max(ours.shape) // 2
    rings = [
        cv2.warpPolar(plane, (radius, _ANGLES), middle, radius, cv2.INTER_LINEAR | cv2.WARP_FILL_OUTLIERS)
        for plane in (ours, theirs)
    ]
    spectra = [np.fft.rfft(ring, axis=0) for ring in rings]
    matches = np.abs(np.fft.irfft((spectra[0] * spectra[1].conj()) @ np.arange(radius)))
    return bool(matches[10:-9].max() > _SAME * matches[0])
