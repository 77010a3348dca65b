"""Everything that a fit learns, and how it turns thumbnails into verdicts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from congeal.alignment import BLANK, Verdict
from congeal.collection.canvas import Canvas
from congeal.collection.encoder import estimate
from congeal.collection.judges import REASONS, Judgement, TemplateJudge, by_agreement
from congeal.collection.matching import Family, constrained
from congeal.collection.thumbnails import Thumbnail, Thumbnails, make_thumbnail
from congeal.files.picture import Picture
from congeal.geometry.transform import Transform
from congeal.geometry.warp import Mask
from congeal.nn.rate import RateEncoder

THUMBNAIL_SIDE = 192
QUICK_THUMBNAIL_SIDE = 96


@dataclass(frozen=True)
class Model:
    """A common pose. `judge` is None when it was learned by RATE's loss alone."""

    family: Family
    median_side: float  # The median input's longer side in pixels, which fixes the zoom of rigid poses.
    canvas: Canvas
    encoder: RateEncoder
    judge: TemplateJudge | None
    ignored: Mask | None

    @property
    def features(self) -> str | None:
        return None if self.judge is None else self.judge.fine.lens.features.name

    def thumbnail(self, picture: Picture, *, fast: bool) -> Thumbnail:
        """As much of a picture as `verdicts` needs."""
        if self.judge is None:
            return make_thumbnail(picture, self.encoder.shape[0], colour=False, ignored=self.ignored)
        if fast:
            return make_thumbnail(picture, QUICK_THUMBNAIL_SIDE, colour=False, ignored=self.ignored)
        colour = self.judge.fine.lens.features.colour
        return make_thumbnail(picture, THUMBNAIL_SIDE, colour=colour, ignored=self.ignored)

    def verdicts(self, thumbnails: Sequence[Thumbnail], *, fast: bool) -> list[Verdict]:
        """Where each image goes on the canvas, or why it does not."""
        judged, verdicts = self.judgement(thumbnails, fast=fast), []
        symmetry = None if self.judge is None else self.judge.symmetry
        for thumbnail, pose, match, code in zip(
            thumbnails, judged.poses.cpu(), judged.scores.nan_to_num(0).tolist(), judged.codes, strict=True
        ):
            score = min(max(match, 0.0), 1.0)
            if thumbnail.blank:
                verdicts.append(BLANK)
            elif code or not score:
                verdicts.append(Verdict.rejected(code or "no_match", REASONS[code or "no_match"], score))
            else:
                transform = self.canvas.from_image(in_pixels(thumbnail, pose), self.family)
                verdicts.append(Verdict(score, transform, symmetry=symmetry))
        return verdicts

    @torch.no_grad()
    def judgement(self, thumbnails: Sequence[Thumbnail], *, fast: bool) -> Judgement:
        """The same in network coordinates."""
        device = self.encoder.head.weight.device
        batch = Thumbnails.of(thumbnails, device)
        zooms = known_zooms(thumbnails, self.family, self.median_side, device)
        guesses = estimate(self.encoder, batch)
        poses = constrained(guesses.nan_to_num(0), self.family, zooms)
        if self.judge is None:
            agreement = by_agreement(self.encoder, batch, guesses)
            return Judgement(poses, agreement.scores, agreement.codes)
        if fast:
            return self.judge.quickly(batch, poses)
        return self.judge.carefully(batch, poses, self.family, zooms)


def in_pixels(thumbnail: Thumbnail, pose: Tensor) -> Transform:
    """The map from the base to the full image's pixels."""
    return thumbnail.image_from_units @ Transform(pose[:2].tolist())


def known_zooms(
    thumbnails: Sequence[Thumbnail], family: Family, median_side: float, device: torch.device
) -> Tensor | None:
    """For rigid poses, the zoom that undoes the shrinking of each image to a thumbnail; otherwise None."""
    if family != "rigid":
        return None
    return torch.tensor([median_side / max(thumbnail.size) for thumbnail in thumbnails], device=device)
