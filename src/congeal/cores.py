"""How many cores this process may use, and how it holds its memory."""

import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath

_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUP = Path("/proc/self/cgroup")


@cache
def usable_cores() -> int:
    """The cores of its affinity mask, or fewer if a container or a job scheduler has set a CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *map(math.ceil, _quotas())])


def _quotas() -> Iterator[float]:
    """The CPU quotas, in cores, of this process's cgroup and of its parents, in cgroup versions 1 and 2."""
    for line in _text(_OWN_CGROUP).splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        group = PurePosixPath(name.lstrip("/"))
        for folder in (_CGROUPS / controllers / each for each in (group, *group.parents)):
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            words = " ".join(_text(folder / file) for file in files).split()
            if words and words[0].isdigit():  # Without a quota it is "max" or -1.
                yield int(words[0]) / int(words[1])


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def keep_freed_memory() -> None:
    """Make glibc keep freed memory for reuse. Freeing one large block raises its mmap threshold."""
    bytes(30 * 2**20)
