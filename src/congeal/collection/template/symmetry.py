"""A template's rotational symmetry, and the wrong poses that resemble the right one."""

import math

import numpy as np

from congeal.collection.features.gradients import GRADIENTS
from congeal.collection.template.matching import centring, match
from congeal.collection.template.search import RotatedMaps, search
from congeal.collection.template.view import Template
from congeal.geometry.units import Array, invert, similarity

_MAX_ORDER = 60
_ROUND = 0.94  # A template that matches itself this well at every angle has no angle.


def symmetry_step(template: Template) -> float | None:
    """The smallest rotation in degrees that maps a template onto itself: 0 if any does, None if only 360 does."""
    maps, features = template.maps, template.view.features
    centre = centring(maps)

    def correlation(angles: Array) -> Array:
        return match(features.moved(maps, centre @ similarity(angles) @ invert(centre)), maps)

    worst = float(correlation(np.linspace(0, math.pi, 97)).min())
    if worst > _ROUND:
        return 0.0
    for order in range(_MAX_ORDER, 1, -1):
        if correlation(np.arange(1, order // 2 + 1) * (2 * math.pi / order)).min() > 1 - (1 - worst) / 3:
            return 360 / order
    return None


def decoys(template: Array) -> Array:
    """Maps (K, D + 1, h, w) of a gradient template in the wrong poses that resemble it most, such as reversed."""
    peaks, _ = search(RotatedMaps(GRADIENTS, GRADIENTS.quarter_turns(template)), template)
    return GRADIENTS.moved(template, peaks[0, 1:])
