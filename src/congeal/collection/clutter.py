"""A common pose for subjects in clutter, from parts that are matched between the images.

A mean template fails there: it is mostly of backgrounds, and blurs subjects that differ in shape.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from congeal.collection import consensus
from congeal.collection.consensus import FINE, ROUGH, Matches, centred, moved
from congeal.collection.dino import require_weights, weights_sha256
from congeal.collection.judges import Judgement
from congeal.collection.matching import Family
from congeal.collection.parts import Describer, Look, Parts, learn_subject, subject_weights
from congeal.collection.sorting import handedness
from congeal.collection.thumbnails import Thumbnails
from congeal.nn.sampling import invert, similarity
from congeal.progress import Progress

SIDE = 448  # Of thumbnails, so that a subject of a quarter of the image still has detail.
EXEMPLARS = 40

_WIDE, _CLOSE = 20, 24  # Patches across a look at the whole image, and at its subject.
_REACH = 1.1
_WITHIN, _BEYOND = 1.3, 2.5  # Standard deviations from the subject's centre.
# DINOv2's tokens also encode where they lie in a view. Views that are each off by a different turn and
# shift keep such matches from agreeing, or any texture would seem to have a common pose.
_ASKEW = 0.12
_STRAY = 0.4  # Of the median score, or of the median likeness to the collection's gist.
_CHANCE = 0.2  # Unrelated photos and plain textures score less than this.
_BATCH = 8


@dataclass(frozen=True)
class PartsJudge:
    """Places an image by matching its parts to exemplars, whose own are in the base already."""

    gist: Tensor
    subject: Tensor
    describer: Describer
    exemplars: Parts
    least_score: float
    least_likeness: float
    weights_sha256: str

    symmetry = None

    def judge(self, thumbnails: Thumbnails, family: Family, *, fast: bool) -> Judgement:
        """A look at the whole image, then two at its subject, or one if `fast`."""
        require_weights(self.weights_sha256)
        batches = [thumbnails[start : start + _BATCH] for start in range(0, len(thumbnails), _BATCH)]
        found = [self._place(batch, 1 if fast else 2, affine=family == "affine") for batch in batches]
        placements, scores, likeness = map(torch.cat, zip(*found, strict=True))
        good = (scores >= self.least_score) & (likeness >= self.least_likeness)
        return Judgement(invert(placements), scores, [None if ok else "no_match" for ok in good.tolist()])

    def extent(self) -> Tensor:
        """Points (P, 2) of the base that the subject usually covers."""
        places = self.exemplars.places[self.exemplars.weights > 0.5]
        return places[_spreads(places, places, places.new_ones(len(places))) < 2.2]

    def _place(self, thumbnails: Thumbnails, looks: int, *, affine: bool) -> tuple[Tensor, Tensor, Tensor]:
        parts = self._parts(Look.through(thumbnails, thumbnails.upright(), _WIDE))
        matches = Matches.between(parts, self.exemplars)
        placements = consensus.settle_from_any_angle(matches, centred(parts.places, parts.weights))
        for askew in _askew(looks, placements):
            look = Look.through(thumbnails, invert(placements) @ askew, _CLOSE)
            matches = Matches.between(self._parts(look), self.exemplars)
            placements = consensus.settle(matches, placements, FINE, affine=affine)
        return placements, _scores(matches, placements), look.tokens.gist @ self.gist

    def _parts(self, look: Look) -> Parts:
        return self.describer.parts(look, subject_weights(look, self.subject))


def mirrored_in_clutter(thumbnails: Thumbnails, progress: Progress) -> Tensor:
    """Which images (N,) face the other way than most."""
    progress.begin("Finding which way each faces", 3)
    both = Thumbnails(torch.cat([thumbnails.planes, thumbnails.in_mirror().planes]))
    look = Look.through(both, both.upright(), _WIDE)
    progress.advance(2)
    weights = look.like(_mean_gist(look))
    parts = Describer.of(look, weights).parts(look, weights)
    starts, count = centred(parts.places, parts.weights), len(thumbnails)
    pairs = Matches.between(parts, parts[:count]).placed(starts[:count]).pairwise()
    placements = consensus.settle_from_any_angle(pairs, starts.repeat_interleave(count, dim=0))
    likeness = pairs.support(placements).view(2, count, count)
    likeness.diagonal(dim1=1, dim2=2).zero_()
    return handedness(likeness)


def learn_parts(thumbnails: Thumbnails, family: Family, progress: Progress) -> tuple[PartsJudge, Tensor, Tensor]:
    """A judge, the images' poses, and which of them it accepts."""
    progress.begin("Finding the subject in its clutter", 3)
    look = Look.through(thumbnails, thumbnails.upright(), _WIDE)
    weights = look.like(_mean_gist(look))
    parts = Describer.of(look, weights).parts(look, weights)
    placements = _from_nothing(parts)
    weights = subject_weights(look, _subject(look, parts, placements))
    parts = Describer.of(look, weights).parts(look, weights)
    placements = _from_nothing(parts)
    progress.advance()
    for turn in range(2):
        askew = _askew(len(parts), placements).roll(turn * len(parts) // 2, 0)
        look = Look.through(thumbnails, invert(placements) @ askew, _CLOSE)
        subject = _subject(look, parts, placements)
        weights = subject_weights(look, subject)
        describer = Describer.of(look, weights)
        parts = describer.parts(look, weights)
        matches = Matches.among(parts)
        placements = consensus.settle_jointly(matches, parts, placements, 2 * FINE, affine=family == "affine")
        progress.advance()

    gist, scores = _mean_gist(look), _scores(matches.placed(placements), placements)
    likeness = look.tokens.gist @ gist
    least_score, least_likeness = max(_STRAY * float(scores.median()), _CHANCE), _STRAY * float(likeness.median())
    accepted = (scores >= least_score) & (likeness >= least_likeness)
    exemplars = replace(parts, places=moved(placements, parts.places))[accepted]
    judge = PartsJudge(gist, subject, describer, exemplars, least_score, least_likeness, weights_sha256())
    return judge, invert(placements), accepted


def _from_nothing(parts: Parts) -> Tensor:
    """Placements that agree with each other, starting from each subject's centre and size."""
    matches, placements = Matches.among(parts), centred(parts.places, parts.weights)
    for _ in range(2):
        placements = consensus.settle_jointly(matches, parts, placements, ROUGH, affine=False)
        placements = consensus.settle_from_any_angle(matches.placed(placements), placements)
    return consensus.settle_jointly(matches, parts, placements, FINE[:5], affine=False)


def _subject(look: Look, parts: Parts, placements: Tensor) -> Tensor:
    """Learn the subject from the ellipse of the base in which the parts gather."""
    gathered = moved(placements, parts.places).flatten(0, 1)
    spreads = _spreads(moved(placements, look.places), gathered, parts.weights.flatten() ** 2)
    return learn_subject(look, spreads < _WITHIN, spreads > _BEYOND)


def _spreads(points: Tensor, cloud: Tensor, weights: Tensor) -> Tensor:
    """The Mahalanobis distances of points (..., 2) from a weighted cloud (P, 2)."""
    offsets = points - weights @ cloud / weights.sum()
    covariance = cloud.T.cov(aweights=weights) + 1e-4 * torch.eye(2, device=cloud.device)
    return (offsets @ torch.linalg.inv(covariance) * offsets).sum(-1).sqrt()


def _askew(count: int, like: Tensor) -> Tensor:
    """Views (count, 3, 3) of the base, each a little off in another way."""
    phases = torch.arange(count).to(like) * 2.4  # The golden angle.
    return similarity(_ASKEW * (2 * phases).sin(), _REACH, _ASKEW * torch.stack([phases.cos(), phases.sin()], dim=1))


def _mean_gist(look: Look) -> Tensor:
    return functional.normalize(look.tokens.gist.mean(0), dim=0)


def _scores(matches: Matches, placements: Tensor) -> Tensor:
    """The share of matches that agree with a pose. The median over exemplars ignores a copy of the image itself."""
    return (matches.support(placements) / matches.weights.sum(2).clamp(min=1e-9)).median(1).values
