"""Exact poses for images of one rigid object, by registering each to their mean at full resolution."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from congeal.collection.features.limits import PoseFamily
from congeal.collection.mean import MeanImage, Placed
from congeal.geometry.error_map import ErrorMap
from congeal.geometry.transform import Transform
from congeal.image.pyramid import Pyramid
from congeal.progress import log
from congeal.registration.error.estimate import with_error
from congeal.registration.pair.tone import refine_in_tone
from congeal.registration.refine.matrix import refine, start
from congeal.registration.verify.evidence import examine, levels_to_verify
from congeal.verdict import Verdict

_TEMPLATE_ERROR = 0.01  # Of the frame's longer side: how far a template's pose may be off.
_GAIN = 4  # How many times more consistent than the template's the registered poses must be,
_CLOSED = 0.005  # unless a loop closes to this many pixels, which two different objects never do.


@dataclass(frozen=True)
class ExactTemplate:
    """A mean image to which images are registered, within its region."""

    mean: MeanImage
    datum: bool = False  # Whether the user chose the region. If so, there is no fallback to a rougher pose.

    def refined(self, image: Placed, family: PoseFamily, *, clearly: bool = False) -> Placed | None:
        """The image with its exact pose, or None if the match of the region cannot be verified."""
        backward = self._backward(Pyramid.of_plane(image.grey, image.valid), image.from_base, family, clearly=clearly)
        return None if backward is None else image._replace(from_base=backward @ self.mean.from_base)

    def measured(self, image: Placed, family: PoseFamily) -> tuple[Transform | None, ErrorMap | None]:
        """The map from the base to the image, as `refined` finds it, and its error in the base."""
        moving = Pyramid.of_plane(image.grey, image.valid)
        if (backward := self._backward(moving, image.from_base, family)) is None:
            return None, None
        errors = with_error(Verdict(1.0, backward.inverse()), self._pyramid, moving, family).errors
        return backward @ self.mean.from_base, errors and errors.without_unmatched().carried(
            self.mean.from_base.inverse()
        )

    def _backward(
        self, moving: Pyramid, rough: Transform, family: PoseFamily, *, clearly: bool = False
    ) -> Transform | None:
        """The verified map from the mean's pixels to an image's, given a `rough` one from the base."""
        reference, guess = self._pyramid, (rough @ self.mean.from_base.inverse()).matrix
        if (fit := start(reference, moving, guess, family, _TEMPLATE_ERROR * max(reference.size))) is None:
            return None
        fit = refine_in_tone(reference, moving, refine(reference, moving, fit, family), family)
        # Start at the finest level that helped, since two different parts also agree on a coarse one.
        for index in sorted({fit.index, *(i for i in levels_to_verify(reference, fit.overlap) if i > fit.index)}):
            if (evidence := examine(reference, moving, fit, index)).significant:
                break
        return Transform(fit.backward) if (evidence.clear if clearly else evidence.verified) else None

    def is_rigid(self, probes: Sequence[Placed], family: PoseFamily) -> bool:
        """Whether the probes register clearly to this mean, and a loop of them closes well."""
        pairs = [(probe, exact) for probe in probes if (exact := self.refined(probe, family, clearly=True))]
        if len(pairs) < 2:
            return False
        first, second = pairs[0][1], pairs[1][1]
        again = ExactTemplate(MeanImage.of([first], self.mean.region, self.mean.from_base)).refined(second, family)
        moved, left = np.mean([self._gap(*pair) for pair in pairs]), self._gap(again, second) if again else np.inf
        log.debug("exact: poses move by %.3f px, and a loop closes to %.3f px", moved, left)
        return bool(left < max(moved / _GAIN, _CLOSED))

    @cached_property
    def _pyramid(self) -> Pyramid:
        levels, shown = self.mean.levels.astype(np.float32), self.mean.shown
        return Pyramid.of_plane(levels, None if shown.all() else shown).only(self.mean.region)

    def _gap(self, first: Placed, second: Placed) -> float:
        """The mean distance, in an image's pixels, between where two poses put the region."""
        stride = max(min(self.mean.region.shape) // 32, 1)
        points = self.mean.from_base.inverse().apply(
            np.argwhere(self.mean.region[::stride, ::stride])[:, ::-1] * stride
        )
        return float(np.linalg.norm(first.from_base.apply(points) - second.from_base.apply(points), axis=1).mean())
