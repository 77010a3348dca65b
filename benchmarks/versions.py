"""Collections that need DINOv2, beside another version of congeal."""

import argparse
import os
import shutil
import tempfile
from pathlib import Path
from unittest.mock import patch

from benchmarks.measuring import print_row, run_module


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="about 100 faces or photos")
    parser.add_argument("other", type=Path, help="the `src` folder of the other version")
    arguments = parser.parse_args()
    print_row(["Work", "The other version", "This one", "Memory"], heading=True)
    with tempfile.TemporaryDirectory() as scratch:
        (few := Path(scratch, "few")).mkdir()
        for path in sorted(arguments.folder.iterdir())[:12]:
            shutil.copy(path, few)
        jobs = {
            "`align`": ("align", arguments.folder),
            "`fit --features dinov2 --flips`, 12 images": ("fit", few, "--features", "dinov2", "--flips"),
        }
        for name, words in jobs.items():
            suffix = ".safetensors" * (words[0] == "fit")
            with patch.dict(os.environ, PYTHONPATH=str(arguments.other)):
                other = run_module("congeal", *words, "-o", Path(scratch, f"other{suffix}"))
            own = run_module("congeal", *words, "-o", Path(scratch, f"own{suffix}"))
            print_row([name, f"{other.seconds:.1f} s", *own.beside(other)])


if __name__ == "__main__":
    main()
