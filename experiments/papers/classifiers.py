"""The one small CNN that every row shares, alone or behind a spatial transformer."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from congeal.collection.module import AlignerModule
from congeal.nn import ICSTN, STN
from experiments.papers.datasets import Labelled
from experiments.papers.harness import in_batches, train

KINDS = ("CNN", "STN + CNN", "IC-STN + CNN")
STEPS = 2500

_BATCH = 64
_LOCALISER_FEATURES = 48
_POSE_RATE = 0.1  # At the classifier's own learning rate, a transformer leaves the image in its first steps.


class _Standardised(nn.Module):
    """Each image at mean 0 and spread 1, in the memory layout that is fastest on a CPU."""

    def forward(self, images: Tensor) -> Tensor:
        return functional.group_norm(images, 1, eps=1e-3).contiguous(memory_format=torch.channels_last)


class _Slowed(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return _POSE_RATE * features


def new_classifier(kind: str, data: Labelled) -> nn.Sequential:
    """Three 3x3 convolutions with pooling, a fourth without, and a linear layer. Images need 24 pixels a side."""
    _, channels, side, _ = data.images.shape
    layers: list[nn.Module] = [_Standardised()]
    for before, after in (channels, 24), (24, 48), (48, 96):
        layers += [nn.Conv2d(before, after, 3, padding=1), nn.MaxPool2d(2), nn.BatchNorm2d(after), nn.ReLU()]
    layers += [nn.Conv2d(96, 128, 3), nn.BatchNorm2d(128), nn.ReLU(), nn.Flatten(), nn.Dropout(0.4)]
    cnn = nn.Sequential(*layers, nn.Linear(128 * (side // 8 - 2) ** 2, int(data.labels.max()) + 1))
    if kind == "CNN":
        return nn.Sequential(cnn).to(data.images.device)
    localiser = nn.Sequential(
        _Standardised(),
        *(nn.Conv2d(channels, 8, 4, 2, 1), nn.ReLU(), nn.Conv2d(8, 16, 4, 2, 1), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(16 * (side // 4) ** 2, _LOCALISER_FEATURES), nn.LayerNorm(_LOCALISER_FEATURES), _Slowed()),
    )
    transformer = (STN if kind == "STN + CNN" else ICSTN)(localiser, _LOCALISER_FEATURES)
    return nn.Sequential(transformer, cnn).to(data.images.device)


def trained_classifier(
    kind: str, data: Labelled, steps: int, augment: Callable[[Tensor], Tensor] = lambda images: images
) -> nn.Sequential:
    network = new_classifier(kind, data)

    def loss() -> Tensor:
        which = torch.randint(len(data.labels), (_BATCH,))
        return functional.cross_entropy(network(augment(data.images[which])), data.labels[which], label_smoothing=0.1)

    train(network, loss, steps)
    return network


def error(network: Callable[[Tensor], Tensor], inputs: Tensor, labels: Tensor) -> float:
    """Percent."""
    return round(100 * float((in_batches(network, inputs).argmax(1) != labels).float().mean()), 2)


def over_candidates(aligner: AlignerModule, classifier: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """A classifier's probabilities, averaged over the aligner's likeliest poses."""

    def classify(images: Tensor) -> Tensor:
        aligned, weights = aligner.candidates(images)
        probabilities = classifier(aligned.flatten(0, 1)).softmax(1).unflatten(0, weights.shape)
        return (probabilities * weights[..., None]).sum(1)

    return classify
