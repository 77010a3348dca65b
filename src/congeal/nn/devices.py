"""The choice of a device for PyTorch."""

import os
import warnings
from functools import cache

import torch

from congeal.errors import InputError
from congeal.parallel import limit_torch_threads
from congeal.progress import log


def choose_device(name: str) -> torch.device:
    """The device that "auto", "cpu", "cuda" or "cuda:N" names. Under torchrun, each process gets its own GPU."""
    limit_torch_threads()
    count = torch.cuda.device_count() if name != "cpu" and torch.cuda.is_available() else 0
    present = ["cpu", *(f"cuda:{index}" for index in range(count))]
    own = f"cuda:{int(os.environ.get('LOCAL_RANK', 0)) % count}" if count else None
    if name == "auto":
        return torch.device(own if own and _fault(own, warn=True) is None else "cpu")
    chosen = own if name == "cuda" and own else name
    if chosen not in present:
        raise InputError(f"there is no device {name!r} here; choose from auto, {', '.join(present)}")
    if chosen != "cpu" and (fault := _fault(chosen, warn=False)):
        raise InputError(f"this build of PyTorch cannot run on {chosen} ({fault}); install another, or use cpu")
    return torch.device(chosen)


@cache
def _fault(name: str, *, warn: bool) -> str | None:
    """Why a GPU cannot be used, such as being too old for this build.

    The trial also loads PyTorch's CUDA linear algebra, which fails if two threads are the first to use it.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.linalg.inv(torch.eye(2, device=name) * 2).sum().item()
    except RuntimeError as error:
        fault = str(error).partition("\n")[0]
        if warn:
            log.warning("PyTorch cannot run on %s (%s), so the CPU is used.", name, fault)
        return fault
    return None


if hasattr(os, "register_at_fork"):
    # CUDA cannot be used in a forked child once its parent has used it, so the child must try for itself.
    os.register_at_fork(after_in_child=_fault.cache_clear)


def has_bfloat16(device: torch.device) -> bool:
    """Whether a CPU supports bfloat16. That type is twice as fast if so, and many times slower if not."""
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16", False))
