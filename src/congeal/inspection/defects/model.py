"""What is learned from good parts, and how it judges a picture."""

from __future__ import annotations

import hashlib
import threading
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from congeal.geometry.arrays import Size
from congeal.geometry.transform import Transform
from congeal.geometry.units import Array
from congeal.image.filters import Plane
from congeal.image.picture import Picture
from congeal.image.region import Region
from congeal.inspection.defects.features import PATCH, PatchFeatures
from congeal.inspection.defects.heat import heat_map, regions_of
from congeal.inspection.defects.layout import Layout
from congeal.inspection.defects.limit import Limit
from congeal.inspection.defects.scoring import Scorer, combined
from congeal.inspection.defects.settings import JudgingSettings
from congeal.inspection.defects.shades import shades_of
from congeal.inspection.defects.surroundings import contrast_around
from congeal.inspection.defects.view import InspectedView, Viewer, eight_bit
from congeal.verdict import Verdict

UNLIKE = "it is unlike the other good parts"

_FOREIGN = 2.0  # Times the furthest example's distance from the others' mean.
_NO_MATCH = Verdict.rejected(
    "no_match", "as a whole it does not resemble the good parts", "check that a part is in view, and the light"
)


@dataclass(frozen=True)
class Examples:
    """The good parts that a model compares with."""

    names: list[str]
    digests: list[str]  # Of their pixels.
    patches: Array  # (N, views, patches, D), in half precision. A second view is shifted.
    shades: Array  # (N, rows, columns, 4)
    held_out: Array  # (N, rows, columns): each one's map, against the others.
    pictures: list[bytes]  # Their views, as JPEG.


class Finding(NamedTuple):
    """How unusual one part is. Anomalies are scaled so that the threshold is 1."""

    anomalies: Plane  # For each patch.
    view_from_input: Transform
    input_size: Size
    regions: tuple[Region, ...]
    nearest: str  # The good example that it resembles most.
    around: Plane | None = None  # For each patch of the whole input that the view leaves out.

    @property
    def anomaly(self) -> float:
        return round(float(max(self.anomalies.max(), 0 if self.around is None else self.around.max())), 4)

    @property
    def passed(self) -> bool:
        return self.anomaly <= 1

    def heat(self) -> Plane:
        heat = heat_map(self.anomalies, self.view_from_input, self.input_size)
        if self.around is None:
            return heat
        whole = Transform.resizing(self.input_size, (PATCH * self.around.shape[1], PATCH * len(self.around)))
        return np.maximum(heat, heat_map(self.around, whole, self.input_size))


@dataclass(frozen=True, eq=False)
class InspectionModel:
    """A model of good parts, which scores new ones. It is thread-safe."""

    viewer: Viewer
    features: PatchFeatures
    examples: Examples
    detectors: list[str]
    scales: Array  # The high quantile of each detector's scores by which its maps are divided.
    labelled: bool
    false_alarms: float | None
    left_out: dict[str, str]  # The examples that were not used, and why.
    limit_around: float | None = None  # The contrast outside the crop that fails a part.
    layout: Layout | None = None  # If each picture holds several parts.
    _preparing: threading.Lock = field(default_factory=threading.Lock, init=False, repr=False)

    @property
    def scores(self) -> Array:
        """The examples' held-out scores."""
        return self.examples.held_out.max((1, 2))

    def limit(self, false_alarms: float | None = None) -> Limit:
        return Limit.of(
            self.scores,
            false_alarms or self.false_alarms,
            list(self.left_out.values()).count(UNLIKE),
            labelled=self.labelled,
        )

    def judge(self, picture: Picture, settings: JudgingSettings) -> tuple[Verdict, Finding | None]:
        """The part's pose, and a finding unless it is rejected."""
        verdict, finding = self.score(picture, settings.false_alarms)
        if finding is not None and not finding.passed:
            finding = finding._replace(regions=regions_of(finding.heat(), settings.pixel_size))
        return verdict, finding

    def score(self, picture: Picture, false_alarms: float | None) -> tuple[Verdict, Finding | None]:
        """The part's pose, and unless it is rejected, a finding without its regions."""
        if not (verdict := self.viewer.place(picture)).ok:
            return verdict, None
        examples, view = self.examples, self.viewer.view(picture, verdict)
        own = np.array(examples.digests) == digest(picture)
        if own.any():  # An example would match itself, so it keeps the map that it got against the others.
            patches, scores = examples.patches[own][0, 0].astype(np.float32), examples.held_out[own][0]
        else:
            patches = self.features.describe(eight_bit(view.levels))
            with self._preparing:
                scorer = self._scorer
            scores = combined(scorer.maps(patches, shades_of(view.levels), view.wanted), self.scales)
        anomalies = scores / np.float32(self.limit(false_alarms).score)
        nearest = examples.names[
            np.where(own, np.inf, np.square(self._summaries - self._summary(patches)).sum(1)).argmin()
        ]
        finding = Finding(anomalies, view.from_input, picture.size, (), nearest, self._around(picture, view))
        if finding.passed and self.viewer.pose is None and self._is_foreign(patches):
            return _NO_MATCH, None
        return verdict if self.features.weights_sha256 else verdict.noting("no_backbone"), finding

    def _around(self, picture: Picture, view: InspectedView) -> Plane | None:
        """The anomalies outside the crop, if any is over the limit."""
        if self.limit_around is None or (contrast := contrast_around(self.viewer, picture, view)) is None:
            return None
        return contrast / np.float32(self.limit_around) if contrast.max() > self.limit_around else None

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self.detectors, self.examples.patches, self.examples.shades, self.viewer.part)

    def _summary(self, patches: Array) -> Array:
        """About a hundred of a part's patches, as one vector."""
        chosen = np.flatnonzero(self.viewer.part)
        return patches[chosen[:: 1 + len(chosen) // 100]].ravel().astype(np.float32)

    @cached_property
    def _summaries(self) -> Array:
        return np.array([self._summary(each) for each in self.examples.patches[:, 0]])

    @cached_property
    def _means(self) -> Array:
        return self.examples.patches[:, 0].mean(1, np.float32)

    def _is_foreign(self, patches: Array) -> bool:
        """Whether the picture shows no part. Each patch may match the background, so this compares the mean patch."""
        count, centre = len(self._means), self._means.mean(0)
        furthest = np.linalg.norm(self._means - centre, axis=1).max() * count / (count - 1)
        return bool(np.linalg.norm(patches.mean(0) - centre) > _FOREIGN * furthest)


def digest(picture: Picture) -> str:
    return hashlib.sha256(np.ascontiguousarray(picture.pixels).data).hexdigest()[:16]
