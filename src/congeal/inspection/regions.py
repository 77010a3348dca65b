"""Grouping per-pixel evidence into changed regions."""

import math
from numbers import Real

import cv2
import numpy as np

from congeal.errors import InputError
from congeal.geometry.arrays import Mask
from congeal.image.filters import Plane, blur
from congeal.image.outlines import length_of
from congeal.image.region import Region
from congeal.inspection.areas import Areas
from congeal.inspection.evidence import Evidence

# Hysteresis thresholds, in units of noise. Pixels over the first are connected; those over the second count.
_JOINING, _COUNTING = 2.0, 5.0
_LEAST_MASS = 60.0  # A region's least sum above that threshold. A long faint crack and a small sharp spot reach it.
_GAP = 15  # Pixels. Changes closer than this are one region, such as a crack that fades in a shadow.
_ROUND_GAP = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (_GAP, _GAP))
_MARGIN = 3
_HALF = 0.58  # Slightly over half, since the remaining blur lowers a thin line's peak.


def find_regions(evidence: Evidence, areas: Areas, sensitivity: float, min_area: float) -> tuple[list[Region], Mask]:
    """The regions of `min_area` pixels or more, clearest first, and their pixels."""
    residual = evidence.residual * np.float32(sensitivity)
    np.maximum(residual, 2 * _COUNTING, out=residual, where=areas.core)
    count, labels = cv2.connectedComponents(_widened(residual > _JOINING, 5))
    counting = residual > _COUNTING
    masses = np.bincount(labels[counting], residual[counting] - _COUNTING, count)
    kept = (masses > _LEAST_MASS)[labels.astype(np.int32, copy=False)]
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(_widened(kept, _GAP))
    regions, changed = [], np.zeros(kept.shape, bool)
    for label, (left, top, width, height, _) in enumerate(boxes.tolist()[1:], start=1):
        window = np.s_[top : top + height, left : left + width]
        found = kept[window] & (labels[window] == label)
        pixels = _true_extent(evidence.difference[window], found, found & counting[window])
        if areas.core[window][found].any():  # Where one texture replaces another, some pixels are alike by chance.
            closed = cv2.morphologyEx((pixels | areas.core[window]).view(np.uint8), cv2.MORPH_CLOSE, _ROUND_GAP)
            pixels |= (closed > 0) & areas.suspect[window] & (labels[window] == label)
        if pixels.sum() < min_area:
            continue
        mass = float((residual[window][found] - _COUNTING).clip(min=0).sum())
        changed[window] |= pixels
        regions.append(measured(pixels, (left, top), score=1 / (1 + math.sqrt(_LEAST_MASS / mass))))
    return sorted(regions, key=lambda region: -region.score), changed


def check_pixel_size(size: float | None) -> None:
    if size is not None and not (isinstance(size, Real) and 1e-30 <= size <= 1e30):
        raise InputError(f"the pixel size must be a number from 1e-30 to 1e30, not {size}")


def _widened(mask: Mask, side: int) -> Plane:
    return cv2.dilate(mask.view(np.uint8), np.ones((side, side), np.uint8))


def _true_extent(difference: Plane, found: Mask, core: Mask) -> Mask:
    """A change's pixels at half maximum, so that its size depends on neither contrast nor sensitivity."""
    sharp = 2 * difference - blur(difference, 1.0)  # Undoes most of the smoothing, which widens a thin line.
    floor = 0.3 * np.median(sharp[core])
    half = np.maximum(cv2.dilate(sharp, np.ones((7, 7), np.uint8)) * _HALF, floor)
    pixels = (_widened(found, _MARGIN) > 0) & (sharp >= half)
    count, labels = cv2.connectedComponents(pixels.view(np.uint8))
    pixels &= (np.bincount(labels[core], minlength=count) > 0)[labels]
    return pixels if pixels.any() else core


def measured(pixels: Mask, origin: tuple[int, int], score: float) -> Region:
    """The region of a window's `pixels`, whose top left lies at `origin`."""

    def outlines(mask: Plane) -> list[Plane]:
        contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE, offset=origin)
        return [cv2.approxPolyDP(contour, 1.0, closed=True) for contour in contours]

    pieces = outlines(pixels.view(np.uint8))
    left, top, width, height = cv2.boundingRect(pixels.view(np.uint8))
    left, top = left + origin[0], top + origin[1]
    around = outlines(_widened(pixels, 2 * _MARGIN + 1))
    outline = around[0] if len(around) == 1 else cv2.convexHull(np.vstack(around))
    return Region(
        box=(left, top, left + width, top + height),
        area=int(pixels.sum()),
        length=round(sum(map(length_of, pieces)), 1),
        score=round(score, 4),
        outline=tuple(map(tuple, outline[:, 0].tolist())),
    )
