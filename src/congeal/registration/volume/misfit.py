"""The motion that a shift along Z does not follow, such as a tilt or a squeeze.

Each block of the two stacks gives a Lucas-Kanade shift in three dimensions, twice: from alternate bands of its rows.
The mean product of the two is the squared shift without the noise.
"""

import math

import numpy as np

from congeal.geometry.arrays import Matrix, Pixels
from congeal.registration.volume.depth import gaussian_weights

_MOST_SAMPLES = 24  # Along Z.
_MOST_SIDE = 96  # Of the planes that are looked at.
_BLOCKS, _LAYERS, _BAND = 3, 10, 4  # Blocks along X and Y, and along Z; and the rows of a band.
_SIGMA, _MARGIN = 1.0, 1.5  # In steps between the samples.
_DAMPING = 0.05  # Of the mean information. A nearly empty block counts as unmoved.
_SIGNIFICANT = 2.5  # Standard errors.


def depth_misfit(reference: Pixels, moving: Pixels, shift: float, spacing: float, pixel: float) -> float:
    """The root mean square, in voxels of the output, for two band-passed stacks that are aligned in X and Y.

    `shift` and `spacing` are as in `depth_shift`, and a pixel of the stacks is `pixel` of the output's wide.
    """
    low, high = max(shift, 0), min((len(reference) - 1) * spacing, len(moving) - 1 + shift)
    step = max(spacing, 1, (high - low) / _MOST_SAMPLES)
    if (count := math.floor((high - low) / step - 2 * _MARGIN) + 1) < 2:
        return 0.0
    z, factor = low + step * (_MARGIN + np.arange(count)), math.ceil(math.sqrt(reference[0].size) / _MOST_SIDE)
    ours = _sampled(reference, z / spacing, _SIGMA * step / spacing, factor)
    theirs = _sampled(moving, z - shift, _SIGMA * step, factor)
    if min(ours.shape[1:]) < 2 * _BAND * _BLOCKS:
        return 0.0
    terms = [_in_blocks(np.array([each, *np.gradient(each)])) for each in (ours, theirs)]
    crossed, own, other = (first @ second.mT for first, second in (terms, terms[:1] * 2, terms[1:] * 2))
    gain = np.sqrt((own[..., :1, :1] + 1e-30) / (other[..., :1, :1] + 1e-30))
    crossed, other = crossed * gain, other * gain**2
    rhs = (own[..., 1:, 0] - crossed[..., 1:, 0] + crossed[..., 0, 1:] - other[..., 1:, 0]) / 2
    shared = (crossed + crossed.mT).mean(0) / 2  # The noise of the two stacks adds nothing to it.
    # What only changes a block's contrast has gone into its gain, and tells nothing of a shift.
    information = shared[:, 1:, 1:] - shared[:, 1:, :1] * shared[:, :1, 1:] / (np.abs(shared[:, :1, :1]) + 1e-30)
    floor = _DAMPING * np.abs(np.einsum("bii->i", own[..., 1:, 1:].mean(0))) / len(information) + 1e-30
    values, vectors = np.linalg.eigh(information)
    information = (measured := vectors * values.clip(0)[:, None] @ vectors.mT) + np.diag(floor)
    scales = np.array([step, factor * pixel, factor * pixel])
    first, second = np.linalg.solve(information, rhs[..., None])[..., 0] * scales
    strength = np.einsum("bii->b", information)
    products = np.vecdot(first, second) * (weights := strength / (strength + strength.mean() / 2))
    cosines = products / (np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1) + 1e-30)
    if cosines.sum() <= _SIGNIFICANT * np.linalg.norm(cosines):
        return 0.0
    first, second = _affine_motions(measured, rhs) * scales[:, None]
    return math.sqrt(max(products.sum() / weights.sum(), np.vdot(first, second)))


def _affine_motions(information: Matrix, rhs: Matrix) -> Matrix:
    """Each half's affine fit (2, 3, 4), whose squares add up to its mean square. It reaches the empty parts too."""
    counts = len(information) // _BLOCKS**2, _BLOCKS, _BLOCKS
    centres = (np.indices(counts).reshape(3, -1).T + 0.5) / counts - 0.5
    terms = np.c_[np.ones(len(centres)), math.sqrt(12) * centres]
    normal = np.einsum("bij,bk,bl->ikjl", information, terms, terms).reshape(12, 12)
    normal += np.diag(1e-3 * normal.diagonal().reshape(3, 4)[:, 0].repeat(4) + 1e-30)
    return np.linalg.solve(normal, np.einsum("hbi,bk->ikh", rhs, terms).reshape(12, 2)).T.reshape(2, 3, 4)


def _sampled(planes: Pixels, places: Matrix, sigma: float, factor: int) -> Pixels:
    """A stack at those places along Z, with its planes reduced by a factor."""
    height, width = (side // factor for side in planes.shape[1:])
    small = sum(planes[:, y::factor, x::factor][:, :height, :width] for y, x in np.ndindex(factor, factor))
    return np.tensordot(gaussian_weights(places, len(planes), sigma).astype(np.float32), small, 1)


def _in_blocks(terms: Pixels) -> Pixels:
    """(2 halves, blocks, terms, voxels), from (terms, Z, H, W)."""
    count, depth, height, width = terms.shape
    layers = min(_LAYERS, max(depth // 2, 1))
    planes, bands, columns = depth // layers, height // (2 * _BAND * _BLOCKS), width // _BLOCKS
    top, first = (height - 2 * _BAND * _BLOCKS * bands) // 2, (depth - layers * planes) // 2
    cut = terms[:, first : first + layers * planes, top : top + 2 * _BAND * _BLOCKS * bands, : _BLOCKS * columns]
    split = cut.reshape(count, layers, planes, _BLOCKS, bands, 2, _BAND, _BLOCKS, columns)
    return split.transpose(5, 1, 3, 7, 0, 2, 4, 6, 8).reshape(2, layers * _BLOCKS**2, count, -1)
