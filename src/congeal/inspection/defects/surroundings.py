"""What lies outside the crop around a part. It is plain in the good examples, so what stands out there is a fault."""

from dataclasses import replace

import cv2
import numpy as np

from congeal.geometry.transform import Transform
from congeal.geometry.warp import coverage
from congeal.image.filters import Plane, local_mean
from congeal.image.picture import Picture
from congeal.inspection.defects.features import PATCH
from congeal.inspection.defects.settings import RESOLUTION
from congeal.inspection.defects.view import InspectedView, Viewer, view_size

_SPOT, _GROUND = 2.0, 16.0  # Sigmas, in pixels at the default resolution.
_OVER_GOOD = 2.5  # Times the contrast in the surroundings of the good parts. Dust there then passes.
_FAINTEST = 0.08  # Of white.


def contrast_around(viewer: Viewer, picture: Picture, view: InspectedView) -> Plane | None:
    """How much each patch of the whole picture stands out, or 0 if the view inspects it. None if it inspects all."""
    if viewer.pose is None:
        return None
    whole = replace(viewer, size=view_size(np.array(picture.size), RESOLUTION), background=None)
    from_input = Transform.resizing(picture.size, whole.size)
    from_view, inspected = from_input @ view.from_input.inverse(), np.kron(view.wanted, np.ones((PATCH, PATCH), bool))
    outside = ~(
        from_view.warp(inspected, whole.size, interpolation="nearest") & coverage(viewer.size, from_view, whole.size)
    )
    outside &= np.kron(whole.wanted(from_input, picture.size), np.ones((PATCH, PATCH), bool))
    if not outside.any():
        return None
    levels, weight = whole.shown(picture, from_input), outside.astype(np.float32)
    differences = [local_mean(each, weight, _SPOT) - local_mean(each, weight, _GROUND) for each in cv2.split(levels)]
    contrast = np.abs(differences).max(0) * outside
    return cv2.dilate(contrast, np.ones((PATCH, PATCH), np.uint8))[PATCH // 2 :: PATCH, PATCH // 2 :: PATCH]


def limit_around(contrasts: list[float]) -> float:
    """The contrast that fails a part, given the highest around each good one."""
    return max(_OVER_GOOD * float(np.quantile(contrasts, 0.9)), _FAINTEST)
