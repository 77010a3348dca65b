"""What a report costs: its share of a run's time, and the time to open one with 100,000 records."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import tifffile
from playwright.sync_api import sync_playwright

from benchmarks.measuring import print_row
from benchmarks.truths import drifting_stack, grey
from congeal.io.results.layout import read_records, write_records
from congeal.report.collection import write_collection_report


def share(name: str, *words: object) -> None:
    """The report's time runs from the progress line that names it to the summary."""
    begun, writing = time.perf_counter(), 0.0
    command = [sys.executable, "-u", "-m", "congeal", *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        lines = iter(process.stdout or ())
        next(line for line in lines if "Writing the report" in line)
        started = time.perf_counter()
        next(lines)
        writing = time.perf_counter() - started
        list(lines)
    rest = time.perf_counter() - begun - writing
    print_row([name, f"{rest:.1f} s", f"{writing:.2f} s", f"{writing / rest:.1%}"])


def opening(out: Path, folder: Path) -> None:
    records = islice(cycle(list(read_records(out))), 100_000)
    write_records(out, (replace(each, file=f"{number}-{each.file}") for number, each in enumerate(records)))
    begun = time.perf_counter()
    write_collection_report(out, folder, "gradients", written=True)
    writing, path = time.perf_counter() - begun, out / "report.html"
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        begun = time.perf_counter()
        page.goto(path.as_uri())
        page.locator("tbody tr").first.wait_for()
        opened = time.perf_counter() - begun
    print(f"\n100,000 records: {path.stat().st_size / 1e6:.1f} MB, written in {writing:.1f} s, open in {opened:.1f} s.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("screws", type=Path)
    parser.add_argument("scene", type=Path, help="a folder with 1.jpg to 6.jpg")
    arguments = parser.parse_args()
    print_row(["Run", "Without the report", "Report", "Share"], heading=True)
    with tempfile.TemporaryDirectory() as scratch:
        work, views = Path(scratch), sorted(arguments.scene.glob("*.jpg"))
        share("`register`, 5 pairs", "register", *views, "-o", work / "pairs")
        share("`compare`, 5 pairs", "compare", *views, "-o", work / "changes")
        share("`align`, 250 images", "align", arguments.screws, "-o", work / "align")
        for count in 200, 5000:
            tifffile.imwrite(work / "in.tif", drifting_stack(grey(views[0]), count)[0], photometric="minisblack")
            share(f"`register`, {count:,} frames", "register", work / "in.tif", "-o", work / str(count))
        opening(work / "align", arguments.screws)


if __name__ == "__main__":
    main()
