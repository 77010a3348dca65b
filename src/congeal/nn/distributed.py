"""Data-parallel training in the processes that `torchrun` starts."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn

from congeal.errors import CongealError, RunError

Result = TypeVar("Result")


class ProcessGroup:
    """The processes that train one network together. This base class is a single process."""

    rank, size = 0, 1

    def share(self, batch: Tensor) -> Tensor:
        """This process's rows of a batch. Every process draws the same batch."""
        return batch[self.rank :: self.size]

    def average_gradients(self, network: nn.Module) -> None:
        """Replace the gradients in every process with their mean over all processes."""

    def on_first(self, compute: Callable[[], Result]) -> Result:
        """Compute in the first process only. Every process gets the result, or the error."""
        return compute()


SINGLE_PROCESS = ProcessGroup()


class _TorchrunGroup(ProcessGroup):
    def __init__(self) -> None:
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()

    def average_gradients(self, network: nn.Module) -> None:
        gradients = [weights.grad for weights in network.parameters() if weights.grad is not None]
        flat = torch.cat([gradient.flatten() for gradient in gradients]) / self.size
        with _communicating():
            distributed.all_reduce(flat)
        for gradient, mean in zip(gradients, flat.split([each.numel() for each in gradients]), strict=True):
            gradient.copy_(mean.view(gradient.shape))

    def on_first(self, compute: Callable[[], Result]) -> Result:
        outcome: list[Any] = [None]
        if self.rank == 0:
            try:
                outcome = [compute()]
            except CongealError as error:
                outcome = [error]
        with _communicating():
            distributed.broadcast_object_list(outcome)
        if isinstance(outcome[0], CongealError):
            raise outcome[0]
        return outcome[0]


@contextmanager
def launched_processes() -> Iterator[ProcessGroup]:
    """The group that `torchrun` started this process in. It uses Gloo, which works for CPUs and GPUs."""
    with _communicating():
        distributed.init_process_group("gloo")
    try:
        yield _TorchrunGroup()
    finally:
        distributed.destroy_process_group()


@contextmanager
def _communicating() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RunError("another training process has stopped; give the same command again to continue") from error
