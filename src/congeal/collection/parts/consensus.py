"""Poses from matched points, of which many are wrong.

A *placement* is the inverse of a pose: it takes a thumbnail to the base, where the subject has a radius of RADIUS.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from congeal.collection.features.tensors import nearest_similarity
from congeal.collection.parts.descriptors import Parts, moved, partners
from congeal.geometry.families import FREEDOMS, SMALL_MOVES
from congeal.nn.sampling import invert, similarity

RADIUS = 0.5  # The root mean square distance of the subject from its centre.
# Inlier tolerances for each iteration. Tightening them slowly avoids most local minima.
ROUGH = (1.0, 1.0, 0.5, 0.5, 0.3, 0.3, 0.2, 0.2)
FINE = (0.25,) * 10  # Any tighter, and one well-matched part decides the pose of the whole.

_KEPT = 96  # Matches between two images. More than this are rarely mutual.
_AGREEING = 0.2
_STIFFNESS = 0.002  # Regularises stretch, so that a thin subject does not collapse along its width.
_JOINT_STEP_SIZE = 0.8  # The step size when all images move at once. A full step would overshoot.
_ROTATION_PENALTY = 0.9  # Scales the support of a start at another angle, so that it must win clearly.


@dataclass(frozen=True)
class Matches:
    """Matched points (N, E, M, 2) in each image and in each exemplar, and their weights."""

    own: Tensor
    theirs: Tensor
    weights: Tensor

    @classmethod
    def between(cls, parts: Parts, exemplars: Parts) -> Matches:
        partner, weights = partners(parts, exemplars)
        weights, kept = weights.topk(_KEPT, dim=2)
        image, exemplar = (torch.arange(len(each), device=kept.device) for each in (parts, exemplars))
        own = parts.places[image[:, None, None], kept]
        return cls(own, exemplars.places[exemplar[:, None], partner.gather(2, kept)], weights)

    @classmethod
    def among(cls, parts: Parts) -> Matches:
        """Match each image with every other."""
        matches = cls.between(parts, parts)
        matches.weights.diagonal().zero_()
        return matches

    def placed(self, placements: Tensor) -> Matches:
        """These matches with the exemplars' points mapped to the base."""
        return Matches(self.own, moved(placements, self.theirs), self.weights)

    def pairwise(self) -> Matches:
        """These matches with each pair of an image and an exemplar as a separate item of the batch."""
        return Matches(*(each.flatten(0, 1)[:, None] for each in (self.own, self.theirs, self.weights)))

    def support(self, placements: Tensor) -> Tensor:
        """The weight (N, E) of the matches that agree with placements."""
        return self._agreeing(placements)[1].sum(2)

    def cloud(self, placements: Tensor) -> tuple[Tensor, Tensor]:
        """The matched points (P, 2) in the base, and their inlier weights. They show where the subject is."""
        points, weights = self._agreeing(placements)
        return points.flatten(0, 2), weights.flatten()

    def _agreeing(self, placements: Tensor) -> tuple[Tensor, Tensor]:
        points = moved(placements[:, None], self.own)
        return points, self.weights * _robust_weights((points - self.theirs).square().sum(3), _AGREEING)


def centred(places: Tensor, weights: Tensor) -> Tensor:
    """Placements (N, 3, 3), without rotation, that give weighted points (N, P, 2) the base's centre and radius."""
    shares = functional.normalize(weights + 1e-9, p=1, dim=1)[..., None]
    middle = (places * shares).sum(1)
    radius = ((places - middle[:, None]).square() * shares).sum((1, 2)).sqrt().clamp(min=0.03)
    return invert(similarity(torch.zeros_like(radius), radius / RADIUS, middle))


def optimise(matches: Matches, placements: Tensor, tolerances: Sequence[float], *, affine: bool) -> Tensor:
    """Improve placements against exemplars that stay where they are."""
    for tolerance in tolerances:
        placements = _step(matches, placements, tolerance, 1.0, affine=affine)
    return placements


def optimise_from_any_angle(matches: Matches, placements: Tensor) -> Tensor:
    """The best similarity transforms from four starts, 90 degrees apart."""
    rotations = similarity(placements.new_tensor([0, 1, 2, 3]) * math.pi / 2)
    ends = torch.stack([optimise(matches, rotation @ placements, ROUGH, affine=False) for rotation in rotations])
    support = torch.stack([matches.support(end).sum(1) for end in ends])
    support[1:] *= _ROTATION_PENALTY
    return ends[support.argmax(0), torch.arange(len(placements))]


def optimise_jointly(matches: Matches, placements: Tensor, tolerances: Sequence[float], *, affine: bool) -> Tensor:
    """Improve the placements of images that are each other's exemplars, holding the base in place."""
    for tolerance in tolerances:
        placements = _step(matches.placed(placements), placements, tolerance, _JOINT_STEP_SIZE, affine=affine)
        if affine:
            placements = invert(_stretch(placements).mean(0)) @ placements
        placements = (
            centred(moved(placements, matches.own.flatten(1, 2)).view(1, -1, 2), matches.weights.view(1, -1))
            @ placements
        )
    return placements


def _step(matches: Matches, placements: Tensor, tolerance: float, step_size: float, *, affine: bool) -> Tensor:
    """One Gauss-Newton step under the Geman-McClure loss."""
    own, theirs = moved(placements, matches.own.flatten(1, 2)), matches.theirs.flatten(1, 2)
    residuals = theirs - own
    weights = functional.normalize(
        matches.weights.flatten(1) * _robust_weights(residuals.square().sum(2), tolerance), p=1, dim=1
    )
    # Both ends of a match are noisy. A move fitted at either end would shrink the image; at the midpoint it does not.
    middles = functional.pad((own + theirs) / 2, (0, 1), value=1.0)
    weighted = middles * weights[..., None]
    moves = placements.new_tensor(SMALL_MOVES[: FREEDOMS["affine" if affine else "similarity"], :2])
    normal = torch.einsum("kij,njm,lim->nkl", moves, weighted.mT @ middles, moves)
    target = torch.einsum("kij,nij->nk", moves, residuals.mT @ weighted)
    stiffness = placements.new_tensor([1e-4] * FREEDOMS["similarity"] + [_STIFFNESS] * 2)[: len(moves)]
    stretched = torch.einsum("kij,nij->nk", moves, (_stretch(placements) - torch.eye(3).to(moves))[:, :2]) / 2
    amounts = step_size * torch.linalg.solve(normal + stiffness.diag(), target - stiffness * stretched)
    amounts = amounts.clamp(-0.4, 0.4)
    return (
        torch.linalg.matrix_exp(functional.pad(torch.einsum("nk,kij->nij", amounts, moves), (0, 0, 0, 1))) @ placements
    )


def _stretch(placements: Tensor) -> Tensor:
    """The stretch and shear of placements, in the base."""
    return (
        placements @ invert(nearest_similarity(placements)) * (placements.new_tensor([[1, 1, 0], [1, 1, 0], [0, 0, 1]]))
    )


def _robust_weights(squared_residuals: Tensor, tolerance: float) -> Tensor:
    return (1 + squared_residuals / tolerance**2) ** -2
