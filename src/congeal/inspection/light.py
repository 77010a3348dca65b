"""Matching the focus and the light of two registered planes, so that neither counts as change."""

import cv2
import numpy as np

from congeal.image.filters import Plane, blur, broad_mean, enlarged, filled, local_mean, sampled

_BLURS = (0.5, 0.7, 1.0, 1.4, 2.0, 2.8, 4.0, 5.6)
_TONES = 32
_UNLIKE = 0.5  # The largest change in a pixel's brightness rank that uneven light explains, as a share of all.
_LINE_HELPS = 0.97  # A straight line must leave this share of the difference that a tone curve leaves.
_FOCUS_PATCH = 512


def defocus(before: Plane, after: Plane, weight: Plane) -> tuple[float, float]:
    """The blur that each plane needs to be as soft as the other. One of the two is 0."""
    busy = broad_mean(np.abs(cv2.Laplacian(blur(before, 2.0), -1)) * weight, _FOCUS_PATCH / 4)
    middle = (np.array(np.unravel_index(busy.argmax(), busy.shape)) + 0.5) * before.shape / busy.shape
    top, left = (middle - _FOCUS_PATCH / 2).clip(0, np.maximum(np.subtract(before.shape, _FOCUS_PATCH), 0)).astype(int)
    ours, theirs, weight = (
        plane[top : top + _FOCUS_PATCH, left : left + _FOCUS_PATCH] for plane in (before, after, weight)
    )

    def sharpness(plane: Plane, sigma: float = 0) -> float:
        """The log ratio of fine detail to coarse, which neither lighting nor slight misalignment changes."""
        fine, middling, coarse = (blur(plane, np.hypot(sigma, width)) for width in (1.0, 2.0, 6.0))
        return float(
            np.log(
                (np.abs(fine - middling) * weight).sum() / ((np.abs(middling - coarse) * weight).sum() + 1e-9) + 1e-9
            )
        )

    first, second = sharpness(ours), sharpness(theirs)
    sharper, blurs = ours if first > second else theirs, np.array([0, *_BLURS])
    needed = float(np.interp(-min(first, second), [-sharpness(sharper, sigma) for sigma in blurs], blurs))
    return (needed, 0.0) if first > second else (0.0, needed)


def relit(source: Plane, target: Plane, weight: Plane, sigma: float) -> Plane:
    """Match the lighting of `source` to `target`: a tone curve, then a gain and offset that vary over `sigma` px.

    Where the light has moved, brightness in one plane says little of the other, and a fitted curve would flatten the
    detail. So a straight line is used instead if it fits better.
    """
    step = max(min(int(sigma / 5), min(source.shape) // 32), 1) | 1
    few = [np.ascontiguousarray(plane[::step, ::step]) for plane in (source, target, weight)]

    def miss(start: Plane) -> float:
        return float(np.average(np.abs(_with_local_gain(start, few[1], few[2], sigma / step) - few[1]), weights=few[2]))

    if not few[2].any():
        return _with_local_gain(source, target, weight, sigma)
    ours, theirs = (np.abs(each - local_mean(each, few[2], sigma / step / 4))[few[2] > 0].mean() for each in few[:2])
    gain = np.float32(theirs / (ours + 1e-12))
    curved = miss(few[0] * gain) >= _LINE_HELPS * miss(_toned(*few))
    return _with_local_gain(_toned(source, target, weight) if curved else source * gain, target, weight, sigma)


def _toned(source: Plane, target: Plane, weight: Plane) -> Plane:
    seen = sampled(weight) > 0
    ours, theirs = sampled(source)[seen], sampled(target)[seen]
    # A stain would be the source's darkest group, and the fitted curve would remove it. So pixels count only if
    # they rank alike in both planes, and the ends only if they are extreme in both.
    ranks = np.array([np.searchsorted(np.sort(values), values) for values in (ours, theirs)])
    alike = np.ptp(ranks, axis=0) <= max(_UNLIKE * len(ours), np.median(np.ptp(ranks, axis=0)))
    order, few = np.flatnonzero(alike)[np.argsort(ours[alike])], 1 + len(ours) // 500
    groups = [group for group in np.array_split(order, _TONES) if len(group)]
    groups = [np.argsort(ranks.max(0))[:few], *groups, np.argsort(ranks.min(0))[-few:]]
    levels, tones = (np.array([np.median(values[group]) for group in groups]) for values in (ours, theirs))
    return _through_curve(source, levels, tones)


def _with_local_gain(toned: Plane, target: Plane, weight: Plane, sigma: float) -> Plane:
    seen = sampled(weight) > 0
    floor = np.float32(0.02 * sampled(target)[seen].var() + 1e-12)  # Where there is no contrast, the gain stays 1.
    fitted, trust = toned, weight
    for index in range(3):
        if index:
            miss = np.square(target - fitted)
            trust = weight / (1 + miss / np.float32(16 * np.median(sampled(miss)[seen]) + 0.01 * floor))
        total = broad_mean(trust, sigma)
        x, y, xx, xy = (
            broad_mean(trust * a * b, sigma) / (total + 1e-6)
            for a, b in ((toned, 1), (target, 1), (toned, toned), (toned, target))
        )
        gain = ((xy - x * y + floor) / (xx - x * x + floor)).clip(0.5, 2)
        known = (total > 0.02).astype(np.float32)  # Elsewhere the lighting is extrapolated.
        fitted = enlarged(filled(gain, known), toned) * toned + enlarged(filled(y - gain * x, known), toned)
    return fitted


def _through_curve(plane: Plane, levels: Plane, tones: Plane) -> Plane:
    """Apply a tone curve. It is extrapolated linearly, so that a pixel darker than all others stays darker."""
    levels, tones = np.maximum.accumulate([levels, tones], axis=1)
    slope = np.ptp(tones) / max(np.ptp(levels), 1e-9)
    low, high = float(plane.min()), float(plane.max()) + 1e-6
    steps = np.linspace(low, high, 4096)
    table = np.interp(steps, levels, tones) + slope * (steps - steps.clip(levels[0], levels[-1]))
    return table.astype(np.float32)[((plane - low) * (4095 / (high - low)) + 0.5).astype(np.uint16)]
