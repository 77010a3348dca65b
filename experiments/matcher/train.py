"""Remake the matcher's weights from generated images. The same command carries on after a stop."""

import argparse
import time
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional

from congeal.image.filters import Plane
from congeal.io.atomic import replacing
from congeal.nn.devices import choose_device
from congeal.nn.training import Schedule, descend, seeded
from experiments.matcher.network import RADIUS, WINDOWS, Matcher, inner
from experiments.matcher.scenes import draw_scene, draw_views

WEIGHTS = Path(__file__).parents[2] / "src/congeal/image/learned.safetensors"
_SAVE_EVERY = 200
_RECENT = 200  # A scene takes longer to draw than a step does to run, so each step adds one and reuses these.
_HELD_OUT, _TRAINING = 0, 1


@lru_cache(2 * _RECENT)
def scene(*seed: int) -> tuple[Plane, Plane]:
    return draw_scene(np.random.default_rng(seed))


def batch_of(stream: int, step: int, count: int) -> list[Tensor]:
    """References, moving images and shifts. They depend on the step's number alone, so a stop changes nothing."""
    rng = np.random.default_rng([stream, step, count])
    views = [draw_views(scene(stream, step + number), rng) for number in rng.integers(_RECENT, size=count).tolist()]
    return [torch.from_numpy(np.stack(each)) for each in zip(*views, strict=True)]


def shift_loss(network: Matcher, reference: Tensor, moving: Tensor, shifts: Tensor) -> Tensor:
    """The cross-entropy with each window's true shift, which is shared among the four nearest units."""
    steps, losses = torch.arange(-RADIUS, RADIUS + 1, device=shifts.device)[:, None, None], []
    for window, log_chances in zip(WINDOWS, network(reference, moving), strict=True):
        wanted = functional.avg_pool2d(inner(shifts), window)
        across, down = (1 - (wanted[:, :, None] - steps).abs()).clamp(min=0).unbind(1)
        losses.append(-((down[:, :, None] * across[:, None]).flatten(1, 2) * log_chances).sum(1).mean())
    return torch.stack(losses).mean()


def train(out: Path, state: Path, steps: int, batch: int, device: torch.device, *, correlation: bool = False) -> None:
    with seeded(torch.Generator().manual_seed(0)):
        network = Matcher(correlation=correlation).to(device, memory_format=torch.channels_last)
    optimiser, done = torch.optim.AdamW(network.parameters(), weight_decay=0.02), 0
    if state.exists():
        saved = torch.load(state, device)
        network.load_state_dict(saved["network"])
        optimiser.load_state_dict(saved["optimiser"])
        done = saved["step"]

    def loss() -> Tensor:
        return shift_loss(network, *(each.to(device) for each in batch_of(_TRAINING, done, batch)))

    held_out, begun = [each.to(device) for each in batch_of(_HELD_OUT, 0, 8 * batch)], time.monotonic()
    for step, _ in descend(network, optimiser, loss, Schedule(steps, 6e-3, cooling=0.5), done):
        done = step
        if done % _SAVE_EVERY == 0 or done == steps:
            with torch.no_grad():
                value = shift_loss(network.eval(), *held_out)
            print(f"step {done}, {time.monotonic() - begun:.0f} s: held-out loss {value:.3f}", flush=True)
            with replacing(state) as partial:
                torch.save(
                    {"network": network.state_dict(), "optimiser": optimiser.state_dict(), "step": done}, partial
                )
            with replacing(out) as partial:
                save_file(network.exported(), partial)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=WEIGHTS)
    parser.add_argument("--state", type=Path, default=Path("build/matcher.pt"), help="where progress is kept")
    parser.add_argument("--steps", type=int, default=6000)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--correlation", action="store_true", help="a plain correlation volume in place of the units")
    args = parser.parse_args()
    cv2.setNumThreads(1)
    train(args.out, args.state, args.steps, args.batch, choose_device(args.device), correlation=args.correlation)


if __name__ == "__main__":
    main()
