"""The encoder for photos: a small head on the tokens of a frozen DINOv2."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from congeal.collection.features.dino import backbone
from congeal.collection.features.tensors import ThumbnailTensors
from congeal.collection.features.vit import PATCH
from congeal.collection.rate.bins import BINS, FACTOR_UNIT, FACTORS
from congeal.collection.rate.inference import PoseDistribution, RateNetwork
from congeal.nn.sampling import sample, similarity

VIEW_SIDE = 8 * PATCH

_DEPTHS = 3, 6, 9  # The early layers place edges, and the later ones know objects. The last three add little.
_FEATURES = len(_DEPTHS) * 5 * 384  # Of each layer: the class token, and the mean token of each quarter.
_DROPPED = 0.3


class TokenNetwork(RateNetwork):
    """Averages the head's outputs over the four quarter turns of an image, whose errors differ."""

    def __init__(self, side: int, width: int, device: torch.device) -> None:
        super().__init__(side)
        self.head = nn.Sequential(
            *(nn.BatchNorm1d(_FEATURES, affine=False), nn.Dropout(_DROPPED), nn.Linear(_FEATURES, width)),
            *(nn.GELU(), nn.Linear(width, BINS * (1 + FACTORS))),
        )
        self.to(device)
        self.backbone = backbone(device)

    def distribution(self, thumbnails: ThumbnailTensors) -> PoseDistribution:
        view, shares = central_squares(thumbnails.planes, VIEW_SIDE)
        turned = view.mT.flip(3)
        outputs = self.decoded(self.described(torch.cat([view, turned, view.flip(2, 3), turned.flip(2, 3)])))
        logits, factors = map(_mean_over_turns, outputs)
        angle_and_zoom, shifts, strains = factors.split(2, dim=2)
        whole = torch.cat([angle_and_zoom, shifts * shares[:, None, None], strains], dim=2)
        return PoseDistribution(thumbnails.upright(), logits.softmax(1), whole)

    def described(self, views: Tensor) -> Tensor:
        """The head's inputs, for RGB views. Those are standardised, since a module's may have any normalisation."""
        views = views - views.mean((2, 3), keepdim=True)
        views = views * (views.square().mean((1, 2, 3), keepdim=True) + 1e-12).rsqrt()
        parts, patches = [], VIEW_SIDE // PATCH
        for tokens in self.backbone.layers(views, _DEPTHS):
            quarters = functional.avg_pool2d(tokens[:, 1:].mT.unflatten(2, (patches, patches)), patches // 2)
            parts += [tokens[:, 0], quarters.flatten(1)]
        return torch.cat(parts, dim=1).to(views.dtype)

    def decoded(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Each bin's logit (N, BINS) and factors (N, BINS, FACTORS)."""
        outputs = self.head(features).unflatten(1, (BINS, -1)).to(features.dtype)
        return outputs[..., 0], outputs[..., 1:] * FACTOR_UNIT


def _mean_over_turns(outputs: Tensor) -> Tensor:
    """Outputs (N, BINS, ...) from those (4 N, BINS, ...) for images that are turned clockwise 0 to 3 times."""
    each_turn = outputs.unflatten(0, (4, -1)).unbind()
    return torch.stack([each.roll(-turn * BINS // 4, 1) for turn, each in enumerate(each_turn)]).mean(0)


def central_squares(planes: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """RGB views of the largest square in each thumbnail, and its share of the thumbnail's side.

    The padding around an oblong image would show where upright was.
    """
    inside = planes[:, -1]
    shares = inside.amax(1).mean(1).minimum(inside.amax(2).mean(1)).clamp(min=0.05)
    squares = sample(planes[:, :-1], similarity(torch.zeros_like(shares), shares), (side, side), mode="bicubic")
    return squares.expand(-1, 3, -1, -1), shares
