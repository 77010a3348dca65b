"""Telling a part from the plain background of its picture, and from the slivers of its neighbours."""

from __future__ import annotations

import cv2
import numpy as np

from congeal.geometry.arrays import Mask
from congeal.geometry.transform import fitted_within
from congeal.geometry.units import Array
from congeal.geometry.warp import resize
from congeal.image.filters import blur, border_of, filled_hull, pieces
from congeal.image.picture import to_grey

_SIDE = 96  # At this size, the background's own texture is mostly averaged out.
_PLAIN = 0.6  # The share of the border that must be background.
_OVER_BORDER = 3.0  # A part differs from the background by this many times the border's own deviation,
_FAINT = 0.15  # and by this share of its own contrast.
_CORE = 0.4  # Of the part's greatest thickness. Things that touch are joined by thinner necks.
_SLIVER = 0.35  # Of the part's area.
_BESIDE = np.ones((5, 5), np.uint8)
_LEAST_HUE = 0.15  # The share of the colours' difference that no shadow could cause.


def silhouette(image: Array) -> Mask | None:
    """The convex hull of the part in an image (H, W, C). None if the picture has no plain background."""
    small = blur(_reduced(image), 0.7)
    small, border = np.atleast_3d(small), border_of(small.shape[:2])
    contrast = np.linalg.norm(small - np.median(small[border], axis=0), axis=2)
    usual, strong = np.quantile(contrast[border], _PLAIN), np.quantile(contrast, 0.97)
    if _OVER_BORDER * usual >= strong / 2:
        return None
    things = contrast > max(_OVER_BORDER * usual, _FAINT * strong)
    if not (things := things & ~(slivers := _slivers(things, border))).any():
        return None
    # Some of the part may be as bright as the background, and its faint outline lies beside what differs clearly.
    widened = cv2.dilate(filled_hull(things), _BESIDE) > cv2.dilate(slivers.view(np.uint8), _BESIDE)
    return cv2.resize(widened.astype(np.float32), image.shape[1::-1]) > 0.25


def hue_axis(colours: Array) -> Array | None:
    """Weights for R, G and B that show the part, and give its background and its shadow one value.

    None if the part has the background's hue. The part is bright in their sum if it is bright in grey.
    """
    small = _reduced(colours)
    ground = np.median(small[border_of(small.shape[:2])], axis=0)
    shade = ground / (np.linalg.norm(ground) + 1e-30)
    hues = small - (small @ shade)[..., None] * shade
    lengths = np.linalg.norm(hues, axis=2)
    strongest = lengths >= np.quantile(lengths, 0.7)
    axis, differences = np.linalg.eigh(hues[strongest].T @ hues[strongest])[1][:, -1], small[strongest] - ground
    if (
        np.abs(along := differences @ axis).mean()
        <= _LEAST_HUE * np.abs(differences).mean() + 0.02 * np.abs(small).max()
    ):
        return None
    return (axis if along @ to_grey(differences[None])[0] > 0 else -axis).astype(np.float32)


def _slivers(things: Mask, border: Mask) -> Mask:
    """The small things that the border cuts, whether or not they touch the part."""
    labels = pieces(things)
    slivers = _cut_off(labels, border)
    thickness = cv2.distanceTransform((things & ~slivers).view(np.uint8), cv2.DIST_L2, 3)
    cores = thickness > _CORE * thickness.max()
    if (others := _cut_off(pieces(cores), border)).any():
        theirs, ours = (
            cv2.distanceTransform((~each).view(np.uint8), cv2.DIST_L2, 3) for each in (others, cores & ~others)
        )
        slivers |= theirs < np.minimum(ours, _CORE * thickness.max() + 2)
    return slivers


def _cut_off(labels: Array, border: Mask) -> Mask:
    """The pieces at the border that are much smaller than the central one, or lie far from the middle."""
    y, x = (np.linspace(-1, 1, side) ** 2 for side in labels.shape)
    areas = np.bincount(labels.ravel(), np.exp(-2 * (y[:, None] + x)).ravel())
    areas[0] = 0
    return np.isin(labels, labels[border]) & (areas < _SLIVER * areas.max())[labels] & (labels > 0)


def _reduced(image: Array) -> Array:
    size = image.shape[1], image.shape[0]
    return resize(image.astype(np.float32), fitted_within(size, min(_SIDE, max(size))))
