"""Grouping per-pixel evidence into changed regions."""

import math
from collections.abc import Iterator

import cv2
import numpy as np
from numpy.typing import NDArray

from congeal.geometry.arrays import Mask
from congeal.image.filters import Plane, blur, pieces
from congeal.image.outlines import length_of
from congeal.image.region import Region
from congeal.inspection.areas import Areas
from congeal.inspection.evidence import Evidence

Window = tuple[slice, slice]

# Hysteresis thresholds, in units of noise. Pixels over the first are connected; those over the second count.
_JOINING, _COUNTING = 2.0, 5.0
_LEAST_MASS = 60.0  # A region's least sum above that threshold. A long faint crack and a small sharp spot reach it.
_GAP = 15  # Pixels. Changes closer than this are one region, such as a crack that fades in a shadow.
_ROUND_GAP = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (_GAP, _GAP))
_SOLID = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (11, 11))  # What holds this disc is an object, and no crack.
_UNUSUAL_TEXTURE = 1.35  # Nearly twice the usual energy.
_STRONG_TEXTURE = 2.0  # Times that.
_LEAST_TEXTURE_MASS = 300.0
_TEXTURE_REACH, _OWN_TEXTURE = 12, 0.2  # So much of a change in texture must lie this many pixels from any sharp one.
_QUIET = 0.1  # Of a change's median difference. A gap with less lies between two objects.
_STRIP = 8  # Pixels.
_MARGIN = 3
_HALF = 0.58  # Slightly over half, since the remaining blur lowers a thin line's peak.


def find_regions(
    evidence: Evidence, areas: Areas, compared: Mask, sensitivity: float, min_area: float
) -> tuple[list[Region], Mask]:
    """The regions of `min_area` pixels or more, clearest first, and their pixels."""
    sharp, masses = _sharp_changes(evidence, areas, sensitivity)
    faint, more = _faint_changes(evidence.texture, sharp | areas.suspect, sensitivity)
    near: Plane = np.maximum(_widened(masses > 0, _GAP), _widened(faint, _MARGIN))
    changed, masses = sharp | faint, masses + more
    inner = cv2.erode(compared.view(np.uint8), np.ones((2 * _STRIP + 1,) * 2, np.uint8), borderValue=(0,)) > 0
    regions = []
    for window, own in _groups(near, changed):
        pixels = changed[window] & own
        if not pixels.any() or pixels.sum() < min_area or _is_strip(pixels, inner[window]):
            changed[window] &= ~own
            continue
        score = 1 / (1 + 1 / math.sqrt(masses[window][own].sum() + 1e-9))
        regions.append(measured(pixels, (window[1].start, window[0].start), score))
    return sorted(regions, key=lambda region: -region.score), changed


def _groups(near: Plane, changed: Mask) -> Iterator[tuple[Window, Mask]]:
    """A window and a mask for each region. Solid objects are regions of their own, and a crack's pieces are one."""
    count, labels = cv2.connectedComponents(near)
    labels = np.asarray(labels, np.int32)
    objects = pieces(_widened(changed, _MARGIN) > 0)
    solid = np.zeros(objects.max() + 1, bool)
    solid[objects[cv2.erode(changed.view(np.uint8), _SOLID, borderValue=(0,)) > 0]] = True
    for label, window in _windows(labels):
        if (seeds := solid[objects[window]] & (own := labels[window] == label)).any():
            _, nearest = cv2.distanceTransformWithLabels((~seeds).view(np.uint8), cv2.DIST_L2, 3)
            labels[window][own] = count + nearest[own]
            count += int(nearest.max())
    return ((window, labels[window] == label) for label, window in _windows(labels))


def _windows(labels: NDArray[np.int32]) -> list[tuple[int, Window]]:
    """The bounding box of each label over 0. SciPy's `find_objects` would add 0.3 s of imports to every run."""
    places = np.nonzero(labels)
    low, high = np.full((2, labels.max() + 1), labels.size), np.zeros((2, labels.max() + 1), int)
    for axis, each in enumerate(places):
        np.minimum.at(low[axis], labels[places], each)
        np.maximum.at(high[axis], labels[places], each + 1)
    boxes = enumerate(np.vstack([low, high]).T.tolist())
    return [(label, np.s_[top:bottom, left:right]) for label, (top, left, bottom, right) in boxes if bottom]


def _sharp_changes(evidence: Evidence, areas: Areas, sensitivity: float) -> tuple[Mask, Plane]:
    """The pixels of the changes in brightness or colour, and each pixel's share of the least mass of a region."""
    # Noise would join all changes into one, if a higher sensitivity lowered the first threshold too.
    joining = _JOINING / min(sensitivity, 1)
    excess = evidence.residual - np.float32(joining + (_COUNTING - _JOINING) / sensitivity)
    np.maximum(excess, _COUNTING / sensitivity, out=excess, where=areas.core)
    kept, masses = _clusters(
        _widened((evidence.residual > joining) | areas.core, 5), excess * (sensitivity / _LEAST_MASS)
    )
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(_widened(kept, _GAP))
    changed = np.zeros(kept.shape, bool)
    for label, (left, top, width, height, _) in enumerate(boxes.tolist()[1:], start=1):
        window = np.s_[top : top + height, left : left + width]
        found = kept[window] & (labels[window] == label)
        pixels = _true_extent(evidence.difference[window], found, found & (excess[window] > 0))
        if areas.core[window][found].any():  # Where one texture replaces another, some pixels are alike by chance.
            closed = cv2.morphologyEx((pixels | areas.core[window]).view(np.uint8), cv2.MORPH_CLOSE, _ROUND_GAP)
            alike = evidence.difference[window] < _QUIET * np.median(evidence.difference[window][pixels])
            gaps = cv2.morphologyEx(alike.view(np.uint8), cv2.MORPH_OPEN, _SOLID)
            pixels |= (closed > gaps) & areas.suspect[window] & (labels[window] == label)
        changed[window] |= pixels
    return changed, masses


def _faint_changes(texture: Plane, sharp: Mask, sensitivity: float) -> tuple[Mask, Plane]:
    """The same for changes in texture. A sharp change alters the lines around it too, and keeps its own outline."""
    level = _UNUSUAL_TEXTURE / min(sensitivity, 1) ** 0.5
    excess, unusual = (texture - np.float32(level)).clip(0) * (sensitivity / _LEAST_TEXTURE_MASS), texture > level
    # A strong change is a region of its own, although a weak one lies beside it.
    strong = _widened(_clusters((texture > _STRONG_TEXTURE * level).view(np.uint8), excess)[0], 3 * _MARGIN) > 0
    labels = pieces(unusual & (strong | (_widened(strong, 3 * _MARGIN) == 0)))
    beyond = np.where(_widened(sharp, 2 * _TEXTURE_REACH + 1), 0, excess)
    total, own = (np.bincount(labels.ravel(), each.ravel()) for each in (excess, beyond))
    kept = ((total > 1) & (own > _OWN_TEXTURE * total))[labels] & (labels > 0)
    return kept, np.where(kept, excess * np.square(texture / np.float32(level)), np.float32(0))


def _clusters(joined: Plane, excess: Plane) -> tuple[Mask, Plane]:
    """The connected pieces whose positive `excess` adds up to over 1, and that excess, which is never 0 there."""
    count, labels = cv2.connectedComponents(joined)
    counting = excess > 0
    kept = (np.bincount(labels[counting], excess[counting], count) > 1)[labels.astype(np.int32, copy=False)] & (
        joined > 0
    )
    return kept, np.maximum(excess, np.float32(1e-9)) * kept


def _is_strip(pixels: Mask, inner: Mask) -> bool:
    """Whether a change only runs along the border, as where two pictures were cropped or scanned differently."""
    short, long = sorted(cv2.minAreaRect(cv2.findNonZero(pixels.view(np.uint8)))[1])
    return long > max(4 * short, 3 * _STRIP) and not (pixels & inner).any()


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

    own = outlines(pixels.view(np.uint8))
    left, top, width, height = cv2.boundingRect(pixels.view(np.uint8))
    left, top = left + origin[0], top + origin[1]
    around = outlines(_widened(pixels, 2 * _MARGIN + 1))
    outline = around[0] if len(around) == 1 else cv2.convexHull(np.vstack(around))
    return Region(
        box=(left, top, left + width, top + height),
        area=int(pixels.sum()),
        length=round(sum(map(length_of, own)), 1),
        score=round(score, 4),
        outline=tuple(map(tuple, outline[:, 0].tolist())),
    )
