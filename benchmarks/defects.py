"""`congeal inspect` beside PatchCore, on folders of parts with `good/` and `test/`. Good tests are named good*."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from scipy import stats

from benchmarks.measuring import print_row, records_in, run_module
from benchmarks.scale import copies


def accuracy(out: Path) -> list[str]:
    """The image AUROC, and the shares of faulty and of good parts that do not pass."""
    records = records_in(out)
    faulty = np.array([not record["file"].startswith("good") for record in records])
    scores = np.array([record.get("anomaly", np.inf) for record in records])
    auroc = stats.mannwhitneyu(scores[faulty], scores[~faulty]).statistic / (faulty.sum() * (~faulty).sum())
    failed = [f"{np.mean(scores[which] > 1):.0%}" for which in (faulty, ~faulty)]
    return [f"{100 * auroc:.1f}", *(failed if any("verdict" in record for record in records) else ["", ""])]


def speed(kind: Path, work: Path) -> None:
    """Learning is a run on one part. Judging is what more parts add to a run with that model."""
    tests, model = sorted((kind / "test").iterdir()), work / "learned/model.safetensors"
    learning = run_module("congeal", "inspect", tests[0], "--good", kind / "good", "-o", model.parent)
    few, many = (
        run_module(
            "congeal", "inspect", copies(tests, work / str(count), count), "--model", model, "-o", work / f"o{count}"
        )
        for count in (15, 150)
    )
    print(
        f"\nLearning takes {learning.seconds:.0f} s and {learning.megabytes:.0f} MB. A model then judges "
        f"{135 / (many.seconds - few.seconds):.1f} parts a second, in {few.megabytes:.0f} MB for 15 and "
        f"{many.megabytes:.0f} MB for 150."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder for each kind of part")
    kinds = sorted(parser.parse_args().folder.iterdir())
    print_row(["Part", "Tool", "AUROC", "Caught", "False alarms", "Time", "Memory"], heading=True)
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        for kind in kinds:
            commands = {"PatchCore": ["benchmarks.patchcore"], "congeal": ["congeal", "inspect"]}
            costs = {
                tool: run_module(*words, kind / "test", "--good", kind / "good", "-o", work / f"{kind.name}{tool}")
                for tool, words in commands.items()
            }
            for tool, cost in costs.items():
                print_row([kind.name, tool, *accuracy(work / f"{kind.name}{tool}"), *cost.beside(costs["PatchCore"])])
        speed(kinds[-1], work)


if __name__ == "__main__":
    main()
