"""Exact poses for images of one rigid thing: the registration engine, against their mean at full resolution."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from congeal.collection.estimator import Packed
from congeal.collection.features.limits import PoseFamily
from congeal.geometry.arrays import Mask, Size
from congeal.geometry.families import project
from congeal.geometry.transform import Transform
from congeal.geometry.warp import warp
from congeal.imaging.filters import Plane
from congeal.imaging.pyramid import Pyramid
from congeal.progress import log
from congeal.registration.refine import Fit, refine, start
from congeal.registration.tone import refine_in_tone
from congeal.registration.verify import NONE, Evidence, examine, levels_to_verify

AVERAGED = 8  # Images in the mean. Its noise then adds a sixteenth to a pose's error.

_TEMPLATE_ERROR = 0.01  # Of the frame's longer side: how far a template's pose may be off.
_PROBES = 3
_GAIN = 4  # How many times more consistent than the template's the registered poses must be.


class Placed(NamedTuple):
    """An image's brightness, which of its pixels are valid, and where a template puts the base in it."""

    grey: Plane
    valid: Mask | None
    from_base: Transform


class _Registered(NamedTuple):
    fit: Fit
    evidence: Evidence


@dataclass(frozen=True)
class ExactTemplate:
    """A mean image that is NaN where no input shows it, the region on which poses are measured, and the base."""

    mean: Plane
    region: Mask
    from_base: Transform
    datum: bool  # Whether the user chose the region, so that no other pose will do.

    @classmethod
    def of(
        cls, images: Sequence[Callable[[], Placed]], blank: ExactTemplate, family: PoseFamily
    ) -> ExactTemplate | None:
        """Fill a `blank` template with the mean of a few images. None if they are not of one rigid thing."""
        first = images[0]()
        seed = blank._showing(first, first.from_base)
        if not blank.datum and not seed._is_rigid([image() for image in images[1 : 1 + _PROBES]], family):
            return None
        placed, total, counts = 0, np.zeros_like(seed.mean), np.zeros_like(seed.mean)
        for image in (first, *(each() for each in images[1:])):
            if (from_base := seed.refined(image, family)) is not None:
                laid = blank._showing(image, from_base).mean
                total, counts, placed = total + np.nan_to_num(laid), counts + np.isfinite(laid), placed + 1
        if 2 * placed <= len(images):
            return None
        mean = np.where(2 * counts > placed, total / np.maximum(counts, 1), np.nan)
        return replace(blank, mean=mean.astype(np.float16))

    @classmethod
    def blank(cls, size: Size, from_base: Transform, region: Mask, *, datum: bool) -> ExactTemplate:
        return cls(np.full(size[::-1], np.nan, np.float16), region, from_base, datum)

    def refined(self, image: Placed, family: PoseFamily) -> Transform | None:
        """Where the base lies in an image, or None if its region cannot be verified there."""
        found = self._register(image, family)
        if found is None or not found.evidence.verified:
            return None
        return Transform(found.fit.backward) @ self.from_base

    def pack(self) -> Packed:
        settings = {"from_base": self.from_base.matrix.tolist(), "datum": self.datum}
        return Packed(settings, {"mean": self.mean, "region": np.packbits(self.region, axis=1)})

    @classmethod
    def unpack(cls, packed: Packed) -> ExactTemplate:
        settings, arrays = packed
        region = np.unpackbits(arrays["region"], axis=1, count=arrays["mean"].shape[1]).astype(bool)
        return cls(arrays["mean"], region, Transform(settings["from_base"]), settings["datum"])

    @cached_property
    def _pyramid(self) -> Pyramid:
        shown = np.isfinite(self.mean)
        return Pyramid.of_plane(self.mean.astype(np.float32), None if shown.all() else shown).only(self.region)

    def _showing(self, image: Placed, from_base: Transform) -> ExactTemplate:
        """The template of one image, at mean 0 and spread 1."""
        grey = image.grey if image.valid is None else np.where(image.valid, image.grey, np.float32(np.nan))
        size = self.mean.shape[1], self.mean.shape[0]
        laid = warp(grey[..., None], self.from_base @ from_base.inverse(), size, fill=np.nan)[0][..., 0]
        mean, spread = (value.item() for value in cv2.meanStdDev(laid, mask=np.isfinite(laid).view(np.uint8)))
        return replace(self, mean=(laid - mean) / max(spread, 1e-30))

    def _register(self, image: Placed, family: PoseFamily) -> _Registered | None:
        reference, moving = self._pyramid, Pyramid.of_plane(image.grey, image.valid)
        guess = (image.from_base @ self.from_base.inverse()).matrix
        if (fit := start(reference, moving, guess, family, _TEMPLATE_ERROR * max(reference.size))) is None:
            return None
        fit, evidence = refine_in_tone(reference, moving, refine(reference, moving, fit, family), family), NONE
        # From the finest level that helped: two different parts agree on a coarse one too.
        for index in sorted({fit.index, *(i for i in levels_to_verify(reference, fit.overlap) if i > fit.index)}):
            if (evidence := examine(reference, moving, fit, index)).significant:
                break
        return _Registered(fit, evidence)

    def _is_rigid(self, probes: list[Placed], family: PoseFamily) -> bool:
        """Whether other images clearly match this one, and then each other, more exactly than the template put them."""
        poses, moves, points = [], [], self._region_points()
        for probe in probes:
            found = self._register(probe, family)
            log.debug("exact: %s", found and found.evidence)
            if found is not None and found.evidence.clear:
                poses.append(probe._replace(from_base=Transform(found.fit.backward) @ self.from_base))
                moves.append(self._gap(probe.from_base, poses[-1].from_base, points))
        if len(poses) < 2:
            return False
        again = self._showing(poses[0], poses[0].from_base).refined(poses[1], family)
        left = np.inf if again is None else self._gap(again, poses[1].from_base, points)
        log.debug("exact: moved by %s px, and a loop closes to %.3f px", np.round(moves, 3), left)
        return bool(_GAIN * left < np.mean(moves))

    def _region_points(self) -> Plane:
        stride = max(min(self.region.shape) // 32, 1)
        return np.argwhere(self.region[::stride, ::stride])[:, ::-1] * float(stride)

    def _gap(self, first: Transform, second: Transform, points: Plane) -> float:
        """The mean distance, in the image's pixels, between where two poses put points of the mean."""
        here, there = (project((pose @ self.from_base.inverse()).matrix, points) for pose in (first, second))
        return float(np.linalg.norm(here - there, axis=1).mean())
