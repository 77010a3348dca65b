"""Print every table of docs/figures.md that has a time or a memory in it."""

import argparse
import subprocess
import sys
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="a folder that holds the sets that docs/figures.md lists")
data = parser.parse_args().data
for name, *folders in [
    ("align", "screws"),
    ("exact", "oxford/boat/1.jpg"),
    ("find", "screws"),
    ("defects", "parts"),
    ("scale", "screws"),
    ("register", "oxford"),
    ("sections", "microscopy/serial"),
    ("sensors", "modalities"),
    ("errors", "oxford/boat"),
    ("large",),
    ("volumes",),
    ("spatial",),
    ("slides",),
    ("stitch",),
    ("upright",),
    ("reports", "screws", "oxford/boat"),
    ("bends", "oxford/boat/1.jpg"),
    ("clutter", "willow"),
]:
    print(f"\n## {name}\n", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *(data / folder for folder in folders)], check=True)
