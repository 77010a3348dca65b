"""How much two pictures differ where nothing changed. It is more where both have more texture."""

import cv2
import numpy as np

from congeal.geometry.arrays import Mask
from congeal.image.filters import Plane, sampled

_GROUPS = 12


def quantile_by_texture(values: Plane, texture: Plane, seen: Mask, quantile: float) -> Plane:
    """For each pixel, a quantile of the `values` of the pixels with as much texture. `seen` selects among samples."""
    textures, values = sampled(texture)[seen], sampled(values)[seen]
    order = np.argsort(textures)
    # Ever smaller groups towards the strongest texture, since a plain picture has few edges.
    ends = (len(order) * (1 - np.geomspace(1, 0.02, _GROUPS)[1:])).astype(int)
    groups = [group for group in np.split(order, ends) if len(group)]
    levels = [np.median(textures[group]) for group in groups]
    quantiles = np.maximum.accumulate([np.quantile(values[group], quantile) for group in groups])
    steps = np.linspace(0, levels[-1] + 1e-6, 256)
    table = np.interp(steps, levels, quantiles).astype(np.float32)
    return cv2.LUT(cv2.convertScaleAbs(texture, alpha=255 / steps[-1]), table)
