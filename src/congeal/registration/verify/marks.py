"""The camera's own marks: field stops, bars, rims, dust and captions.

They stay at the same pixels while the specimen moves or is replaced. So structure that agrees at exactly zero motion
is suspect whenever other structure, spread over the picture, does not. No particular shape of mark is assumed.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from congeal.geometry.arrays import Mask, Size
from congeal.geometry.interpolation import interpolate
from congeal.geometry.mapping import Mapping, as_shift
from congeal.geometry.transform import Transform, global_part
from congeal.image.filters import Plane, blur, pieces
from congeal.image.flow import LucasKanade, gradients
from congeal.image.pyramid import Pyramid, detail

SIDE = 512  # Of the level that is looked at.
_WINDOW = (9, 9)
_PLACES = 500
ALIKE = 0.8  # A window is still if it correlates this well at zero motion,
_UNMOVED = 0.15  # and its Lucas-Kanade shift is under this many pixels,
_BY_NOISE = 0.5  # or explains less than this share of the difference, as it may of noise.
_ABOVE_NOISE = 4.0  # Structure has this many times the energy that the window's finest detail predicts for noise,
_NOISE_RATIO = 0.115  # which is this share of that detail's energy,
_FAINTEST = 0.003  # and this share of the picture's range of brightness: under it, rounding makes patterns.
_FEWEST_STILL = 0.01  # Of all structure. Less than this agrees by chance.
# Shares of the area that all structure spans. What spans less than the first is an object in a still scene. Of a faint
# specimen only the best-lit part rises above the noise, so less will do. The last is enough to doubt zero motion.
_LEAST_SPAN, _FAINT_SPAN, _WIDESPREAD = 0.25, 0.1, 0.5
_SOLID_SIDE = 1 / 7  # Of the picture. Marks are thinner than this,
_SOLID_SHARE = 0.1  # and a still scene has such patches over this share of the picture.
_FAINT = 0.1  # The share of one structure's energy under which another is faint beside it. Faint marks need no mask.
_CONTRADICTING = 0.25  # Of the still structure.
_RELATED = 0.2  # A mean correlation that unrelated structure does not reach, even beside the marks.
APART = 2  # Pixels of the level. A smaller motion counts as none.
_NEARLY_ALL = 0.9
_GUARD = np.ones((7, 7), np.uint8)


@dataclass(frozen=True)
class Marks:
    """Still structure that may be the camera's."""

    mask: Mask  # At a reduced size, whose pixels are `step` full pixels wide.
    still: Mask
    rest: Mask
    step: int
    outweighed: bool  # The moving structure outweighs the still structure within it, so zero motion is doubtful.
    solid: bool  # The still structure fills areas, as a background does and marks do not.
    border: bool  # It is only bare edges along the rows and columns.
    in_place: bool  # The rest correlates at zero motion too, so it has moved little if at all.

    @property
    def doubted(self) -> bool:
        """Whether an answer that only the still structure supports is to be rejected."""
        return self.outweighed and not self.solid

    def at_full_size(self, size: Size) -> Mask:
        rows, columns = (np.minimum((np.arange(n) + self.step // 2) // self.step, most - 1)
                         for n, most in zip(size[::-1], self.mask.shape, strict=True))  # fmt: skip
        return self.mask[np.ix_(rows, columns)]

    def contradict(self, first: Pyramid, second: Pyramid, first_from_second: Transform) -> bool:
        """Whether the still structure rules a motion out. An edge that runs along the motion only seems still."""
        unmoved, moved = (
            1.001 - local_correlation(first, second, each)[self.still]
            for each in (Transform.identity(), first_from_second)
        )
        return bool(np.mean(moved > 3 * unmoved) > _CONTRADICTING)

    def rest_matches(self, first: Pyramid, second: Pyramid, first_from_second: Mapping) -> float:
        """The mean local correlation, under a motion, of the structure that is not still. Unrelated ones give 0."""
        return float(local_correlation(first, second, first_from_second)[self.rest].mean())

    def rest_agrees(self, first: Pyramid, second: Pyramid, first_from_second: Mapping) -> bool:
        """Whether the structure that is not still matches under a motion, better than unrelated structure would."""
        return self.rest_matches(first, second, first_from_second) > _RELATED

    def apart(self, first: Mapping, second: Mapping, mask: Mask) -> float:
        """How far apart two mappings put the places of one of the masks, as a median in pixels of the masks' level."""
        places = np.argwhere(mask)[:: max(int(mask.sum()) // _PLACES, 1), ::-1] * float(self.step)
        return float(np.median(np.linalg.norm(first.apply(places) - second.apply(places), axis=1))) / self.step


def followed_marks(first: Pyramid, second: Pyramid, mapping: Mapping) -> Marks | None:
    """The marks, if they alone support an answer that was found without looking for any. Most answers have none."""
    motion, index = global_part(mapping), first.index_within(SIDE)
    shift, step = as_shift(motion), first.levels[index].step
    if first.size != second.size or (shift is not None and np.hypot(*shift) > APART * step):
        return None
    matches = local_correlation(first, second, motion)[first.cached(_structured, index)]
    if np.count_nonzero(matches > _RELATED) > _NEARLY_ALL * len(matches):  # This spares most frames the search.
        return None
    if (marks := find_marks(first, second)) is None or not marks.doubted or marks.contradict(first, second, motion):
        return None
    return None if marks.rest_agrees(first, second, mapping) else marks


def may_have_border(image: Pyramid) -> bool:
    """A quick test: edges that run along whole rows and columns survive averaging along them, and texture does not."""
    plane = image.cached(detail, image.index_within(SIDE // 4))
    return bool(min(plane.mean(axis).var() for axis in (0, 1)) > _FAINT * plane.var())


def find_marks(first: Pyramid, second: Pyramid) -> Marks | None:
    """What stays still in two images of one size while the rest does not. None if nothing does, or nearly all."""
    index = first.index_within(SIDE)
    maps, step = _compared(first, second, index), first.levels[index].step
    still = maps.still
    near_still = cv2.dilate(still.view(np.uint8), _GUARD) > 0
    rest = maps.moved & ~near_still
    if still.sum() <= _FEWEST_STILL * rest.sum() or not rest.any():
        return None
    span = _hull(rest)
    spanned = cv2.contourArea(span) / (cv2.contourArea(_hull(still | rest)) + 1)
    faint = maps.energy[rest].mean() < _FAINT * maps.energy[still].mean()
    if spanned < (_FAINT_SPAN if faint else _LEAST_SPAN):
        return None
    if _is_outline(rest, near_still, maps):
        return None
    among = still & (cv2.fillConvexPoly(np.zeros(still.shape, np.uint8), span, (1,)) > 0)
    rest_energy = float((rest * maps.energy).sum())
    outweighed = spanned > _WIDESPREAD and (rest.sum() > among.sum() or rest_energy > maps.energy[among].sum())
    strong = still & (maps.energy > _FAINT * rest_energy / rest.sum())
    border = bool(np.median(np.abs(_orientations(still, maps).real)) > _NEARLY_ALL)
    return Marks(
        _with_surroundings(strong, rest * maps.energy),
        still,
        rest,
        step,
        bool(outweighed),
        _is_solid(still, rest) and not border,
        border,
        bool(maps.shared[rest].sum() > rest_energy / 2),
    )


class _Maps(NamedTuple):
    still: Mask  # Structure in both images that agrees at zero motion.
    moved: Mask  # Structure in either that does not.
    energy: Plane
    shared: Plane  # The part of that which both have.
    details: tuple[Plane, Plane]


def _compared(first: Pyramid, second: Pyramid, index: int) -> _Maps:
    a, b = (each.cached(detail, index) for each in (first, second))
    aa, bb, ab = np.abs(_mean(a * a)) + 1e-12, np.abs(_mean(b * b)) + 1e-12, _mean(a * b)
    miss = b * np.sqrt(aa / bb) - a
    equations = LucasKanade.of(*gradients(a), miss, _mean)
    equations = equations.damped(0.05 * equations.strength)
    right, down = equations.shifts()
    explained = right * equations.x + down * equations.y  # The part of the squared difference that the shift removes.
    unmoved = (explained < _UNMOVED**2 * equations.strength / 2) | (explained < _BY_NOISE * _mean(miss * miss))
    agrees = unmoved & (ab > ALIKE * np.sqrt(aa * bb))
    ours, theirs = (each.cached(_structured, index) for each in (first, second))
    valid = np.ones(a.shape, bool)
    for level in first.levels[index], second.levels[index]:
        valid &= True if level.valid is None else _mean(level.valid) > 0.99
    return _Maps(agrees & ours & theirs & valid, ~agrees & (ours | theirs) & valid, (aa + bb) / 2, ab, (a, b))


def _structured(pyramid: Pyramid, index: int) -> Mask:
    """Where a level shows more than noise."""
    plane = pyramid.levels[index].plane
    soft = blur(plane, 1.5)
    coarse = _mean(np.square(soft - blur(plane, 3)))
    return coarse > (_FAINTEST * np.ptp(soft)) ** 2 + _noise(plane)


def _noise(plane: Plane) -> float:
    """The energy that white noise would have in the coarse band, from the quiet part of the finest band."""
    fine = _mean(np.square(plane - blur(plane, 1.0)))[::4, ::4]
    fine = fine[fine > 1e-10]  # Bars and clipped areas have no noise.
    return _ABOVE_NOISE * _NOISE_RATIO * float(np.quantile(fine, 0.25)) if len(fine) else 0.0


def local_correlation(first: Pyramid, second: Pyramid, first_from_second: Mapping) -> Plane:
    """Each window's correlation under a mapping, on a reduced level of the first image."""
    level = first.levels[index := first.index_within(SIDE)]
    other = second.index_for(level.step / global_part(first_from_second).zoom)
    on_level = Transform(level.from_full) @ first_from_second @ Transform(second.levels[other].to_full)
    a = first.cached(detail, index)
    b = interpolate(second.cached(detail, other), on_level, level.size, cv2.INTER_LINEAR, cv2.BORDER_CONSTANT)
    return _mean(a * b) / np.sqrt(np.abs(_mean(a * a) * _mean(b * b)) + 1e-24)


def _mean(plane: Plane) -> Plane:
    return cv2.blur(plane, _WINDOW, borderType=cv2.BORDER_REFLECT)


def _hull(mask: Mask) -> Plane:
    """The convex hull of a mask without its smallest pieces, which may be noise."""
    labels = pieces(mask)
    masses = np.bincount(labels[mask])
    order = np.argsort(masses)
    kept = np.zeros(len(masses), bool)
    kept[order[np.cumsum(masses[order]) > 0.1 * masses.sum()]] = True
    shown = kept[labels]
    rows = np.flatnonzero(shown.any(1))  # Only the ends of each row can be corners.
    left, right = shown[rows].argmax(1), shown.shape[1] - 1 - shown[rows, ::-1].argmax(1)
    return cv2.convexHull(np.c_[np.r_[left, right], np.r_[rows, rows]].astype(np.int32))


def _is_outline(rest: Mask, near_still: Mask, maps: _Maps) -> bool:
    """Whether all that moves is one edge, seen at two places, that ends at the still structure.

    That is an object which covers part of the scene, as the Moon covers the Sun. A specimen has texture.
    """
    labels = pieces(rest)
    masses = np.bincount(labels[rest], maps.energy[rest])
    touching = np.unique(labels[rest & (cv2.dilate(near_still.view(np.uint8), _GUARD) > 0)])
    if np.sort(masses[touching])[-4:].sum() < _NEARLY_ALL * masses.sum():  # Where the two cross, each is cut in two.
        return False
    return bool(np.median(np.abs(_orientations(rest, maps))) > _NEARLY_ALL)


def _orientations(mask: Mask, maps: _Maps) -> NDArray[np.complex64]:
    """Each window's structure tensor as a complex number: its coherence, at twice the angle of its gradient.

    It has size 1 on a bare edge and near 0 on texture. It is real if the edge runs along a row or a column.
    """
    slopes = [gradients(each) for each in maps.details]
    xx, xy, yy = (sum(_mean(each[i] * each[j])[mask] for each in slopes) for i, j in ((0, 0), (0, 1), (1, 1)))
    return np.asarray((xx - yy + 2j * xy) / (xx + yy + 1e-20))


def _is_solid(still: Mask, rest: Mask) -> bool:
    side = max(round(_SOLID_SIDE * np.sqrt(still.size)), 5 * _WINDOW[0]) | 1  # A soft edge looks three windows wide.
    filled, spoiled = (cv2.blur(each.astype(np.float32), (side, side)) for each in (still, rest))
    cores = ((filled > 0.9) & (spoiled < 0.01)).view(np.uint8)
    return bool(cv2.dilate(cores, np.ones((side, side), np.uint8)).mean() > _SOLID_SHARE)


def _with_surroundings(marks: Mask, energy: Plane) -> Mask:
    """The marks, and what they cut off from the specimen, such as the dark outside of a field stop."""
    free = cv2.dilate(marks.view(np.uint8), _GUARD) == 0
    labels = pieces(free)
    masses = np.bincount(labels.ravel(), (energy * free).ravel())
    return ~free | (masses < 0.05 * masses.max())[labels]
