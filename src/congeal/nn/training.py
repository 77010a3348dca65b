"""The training loop that all networks share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from congeal.nn.distributed import SINGLE_PROCESS, ProcessGroup

_WARM_UP_STEPS = 20
_MAX_GRADIENT_NORM = 1.0


@dataclass
class Schedule:
    """A learning rate that warms up, holds, and falls to zero over the last `cooling` share of the steps.

    Unlike a cosine, it can be cut short at any time and still end well.
    """

    steps: int
    rate: float
    cooling: float = 0.35

    def rate_at(self, step: int) -> float:
        return self.rate * min(1, (step + 1) / _WARM_UP_STEPS, (1 - step / self.steps) / self.cooling)

    def decay_from(self, step: int) -> None:
        """Start the decay of the learning rate at this step, unless it has begun."""
        self.steps = min(self.steps, round(step / (1 - self.cooling)))


def descend(
    network: nn.Module,
    optimiser: torch.optim.Optimizer,
    loss: Callable[[], Tensor],
    schedule: Schedule,
    start: int = 0,
    processes: ProcessGroup = SINGLE_PROCESS,
) -> Iterator[tuple[int, Tensor]]:
    """Minimise `loss`, yielding the steps done and the last loss. The caller may shorten the schedule meanwhile."""
    step = start
    while step < schedule.steps:
        network.train()
        for group in optimiser.param_groups:
            group["lr"] = schedule.rate_at(step)
        optimiser.zero_grad()
        with torch.enable_grad():
            value = loss()
            value.backward()
        processes.average_gradients(network)
        nn.utils.clip_grad_norm_(network.parameters(), _MAX_GRADIENT_NORM)
        optimiser.step()
        step += 1
        yield step, value.detach()
    network.eval()


@contextmanager
def seeded(generator: torch.Generator) -> Iterator[None]:
    """Draw layers' initial weights from `generator`, leaving the process's random state as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(torch.randint(2**62, (), generator=generator)))
        yield
