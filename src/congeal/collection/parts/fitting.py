"""Finding the subject that images in clutter share, and their common pose."""

import torch
from torch import Tensor
from torch.nn import functional

from congeal.collection.estimator import minority
from congeal.collection.features.dino import weights_sha256
from congeal.collection.features.tensors import ThumbnailTensors
from congeal.collection.features.thumbnails import Thumbnails
from congeal.collection.parts.consensus import (
    FINE,
    ROUGH,
    Matches,
    centred,
    optimise,
    optimise_from_any_angle,
    optimise_jointly,
)
from congeal.collection.parts.descriptors import (
    Parts,
    Projection,
    TokenGrid,
    fit_subject_classifier,
    moved,
    subject_weights,
)
from congeal.collection.parts.estimator import CLOSE, WIDE, Exemplars, PartsEstimator, agreeing_shares, usual_places
from congeal.collection.parts.facing import moments, two_clusters
from congeal.geometry.arrays import Mask
from congeal.geometry.units import Array
from congeal.nn.devices import choose_device
from congeal.nn.sampling import distance, invert, similarity
from congeal.progress import Progress, log

# Shares of DINOv2's middle and last layer. The last finds a part anywhere; the middle one places it exactly,
# but confuses a similar position with a similar part until the images are roughly aligned.
_WIDE_LAYERS, _CLOSE_LAYERS = (0.0, 1.0), (1.0, 0.6)
_WITHIN, _BEYOND = 1.3, 2.5  # Standard deviations from the subject's centre.
_MARGIN = 1.2
_OUTLIER = 0.3  # Of the median score, or of the median cosine similarity to the collection's embedding.
_CHANCE = 0.15  # Unrelated photos mostly score less than this.
_ONE_KIND = 0.15  # The embeddings of unrelated photos are nearly orthogonal. Those of one kind are not.
_PROBES, _PERTURBATION = 8, 0.3
_CLEAR = 0.84  # The best mix of noise seldom reaches this clarity.
EXEMPLARS = 40


@torch.no_grad()
def find_facing(images: Thumbnails, device: str, progress: Progress) -> tuple[Mask, Tensor | None]:
    """Which images to mirror so that all face as most do, and the weights that tell so from an image's `moments`.

    Moments need upright subjects. If they are less clear than matching, that decides, and there are no weights.
    """
    progress.begin("Finding mirrored images", 1)
    thumbnails = ThumbnailTensors.of(images, choose_device(device), colour=True)
    both = ThumbnailTensors(torch.cat([thumbnails.planes, thumbnails.in_mirror().planes]))
    grid, subject, parts, _ = _wide_parts(both)
    starts, count = centred(parts.places, parts.weights), len(thumbnails)
    pairs = Matches.between(parts, parts[:count]).placed(starts[:count]).pairwise()
    placements = optimise_from_any_angle(pairs, starts.repeat_interleave(count, dim=0))
    similarities = pairs.support(placements).view(2, count, count)
    similarities.diagonal(dim1=1, dim2=2).zero_()
    matched = similarities[0] - similarities[1]
    # Tokens also encode where they lie in the view, which the difference from the mirror image cancels.
    plain, mirrored = moments(grid, subject_weights(grid, subject), grid.places[..., 0]).chunk(2)
    by_matching, by_moments = two_clusters(matched, 1), two_clusters(changes := (plain - mirrored) / 2)
    log.debug("parts: facing has a clarity of %.2f by matching, %.2f by moments", by_matching[1], by_moments[1])
    if by_moments.clarity < max(by_matching.clarity, _CLEAR):
        return minority((matched @ by_matching.weights < 0).numpy(force=True)), None
    flipped = minority(negative := (changes @ by_moments.weights < 0).numpy(force=True))
    return flipped, by_moments.weights if flipped[0] == negative[0] else -by_moments.weights


@torch.no_grad()
def learn_parts(images: Thumbnails, device: str, progress: Progress) -> tuple[PartsEstimator, Array, Array]:
    """An estimator, the images' poses, and which of them it accepts."""
    progress.begin("Finding the subject in its clutter", 5)
    thumbnails = ThumbnailTensors.of(images, choose_device(device), colour=True)
    grid, subject, wide, projection = _wide_parts(thumbnails)
    matches, affine = Matches.among(wide), thumbnails.family == "affine"
    placements = optimise_jointly(matches, _initial_placements(wide, matches), FINE, affine=affine)
    progress.advance(2)

    low, high = usual_places(wide.moved(placements)).aminmax(dim=0)
    window = similarity(low.new_zeros(()), _MARGIN * (high - low).max() / 2, (low + high) / 2)
    close_grid = TokenGrid.through(thumbnails, invert(placements) @ window, CLOSE)
    close_projection = Projection.of(close_grid, weights := subject_weights(close_grid, subject), _CLOSE_LAYERS)
    close, before = close_projection.parts(close_grid, weights), placements
    placements = optimise_jointly(Matches.among(close), placements, FINE, affine=affine)
    window = (placements @ invert(before)).median(0).values @ window  # Optimising moves the base.
    progress.advance(3)

    embedding, scores = _mean_embedding(grid), agreeing_shares(matches.placed(placements), placements)
    similarities = (grid.tokens.embedding @ embedding).maximum(close_grid.tokens.embedding @ embedding)
    least_score, least_similarity = (
        max(_OUTLIER * float(scores.median()), _CHANCE),
        _OUTLIER * float(similarities.median()),
    )
    accepted = (scores >= least_score) & (similarities >= least_similarity)
    exemplars = [
        Exemplars(way, parts.moved(placements)[accepted])
        for way, parts in ((projection, wide), (close_projection, close))
    ]
    estimator = PartsEstimator(
        embedding, subject, window, exemplars[0], exemplars[1], least_score, least_similarity, weights_sha256()
    )
    one_kind = max(_median_cosine(grid), _median_cosine(close_grid)) >= _ONE_KIND
    if (
        accepted.sum() < 2
        or not one_kind
        or not _follows_content(estimator, thumbnails[accepted][:_PROBES], placements[accepted][:_PROBES])
    ):
        accepted = torch.zeros_like(accepted)
    return estimator, invert(placements).double().numpy(force=True), accepted.numpy(force=True)


def _wide_parts(thumbnails: ThumbnailTensors) -> tuple[TokenGrid, Tensor, Parts, Projection]:
    """The tokens of the whole images, a classifier of the subject's patches, those patches, and their projection."""
    grid = TokenGrid.through(thumbnails, thumbnails.upright(), WIDE)
    weights = grid.like(_mean_embedding(grid))
    parts = Projection.of(grid, weights, _WIDE_LAYERS).parts(grid, weights)
    placements = _initial_placements(parts, matches := Matches.among(parts))
    spreads = _spreads(moved(placements, grid.places), *matches.placed(placements).cloud(placements))
    subject = fit_subject_classifier(grid, spreads < _WITHIN, spreads > _BEYOND)
    projection = Projection.of(grid, weights := subject_weights(grid, subject), _WIDE_LAYERS)
    return grid, subject, projection.parts(grid, weights), projection


def _initial_placements(parts: Parts, matches: Matches) -> Tensor:
    """Placements that agree with each other, starting from each subject's centre and size."""
    placements = centred(parts.places, parts.weights)
    for _ in range(2):
        placements = optimise_jointly(matches, placements, ROUGH, affine=False)
        placements = optimise_from_any_angle(matches.placed(placements), placements)
    return optimise_jointly(matches, placements, FINE[:4], affine=False)


def _follows_content(estimator: PartsEstimator, thumbnails: ThumbnailTensors, placements: Tensor) -> bool:
    """Whether the first exemplars align to the same pose after they are rotated and shifted.

    DINOv2's tokens also encode where they lie in a view, so even patches of one texture match each other.
    """
    phases = torch.arange(len(thumbnails)).to(placements)
    perturbation = similarity(
        _PERTURBATION * (1 - 2 * (phases % 2)), 1.0, _PERTURBATION / 2 * torch.stack([phases.cos(), phases.sin()], 1)
    )
    _, matches = estimator.wide.matched(TokenGrid.through(thumbnails, perturbation, WIDE), estimator.subject)
    matches.weights.diagonal().zero_()
    gaps = distance(
        optimise(matches, placements, ROUGH, affine=False) @ invert(placements), torch.eye(3).to(perturbation)
    )
    log.debug("parts: after a rotation, the median pose moves by %.2f", gaps.median())
    return bool(gaps.median() < _PERTURBATION / 3)


def _spreads(points: Tensor, cloud: Tensor, weights: Tensor) -> Tensor:
    """The Mahalanobis distances of points (..., 2) from a weighted cloud (P, 2)."""
    offsets = points - weights @ cloud / weights.sum()
    covariance = cloud.T.cov(aweights=weights) + 1e-4 * torch.eye(2, device=cloud.device)
    return (offsets @ torch.linalg.inv(covariance) * offsets).sum(-1).sqrt()


def _median_cosine(grid: TokenGrid) -> float:
    """The median cosine between two images' embeddings."""
    cosines = grid.tokens.embedding @ grid.tokens.embedding.T
    median = float(cosines[~torch.eye(len(cosines), dtype=torch.bool, device=cosines.device)].median())
    log.debug("parts: the embeddings' median cosine is %.2f", median)
    return median


def _mean_embedding(grid: TokenGrid) -> Tensor:
    return functional.normalize(grid.tokens.embedding.mean(0), dim=0)
