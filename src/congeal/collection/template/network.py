"""A template's encoder, its refinement and its check, in operations that differentiate, compile and export."""

import numpy as np
import torch
from torch import Tensor

from congeal.collection.encoder.estimator import EncoderNetwork
from congeal.collection.features.gradients import GRADIENTS, Filters, filters_for, gradient_maps
from congeal.collection.features.tensors import ThumbnailTensors
from congeal.collection.template.matching import LONGEST_STEP, Linearised
from congeal.collection.template.view import Template
from congeal.geometry.units import Array
from congeal.nn.rate import RateEncoder
from congeal.nn.sampling import disc, invert

_ECC_STEPS = 3  # Each leaves about a third of the error before it.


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
        maps = self._maps(thumbnails, poses)
        scores = _match(maps, self.template)
        good = scores >= self.least_score
        for decoy in self.decoys.unbind():
            good = good & (scores > _match(maps, decoy[None]))
        return scores, good

    def _maps(self, thumbnails: ThumbnailTensors, poses: Tensor) -> Tensor:
        filters = Filters(*(getattr(self, name) for name in Filters._fields))
        return gradient_maps(thumbnails.view(poses, GRADIENTS.coarse_side, self.reach), filters, torch.stack)


class RefiningNetwork(TemplateNetwork):
    """A `TemplateNetwork` that refines the encoder's poses by ECC, as `--fast` refines those of its search.

    An encoder alone is a pixel or so off, by an amount that differs from one training run to the next. After
    refinement, the template decides the pose, and the encoder only has to come near it.
    """

    windowed: Tensor
    solution: Tensor
    moves: Tensor

    def __init__(self, encoder: RateEncoder, quick: Template, decoys: Array, least_score: float) -> None:
        super().__init__(encoder, quick, decoys, least_score)
        linearised = quick.prepared(Linearised.of, "affine" if "K" in encoder.matrix.order else "similarity")
        # ONNX cannot solve a linear system, so the steps use the inverse for an image that fills the whole view.
        solution = np.linalg.solve(linearised.normal(np.ones((1, len(linearised.products))))[0], linearised.terms)[1:]
        moves = np.pad(linearised.moves, ((0, 0), (0, 1), (0, 0))).reshape(len(solution), -1)
        for name, array in ("windowed", linearised.terms[0]), ("solution", solution), ("moves", moves):
            self.register_buffer(name, torch.tensor(array).to(self.template), persistent=False)

    def refined(self, thumbnails: ThumbnailTensors, poses: Tensor) -> Tensor:
        identity, scale = torch.eye(3).to(poses), poses.new_tensor([self.reach, self.reach, 1])
        for _ in range(_ECC_STEPS):
            maps = self._maps(thumbnails, poses)
            seen = (maps[:, :-1] * maps[:, -1:]).flatten(1)
            expected = (self.template[:, :-1] * maps[:, -1:].square()).flatten(1)
            gain = ((seen @ self.windowed) / (expected @ self.windowed).clamp(min=1e-9)).clamp(min=0.1)[:, None]
            amounts = (seen / gain - expected) @ self.solution.T
            length = (amounts.square().sum(1, keepdim=True) + 1e-20).sqrt()
            change = identity + (amounts * LONGEST_STEP / length.clamp(min=LONGEST_STEP) @ self.moves).view(-1, 3, 3)
            poses = thumbnails.nearest(poses * scale @ invert(change) / scale)
        return poses


def _match(maps: Tensor, template: Tensor) -> Tensor:
    window, ours, theirs = disc(maps.shape[-1], maps), maps[:, :-1], template[:, :-1]
    pairs = (ours, theirs), (ours, ours), (theirs, theirs)
    overlap, own, other = (((a * b).sum(1) * window).sum((1, 2)) for a, b in pairs)
    return overlap / (own * other).sqrt().clamp(min=1e-9)
