"""Poses from a search or an encoder's guess, refined and checked against the collection's templates."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from congeal.collection.estimator import Estimates, Packed, prefixed, under
from congeal.collection.features.base import DINOV2, Features
from congeal.collection.features.gradients import GRADIENTS
from congeal.collection.features.limits import PoseFamily
from congeal.collection.features.thumbnails import QUICK_THUMBNAIL_SIDE, THUMBNAIL_SIDE, Thumbnails
from congeal.collection.template.examples import Examples
from congeal.collection.template.matching import energy_of, match
from congeal.collection.template.peaks import Choice, best_peak
from congeal.collection.template.search import ANGLES, RotatedMaps, TemplateSearch, zooms_for
from congeal.collection.template.variants import Variants
from congeal.collection.template.view import FeatureView, Template
from congeal.geometry.arrays import Matrix
from congeal.geometry.units import Array, angle_of, similarity, unit_grid

if TYPE_CHECKING:
    from congeal.collection.template.network import TemplateNetwork
    from congeal.nn.rate import RateEncoder

_TEMPLATES = ("coarse", "fine", "outline", "quick")
_SUBJECT = 0.1  # The share of a template's strongest energy that still belongs to the subject.
# Of the lowest accepted score, which makes it half of the median. A variant is the mean of a few images, so it matches
# less well than the template does. Subjects of other kinds reach about half of this.
_UNUSUAL = 5 / 6


@dataclass(frozen=True)
class Thresholds:
    """The scores that separate the verdicts, all measured on the fitted sample."""

    least_score: float
    least_margin: float
    trusted_score: float  # An encoder's pose that refines to this score needs no search.
    least_quick_score: float

    def code(self, score: float, margin: float) -> str | None:
        """The code with which a refined pose is rejected, if it is."""
        if score < self.least_score:
            return "no_match"
        return "ambiguous" if margin < self.least_margin else None


@dataclass(frozen=True)
class TemplateEstimator:
    """A `PoseEstimator` that searches for each pose, and refines it against templates.

    Where the features are slow, it first tries a guess: an encoder's, or else that of a search by gradients.
    """

    coarse: Template  # For the search.
    fine: Template  # For refinement and the score.
    outline: Template | None  # For a last refinement, when fine detail such as a thread differs between copies.
    quick: Template  # For the fast variant.
    decoys: Array  # The quick template in the wrong poses that resemble it most, to check an encoder.
    thresholds: Thresholds
    symmetry: float | None
    variants: Variants | None = None
    encoder: RateEncoder | None = None
    examples: Examples | None = None  # With these, the encoder is trained when asked for, and only for `network`.
    fast: bool = False

    tag: ClassVar[str] = "template"

    @property
    def features(self) -> str:
        return self.fine.view.features.name

    @property
    def thumbnail_side(self) -> int:
        return QUICK_THUMBNAIL_SIDE if self.fast and not self._guesses_by_gradients else THUMBNAIL_SIDE

    @property
    def colour(self) -> bool:
        return self.features == DINOV2 and self.thumbnail_side > QUICK_THUMBNAIL_SIDE

    @property
    def _guesses_by_gradients(self) -> bool:
        return self.features == DINOV2 and self.examples is not None

    def estimate(self, thumbnails: Thumbnails) -> Estimates:
        if self.fast:
            return self._estimate_quickly(thumbnails)
        if self.examples is None or self._guesses_by_gradients:
            poses, scores, margins = self._from_guesses(thumbnails)
        else:
            poses, scores, margins = best_peak(self.fine, thumbnails, *_searched(self.coarse, thumbnails))
        if self.outline is not None:
            poses, _ = self.outline.refine(thumbnails, poses)
        codes = [self.thresholds.code(*pair) for pair in zip(scores.tolist(), margins.tolist(), strict=True)]
        return self._with_variants(thumbnails, Estimates(poses, scores, codes))

    def faster(self) -> TemplateEstimator:
        return replace(self, fast=True)

    def extent(self) -> Array:
        energy = energy_of(self.fine.maps)
        return unit_grid(len(energy))[energy >= _SUBJECT * energy.max()][:, :2] * self.fine.view.reach

    def network(self) -> TemplateNetwork:
        """The network gives the poses of the fast variant: refined ones if that searches, or else the encoder's."""
        from congeal.collection.template.network import RefiningNetwork, TemplateNetwork

        assert self.encoder is not None
        parts = self.encoder, self.quick, self.decoys, self.thresholds.least_quick_score
        return TemplateNetwork(*parts) if self.examples is None else RefiningNetwork(*parts)

    def pack(self) -> Packed:
        settings, arrays = Packed({}, {})
        if self.encoder is not None:
            from congeal.collection.encoder.network import pack_encoder

            settings, arrays = pack_encoder(self.encoder)
        settings |= {"limits": asdict(self.thresholds), "symmetry": self.symmetry, "templates": {}}
        arrays["decoys"] = self.decoys
        for name, held in ("variants", self.variants), ("examples", self.examples):
            arrays |= (
                {}
                if held is None
                else prefixed({key: each for key, each in vars(held).items() if each is not None}, f"{name}.")
            )
        for name in _TEMPLATES:
            if (template := getattr(self, name)) is not None:
                view = template.view
                settings["templates"][name] = {"features": view.features.name, "side": view.side, "reach": view.reach}
                arrays[f"template.{name}"] = template.maps
        if self.features == DINOV2:
            from congeal.collection.features.dino import Dino, stored_backbone

            dino = self.fine.view.features
            assert isinstance(dino, Dino)
            settings["backbone"] = stored_backbone(dino.weights_sha256)
            arrays |= {"dinov2.mean": dino.mean, "dinov2.projection": dino.projection}
        return Packed(settings, arrays)

    @classmethod
    def unpack(cls, packed: Packed, family: PoseFamily, device: str) -> TemplateEstimator:
        settings, arrays = packed
        features: dict[str, Features] = {GRADIENTS.name: GRADIENTS}
        if backbone := settings.get("backbone"):
            from congeal.collection.features.dino import Dino

            features[DINOV2] = Dino(arrays["dinov2.mean"], arrays["dinov2.projection"], backbone["sha256"], device)
        encoder = None
        if "encoder_side" in settings:
            from congeal.collection.encoder.network import unpack_encoder

            encoder = unpack_encoder(packed, family, device)
        templates = {
            name: Template(
                FeatureView(features[own["features"]], own["side"], own["reach"]), arrays[f"template.{name}"]
            )
            for name, own in settings["templates"].items()
        }
        return cls(
            coarse=templates["coarse"],
            fine=templates["fine"],
            outline=templates.get("outline"),
            quick=templates["quick"],
            decoys=arrays["decoys"],
            thresholds=Thresholds(**settings["limits"]),
            symmetry=settings["symmetry"],
            variants=Variants(**variants) if (variants := under(arrays, "variants.")) else None,
            encoder=encoder,
            examples=Examples(**examples) if (examples := under(arrays, "examples.")) else None,
        )

    def _estimate_quickly(self, thumbnails: Thumbnails) -> Estimates:
        """An encoder's guess, or else a search at the sample's usual zooms that is refined at low resolution."""
        if self.examples is None:
            return Estimates.checked(*self.network().on_arrays(thumbnails), "unconfirmed")
        if self._guesses_by_gradients:  # Their own score cannot check a pose that it has chosen.
            poses = self._guesses(thumbnails)
            scores = match(self.fine.view.extract(thumbnails, poses), self.fine.maps)
            return Estimates.checked(poses, scores, scores >= self.thresholds.trusted_score, "unconfirmed")
        poses, scores, margins = best_peak(
            self.quick, thumbnails, *_searched(self.coarse, thumbnails, self.examples.zooms)
        )
        good = (scores >= self.thresholds.least_quick_score) & (margins >= self.thresholds.least_margin)
        return Estimates.checked(poses, scores, good, "unconfirmed")

    def _guesses(self, thumbnails: Thumbnails) -> Matrix:
        if self.examples is None:
            return self.network().on_arrays(thumbnails, checked=False)[0]
        # The quick template covers only the subject, and a search needs one that covers the base.
        whole = self.quick.prepared(_over_the_base, self.quick.view.reach)
        peaks, heights = _searched(whole, thumbnails, self.examples.zooms)
        return best_peak(self.quick, thumbnails, peaks, heights).poses

    def _from_guesses(self, thumbnails: Thumbnails) -> Choice:
        """Refine the guesses, and search only for those that then match poorly."""
        poses, scores = self.fine.refine(thumbnails, self._guesses(thumbnails))
        if (allowed := thumbnails.limits.angles) is not None:  # A guess outside the range must not compete.
            scores = scores * allowed.allow(angle_of(poses), math.pi / ANGLES)
        margins = np.ones_like(scores)
        if (doubted := scores < self.thresholds.trusted_score).any():
            some, guess = thumbnails[doubted], (poses[doubted], scores[doubted])
            poses[doubted], scores[doubted], margins[doubted] = best_peak(
                self.fine, some, *_searched(self.coarse, some), guess
            )
        return Choice(poses, scores, margins)

    def _with_variants(self, thumbnails: Thumbnails, found: Estimates) -> Estimates:
        """Accept the images that do not match the template, but do match one of its variants."""
        unlike = np.flatnonzero(found.scores < self.thresholds.least_score)
        if self.variants is not None and len(unlike):
            choice = self.variants.search(thumbnails[unlike], self.fine.view)
            for index, pose, score, margin in zip(unlike.tolist(), *choice, strict=True):
                if score >= _UNUSUAL * self.thresholds.least_score and margin >= self.thresholds.least_margin:
                    found.poses[index], found.scores[index], found.codes[index] = pose, score, None
        return found


def _searched(template: Template, thumbnails: Thumbnails, zooms: Matrix | None = None) -> tuple[Matrix, Array]:
    """Search at the given `zooms`, or by default at all. For rigid poses, the images' sizes set the zooms."""
    features, fixed = template.view.features, thumbnails.limits.zooms
    search = template.prepared(TemplateSearch.of, features, zooms_for(zooms if fixed is None else fixed))
    peaks, heights = search.peaks(rotated := RotatedMaps.of(thumbnails, features))
    if features is GRADIENTS:  # The coarse maps are good enough for the first steps, which saves an iteration.
        limits = thumbnails.limits.without_stretch()
        peaks[:, 0] = template.improve(rotated.at(best := limits.nearest(peaks[:, 0])), best, limits)
    return peaks, heights


def _over_the_base(maps: Array, reach: float) -> Template:
    return Template(FeatureView(GRADIENTS, GRADIENTS.coarse_side), GRADIENTS.moved(maps, similarity([0.0], 1 / reach)))
