"""The parts of a subject in clutter: which patches belong to it, and their matches in another image."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from congeal.collection.features.dino import Tokens, all_tokens
from congeal.collection.features.tensors import ThumbnailTensors
from congeal.collection.features.vit import PATCH
from congeal.nn.sampling import unit_grid

_KEPT = 256  # Patches of an image. A subject that fills a close view has about this many.
_COMPONENTS = 128
_RIDGE = 1.0  # For each patch. Less lets the subject's outline follow the ellipse that it is trained on.


@dataclass(frozen=True)
class TokenGrid:
    """DINOv2's tokens of views, their positions (N, P, 2) in the thumbnail, and which are inside it (N, P)."""

    tokens: Tokens
    places: Tensor
    inside: Tensor

    @classmethod
    def through(cls, thumbnails: ThumbnailTensors, poses: Tensor, patches: int) -> TokenGrid:
        views = thumbnails.view(poses, patches * PATCH)
        places = unit_grid(patches, patches, poses).flatten(0, 1) @ poses[:, :2].mT
        return cls(all_tokens(views), places, functional.avg_pool2d(views[:, -1], PATCH).flatten(1) > 0.5)

    def like(self, embedding: Tensor) -> Tensor:
        """A first estimate (N, P) of the subject, from 0 to 1: the patches that resemble the collection's embedding."""
        cosines = (functional.normalize(self.tokens.last, dim=2) @ embedding).clamp(min=0).square() * self.inside
        return cosines / cosines.amax(1, keepdim=True).clamp(min=1e-9)

    def described(self) -> Tensor:
        return torch.cat([functional.normalize(layer, dim=2) for layer in self.tokens[:2]], dim=2)


@dataclass(frozen=True)
class Parts:
    """Unit descriptors (N, K, D), their positions (N, K, 2), and the confidence (N, K) that each is of the subject."""

    descriptors: Tensor
    places: Tensor
    weights: Tensor

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, which: Tensor | slice) -> Parts:
        return Parts(self.descriptors[which], self.places[which], self.weights[which])

    def moved(self, matrices: Tensor) -> Parts:
        return Parts(self.descriptors, moved(matrices, self.places), self.weights)


@dataclass(frozen=True)
class Projection:
    """A PCA projection of tokens onto the directions in which one kind of subject varies."""

    mean: Tensor
    projection: Tensor

    @classmethod
    def of(cls, grid: TokenGrid, weights: Tensor, shares: tuple[float, float]) -> Projection:
        """Fit the projection to weighted patches. `shares` are the weights of the middle and the last layer."""
        described, weights = grid.described().flatten(0, 1), weights.flatten() + 1e-6
        mean = weights @ described / weights.sum()
        scale = mean.new_tensor(shares).repeat_interleave(len(mean) // 2)[:, None]
        axes = torch.linalg.eigh((scale * described.T).cov(aweights=weights))[1]
        return cls(mean, scale * axes[:, -_COMPONENTS:])

    def parts(self, grid: TokenGrid, weights: Tensor) -> Parts:
        weights, kept = weights.topk(_KEPT, dim=1)
        rows = torch.arange(len(kept), device=kept.device)[:, None]
        descriptors = functional.normalize((grid.described()[rows, kept] - self.mean) @ self.projection, dim=2)
        return Parts(descriptors, grid.places[rows, kept], weights)


def fit_subject_classifier(grid: TokenGrid, within: Tensor, beyond: Tensor) -> Tensor:
    """Weights (385,) that classify patches as subject or not, by ridge regression on patches (N, P) of known class."""
    features = functional.pad(grid.tokens.last, (0, 1), value=10.0)
    for _ in range(2):
        labelled = (within | beyond) & grid.inside
        known, truth = features[labelled], within[labelled].float()
        ridge = _RIDGE * len(known) * torch.eye(known.shape[1], device=known.device)
        subject = torch.linalg.solve(known.T @ known + ridge, known.T @ truth)
        # An ellipse holds some background, and a second subject may lie outside it. Neither should count in training.
        predicted = features @ subject
        within, beyond = (within | ~beyond) & (predicted > 0.5), (beyond & (predicted < 0.5)) | (predicted < 0.25)
    return subject


def subject_weights(grid: TokenGrid, subject: Tensor) -> Tensor:
    """The confidence (N, P) that each patch belongs to the subject."""
    predicted = grid.tokens.last @ subject[:-1] + 10 * subject[-1]
    return ((predicted - 0.2) / 0.4).clamp(1e-3, 1) * grid.inside


def partners(parts: Parts, exemplars: Parts) -> tuple[Tensor, Tensor]:
    """For each part, its nearest neighbour in each exemplar (N, E, K), and a weight that is 0 unless that is mutual."""
    found, weights = [], []
    own = torch.arange(parts.weights.shape[1], device=parts.weights.device)
    for descriptors, sure in zip(parts.descriptors, parts.weights, strict=True):
        cosines = descriptors @ exemplars.descriptors.mT
        best, partner = cosines.max(2)
        mutual = cosines.argmax(1).gather(1, partner) == own
        found.append(partner)
        weights.append(mutual * best.clamp(min=0) * sure * exemplars.weights.gather(1, partner))
    return torch.stack(found), torch.stack(weights)


def moved(matrices: Tensor, points: Tensor) -> Tensor:
    """Apply affine matrices (..., 3, 3) to points (..., P, 2)."""
    return points @ matrices[..., :2, :2].mT + matrices[..., None, :2, 2]
