"""Remake the matcher's weights from generated images. The same command carries on after a stop."""

import argparse
import time
from pathlib import Path

import cv2
import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional

from congeal.io.atomic import replacing
from congeal.nn.devices import choose_device
from congeal.nn.matcher import ContrastMatcher, Field, fit_homography, view
from congeal.nn.sampling import project, unit_grid
from congeal.nn.training import Schedule, descend, seeded
from experiments.matcher.scenes import SIDE, draw_pairs

WEIGHTS = Path(__file__).parents[2] / "src/congeal/registration/propose/matcher.safetensors"
_CORNERS = torch.tensor([[-1.0, -1], [1, -1], [1, 1], [-1, 1]])
_SAVE_EVERY = 200


def corner_error(found: Tensor, truth: Tensor) -> Tensor:
    """Each pair's mean, in pixels."""
    corners = _CORNERS.to(truth.device)
    return (project(found, corners) - project(truth, corners)).norm(dim=-1).mean(1) * SIDE / 2


def field_loss(field: Field, left: Tensor, truth: Tensor) -> Tensor:
    """How well a level's cells tell the transform that is `left` to find, where both images show them."""
    count, span = field.trust.shape[-1], round(field.chances.shape[1] ** 0.5)
    cells = unit_grid(count, count, left)[..., :2].flatten(0, 1)
    wanted = (project(left, cells) - cells) * (count / 2)
    shared = (project(truth, cells).abs().amax(-1) < 1) & (project(left, cells).abs().amax(-1) < 1)
    reachable = shared & (wanted.abs().amax(-1) < span // 2)
    miss = (field.shifts.flatten(2).mT - wanted).norm(dim=-1)
    steps = torch.arange(span, device=left.device) - span // 2
    along_x, along_y = (1 - (wanted[..., None] - steps).abs()).clamp(min=0).unbind(-2)
    target = (along_y[..., None] * along_x[..., None, :]).flatten(-2)
    cross_entropy = -(target * (field.chances.flatten(2).mT + 1e-9).log()).sum(-1)
    right = shared * torch.exp(-((miss.detach() / 0.5) ** 2))
    trust = functional.binary_cross_entropy_with_logits(field.trust.flatten(1), right)
    return ((0.5 * cross_entropy + (miss + 0.3).log()) * reachable).sum() / reachable.sum().clamp(min=1) + trust


def pair_loss(network: ContrastMatcher, reference: Tensor, moving: Tensor, truth: Tensor, half: bool) -> Tensor:
    """Two rounds: a coarse one from afar, then both levels from near the answer."""
    # The features only: in bfloat16 a CPU's dilated convolutions can give gradients that are NaN.
    precision = torch.autocast(reference.device.type, torch.bfloat16, enabled=half)
    with precision:
        coarse, fine = network.describe(torch.cat([reference, moving]))
    first = network.coarse(*coarse.chunk(2))
    found = fit_homography(first, projective=True)
    # Where the first round failed, the second starts nearer, or it would have nothing to learn from.
    error = corner_error(found.detach(), truth)[:, None, None]
    start = truth + (found.detach() - truth) * (7 / error).clamp(max=1) * torch.rand_like(error).sqrt()
    with precision:
        seen = network.describe(view(moving, start, (SIDE, SIDE)))
    later = network.coarse(coarse[: len(truth)], seen[0]), network.fine(fine[: len(truth)], seen[1])
    left = torch.linalg.solve(start, truth)
    loss = field_loss(first, truth, truth) + 0.5 * (corner_error(found, truth) + 2).log().mean()
    for field in later:
        better = start @ fit_homography(field, projective=True)
        loss += 0.7 * field_loss(field, left, truth) + 0.35 * (corner_error(better, truth) + 0.3).log().mean()
    return loss


def train(out: Path, state: Path, steps: int, batch: int, device: torch.device) -> None:
    with seeded(torch.Generator().manual_seed(0)):
        network = ContrastMatcher().to(device, memory_format=torch.channels_last)
    optimiser, done = torch.optim.AdamW(network.parameters(), weight_decay=0.02, fused=True), 0
    if state.exists():
        saved = torch.load(state, device)
        network.load_state_dict(saved["network"])
        optimiser.load_state_dict(saved["optimiser"])
        done = saved["step"]
    half = device.type == "cuda" or bool(torch.cpu.get_capabilities().get("avx512_bf16"))

    def pairs(count: int, *seed: int) -> list[Tensor]:
        return [torch.from_numpy(array).to(device) for array in draw_pairs(count, np.random.default_rng(seed))]

    def loss() -> Tensor:
        torch.manual_seed(done)  # Each step's draws depend on its number alone, so a stop changes nothing.
        reference, moving, truth = pairs(batch, 0, done)
        return pair_loss(network, reference, moving, truth, half)

    *held_out, truth = pairs(8 * batch, 1)
    begun, schedule = time.monotonic(), Schedule(steps, 3e-3, cooling=0.5)
    for step, value in descend(network, optimiser, loss, schedule, done):
        done = step
        if done % _SAVE_EVERY == 0 or done == steps:
            with torch.no_grad():
                errors = corner_error(network.eval()(*held_out)[0], truth)
            print(
                f"step {done}, {time.monotonic() - begun:.0f} s: loss {value:.2f}, "
                f"median error {errors.median():.2f} px, {(errors < 3).float().mean():.0%} under 3 px",
                flush=True,
            )
            with replacing(state) as partial:
                torch.save(
                    {"network": network.state_dict(), "optimiser": optimiser.state_dict(), "step": done}, partial
                )
            with replacing(out) as partial:
                weights = network.state_dict().items()
                save_file({k: (v.half() if v.ndim == 4 else v).cpu().contiguous() for k, v in weights}, partial)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=WEIGHTS)
    parser.add_argument("--state", type=Path, default=Path("build/matcher.pt"), help="where progress is kept")
    parser.add_argument("--steps", type=int, default=7000)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    cv2.setNumThreads(1)
    train(args.out, args.state, args.steps, args.batch, choose_device(args.device))


if __name__ == "__main__":
    main()
