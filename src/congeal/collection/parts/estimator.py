"""A common pose for subjects in clutter, from parts that are matched between the images.

A mean template fails there: it is mostly of backgrounds, and blurs subjects that differ in shape.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor, nn

from congeal.collection.estimator import Arrays, Estimates, Packed, prefixed, under
from congeal.collection.features.dino import Dino, require_weights, stored_backbone
from congeal.collection.features.limits import PoseFamily
from congeal.collection.features.tensors import ThumbnailTensors, as_arrays, as_tensors
from congeal.collection.features.thumbnails import Thumbnails
from congeal.collection.parts.consensus import FINE, Matches, centred, optimise, optimise_from_any_angle
from congeal.collection.parts.descriptors import (
    Parts,
    Projection,
    TokenGrid,
    moved,
    subject_weights,
)
from congeal.collection.parts.facing import moments
from congeal.errors import InputError
from congeal.geometry.units import Array
from congeal.nn.devices import choose_device
from congeal.nn.sampling import invert

PARTS_THUMBNAIL_SIDE = 448  # Of thumbnails, so that a subject of a quarter of the image still has detail.

WIDE, CLOSE = 20, 26  # Patches across a view of the whole image, and across one of its subject.
_BATCH = 8


@dataclass(frozen=True)
class Exemplars:
    """Parts with positions in the base, and the projection of their descriptors."""

    projection: Projection
    parts: Parts

    def matched(self, grid: TokenGrid, subject: Tensor) -> tuple[Parts, Matches]:
        parts = self.projection.parts(grid, subject_weights(grid, subject))
        return parts, Matches.between(parts, self.parts)

    def pack(self) -> Arrays:
        return as_arrays(vars(self.projection) | vars(self.parts) | {"descriptors": self.parts.descriptors.half()})

    @classmethod
    def unpack(cls, arrays: Arrays, device: torch.device) -> Exemplars:
        tensors = as_tensors(arrays, device)
        parts = Parts(tensors["descriptors"].float(), tensors["places"], tensors["weights"])
        return cls(Projection(tensors["mean"], tensors["projection"]), parts)


@dataclass(frozen=True)
class PartsEstimator:
    """A `PoseEstimator` that matches an image's patches to those of exemplars."""

    embedding: Tensor  # The collection's mean.
    subject: Tensor  # The weights of a linear classifier of the subject's patches.
    window: Tensor  # The part of the base that a close view shows.
    wide: Exemplars
    close: Exemplars
    least_score: float
    least_likeness: float
    weights_sha256: str
    facing: Tensor | None = None  # See `find_facing`.
    fast: bool = False  # Match the whole image only, and not also a close view of its subject.

    tag: ClassVar[str] = "parts"
    features = Dino.name
    symmetry = None
    colour = True
    thumbnail_side = PARTS_THUMBNAIL_SIDE

    @torch.no_grad()
    def estimate(self, thumbnails: Thumbnails) -> Estimates:
        require_weights(self.weights_sha256)
        batches = (thumbnails[start : start + _BATCH] for start in range(0, len(thumbnails), _BATCH))
        found = [self._place(ThumbnailTensors.of(batch, self.window.device, colour=True)) for batch in batches]
        placements, scores, cosines, facings = map(torch.cat, zip(*found, strict=True))
        good = (scores >= self.least_score) & (cosines >= self.least_likeness)
        poses, values, passed = (each.numpy(force=True) for each in (invert(placements).double(), scores, good))
        return Estimates.checked(poses, values, passed, "no_match")._replace(facings=facings.numpy(force=True))

    def faster(self) -> PartsEstimator:
        return replace(self, fast=True)

    def network(self) -> nn.Module:
        raise InputError(
            "this model is for subjects in clutter, which it finds with DINOv2, so it is not one network; "
            "align with it instead"
        )

    def pack(self) -> Packed:
        limits = {"least_score": self.least_score, "least_likeness": self.least_likeness}
        arrays = as_arrays({"gist": self.embedding, "subject": self.subject, "window": self.window})
        arrays |= {} if self.facing is None else as_arrays({"facing": self.facing})
        arrays |= prefixed(self.wide.pack(), "wide.") | prefixed(self.close.pack(), "close.")
        return Packed({"limits": limits, "backbone": stored_backbone(self.weights_sha256)}, arrays)

    @classmethod
    def unpack(cls, packed: Packed, family: PoseFamily, device: str) -> PartsEstimator:
        (settings, arrays), chosen = packed, choose_device(device)
        tensors = as_tensors(
            {name: arrays[name] for name in arrays.keys() & {"gist", "subject", "window", "facing"}}, chosen
        )
        return cls(
            embedding=tensors["gist"],
            subject=tensors["subject"],
            window=tensors["window"],
            wide=Exemplars.unpack(under(arrays, "wide."), chosen),
            close=Exemplars.unpack(under(arrays, "close."), chosen),
            weights_sha256=settings["backbone"]["sha256"],
            facing=tensors.get("facing"),
            **settings["limits"],
        )

    def extent(self) -> Array:
        """Points (P, 2) of the base that the subject usually covers."""
        return usual_places(self.close.parts).numpy(force=True)

    def _place(self, thumbnails: ThumbnailTensors) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        affine = thumbnails.family == "affine"
        grid = TokenGrid.through(thumbnails, thumbnails.upright(), WIDE)
        parts, matches = self.wide.matched(grid, self.subject)
        placements = optimise_from_any_angle(matches, centred(parts.places, parts.weights))
        placements = optimise(matches, placements, FINE, affine=affine)
        cosines = grid.tokens.embedding @ self.embedding
        if not self.fast:
            close_grid = TokenGrid.through(thumbnails, invert(placements) @ self.window, CLOSE)
            # A photo may be mostly of something else.
            cosines = cosines.maximum(close_grid.tokens.embedding @ self.embedding)
            placements = optimise(self.close.matched(close_grid, self.subject)[1], placements, FINE, affine=affine)
        # The close view's matches would agree with any pose that it was cropped at, so they are not scored.
        return placements, agreeing_shares(matches, placements), cosines, self._facings(grid, placements)

    def _facings(self, grid: TokenGrid, placements: Tensor) -> Tensor:
        if self.facing is None:
            return placements.new_zeros(len(placements))
        across = moved(placements, grid.places)[..., 0]
        return moments(grid, subject_weights(grid, self.subject), across) @ self.facing


def usual_places(parts: Parts) -> Tensor:
    """The points (P, 2) of the base that the subject covers in many of the images."""
    sure = parts.weights >= parts.weights.max() / 2
    places = parts.places[sure]
    near = [torch.cdist(places, own[kept]).le(0.1).any(1) for own, kept in zip(parts.places, sure, strict=True)]
    counts = torch.stack(near).sum(0)
    return places[counts >= counts.max() / 3]


def agreeing_shares(matches: Matches, placements: Tensor) -> Tensor:
    """The share of matches that agree with a pose. The median over exemplars ignores a copy of the image itself."""
    return (matches.support(placements) / matches.weights.sum(2).clamp(min=1e-9)).median(1).values
