"""PatchCore (Roth and others, 2022) on congeal's backbone, without alignment: the peer of `congeal inspect`.

It reads the inputs, learns, and writes a score and a heat map for each.
"""

import argparse
import json
from pathlib import Path

import cv2
import numpy as np
import torch
from torch.nn import functional

from congeal.collection.features.dino import layer_tokens
from congeal.collection.features.vit import PATCH

_SIDE = 336
_CORESET = 0.1
_PROJECTED = 64


def patches(path: Path) -> torch.Tensor:
    image = cv2.resize(cv2.imread(str(path), cv2.IMREAD_COLOR_RGB), (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    (tokens,) = torch.from_numpy(layer_tokens(image.astype(np.float32) / 255, "cpu", (9,)))
    tokens = tokens.T.unflatten(1, (len(image) // PATCH, -1))
    return functional.avg_pool2d(tokens, 3, 1, 1, count_include_pad=False).flatten(1).T


def coreset(bank: torch.Tensor) -> torch.Tensor:
    """Greedy farthest-point sampling, on a random projection."""
    small = bank @ torch.randn(bank.shape[1], _PROJECTED, generator=torch.Generator().manual_seed(0))
    lengths, chosen, distances = small.square().sum(1), [0], torch.full((len(bank),), torch.inf)
    for _ in range(int(_CORESET * len(bank))):
        distances = torch.minimum(distances, lengths - 2 * (small @ small[chosen[-1]]) + lengths[chosen[-1]])
        chosen.append(int(distances.argmax()))
    return bank[chosen]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--good", type=Path, required=True)
    parser.add_argument("-o", type=Path, required=True)
    arguments = parser.parse_args()
    arguments.o.mkdir()
    bank = coreset(torch.cat([patches(path) for path in sorted(arguments.good.iterdir())]))
    with (arguments.o / "transforms.jsonl").open("w") as records:
        for path in sorted(arguments.folder.iterdir()):
            distances = torch.cdist(patches(path), bank).amin(1).reshape(_SIDE // 14, -1).numpy()
            heat = cv2.normalize(cv2.resize(distances, (_SIDE, _SIDE)), None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
            cv2.imwrite(str(arguments.o / f"{path.name}.png"), heat)
            print(json.dumps({"file": path.name, "status": "ok", "anomaly": float(distances.max())}), file=records)


if __name__ == "__main__":
    main()
