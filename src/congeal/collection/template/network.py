"""A template's encoder and its check, in operations that differentiate, compile and export."""

import torch
from torch import Tensor

from congeal.collection.encoder.estimator import EncoderNetwork
from congeal.collection.features.gradients import GRADIENTS, Filters, filters_for, gradient_maps
from congeal.collection.features.tensors import ThumbnailTensors
from congeal.collection.template.view import Template
from congeal.geometry.units import Array
from congeal.nn.rate import RateEncoder
from congeal.nn.sampling import disc


class TemplateNetwork(EncoderNetwork):
    """An encoder whose poses are checked by one low-resolution match with the template."""

    template: Tensor
    decoys: Tensor

    def __init__(self, encoder: RateEncoder, quick: Template, decoys: Array, least_score: float) -> None:
        super().__init__(encoder)
        self.reach, self.least_score = quick.view.reach, least_score
        device = encoder.head.weight.device
        self.register_buffer("template", torch.tensor(quick.maps, device=device))
        self.register_buffer("decoys", torch.tensor(decoys, device=device))
        for name, matrix in filters_for(GRADIENTS.coarse_side)._asdict().items():
            self.register_buffer(name, torch.tensor(matrix, device=device), persistent=False)

    def check(self, thumbnails: ThumbnailTensors, guesses: Tensor, poses: Tensor) -> tuple[Tensor, Tensor]:
        """A pose passes if it reaches the threshold, and matches the template better than it matches any decoy."""
        filters = Filters(*(getattr(self, name) for name in Filters._fields))
        maps = gradient_maps(thumbnails.view(poses, GRADIENTS.coarse_side, self.reach), filters, torch.stack)
        scores = _match(maps, self.template)
        good = scores >= self.least_score
        for decoy in self.decoys.unbind():
            good = good & (scores > _match(maps, decoy[None]))
        return scores, good


def _match(maps: Tensor, template: Tensor) -> Tensor:
    window, ours, theirs = disc(maps.shape[-1], maps), maps[:, :-1], template[:, :-1]
    pairs = (ours, theirs), (ours, ours), (theirs, theirs)
    overlap, own, other = (((a * b).sum(1) * window).sum((1, 2)) for a, b in pairs)
    return overlap / (own * other).sqrt().clamp(min=1e-9)
