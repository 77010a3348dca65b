"""The one pipeline of all front ends: `register` for a pair, `stabilize` for a sequence and `stitch` for tiles.

They take lazy images, whatever their format, and give a verdict for each. All results leave through `gate.final`.
"""

from __future__ import annotations

from congeal.registration.mosaic.blending import blended
from congeal.registration.mosaic.stitching import Stitched, stitch
from congeal.registration.mosaic.survey import kind_of, require_one_kind
from congeal.registration.registering import register, require_reference
from congeal.registration.results import Result, Stabilized
from congeal.registration.stabilizing import stabilize
from congeal.registration.volume.pair import output_depth

__all__ = [
    "Result",
    "Stabilized",
    "Stitched",
    "blended",
    "kind_of",
    "output_depth",
    "register",
    "require_one_kind",
    "require_reference",
    "stabilize",
    "stitch",
]  # fmt: skip
