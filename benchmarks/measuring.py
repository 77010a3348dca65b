"""What every benchmark needs: a command's time and memory, and a table."""

import json
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]

# A child's peak memory starts at its parent's, so a small process in between starts it and reports.
_GAUGE = """import resource, subprocess, sys
done = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL)
print(done.returncode, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float

    def beside(self, peer: "Cost") -> tuple[str, str]:
        """Time and memory, each with its ratio to the peer's."""
        return (
            f"{self.seconds:.1f} s ({self.seconds / peer.seconds:.2f}x)",
            f"{self.megabytes:.0f} MB ({self.megabytes / peer.megabytes:.1f}x)",
        )


def run_module(module: str, *words: object) -> Cost:
    """Run `python -m module words` in a process of its own, start-up included."""
    begun = time.perf_counter()
    command = [sys.executable, "-c", _GAUGE, sys.executable, "-m", module, *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    code, peak = map(int, done.stdout.split())
    if code not in (0, 3):
        raise SystemExit(f"{module} {words[0]} failed:\n{done.stderr}")
    return Cost(time.perf_counter() - begun, peak / (2**20 if sys.platform == "darwin" else 2**10))


@contextmanager
def one_core_busy() -> Iterator[None]:
    """Within the block, another program keeps one core busy."""
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as spinning:
        try:
            yield
        finally:
            spinning.kill()


def milliseconds(call: Callable[[], object], repeats: int) -> float:
    """The median time of a call in this process."""
    return 1000 * float(np.median(timeit.repeat(call, number=1, repeat=repeats)))


def records_in(out: Path) -> list[dict]:
    return [json.loads(line) for line in (out / "transforms.jsonl").read_text().splitlines()]


def matrices_in(out: Path) -> dict[str, Matrix]:
    """The matrices of a run's ok records, by file."""
    return {record["file"]: np.array(record["matrix"]) for record in records_in(out) if record["status"] == "ok"}


def move(matrix: Matrix, points: NDArray[np.float64]) -> NDArray[np.float64]:
    moved = np.c_[points, np.ones(len(points))] @ matrix.T
    return moved[:, :2] / moved[:, 2:]


def print_row(cells: Sequence[object], *, heading: bool = False) -> None:
    """A line of a Markdown table, shown at once."""
    print("| " + " | ".join(map(str, cells)) + " |" + ("\n" + "|---" * len(cells) + "|" if heading else ""), flush=True)
