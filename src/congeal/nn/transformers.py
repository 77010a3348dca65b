"""Spatial transformers: the supervised aligners that RATE is measured against.

They have no loss of their own. Put one in front of a classifier and train both on its loss.
"""

import torch
from torch import Tensor, nn

from congeal.errors import InputError
from congeal.nn.rate import recur
from congeal.nn.sampling import affine, sample


class STN(nn.Module):
    """The affine spatial transformer of Jaderberg and others (2015). Takes and gives (N, C, H, W).

    `localiser` takes images to (N, features). A zero-initialised head follows it, so the start is identity.
    """

    def __init__(self, localiser: nn.Module, features: int) -> None:
        super().__init__()
        self.localiser = localiser
        self.head = nn.Linear(features, 6)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, images: Tensor) -> Tensor:
        return sample(images, self.poses(images))

    def poses(self, images: Tensor) -> Tensor:
        """The matrices (N, 3, 3), from the output to the input, through which the images are looked up."""
        return self._step(images)

    def _step(self, images: Tensor) -> Tensor:
        a, b, x, c, d, y = torch.unbind(self.head(self.localiser(images)), -1)
        return affine(1 + a, b, x, c, 1 + d, y)


class ICSTN(STN):
    """The inverse compositional transformer of Lin and Lucey (2017).

    One localiser serves all `rounds`. Their steps are composed, and each looks at the original image.
    """

    def __init__(self, localiser: nn.Module, features: int, rounds: int = 4) -> None:
        super().__init__(localiser, features)
        if rounds < 1:
            raise InputError(f"rounds must be at least 1, not {rounds}")
        self.rounds = rounds

    def poses(self, images: Tensor) -> Tensor:
        return recur(self._step, lambda pose: sample(images, pose), self._step(images), self.rounds - 1)
