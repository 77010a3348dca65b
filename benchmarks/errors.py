"""What the stated error adds to a run's time, and whether memory grows with the number of frames.

Each command runs on one core, and a thread samples its stack. The time in the estimate's own modules is given as a
share of all the rest of that run.
"""

import argparse
import contextlib
import io
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from pathlib import Path

_MODULES = "registration/error/", "error_map.py", "outlines.py", "chained.py", "misfit.py", "report/errors.py"
_INTERVAL = 0.002


def watch(words: list[str]) -> None:
    """Run a command in this process, and print its seconds and those of the estimate."""
    main, begun, spent = threading.get_ident(), time.perf_counter(), 0.0

    def sample() -> None:
        nonlocal spent
        while True:
            before = time.perf_counter()
            time.sleep(_INTERVAL)
            stack = [frame.f_code for frame, _ in traceback.walk_stack(sys._current_frames()[main])]
            own = (any(name in Path(code.co_filename).as_posix() for name in _MODULES) for code in stack)
            if any(own) or any(code.co_name == "pose_errors" for code in stack):
                spent += time.perf_counter() - before

    sys.setswitchinterval(_INTERVAL / 4)
    threading.Thread(target=sample, daemon=True).start()
    from congeal.cli import app

    with contextlib.suppress(SystemExit), contextlib.redirect_stdout(io.StringIO()):
        app([*words, "--workers", "1"])
    print(time.perf_counter() - begun, spent)


def write_inputs(photo_path: Path, work: Path) -> None:
    import cv2
    import numpy as np
    import tifffile
    from scipy import ndimage

    photo, rng = cv2.imread(str(photo_path), cv2.IMREAD_GRAYSCALE).astype(np.float32), np.random.default_rng(0)
    y, x = np.indices((384, 384), np.float32) + 40

    def frame(time: int, waves: float = 0, side: int = 384) -> np.ndarray:
        across, down = 20 * np.sin([time / 31, time / 47]).astype(np.float32)
        wave = np.float32(waves * np.sin(time / 2)) * np.sin(y / 40 + x / 70)
        moved = cv2.remap(photo, x + across + wave, y + down, cv2.INTER_CUBIC)[:side, :side]
        return rng.poisson(moved.clip(0) / 2).astype(np.uint8)

    volume = ndimage.gaussian_filter(rng.normal(size=(36, 208, 208)), 2) * 1000 + 100
    stacks = {
        "stack": [frame(time) for time in range(300)],
        "long": [frame(time) for time in range(3000)],
        "deforming": [frame(time, 2, 256) for time in range(120)],
        "volumes": [rng.poisson(np.roll(volume, time // 4, (0, 1)).clip(0)).astype(np.uint16) for time in range(24)],
    }
    for name, frames in stacks.items():
        axes = "TZYX" if name == "volumes" else "TYX"
        tifffile.imwrite(work / f"{name}.tif", np.array(frames), imagej=True, metadata={"axes": axes})
    cv2.imwrite(str(work / "part.png"), frame(0)[100:220, 100:260])


def main() -> None:
    from benchmarks.measuring import print_row, run_module

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", type=Path, help="a folder of photos of one scene, such as one of the Oxford set")
    first, *others = sorted(parser.parse_args().scene.glob("*.jpg"))
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(first, work := Path(folder))
        jobs = {
            f"{len(others)} pairs": ["register", first, *others],
            "The same, non-rigid": ["register", first, *others, "--transform", "nonrigid"],
            "300 frames": ["register", work / "stack.tif"],
            "120 frames, non-rigid": ["register", work / "deforming.tif", "--transform", "nonrigid"],
            "24 volumes": ["register", work / "volumes.tif"],
            "`compare`": ["compare", first, others[0]],
            "`find`": ["find", work / "part.png", first, *others],
        }
        print_row(["Run", "Time on one core", "Added by the estimate"], heading=True)
        for number, (name, words) in enumerate(jobs.items()):
            command = [sys.executable, "-m", __spec__.name, "--watch", *words, "-o", work / str(number)]
            seconds, spent = map(float, subprocess.run(command, capture_output=True, check=True).stdout.split())
            print_row([name, f"{seconds:.1f} s", f"{spent / (seconds - spent):.0%}"])
        short, long = (
            run_module("congeal", "register", work / f"{each}.tif", "--workers", 1, "-o", work / each)
            for each in ("stack", "long")
        )
        print(f"\nPeak memory: {short.megabytes:.0f} MB for 300 frames, and {long.megabytes:.0f} MB for 3,000.")


if __name__ == "__main__":
    watch(sys.argv[2:]) if sys.argv[1:2] == ["--watch"] else main()
