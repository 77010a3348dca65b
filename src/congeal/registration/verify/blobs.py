"""The verifier's evidence for a fit by mutual information, from features to which nothing was fitted."""

import math
from dataclasses import replace

import numpy as np

from congeal.geometry.arrays import Mask
from congeal.geometry.transform import Transform, centre
from congeal.registration.refine.surfaces import Surfaces
from congeal.registration.verify.edges import edge_evidence
from congeal.registration.verify.evidence import NONE, TRIES, Evidence

_FEWEST_CELLS = 24
# Scanners deliver images that are nearly aligned. A search that found nothing would seldom end that near.
_NEAR_ANGLE, _NEAR_SHIFT, _NEAR_ZOOM = 15, 0.1, 0.04  # Degrees, a share of the side, and half a step of the search.
_NEAR_SHARE = 1 / 500  # Of the poses that the search tries.


def blob_evidence(surfaces: Surfaces, on_blobs: Mask) -> Evidence:
    """The evidence of the cells `on_blobs`. The others would only repeat that two outlines are alike.

    Too few cells show blobs for a margin over nearby shifts, which is left to the fit's own uncertainty. But those
    shifts must lose as much of the correlation as for any pair, which rules out stripes.
    """
    if np.count_nonzero(on_blobs) < _FEWEST_CELLS:
        return NONE
    evidence = edge_evidence(surfaces.of(on_blobs))
    # Only one pose is tested, where the least significance allows for many.
    significance = evidence.significance + math.log(TRIES) - _is_nearly_aligned(surfaces) * math.log(_NEAR_SHARE)
    margin = math.inf if evidence.drop >= surfaces.description.least_drop else 0.0
    return replace(evidence, significance=significance, margin=margin)


def _is_nearly_aligned(surfaces: Surfaces) -> bool:
    (reference, moving), motion = surfaces.images, Transform(surfaces.fit.backward)
    shift = np.linalg.norm(motion.apply(centre(reference.size)) - centre(moving.size)) / max(reference.size)
    return bool(abs(motion.angle) < _NEAR_ANGLE and shift < _NEAR_SHIFT and abs(motion.zoom - 1) < _NEAR_ZOOM)
