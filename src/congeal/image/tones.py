"""A soft image as a blurred function of a sharp one's grey values, as PET is of the tissues that MRI shows.

The share of the soft image that the best such function explains is the correlation ratio, which gives their
mutual information if the rest is Gaussian.
"""

import math

import numpy as np

from congeal.geometry.arrays import Mask, Matrix
from congeal.geometry.warp import resize
from congeal.image.filters import Plane, blur, local_mean
from congeal.image.pyramid import Pyramid
from congeal.image.reduced import Reduced

_BLUR, _SHADING = 1.0, 2.0  # Sigmas, in reduced pixels. Without the broad shading, the residual is nearly white.
_SIDE = 160
_FAINT = 0.2  # Of the mean energy, as for the texture of any cell.


def sharpness(pyramid: Pyramid) -> float:
    """The spread of fine detail over that of coarser detail, at a side of 160 pixels. Photos have 0.5 to 1."""
    plane = Reduced.of(pyramid, _SIDE / math.sqrt(math.prod(pyramid.size))).planes[0]
    fine, coarse = (float((blur(plane, sigma) - blur(plane, 2 * sigma)).std()) for sigma in (0.7, 2.0))
    return fine / (coarse + 1e-12)


def on_blobs(pyramid: Pyramid, points: Matrix) -> Mask:
    """Which points (N, 2) lie on a soft image's structure, and not on its background."""
    image = band(pyramid, _SIDE / math.sqrt(math.prod(pyramid.size)))
    x, y = image.from_full.apply(points).round().clip(0, np.subtract(image.size, 1)).astype(int).T
    energies = blur(np.square(image.planes[0]), 2 * _SHADING)[y, x]
    return np.asarray(energies > _FAINT * energies.mean())


def band(pyramid: Pyramid, scale: float) -> Reduced:
    """A soft image without its shading, with an energy of 1."""
    image = Reduced.of(pyramid, scale)
    plane = _without_shading(image.planes[0], image.valid)
    return image._replace(planes=plane[None] / np.float32(np.linalg.norm(plane) + 1e-12))


def tone_basis(pyramid: Pyramid, scale: float, tones: int) -> Reduced:
    """Orthonormal planes that span what `band` would give for any piecewise linear function of the grey value."""
    image, plane = Reduced.of(pyramid, scale), pyramid.levels[pyramid.index_for(0.25 / scale)].plane
    low, high = np.quantile(plane[::2, ::2], [0.002, 0.998]).tolist()
    places = (plane - low) * (tones / (high - low + 1e-9))
    ramps = (blur(resize((places - knot).clip(0, 1), image.size), _BLUR) for knot in range(tones))
    columns = np.array([_without_shading(each, image.valid).ravel() for each in ramps], np.float64)
    energies, axes = np.linalg.eigh(columns @ columns.T)
    basis = (axes / np.sqrt(energies.clip(0) + 1e-6 * energies[-1] + 1e-12)).T @ columns
    return image._replace(planes=basis.reshape(-1, *image.planes.shape[1:]).astype(np.float32))


def _without_shading(plane: Plane, valid: Plane | None) -> Plane:
    fine = plane - local_mean(plane, valid, _SHADING)
    return fine if valid is None else fine * valid
