"""What belongs to the camera in a sequence: its marks, and its sensor's fixed-pattern noise."""

from __future__ import annotations

from dataclasses import replace

import cv2
import numpy as np

from congeal.errors import ImageError
from congeal.geometry.arrays import Mask, Matrix
from congeal.geometry.interpolation import interpolate
from congeal.geometry.transform import Transform, largest_move
from congeal.image.filters import Plane
from congeal.image.pyramid import Pyramid, despeckled
from congeal.parallel import in_parallel, workers_for
from congeal.registration.pair.matrix import CHANGED
from congeal.registration.sequence.coherence import shift_between
from congeal.registration.sequence.frames import Frames
from congeal.registration.sequence.links import measured_motion
from congeal.registration.verify.marks import find_marks

_PAIRS = 4  # At each of two gaps.
_MOVED = 0.3  # Pixels, beyond three standard errors.
_IN_MOST = 0.75  # Of the pairs that moved. Parts of the specimen also seem static, but in few of the pairs.
_LEAST_MARKS = 0.003  # Of a frame.
_SAMPLED, _SAMPLED_PIXELS = 16, 25_000_000
_WHITE = -0.4  # Neighbouring differences correlate by -0.5 in white noise, and by over -0.2 in what a lens has blurred.
_FAINTEST_PATTERN = 0.05  # Of the finest detail of the plainest frame.
_PASSES, _ROUNDS = 3, 5  # Of finding the shifts, and for each, of separating the two layers.


def without_camera(frames: Frames) -> Frames:
    """These frames, set to leave out what stays at the same pixels while the specimen moves."""
    frames = replace(frames, pattern=_sensor_pattern(frames))
    marks, mislead = _marks(frames)
    return replace(frames, marks=marks, marks_mislead=mislead)


def _marks(frames: Frames) -> tuple[Mask | None, bool]:
    """The mask of what is static in pairs of frames whose other structure moves. None if the camera did not move.

    Also gives whether ignoring it changed the answer for any pair.
    """

    def marks_in(indices: tuple[int, int]) -> tuple[Mask, bool] | None:
        first, second = map(frames.usable, indices)
        if first is None or second is None or first.size != second.size:
            return None
        if (marks := find_marks(first, second)) is None or marks.solid:
            return None
        hidden = marks.at_full_size(first.size)
        if (motion := measured_motion(first.without(hidden), second.without(hidden), frames.family)) is None:
            return None
        distance = largest_move(motion.transform, first.size)
        if distance <= _MOVED + 3 * motion.error or not marks.contradict(first, second, motion.transform):
            return None
        unaware = measured_motion(first, second, frames.family)
        return hidden, unaware is None or marks.apart(unaware.transform, motion.transform, marks.rest) > CHANGED

    # Frames far apart show a slow drift, and neighbours a specimen that changes.
    starts = frames.spread(2 * _PAIRS)
    pairs = sorted({*zip(starts, starts[len(starts) // 2 :], strict=False)})
    pairs += [(start, start + 1) for start in starts[:-1:2] if (start, start + 1) not in pairs]
    sample = next(filter(None, map(frames.usable, starts)), None)
    workers = 1 if sample is None else max(workers_for(sample.size) // 2, 2 if max(sample.size) < 2048 else 1)
    found = [each for each in in_parallel(marks_in, pairs, workers) if each is not None]
    masks = [mask for mask, _ in found if mask.shape == found[0][0].shape]
    if len(masks) < min(2, len(pairs)):
        return None, False
    marks = np.asarray(np.sum(masks, axis=0, dtype=np.uint8) >= _IN_MOST * len(masks))
    return (marks, any(changed for _, changed in found)) if marks.mean() > _LEAST_MARKS else (None, False)


def _sensor_pattern(frames: Frames) -> Plane | None:
    """The part of every frame that is the same at each pixel, if it is as sharp as only a sensor can make it."""
    if (sample := _sample(frames)) is None or not _has_white_pattern(sample):
        return None
    pattern = _noise_like_part(sample.mean(axis=0))
    for _ in range(_PASSES):
        pyramids = [Pyramid.of_plane(each - pattern) for each in sample]
        clearest = pyramids[int(np.argmax([(each - pattern).std() for each in sample]))]
        shifts = [shift_between(clearest, each, None) for each in pyramids]
        placed = [index for index, shift in enumerate(shifts) if shift is not None]
        if len(placed) < 3:
            return None  # The sharp pattern is all there is: a still, fine texture.
        pattern = _separated(sample[placed], np.array([each.pixels for each in shifts if each is not None]), pattern)
    return pattern


def _sample(frames: Frames) -> Plane | None:
    """Whole frames of one size from all over the sequence; (N, H, W)."""
    planes: list[Plane] = []
    indices = frames.spread(_SAMPLED)
    for index in indices[::2] + indices[1::2]:
        try:
            picture = frames.read(index)
        except ImageError:
            continue
        if picture.visible() is None and (not planes or planes[0].shape == picture.size[::-1]):
            planes.append(despeckled(picture.grey()))
        if planes and len(planes) * planes[0].size > _SAMPLED_PIXELS:
            break
    planes = [plane for plane in planes if np.ptp(plane)]
    return np.array(planes) if len(planes) >= 4 and min(planes[0].shape) >= 16 else None


def _has_white_pattern(sample: Plane) -> bool:
    """Whether two halves of the sample share white noise along rows or along columns, which includes stripes."""
    middle = sample[:, max(sample.shape[1] // 2 - 128, 0) :, max(sample.shape[2] // 2 - 128, 0) :][:, :256, :256]
    for planes in middle, middle.mT:
        slopes = np.diff(planes, axis=2)
        first, second = slopes[::2].mean(axis=0), slopes[1::2].mean(axis=0)
        shared, beside = (first * second).mean(), (first[:, 1:] * second[:, :-1]).mean()
        if shared > _FAINTEST_PATTERN * slopes.var(axis=(1, 2)).min() and beside < _WHITE * shared:
            return True
    return False


def _noise_like_part(mean: Plane) -> Plane:
    """Estimate the pattern by a Wiener filter, which keeps the frequency bands that are as weak as the finest."""
    fine = mean - cv2.GaussianBlur(mean, (0, 0), 8)
    stripes = np.median(fine, axis=0) + np.median(fine, axis=1, keepdims=True)  # Of the sensor's columns and rows.
    values = np.fft.rfft2(fine - stripes)
    radii = np.hypot(np.fft.fftfreq(len(mean))[:, None], np.fft.rfftfreq(mean.shape[1]))
    rings = np.minimum(64 * radii, 31).astype(np.intp)
    powers = np.bincount(rings.ravel(), np.square(np.abs(values)).ravel()) / np.maximum(np.bincount(rings.ravel()), 1)
    shares = np.minimum(powers[24:].mean() / (powers + 1e-30), 1)
    return (stripes + np.fft.irfft2(values * shares[rings], mean.shape)).astype(np.float32)


def _separated(sample: Plane, shifts: Matrix, pattern: Plane) -> Plane:
    """Alternating least squares for frame = gain * (the specimen, shifted) + offset + pattern."""

    def moved(plane: Plane, shift: Matrix) -> Plane:
        return interpolate(plane, Transform.translation(*shift), plane.shape[::-1], cv2.INTER_CUBIC, cv2.BORDER_REFLECT)

    sample = sample - sample.mean(axis=(1, 2), keepdims=True)
    flat = sample.reshape(len(sample), -1)
    gains = np.array([(each - pattern).std() for each in sample], np.float32)
    for _ in range(_ROUNDS):
        aligned = (gain * moved(each - pattern, shift) for each, shift, gain in zip(sample, shifts, gains, strict=True))
        specimen = sum(aligned, np.zeros_like(pattern)) / (gains @ gains + 1e-20)
        seen = np.array([moved(specimen, -shift) for shift in shifts]).reshape(len(shifts), -1)
        gains = np.vecdot(flat - pattern.ravel(), seen) / (np.vecdot(seen, seen) + 1e-20)
        left = flat.mean(axis=0) - gains @ seen / len(seen)
        # Remove what correlates with the specimen. It is no sensor pattern, and would bias faint frames to no shift.
        left -= np.linalg.lstsq(seen @ seen.T, seen @ left, rcond=1e-4)[0] @ seen
        pattern = left.reshape(pattern.shape)
    return pattern
