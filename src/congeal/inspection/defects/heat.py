"""A map of anomalies in the input's pixels, and its regions."""

import cv2
import numpy as np

from congeal.geometry.arrays import Size
from congeal.geometry.transform import Transform
from congeal.image.filters import Plane
from congeal.image.region import Region
from congeal.inspection.defects.features import PATCH
from congeal.inspection.regions import measured
from congeal.inspection.tracking import track_regions

_JOINING = 0.8  # Of the threshold. Two peaks are one region if the map stays this high between them.
_EXTENT = 0.55  # Of a region's peak. Features spread a fault to nearby patches, and a strong fault further.


def heat_map(anomalies: Plane, view_from_input: Transform, size: Size) -> Plane:
    """Resample the patches' anomalies (rows, columns) to the input's pixels. Uninspected pixels are 0."""
    view = cv2.resize(anomalies, None, fx=PATCH, fy=PATCH, interpolation=cv2.INTER_CUBIC).clip(min=0)
    heat = view_from_input.inverse().warp(view, size, interpolation="linear", fill=0)
    return heat * (anomalies.max() / max(heat.max(), 1e-9))  # Interpolation must not change the verdict.


def regions_of(heat: Plane, pixel_size: float | None, origin: tuple[int, int] = (0, 0)) -> tuple[Region, ...]:
    """The regions where the map exceeds the threshold of 1, worst first. Its top left corner is `origin`."""
    _, labels, boxes, _ = cv2.connectedComponentsWithStats((heat > _JOINING).view(np.uint8))
    regions = []
    for label, (left, top, width, height, _) in enumerate(boxes.tolist()[1:], start=1):
        window = np.s_[top : top + height, left : left + width]
        own = np.where(labels[window] == label, heat[window], 0)
        if (peak := float(own.max())) >= min(1, heat.max()):
            regions.append(measured(own > _EXTENT * peak, (origin[0] + left, origin[1] + top), peak / (1 + peak)))
    return track_regions([sorted(regions, key=lambda region: -region.score)], pixel_size)[0] or ()
