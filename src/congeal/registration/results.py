"""What the pipeline finds for an image, and for a sequence."""

from __future__ import annotations

from dataclasses import dataclass, replace

from congeal.geometry.arrays import Size
from congeal.geometry.fields import PixelSizes
from congeal.image.placement import Placement
from congeal.registration.framing import Framing
from congeal.verdict import Verdict


@dataclass(frozen=True)
class Result:
    """What was found for one image or frame."""

    verdict: Verdict
    input_size: Size
    depths: tuple[int, int] | None = None  # The input's Z planes and the output's, for a pair that moves along Z.

    def in_units(self, sizes: PixelSizes | None) -> Result:
        """With the sizes of the pixels, unless the images have shown them to be wrong."""
        if sizes is None or self.verdict.has_note("in_pixels"):
            return self
        return replace(self, verdict=replace(self.verdict, pixel_sizes=sizes))

    def placed(self, framing: Framing) -> Result:
        """The result, with its map leading to a canvas and not to the reference."""
        return replace(self, verdict=self.verdict.then(framing.from_reference))


@dataclass(frozen=True)
class Stabilized:
    """What was found for a sequence. The maps lead to the canvas."""

    results: list[Result]
    framing: Framing
    anchor: int | None  # The frame that stays in place, if any does.
    placement: Placement | None = None  # Of the canvas.
