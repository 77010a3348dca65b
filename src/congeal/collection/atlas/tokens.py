"""An atlas for different subjects of one kind: the mean of their DINOv2 tokens after non-rigid alignment."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from congeal.collection.atlas.view import AtlasRegion, Posed
from congeal.collection.estimator import Packed
from congeal.collection.features.dino import layer_tokens, require_weights, stored_backbone, weights_sha256
from congeal.collection.features.vit import PATCH
from congeal.geometry.arrays import Mask, Matrix
from congeal.geometry.transform import Transform
from congeal.geometry.units import Array
from congeal.geometry.warp import resize
from congeal.registration.refine.grid import ControlGrid, Field, Lattice, positions
from congeal.registration.refine.shifts import Shifts
from congeal.registration.refine.spline import Stiffness, fitted, without_outliers

_PATCHES = 700
_LAYERS = np.array([[[1.0]], [[0.6]]], np.float32)  # Weights. The middle layer locates a part; the last recognises it.
_COMPONENTS = 72
_SPAN, _LENGTH = 2, 6  # In patches: the control point spacing, and the shortest deformation that is fitted.
_REACHES = (5, 2.5)  # In patches, for each step: how far from its current position a match is expected.
_TEMPERATURE = 0.04  # Cosines that differ by less than this are about equally likely matches.
_LEAST_VARIANCE = 0.2  # Of a match, in squared patches.
_ROUNDS = 3
_USUAL = 0.5  # An image must reach this share of the members' agreement with the mean.


@dataclass(frozen=True)
class TokenAtlas:
    """An `Atlas` of DINOv2 tokens. They are whitened, so differences between images do not hide those of parts."""

    view: AtlasRegion
    centre: Array
    whitening: Array
    mean: Array  # (patches, components). A vector is long where the images agree.
    length: float  # In the view's pixels.
    agreement: float
    weights_sha256: str
    device: str

    tag: ClassVar[str] = "tokens"

    @classmethod
    def learn(
        cls,
        images: Sequence[Callable[[], Posed]],
        extent: Matrix,
        from_base: Transform,
        length: float | None,
        device: str,
        *,
        pinned: bool,
    ) -> TokenAtlas:
        """Learn the images' mean shape, or if `pinned` the first image's shape. `length` is in canvas pixels."""
        view = AtlasRegion.around(extent, from_base, _PATCHES * PATCH**2, _PATCHES * PATCH**2, PATCH)
        tokens, shown = map(np.array, zip(*(_tokens(view, image(), device) for image in images), strict=True))
        variances, axes = np.linalg.eigh(np.cov(tokens[shown].T))
        whitening = (axes[:, -_COMPONENTS:] / np.sqrt(variances[-_COMPONENTS:].clip(1e-12))).astype(np.float32)
        length = _LENGTH * PATCH if length is None else length * view.from_base.zoom / from_base.zoom
        atlas = cls(view, tokens[shown].mean(0), whitening, np.zeros(0), length, 0, weights_sha256(), device)
        described, fields = atlas._described(tokens, shown), [atlas._flat] * len(images)
        for _ in range(_ROUNDS):
            warped = np.array(list(map(atlas._warped, described, fields)))
            others = (warped.sum(0) - warped) / max(len(warped) - 1, 1)
            fields = list(map(atlas._fitted, others, described, fields))
            middle = fields[0].controls if pinned else np.mean([field.controls for field in fields], axis=0)
            fields = [field.with_controls(field.controls - middle) for field in fields]
        warped = np.array(list(map(atlas._warped, described, fields)))
        return replace(atlas, mean=warped.mean(0), agreement=float(np.median(list(map(_agreement, others, warped)))))

    def fit_deformation(self, image: Posed) -> Field | None:
        require_weights(self.weights_sha256)
        described, field = self._described(*_tokens(self.view, image, self.device)), self._flat
        for _ in range(_ROUNDS - 1):
            field = self._fitted(self.mean, described, field)
        return field if _agreement(self.mean, self._warped(described, field)) >= _USUAL * self.agreement else None

    def pack(self) -> Packed:
        settings = {
            "length": self.length,
            "agreement": self.agreement,
            "backbone": stored_backbone(self.weights_sha256),
        }
        return Packed(
            self.view.pack() | settings, {"centre": self.centre, "whitening": self.whitening, "mean": self.mean}
        )

    @classmethod
    def unpack(cls, packed: Packed, device: str) -> TokenAtlas:
        settings, arrays = packed
        middle, whitening, mean = (arrays[name] for name in ("centre", "whitening", "mean"))
        limits = settings["length"], settings["agreement"]
        return cls(
            AtlasRegion.unpack(settings), middle, whitening, mean, *limits, settings["backbone"]["sha256"], device
        )

    @property
    def _flat(self) -> Field:
        return Field.flat(np.eye(3), ControlGrid(self.view.size, _SPAN * PATCH))

    @property
    def _lattices(self) -> tuple[Lattice, Lattice]:
        across, down = (((PATCH - 1) / 2, PATCH, side // PATCH) for side in self.view.size)
        return across, down

    def _described(self, tokens: Array, shown: Mask) -> Array:
        return _unit((tokens - self.centre) @ self.whitening) * shown[..., None]

    def _offsets(self, field: Field) -> Array:
        """From where a field puts each patch of the atlas to each patch of the image; (2, P, P), in patches."""
        places = np.array(np.meshgrid(*map(positions, self._lattices))).reshape(2, -1)
        moved = places + field.at(*self._lattices).reshape(2, -1)
        return ((places[:, None] - moved[..., None]) / PATCH).astype(np.float32)

    def _warped(self, described: Array, field: Field) -> Array:
        """An image's vectors at the atlas's patches, by bilinear interpolation."""
        return np.maximum(1 - np.abs(self._offsets(field)), 0).prod(0) @ described

    def _fitted(self, mean: Array, described: Array, field: Field) -> Field:
        """Fit a spline to each patch's expected match. A patch that matches in several places gets less weight."""
        (columns, rows), cosines = self._lattices, _unit(mean) @ described.T
        for reach in _REACHES:
            x, y = self._offsets(field)
            logits = cosines / _TEMPERATURE - (x * x + y * y) / (2 * reach**2)
            probabilities = np.exp(np.maximum(logits - logits.max(1, keepdims=True), -30))
            probabilities /= probabilities.sum(1, keepdims=True)
            x1, y1, xx, xy, yy, cosine = (
                np.vecdot(probabilities, each) for each in (x, y, x * x, x * y, y * y, cosines)
            )
            xx, xy, yy = xx - x1 * x1 + _LEAST_VARIANCE, xy - x1 * y1, yy - y1 * y1 + _LEAST_VARIANCE
            weights = np.square(np.linalg.norm(mean, axis=1) * cosine.clip(0)) / (xx * yy - xy * xy)
            information = (np.array([yy, -xy, xx]) * weights).reshape(3, rows[2], columns[2])
            moves = field.at(columns, rows) + PATCH * np.array([x1, y1]).reshape(2, rows[2], columns[2])
            shifts = without_outliers(Shifts(columns, rows, information, np.zeros_like(moves)).plus(moves), field)
            field = fitted(field, [shifts], Stiffness.passing(self.length, field.grid, [shifts], plate=False))
        return field


def _tokens(view: AtlasRegion, image: Posed, device: str) -> tuple[Array, Mask]:
    """An image's tokens (patches, 768), and which of its patches are usable."""
    picture, shown = view.of(image)
    levels = picture.pixels.astype(np.float32)
    low, high = (0, 255) if picture.pixels.dtype == np.uint8 else np.percentile(levels, (0.5, 99.5))
    colours = np.broadcast_to((levels - low) / max(high - low, 1e-30), (*shown.shape, 3)).clip(0, 1).astype(np.float32)
    covered = resize(shown.astype(np.float32), (view.size[0] // PATCH, view.size[1] // PATCH))
    return np.hstack([*_unit(layer_tokens(colours, device)) * _LAYERS]), covered.ravel() > 0.5


def _unit(vectors: Array) -> Array:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + np.float32(1e-9))


def _agreement(mean: Array, warped: Array) -> float:
    """The regression slope of an image's vectors on the mean's. Patches on which the images agree count most."""
    return float(np.vdot(mean, warped) / (np.vdot(mean, mean) + 1e-12))
