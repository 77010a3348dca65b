"""Further templates for the unusual members of a collection, such as faces in profile.

The mean of all images resembles none of them. The mean of a few at each end of a principal component is closer.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from congeal.collection.features.thumbnails import Thumbnails
from congeal.collection.template.matching import average
from congeal.collection.template.peaks import Choice, best_peak
from congeal.collection.template.search import RotatedMaps, search
from congeal.collection.template.view import FeatureView, Template
from congeal.geometry.units import Array

_COMPONENTS = 3
_AVERAGED = 6
FEWEST_MEMBERS = 4 * _AVERAGED


@dataclass(frozen=True)
class Variants:
    """Templates (K, D + 1, h, w), in the coarse view and in the fine one."""

    coarse: Array
    fine: Array

    @classmethod
    def of(cls, coarse: Array, fine: Array) -> Variants:
        """Build variants from the aligned members' maps, by principal component analysis."""
        points = fine[:, :-1].reshape(len(fine), -1)
        points = points - points.mean(0)
        places = np.linalg.eigh(points @ points.T)[1][:, -_COMPONENTS:].T
        ends = [each >= np.sort(each)[-_AVERAGED] for each in (*places, *-places)]
        return cls(*(np.concatenate([average(maps, weights) for weights in ends]) for maps in (coarse, fine)))

    def search(self, thumbnails: Thumbnails, view: FeatureView) -> Choice:
        """Each image's pose against the variant that it resembles most. `view` is that of the fine templates."""
        rotated, choices = RotatedMaps.of(thumbnails, view.features), []
        peaks, heights = map(np.stack, zip(*(search(rotated, each[None]) for each in self.coarse), strict=True))
        for image, best in enumerate(heights[:, :, 0].argmax(0)):
            one, template = slice(image, image + 1), Template(view, self.fine[best, None])
            choices.append(best_peak(template, thumbnails[one], peaks[best, one], heights[best, one]))
        return Choice(*map(np.concatenate, zip(*choices, strict=True)))
