"""The slides' table: CTN, BLN and CAN tell the warp between two 11x11 patches; and CAN's three kinds of constraint.

Pairs are drawn afresh at every step, warps are about the patch's centre, and every network gets a working Adam.
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from congeal.nn import BLN, CAN, CTN, MultiplicativeUpdate, clamp_nonnegative, reparametrize_nonnegative
from congeal.nn.sampling import similarity
from congeal.nn.training import Schedule, descend
from experiments.papers.distortions import fixed_draws
from experiments.papers.harness import Experiment, parser

# The middle and the half-range of each part of z.
TASKS = {
    "translation": ([0, 0], [5, 5]),
    "rotation": ([0], [45]),
    "scaling": ([1.25, 1.25], [0.75, 0.75]),
    "affine": ([0] * 4, [0.5] * 4),
    "projective": ([0] * 6, [0.5] * 4 + [0.01] * 2),
}
NETWORKS = {"CTN": CTN, "BLN": BLN, "CAN": CAN}
CONSTRAINTS = ("multiplicative", "projection", "softplus")

_SIDE, _BATCH, _TEST_PAIRS = 11, 100, 10_000
_RATE, _ETA = 5e-3, 0.005
_SPARSE = 1e-3  # A weight under this share of its unit's largest counts as zero.


def draw_pairs(images: Tensor, task: str, count: int, generator: torch.Generator) -> tuple[Tensor, Tensor, Tensor]:
    """Flattened patches a and b from -0.5 to 0.5, and z. A point p of a is at H(z) p in b."""
    middle, half = (torch.tensor(values, dtype=torch.float32) for values in TASKS[task])
    noise = 2 * torch.rand(count, len(middle), generator=generator) - 1
    z = (noise * (half + 0.5)).round() if task in ("translation", "rotation") else middle + noise * half
    matrices = torch.eye(3).repeat(count, 1, 1)
    if task == "translation":
        matrices[:, :2, 2] = z
    elif task == "rotation":
        matrices = similarity(z[:, 0].deg2rad())
    elif task == "scaling":
        matrices[:, :2, :2] = z.diag_embed()
    else:
        matrices[:, :2, :2] += z[:, :4].unflatten(1, (2, 2))
        if task == "projective":
            matrices[:, 2, :2] = z[:, 4:]
    steps = torch.arange(_SIDE, dtype=torch.float32) - _SIDE // 2
    points = torch.stack([*torch.meshgrid(steps, steps, indexing="xy"), torch.ones(_SIDE, _SIDE)], -1).flatten(0, 1)
    looked_up = points @ torch.linalg.inv(matrices).mT
    both = torch.stack([points[:, :2].expand(count, -1, -1), looked_up[..., :2] / looked_up[..., 2:]], dim=1)
    side = images.shape[-1]
    grid = (2 * (both + side // 2) + 1) / side - 1  # Whole pixels, so that a translation is two exact crops.
    chosen = images[torch.randint(len(images), (count,), generator=generator)]
    a, b = functional.grid_sample(chosen, grid.to(images), "bicubic", "border", False)[:, 0].unbind(1)
    return a / 2, b / 2, z.to(images)


def measure(run: Experiment, training: Tensor, test: Tensor, task: str, kind: str, constraint: str) -> dict[str, float]:
    """The mean squared error over z, in z's own units, and for CAN the share of weights that are as good as zero."""
    middle, half = (training.new_tensor(values) for values in TASKS[task])
    network = NETWORKS[kind](_SIDE**2, len(middle)).to(run.device)
    units, multiplied = network.relation, kind == "CAN" and constraint == "multiplicative"
    if kind == "CAN" and constraint == "softplus":
        reparametrize_nonnegative(units)
    adam = torch.optim.Adam((network.readout if multiplied else network).parameters(), fused=True)
    update = MultiplicativeUpdate(units.parameters()) if multiplied else None
    schedule = Schedule(run.steps, _RATE, cooling=0.9)

    def loss() -> Tensor:
        a, b, z = draw_pairs(training, task, _BATCH, torch.default_generator)
        return nn.functional.mse_loss(network(a, b), (z - middle) / half.max())

    for step, _ in descend(network, adam, loss, schedule):
        if update is not None:
            update.param_groups[0]["lr"] = _ETA * schedule.rate_at(step - 1) / _RATE
            update.step()
            update.zero_grad()
        elif kind == "CAN" and constraint == "projection":
            clamp_nonnegative(units)
    with torch.no_grad():
        a, b, z = draw_pairs(test, task, _TEST_PAIRS, fixed_draws())
        result = {"error": float(functional.mse_loss(network(a, b) * half.max() + middle, z))}
        if kind == "CAN":
            weights = torch.cat([units.u, units.v])
            result["sparsity"] = float((weights <= _SPARSE * weights.amax(1, keepdim=True)).float().mean())
    return {name: float(f"{value:.3g}") for name, value in result.items()}


def main(argv: Sequence[str] | None = None) -> None:
    run = Experiment("relations", parser(__doc__, 10_000).parse_args(argv))
    torch.set_flush_denormal(True)  # Softmin's losers are denormal numbers, which are a hundred times slower.
    try:
        training, test = (run.data(split).images.mean(1, keepdim=True) for split in ("train", "test"))

        def error(task: str, kind: str, constraint: str = CONSTRAINTS[0]) -> float:
            key = f"{task}, {kind}, {constraint}" if kind == "CAN" else f"{task}, {kind}"
            return run.row(key, partial(measure, run, training, test, task, kind, constraint))["error"]

        lines = {kind: [error(task, kind) for task in TASKS] for kind in reversed(NETWORKS)}
        for constraint in CONSTRAINTS[1:]:
            error("translation", "CAN", constraint)
    finally:
        torch.set_flush_denormal(False)
    run.plot(lines, list(TASKS), "Task", "Mean squared error")


if __name__ == "__main__":
    main()
