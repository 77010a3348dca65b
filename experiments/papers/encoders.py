"""RATE encoders trained from the parts in `congeal.nn`, for the experiments that vary the encoder itself."""

import torch
from torch import Tensor

from congeal.nn import AffineMatrix, RateEncoder, rate_loss
from congeal.nn.sampling import distance, invert, sample
from experiments.papers.distortions import Distortion
from experiments.papers.harness import train

# The loss is blind to any move of the common base, which would drift. This much pull towards identity holds it.
_PIN = 0.02
_NARROW_HEAD = 2048  # The head's inputs at 64 px.


def trained_encoder(
    images: Tensor, distortion: Distortion, steps: int, batch: int = 48, anchor: float = 0
) -> RateEncoder:
    """Algorithm 1 on the distortion's own factors, with Table 4's strided encoder and batch normalisation.

    `anchor` pulls each image's own pose towards identity, which takes the images to be upright.
    """
    _, channels, side, _ = images.shape
    matrix = AffineMatrix(distortion.order)
    encoder = RateEncoder(side, channels, matrix, batch_norm=True, direction=distortion.angle > 90).to(images.device)
    identity = torch.eye(3, device=images.device)

    def loss() -> Tensor:
        poses: list[Tensor] = []

        def recorded(views: Tensor) -> Tensor:
            poses.append(encoder(views))
            return poses[-1]

        originals = images[torch.randint(len(images), (batch,))]
        relative = rate_loss(recorded, originals, distortion.draw(batch).to(images))
        own = poses[0][:batch]
        return relative.sqrt() + _PIN * distance(own.mean(0), identity) + anchor * distance(own, identity).mean()

    # Adam moves all the head's weights at once, and a wide head's poses would run away at the usual rate.
    train(encoder, loss, steps, rate=2e-3 if encoder.head.in_features <= _NARROW_HEAD else 1e-4)
    return encoder


def moved(images: Tensor, transforms: Tensor) -> Tensor:
    return sample(images, invert(transforms))
